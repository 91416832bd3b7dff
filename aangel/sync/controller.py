"""A controller decides when one table's reads may proceed and when its updates apply.

Events go in and instructions come out, to be carried out in order. Updates and reads are opaque.
A lane's clock starts at 0; its pushes and reads belong to the clock that it is in. A lane that has
finished holds nobody up. Nor does one that waits in a collective: its clock is carried along.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple


class Apply(NamedTuple):
    """Apply these updates together, in this order."""

    updates: list[Any]
    version: int | None = None
    """If given, they join the earlier updates of this version, which are revised."""


class Forget(NamedTuple):
    """No more updates of this version will come."""

    version: int


class Proceed(NamedTuple):
    """Let this read go ahead."""

    read: Any


Instructions = list[Apply | Forget | Proceed]


class Controller(ABC):
    """Subclasses define `may_read`, and `push` too unless updates apply on arrival."""

    groups: ClassVar[bool] = False
    """Whether updates apply in groups, so that their mean has a meaning."""
    revises: ClassVar[bool] = False
    """Whether updates carry versions, which only the mean can revise."""

    def __init__(self, lanes: int, staleness: int = 0) -> None:
        self.staleness = staleness
        self.clocks: list[float] = [0] * lanes
        """Each lane's clock; infinite once it has finished."""
        self.slowest: float = 0
        self.fastest: float = 0
        """The highest clock that any lane has reached."""
        self._running: dict[float, int] = {0: lanes}
        """How many lanes are in each clock, and neither resting nor finished."""
        self._resting: set[int] = set()
        self._waiting: dict[float, list[tuple[int | None, Any]]] = {}

    @abstractmethod
    def may_read(self, clock: float) -> bool:
        """Whether a lane at `clock` may read now. It must be so for the slowest lane."""

    def push(self, lane: int, update: Any) -> Instructions:
        """A lane sent an update: apply it or keep it."""
        return [Apply([update])]

    def advanced(self) -> Instructions:
        """The slowest lane moved on: apply whatever was kept for that."""
        return []

    def reading(self, lane: int, clock: float) -> None:  # noqa: B027
        """A lane is about to be given the values that it will use in `clock`."""

    def read(self, lane: int, read: Any, ahead: bool = False, values: bool = True) -> Instructions:
        """A read for this clock or, `ahead`, the next. Without `values` it only waits."""
        clock = self.clocks[lane] + ahead
        if not self.may_read(clock):
            self._waiting.setdefault(clock, []).append((lane if values else None, read))
            return []
        if values:
            self.reading(lane, clock)
        return [Proceed(read)]

    def clock(self, lane: int) -> Instructions:
        clock = self.clocks[lane] + 1
        if lane not in self._resting:
            self._leave(lane)
            self._running[clock] = self._running.get(clock, 0) + 1
        self.clocks[lane] = clock
        if clock > self.fastest:
            self.fastest = clock
        return self._settle()

    def finish(self, lane: int) -> Instructions:
        if lane not in self._resting:
            self._leave(lane)
        self._resting.discard(lane)
        self.clocks[lane] = math.inf
        return self._settle()

    def rest(self, lane: int) -> Instructions:
        """The lane waits for the others in a collective."""
        if lane not in self._resting:
            self._leave(lane)
            self._resting.add(lane)
        return self._settle()

    def resume(self) -> None:
        """The collective is over."""
        while self._resting:
            clock = self.clocks[self._resting.pop()]
            self._running[clock] = self._running.get(clock, 0) + 1

    def held_up(self) -> list[int]:
        """The lanes that wait to read values for the clock that they are in."""
        waits = ((lane, clock) for clock, reads in self._waiting.items() for lane, _ in reads)
        return [lane for lane, clock in waits if lane is not None and clock <= self.clocks[lane]]

    def _leave(self, lane: int) -> None:
        clock = self.clocks[lane]
        if others := self._running.pop(clock) - 1:
            self._running[clock] = others

    def _settle(self) -> Instructions:
        idle = self.fastest if self._resting else math.inf
        target = min(self._running) if self._running else idle
        instructions: Instructions = []
        while self.slowest < target:
            # Several clocks can end at once, and a waiting read must not see past its own.
            stops = self._waiting and [at for at in self._waiting if self.slowest < at < target]
            self.slowest = min(stops) if stops else target
            for lane in self._resting:
                self.clocks[lane] = max(self.clocks[lane], self.slowest)
            instructions += self.advanced()
            if stops:
                instructions += self._release()
        return instructions + self._release() if self._waiting else instructions

    def _release(self) -> Instructions:
        instructions: Instructions = []
        for clock in sorted(filter(self.may_read, self._waiting)):
            for lane, read in self._waiting.pop(clock):
                if lane is not None:
                    self.reading(lane, clock)
                instructions.append(Proceed(read))
        return instructions
