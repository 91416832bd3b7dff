"""Collectives, as a lane sees them. Every lane must make the same calls in the same order.

A collective is also a barrier on every server. While a lane waits in one it holds nobody's reads
up, and afterwards all lanes are in the same clock of each table, with every earlier clock applied.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, Literal

import numpy as np

from aangel.base.errors import InputError, JobError
from aangel.net.connection import Connection
from aangel.ps.client import Client, Pending
from aangel.ps.meetings import BARRIER, REDUCTIONS, detached

Operation = Literal["sum", "min", "max"]
_MAILBOX_MESSAGES = 8
_END = (-1, None)


class Mailboxes:
    """Answers the servers' calls to one worker process: the receiving end of `exchange`."""

    def __init__(self) -> None:
        self.open: dict[tuple[int, int], asyncio.Queue[tuple[int, Any]]] = {}

    async def on_deliver(self, _: Connection, lane: int, number: int, *message: Any) -> None:
        sender, value = message
        if (lane, number) in self.open:
            await self.open[lane, number].put((sender, value))
        if (lane, number) not in self.open:
            raise JobError(f"lane {lane} left an exchange before lane {sender}'s values had come")


class Collectives:
    """Values are numbers, strings, arrays, None, and lists and dicts of those."""

    def __init__(self, client: Client, lanes: int, mailboxes: Mailboxes) -> None:
        self._client, self._lanes, self._mailboxes = client, lanes, mailboxes

    async def barrier(self) -> None:
        """Wait for every lane that has not finished."""
        await self._meet(BARRIER, None)

    async def gather[T](self, value: T) -> list[T]:
        """Every lane's value, in lane order."""
        values: list[T] = await self._meet("gather", value)
        return values

    async def reduce[T](self, value: T, operation: Operation = "sum") -> T:
        """The lanes' values combined, element by element and key by key, in lane order."""
        total: T = await self._meet(_reduction(operation), value)
        return total

    def reduce_later[T](self, value: T, operation: Operation = "sum") -> Pending[T]:
        """Like `reduce`, but no barrier: the lane works on, and awaits the result when it likes."""
        return self._meet(_reduction(operation), value, rest=False)

    async def broadcast[T](self, value: T, root: int = 0) -> T:
        """The value of lane `root`."""
        values: list[Any] = await self.gather(value if self._client.lane == root else None)
        chosen: T = values[root]
        return chosen

    async def exchange[T](
        self, outgoing: Iterable[tuple[int, T]], copy: bool = True
    ) -> AsyncIterator[tuple[int, T]]:
        """Send each (lane, value), and yield each (sender, value) for this lane as it comes.

        One sender's values keep their order. A slow receiver slows its senders down.
        `copy=False` gives the values away.
        """
        numbers = self._client.meeting_numbers
        opening, closing = next(numbers), next(numbers)
        mailbox: asyncio.Queue[tuple[int, Any]] = asyncio.Queue(_MAILBOX_MESSAGES)
        self._mailboxes.open[self._client.lane, opening] = mailbox
        if copy:
            outgoing = ((lane, detached(value)) for lane, value in outgoing)
        sending = asyncio.create_task(self._send_all(outgoing, opening, closing, mailbox))
        try:
            while True:
                with self._client.meter.on_servers:
                    message = await mailbox.get()
                if message is _END:
                    break
                yield message
            await sending
        finally:
            sending.cancel()
            del self._mailboxes.open[self._client.lane, opening]
            while not mailbox.empty():  # Wakes the deliveries that wait for room.
                mailbox.get_nowait()

    async def _send_all(
        self,
        outgoing: Iterable[tuple[int, Any]],
        opening: int,
        closing: int,
        mailbox: asyncio.Queue[tuple[int, Any]],
    ) -> None:
        client = self._client
        in_flight: dict[int, asyncio.Future[Any]] = {}
        try:
            await self._meet("gather", None, opening)
            for receiver, value in outgoing:
                if not isinstance(receiver, int | np.integer) or not 0 <= receiver < self._lanes:
                    raise InputError(f"the job has {self._lanes} lanes; got lane {receiver!r}")
                if receiver in in_flight:
                    await in_flight[receiver]
                server = client.servers[(client.lane + receiver) % len(client.servers)]
                message = (int(receiver), opening, client.lane, value)
                in_flight[receiver] = server.call("forward", *message)
            for delivery in in_flight.values():
                await delivery
            await self._meet("gather", None, closing, rest=False)
        except Exception:
            await mailbox.put(_END)
            raise
        await mailbox.put(_END)

    def _meet(
        self, kind: str, value: Any, number: int | None = None, rest: bool = True
    ) -> Pending[Any]:
        """The values meet on one server, and the lanes on all the others too if they `rest`."""
        lane, servers = self._client.lane, self._client.servers
        number = next(self._client.meeting_numbers) if number is None else number
        home = servers[number % len(servers)]
        calls = [home.call("meet", lane, number, kind, detached(value), rest)]
        if rest:
            others = (server for server in servers if server is not home)
            calls += [server.call("meet", lane, number, BARRIER, None, rest) for server in others]
        meter = self._client.meter
        wait = meter.on_servers if rest else meter.on_peers
        return Pending(calls, lambda answers: detached(answers[0]), wait)


def _reduction(operation: str) -> str:
    if operation not in REDUCTIONS:
        raise InputError(f"operation must be one of {', '.join(REDUCTIONS)}; got {operation!r}")
    return operation
