"""Controllers under which updates apply on arrival, and a lane may run ahead of the others."""

from typing import Any

from aangel.sync.controller import Apply, Controller, Forget, Instructions


class ASP(Controller):
    """Asynchronous parallel: a read sees whatever is there."""

    def may_read(self, clock: float) -> bool:
        return True


class SSP(Controller):
    """Stale synchronous parallel (Ho et al., 2013).

    A read at clock c sees at least the clocks before c - staleness.
    """

    def may_read(self, clock: float) -> bool:
        return clock - self.staleness <= self.slowest


class DynSGD(SSP):
    """SSP whose model is the sum, over versions, of each one's mean update (Jiang et al., 2017).

    A read gets the model's version, which is the fastest lane's clock, and the lane's updates
    belong to that. So a late update joins a well-filled version and counts for little.
    """

    groups = revises = True

    def __init__(self, lanes: int, staleness: int = 0) -> None:
        super().__init__(lanes, staleness)
        self._versions: list[float] = [0] * lanes
        self._read_ahead: dict[int, float] = {}
        self._open: set[int] = set()

    def reading(self, lane: int, clock: float) -> None:
        versions = self._read_ahead if clock > self.clocks[lane] else self._versions
        versions[lane] = max(self.fastest, clock)

    def push(self, lane: int, update: Any) -> Instructions:
        # A lane that ends clocks without reading still moves on, or no version could be freed.
        version = int(max(self._versions[lane], self.clocks[lane]))
        self._open.add(version)
        return [Apply([update], version)]

    def clock(self, lane: int) -> Instructions:
        self._versions[lane] = max(self._versions[lane], self._read_ahead.pop(lane, 0))
        return super().clock(lane)

    def _settle(self) -> Instructions:
        instructions = super()._settle()
        oldest = min(map(max, self._versions, self.clocks, strict=True))
        closed = sorted(version for version in self._open if version < oldest)
        self._open.difference_update(closed)
        return [*instructions, *map(Forget, closed)]
