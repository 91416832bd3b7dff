"""A server's half of the collectives: every lane's n-th collective is one meeting."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from aangel.base.errors import JobError

REDUCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": lambda left, right: np.add(np.multiply(left, 1), right),  # Counts booleans.
    "min": np.minimum,
    "max": np.maximum,
}
BARRIER, RUN, LOOP, SNAPSHOT = _NEED_NO_VALUES = (
    "barrier",
    "server-side function",
    "loop of steps",
    "checkpoint",
)
"""The kinds of meeting at which a lane that has finished counts as present."""


def detached(value: Any, views_only: bool = False) -> Any:
    """A copy as the wire would deliver it, so that lanes in one process share nothing.

    With `views_only`, arrays that own their memory are given away as they are.
    """
    if isinstance(value, np.ndarray):
        return value if views_only and value.flags.owndata else value.copy()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [detached(item, views_only) for item in value]
    if isinstance(value, dict):
        return {key: detached(item, views_only) for key, item in value.items()}
    return value


def _combine(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if isinstance(left, dict):
        both = {key: _combine(operation, left[key], right[key]) for key in left if key in right}
        return {**left, **right, **both}
    if isinstance(left, list):
        return [_combine(operation, *pair) for pair in zip(left, right, strict=True)]
    if np.shape(left) != np.shape(right):
        raise JobError(f"cannot reduce shapes {np.shape(left)} and {np.shape(right)}")
    return operation(left, right)


class _Meeting:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.values: dict[int, Any] = {}
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()


class Meetings:
    """`conclude` is told each meeting's kind and values once all are in, and gives its result."""

    def __init__(self, lanes: int, conclude: Callable[[str, list[Any]], Any]) -> None:
        self._lanes, self._conclude = lanes, conclude
        self._open: dict[int, _Meeting] = {}
        self.finished: set[int] = set()
        self.concluded = 0

    def join(self, lane: int, number: int, kind: str, value: Any) -> asyncio.Future[Any]:
        meeting = self._open.get(number) or self._open.setdefault(number, _Meeting(kind))
        if kind != meeting.kind:
            raise JobError(f"lane {lane} called {kind} where others called {meeting.kind}")
        meeting.values[lane] = value
        self._review(number)
        return meeting.result

    def finish(self, lane: int) -> None:
        self.finished.add(lane)
        for number in list(self._open):
            self._review(number)

    def _review(self, number: int) -> None:
        meeting = self._open[number]
        gone = self.finished - meeting.values.keys()
        needs_all = meeting.kind not in _NEED_NO_VALUES
        if len(meeting.values) + len(gone) < self._lanes and not (gone and needs_all):
            return
        del self._open[number]
        self.concluded += 1
        try:
            if gone and needs_all:
                raise JobError(
                    f"lane {min(gone)} finished while others wait for it in a {meeting.kind}"
                )
            values = [meeting.values[lane] for lane in sorted(meeting.values)]
            meeting.result.set_result(self._conclude(meeting.kind, values))
        except Exception as error:
            meeting.result.set_exception(error)


def combined(kind: str, values: list[Any]) -> Any:
    """Values combine in lane order, so runs repeat."""
    if kind not in REDUCTIONS:
        return values
    return functools.reduce(functools.partial(_combine, REDUCTIONS[kind]), values)
