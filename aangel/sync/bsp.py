"""Bulk synchronous parallel (Valiant, 1990)."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

from aangel.sync.controller import Apply, Controller, Instructions

_LANE = itemgetter(0)


class BSP(Controller):
    """A read at clock c sees exactly the clocks before c. Each clock applies in lane order."""

    groups = True

    def __init__(self, lanes: int, staleness: int = 0) -> None:
        super().__init__(lanes, staleness)
        self._kept: dict[float, list[tuple[int, Any]]] = defaultdict(list)

    def may_read(self, clock: float) -> bool:
        return clock <= self.slowest

    def push(self, lane: int, update: Any) -> Instructions:
        self._kept[self.clocks[lane]].append((lane, update))
        return []

    def _completed(self, clock: float) -> Apply:
        pushes = sorted(self._kept.pop(clock), key=_LANE)
        return Apply([update for _, update in pushes])

    def advanced(self) -> Instructions:
        return [self._completed(clock) for clock in sorted(self._kept) if clock < self.slowest]
