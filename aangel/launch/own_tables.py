"""The tables of an application outside the cluster, on the application's own loop.

Nobody replays its pushes. After a lost server or master the tables go back to the last commit, and
the application's next call says so.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from aangel.base.errors import JobError
from aangel.launch import checkpoint_traffic
from aangel.launch.checkpoint_files import Checkpoints
from aangel.launch.session import Session
from aangel.net.connection import PING
from aangel.net.failures import ConnectionLost
from aangel.node.checkpoint_stores import Nameless
from aangel.ps.client import Client
from aangel.ps.meetings import SNAPSHOT

_RECOVERY_CHECK_S = 0.05
Perform = Callable[[Callable[[Session], Awaitable[Any]]], Awaitable[Any]]


class OwnTables:
    number: int
    addresses: list[str]
    client: Client

    def __init__(self, session: Session, perform: Perform) -> None:
        self._session, self._perform = session, perform
        self._files, self._connections = Checkpoints(Nameless(), {}), contextlib.AsyncExitStack()
        self._using_files, self._serials = asyncio.Lock(), itertools.count(1)
        self._keeper: asyncio.Task[None] | None = None

    async def open(self) -> None:
        self._lane = await self._attach()
        self.client = Client(self._lane.servers, 0, self._lane.compute)
        self.client.commit = self._commit
        if self._session.nodes.can_fail:
            self._keeper = asyncio.create_task(self._keep_alive())

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.gather(self._keeper, return_exceptions=True)
        await self._connections.aclose()
        self._files.store.close()

    async def recovery(self, generation: int) -> None:
        """Wait until the tables have gone back from the client's `generation`, and say so."""
        while self._keeper and self.client.generation == generation:
            if (await asyncio.wait([self._keeper], timeout=_RECOVERY_CHECK_S))[0]:
                self._keeper.result()
        await self.client.call_all(PING)

    async def _attach(self) -> Client:
        await self._connections.aclose()
        self.number, self.addresses = await self._perform(Session.open_tables)
        return await self._connections.enter_async_context(
            self._session.client(self.number, self.addresses)
        )

    async def _commit(self) -> None:
        generation = self.client.generation
        async with self._using_files:
            if generation != self.client.generation:
                raise ConnectionLost("a node was lost before the commit")
            await self.client.meet_everywhere(-next(self._serials), SNAPSHOT, True, rest=False)
            await checkpoint_traffic.save(self._lane, self._files, [], {})

    async def _keep_alive(self) -> None:
        while True:
            servers = self._lane.servers
            await asyncio.wait(
                [each.closed for each in servers], return_when=asyncio.FIRST_COMPLETED
            )
            cause, number = next(each.loss for each in servers if each.loss), self.number

            async def release(session: Session, number: int = number) -> None:
                if session.contact.master:
                    session.contact.master.notify("release", number)

            await self._perform(release)
            async with self._using_files:
                with contextlib.suppress(ConnectionLost):
                    await self._roll_back(
                        JobError(f"{cause}; the tables are back at their last commit")
                    )

    async def _roll_back(self, news: Exception) -> None:
        lane = await self._attach()
        for request in list(self.client.requests.values()):
            await lane.call_all("create", *request)
        if start := await lane.compute.to_the_end(self._files.latest):
            await checkpoint_traffic.restore(lane, self._files, *start)
        self._lane = lane
        self.client.reconnect(lane.servers, news if self.client.requests else None)
