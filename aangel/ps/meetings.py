"""A server's half of the collectives. Every lane's n-th collective meets on the same server."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from aangel.base.errors import JobError

REDUCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": np.add,
    "min": np.minimum,
    "max": np.maximum,
}


def detached(value: Any) -> Any:
    """A copy as the wire would deliver it, so that lanes in one process share nothing."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [detached(item) for item in value]
    if isinstance(value, dict):
        return {key: detached(item) for key, item in value.items()}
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
    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._open: dict[int, _Meeting] = {}
        self._finished: set[int] = set()

    def join(self, lane: int, number: int, kind: str, value: Any) -> "asyncio.Future[Any]":
        """`kind` is `gather` or a reduction. Values combine in lane order, so runs repeat."""
        meeting = self._open.get(number) or self._open.setdefault(number, _Meeting(kind))
        if kind != meeting.kind:
            raise JobError(f"lane {lane} called {kind} where others called {meeting.kind}")
        meeting.values[lane] = value
        if len(meeting.values) == self._lanes:
            values = [meeting.values[each] for each in range(self._lanes)]
            if kind != "gather":
                values = functools.reduce(functools.partial(_combine, REDUCTIONS[kind]), values)
            self._open.pop(number).result.set_result(values)
        else:
            self._fail_if_abandoned(number)
        return meeting.result

    def finish(self, lane: int) -> None:
        self._finished.add(lane)
        for number in list(self._open):
            self._fail_if_abandoned(number)

    def _fail_if_abandoned(self, number: int) -> None:
        if missing := sorted(self._finished - self._open[number].values.keys()):
            meeting = self._open.pop(number)
            message = f"lane {missing[0]} finished while others wait for it in a {meeting.kind}"
            meeting.result.set_exception(JobError(message))
