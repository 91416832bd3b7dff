"""Hybrid parallelism (Jiang et al., 2018): a group's members hold different slices."""

from aangel.base.errors import InputError


class Rotation:
    """Lanes form groups, and in each clock every lane works on one slice, taking all in turn.

    The members of a group are spread around the slices, far enough apart that each may pull its
    next slice a clock early, and still see all that the group has done to it. So no two members
    ever hold one slice. Groups are data-parallel with each other.

    `lag` is the staleness of the table that has the slices, or 0 under BSP. Lanes that do not
    pull `early` can be closer, and so take fewer clocks.
    """

    def __init__(
        self, lanes: int, group_size: int, lag: int = 0, least_slices: int = 1, early: bool = True
    ) -> None:
        if group_size < 1 or lag < 0:
            raise InputError(
                f"a group needs a member and a lag of at least 0; got {group_size}, {lag}"
            )
        self.group_size = min(group_size, lanes)
        """The last group may be smaller."""
        self.early = early
        closest = lag + 1 + early if self.group_size > 1 else 1
        self._gap = max(closest, -(-least_slices // self.group_size))
        self.slices = self._gap * self.group_size

    def slices_of(self, lane: int) -> list[int]:
        """For each clock of one turn."""
        first = lane % self.group_size * self._gap
        return [(first + clock) % self.slices for clock in range(self.slices)]
