"""Runs a server's work in order of arrival: side by side, unless one writes what another uses."""

import asyncio
import dataclasses
import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from aangel.base.threads import SMALL_WORK, Compute


@dataclasses.dataclass(slots=True, eq=False)
class Work:
    function: Callable[[], Any]
    size: float
    writes: bool
    table: str | None = None
    """The one table that it touches; None if it may touch any, or the keys that they share."""
    asked: bool = True
    """Whether somebody will hear how it went."""
    held: bool = False
    """Whether a controller keeps it from the gate."""
    outcome: tuple[Any, BaseException | None] | None = None
    waiter: asyncio.Future[Any] | None = None

    def answer(self) -> Any:
        """The result if the work is done already, and otherwise a future of it."""
        if self.outcome is None:
            self.waiter = asyncio.get_running_loop().create_future()
            return self.waiter
        value, error = self.outcome
        if error:
            raise error
        return value

    def conflicts(self, other: Work) -> bool:
        shared = self.table is None or other.table is None or self.table == other.table
        return shared and (self.writes or other.writes)


class Gate:
    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._queue: deque[Work] = deque()
        self._running: list[Work] = []
        self._damage: BaseException | None = None

    def enter(self, work: Work) -> None:
        if self._running:
            self._queue.append(work)
            self._admit()
        else:
            self._start(work)

    def _admit(self) -> None:
        while self._queue and not any(map(self._queue[0].conflicts, self._running)):
            self._start(self._queue.popleft())

    def _start(self, work: Work) -> None:
        if self._damage:
            self._settle(work, None, self._damage)
        elif work.size < SMALL_WORK:
            self._settle(work, *_attempt(work.function))
        else:
            self._running.append(work)
            running = self._compute.submit(_attempt, work.function)
            running.add_done_callback(functools.partial(self._leave, work))

    def _leave(self, work: Work, running: asyncio.Future[tuple[Any, Exception | None]]) -> None:
        self._running.remove(work)
        if not running.cancelled():
            self._settle(work, *running.result())
            self._admit()

    def _settle(self, work: Work, value: Any, error: BaseException | None) -> None:
        if error and not work.asked:
            # Nobody hears that it is half done, so nothing after it can be trusted.
            self._damage = error
        if work.waiter is None:
            work.outcome = (value, error)
        elif work.waiter.done():
            pass
        elif error:
            work.waiter.set_exception(error)
        else:
            work.waiter.set_result(value)


def _attempt(function: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return function(), None
    except Exception as error:
        return None, error
