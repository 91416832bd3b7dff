"""Calls in both directions over any link that carries frames in order.

Rules:

- A call named `x` runs the service's method `on_x`, at once and in the order sent. The method
  returns a value, `Chunks`, or an awaitable of either.
- Values are what msgpack carries, and numpy arrays. Sending an array gives it away: the link may
  keep a reference, so the sender must not write to it afterwards.
- When a connection closes, its open calls fail and the coroutines it started are cancelled.
"""

import asyncio
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from types import CoroutineType
from typing import Any, Protocol

import numpy as np

from aangel.base.arrays import Array
from aangel.net import failures
from aangel.net.failures import ConnectionLost, Silence
from aangel.net.frames import CALL, CHUNK, FAILURE, LAST_CHUNK, NOTIFY, REPLY, ProtocolError

PING = "ping"
"""A call that every connection answers."""
_TICKS = 8


class Chunks(deque[Any]):
    """A reply in one or more pieces, each of which the caller sees as it arrives."""


class Link(Protocol):
    chunk_bytes: int
    """The size of piece that suits this link."""
    bytes_sent: int
    bytes_received: int

    def send(self, kind: int, call: int, body: Any) -> None: ...
    def close(self, flush: bool) -> None: ...


_OpenCall = tuple[asyncio.Future[Any], Callable[[Any], None] | None, deque[Array] | None]
"""The result, who hears of each chunk, and where the chunks' arrays go."""


class Connection:
    def __init__(self, link: Link, local: str, loop: asyncio.AbstractEventLoop | None = None):
        self.link = link
        self.local = local
        self.peer = "a peer"
        self.service: object = None
        self._loop = loop or asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.writable = asyncio.Event()
        self.writable.set()
        self._numbers = itertools.count(1)
        self._calls: dict[int, _OpenCall] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loss: BaseException | None = None
        self.silent_s = 0.0
        """Since anything came. It grows by ticks, so not while this process is held up."""

    def call(
        self,
        method: str,
        *arguments: Any,
        on_chunk: Callable[[Any], None] | None = None,
        into: deque[Array] | None = None,
    ) -> asyncio.Future[Any]:
        """Send a call now. The arrays of its chunks land in those of `into` where they fit."""
        if self._loss:
            raise self._loss
        number, result = next(self._numbers), self._loop.create_future()
        self.link.send(CALL, number, (method, arguments))
        self._calls[number] = (result, on_chunk, into)
        return result

    def notify(self, method: str, *arguments: Any) -> None:
        """A call that wants no answer. If it fails, the connection closes with that cause."""
        self._send(NOTIFY, 0, (method, arguments))

    def post(self, method: str, *arguments: Any) -> None:
        """Like `notify`, but raises if the connection has closed."""
        if self._loss:
            raise self._loss
        self.link.send(NOTIFY, 0, (method, arguments))

    @property
    def loss(self) -> BaseException | None:
        """Why it closed, if it has."""
        return self._loss

    def watch(self, timeout_s: float | None) -> None:
        """Close if the peer stays silent for this long, though it is asked to speak."""
        if timeout_s is None or self._loss:
            return
        if self.silent_s >= timeout_s:
            self.close(Silence(f"{self.peer} has not answered {self.local} for {timeout_s:g} s"))
            return
        if self.silent_s:
            self.call(PING)
        self.silent_s += timeout_s / _TICKS
        self._loop.call_later(timeout_s / _TICKS, self.watch, timeout_s)

    async def drain(self) -> None:
        """Wait until the link has room."""
        await self.writable.wait()
        if self._loss:
            raise self._loss

    def close(self, cause: BaseException | None = None) -> None:
        if self._loss:
            return
        self._loss = cause or ConnectionLost(f"{self.local} lost its connection to {self.peer}")
        self.link.close(flush=not isinstance(cause, Silence))
        self.service = None
        self.writable.set()
        for task in self._tasks:
            task.cancel()
        while self._calls:
            self._fail(self._calls.popitem()[1][0], self._loss)
        if not self.closed.done():
            self.closed.set_result(None)

    def allocate(self, kind: int, call: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """For the link: where an incoming array goes."""
        waiting = self._calls.get(call) if kind in (CHUNK, LAST_CHUNK) else None
        if waiting and (into := waiting[2]):
            place = into.popleft()
            if place.shape == shape and place.dtype == dtype and place.flags.c_contiguous:
                return place
        return np.empty(shape, dtype)

    def receive(self, kind: int, call: int, body: Any) -> None:
        """For the link: a whole frame has arrived."""
        if self._loss:
            return
        self.silent_s = 0
        try:
            if kind in (CALL, NOTIFY):
                self._serve(call, *body)
            else:
                self._hear_answer(kind, call, body)
        except (TypeError, ValueError, KeyError) as error:
            self.close(ProtocolError(f"{self.peer} sent a malformed message: {error!r}"))

    def _hear_answer(self, kind: int, call: int, body: Any) -> None:
        if kind == FAILURE and not call:
            self.close(failures.rebuild(*body))
            return
        result, on_chunk, _ = self._calls[call]
        if kind == FAILURE:
            self._fail(result, failures.rebuild(*body))
        elif kind != REPLY and on_chunk and not result.done():
            on_chunk(body)
        if kind != CHUNK:
            del self._calls[call]
            if not result.done():
                result.set_result(body if kind == REPLY else None)

    @staticmethod
    def _fail(result: asyncio.Future[Any], error: BaseException) -> None:
        if not result.done():
            result.set_exception(error)
            # One failure fails many calls; only the first will be awaited.
            result.exception()

    def _serve(self, call: int, method: str, arguments: Iterable[Any]) -> None:
        try:
            handler = getattr(self.service, "on_" + method, None)
            if handler is None and method != PING:
                raise ProtocolError(f"{self.local} has no call named {method!r}")
            outcome = handler(self, *arguments) if handler else None
            if call or outcome is not None:
                self._answer(call, outcome)
        except Exception as error:
            self._refuse(call, error)

    def _answer(self, call: int, outcome: Any) -> None:
        if isinstance(outcome, CoroutineType):
            outcome = self._loop.create_task(outcome)
            self._tasks.add(outcome)
            outcome.add_done_callback(self._tasks.discard)
        if isinstance(outcome, asyncio.Future):
            if outcome.done():
                self._answer_from(call, outcome)
            else:
                outcome.add_done_callback(functools.partial(self._answer_from, call))
        elif isinstance(outcome, Chunks):
            self._send_chunks(call, outcome)
        elif call:
            self._send(REPLY, call, outcome)

    def _answer_from(self, call: int, outcome: asyncio.Future[Any]) -> None:
        try:
            if outcome.cancelled():
                raise ConnectionLost(f"{self.local} stopped the job")
            self._answer(call, outcome.result())
        except Exception as error:
            self._refuse(call, error)

    def _send_chunks(self, call: int, pieces: Chunks) -> None:
        while pieces and self.writable.is_set():
            piece = pieces.popleft()
            self._send(CHUNK if pieces else LAST_CHUNK, call, piece)
        if pieces:
            self._answer(call, self._after_drain(pieces))

    async def _after_drain(self, rest: Chunks) -> Chunks:
        await self.drain()
        return rest

    def _refuse(self, call: int, error: Exception) -> None:
        error = failures.attributed(error, self.local)
        self._send(FAILURE, call, failures.describe(error))
        if not call:
            self.close(error)

    def _send(self, kind: int, call: int, body: Any) -> None:
        if not self._loss:
            self.link.send(kind, call, body)
