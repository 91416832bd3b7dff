"""Collectives, as a lane sees them. Every lane must make the same calls in the same order."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable
from typing import Any, Literal, TypeVar

import numpy as np

from aangel.base.errors import InputError
from aangel.net.connection import Connection
from aangel.ps.client import Client
from aangel.ps.meetings import REDUCTIONS, detached

T = TypeVar("T")
_MAILBOX_MESSAGES = 8


class Mailboxes:
    """Answers the servers' calls to one worker process: the receiving end of `exchange`."""

    def __init__(self) -> None:
        self.open: dict[tuple[int, int], asyncio.Queue[tuple[int, Any]]] = {}

    async def on_deliver(self, _: Connection, lane: int, number: int, *message: Any) -> None:
        sender, value = message
        await self.open[lane, number].put((sender, value))


class Collectives:
    """Values are numbers, strings, arrays, None, and lists and dicts of those."""

    def __init__(self, client: Client, lanes: int, mailboxes: Mailboxes) -> None:
        self._client, self._lanes, self._mailboxes = client, lanes, mailboxes
        self._numbers = itertools.count()

    async def gather(self, value: T) -> list[T]:
        """Every lane's value, in lane order."""
        values: list[T] = await self._meet(next(self._numbers), "gather", value)
        return values

    async def reduce(self, value: T, operation: Literal["sum", "min", "max"] = "sum") -> T:
        """The lanes' values combined, element by element and key by key, in lane order."""
        if operation not in REDUCTIONS:
            raise InputError(f"operation must be one of {', '.join(REDUCTIONS)}; got {operation!r}")
        total: T = await self._meet(next(self._numbers), operation, value)
        return total

    async def broadcast(self, value: T, root: int = 0) -> T:
        """The value of lane `root`."""
        values: list[Any] = await self.gather(value if self._client.lane == root else None)
        chosen: T = values[root]
        return chosen

    async def exchange(self, outgoing: Iterable[tuple[int, T]]) -> AsyncIterator[tuple[int, T]]:
        """Send each (lane, value), and yield each (sender, value) for this lane as it comes.

        One sender's values keep their order. A slow receiver slows its senders down.
        """
        opening, closing = next(self._numbers), next(self._numbers)
        mailbox: asyncio.Queue[tuple[int, Any]] = asyncio.Queue(_MAILBOX_MESSAGES)
        self._mailboxes.open[self._client.lane, opening] = mailbox
        sending = asyncio.create_task(self._send_all(outgoing, opening, closing, mailbox))
        try:
            while (message := await mailbox.get())[0] >= 0:
                yield message
            await sending
        finally:
            sending.cancel()
            del self._mailboxes.open[self._client.lane, opening]

    async def _send_all(
        self,
        outgoing: Iterable[tuple[int, Any]],
        opening: int,
        closing: int,
        mailbox: "asyncio.Queue[tuple[int, Any]]",
    ) -> None:
        client = self._client
        in_flight: dict[int, asyncio.Future[Any]] = {}
        try:
            await self._meet(opening, "gather", None)
            for receiver, value in outgoing:
                if not isinstance(receiver, int | np.integer) or not 0 <= receiver < self._lanes:
                    raise InputError(f"the job has {self._lanes} lanes; got lane {receiver!r}")
                if receiver in in_flight:
                    await in_flight[receiver]
                server = client.servers[(client.lane + receiver) % len(client.servers)]
                message = (int(receiver), opening, client.lane, detached(value))
                in_flight[receiver] = server.call("forward", *message)
            for delivery in in_flight.values():
                await delivery
            await self._meet(closing, "gather", None)
        except Exception:
            await mailbox.put((-1, None))
            raise
        await mailbox.put((-1, None))

    async def _meet(self, number: int, kind: str, value: Any) -> Any:
        server = self._client.servers[number % len(self._client.servers)]
        return detached(await server.call("meet", self._client.lane, number, kind, detached(value)))
