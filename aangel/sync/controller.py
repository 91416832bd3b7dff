"""A controller decides when one table's reads may proceed and when its updates apply.

Events go in and instructions come out, to be carried out in order. Updates and reads are opaque.
A lane's clock starts at 0; its pushes and reads belong to the clock that it is in.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple


class Apply(NamedTuple):
    """Apply these updates together, in this order."""

    updates: list[Any]


class Proceed(NamedTuple):
    """Let this read go ahead."""

    read: Any


Instructions = list[Apply | Proceed]


class Controller(ABC):
    def __init__(self, lanes: int) -> None:
        self.clocks: list[float] = [0] * lanes
        """Each lane's clock; infinite once it has finished, so that it holds nobody up."""
        self.slowest: float = 0
        self._waiting: list[tuple[float, Any]] = []

    @abstractmethod
    def may_read(self, clock: float) -> bool:
        """Whether a lane at `clock` may read now."""

    @abstractmethod
    def push(self, lane: int, update: Any) -> Instructions:
        """A lane sent an update: apply it or keep it."""

    def advanced(self) -> Instructions:
        """The slowest lane moved on: apply whatever was kept for that."""
        return []

    def read(self, lane: int, read: Any) -> Instructions:
        if self.may_read(self.clocks[lane]):
            return [Proceed(read)]
        self._waiting.append((self.clocks[lane], read))
        return []

    def clock(self, lane: int) -> Instructions:
        return self._move(lane, self.clocks[lane] + 1)

    def finish(self, lane: int) -> Instructions:
        return self._move(lane, math.inf)

    def _move(self, lane: int, clock: float) -> Instructions:
        self.clocks[lane] = clock
        if self.slowest in self.clocks:
            return []
        target = min(self.clocks)
        if not self._waiting:
            self.slowest = target
            return self.advanced()
        instructions: Instructions = []
        # A lane that finishes can skip several clocks; a waiting read must not see past its own.
        for step in sorted({at for at, _ in self._waiting if at < target} | {target}):
            self.slowest = step
            instructions += self.advanced()
            instructions += [Proceed(read) for at, read in self._waiting if self.may_read(at)]
            self._waiting = [(at, read) for at, read in self._waiting if not self.may_read(at)]
        return instructions
