"""A server: holds its partitions of each running job's tables."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from aangel.base.errors import JobError
from aangel.base.threads import WAITING, Compute
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Listener, Network
from aangel.node.checkpoint_stores import Remote
from aangel.node.member import Member, Seat
from aangel.node.shards import Label, server_part, write_shard
from aangel.program import Job
from aangel.ps.service import TableService


class ServerNode(Member):
    role = "server"

    def __init__(self, seat: Seat, network: Network, compute: Compute) -> None:
        super().__init__(seat, network, compute)
        self._jobs: dict[int, TableService] = {}
        self._listener: Listener | None = None
        self._writing: dict[int, asyncio.Task[int | str]] = {}

    async def serve(self) -> None:
        try:
            await super().serve()
        finally:
            if self._listener:
                self._listener.close()

    async def on_open(self, _: Connection, number: int, servers: int, fields: list[Any]) -> None:
        job = Job(*fields)
        owner, names = job.borrowed or (number, [])
        if self.rank is None or (names and owner not in self._jobs):
            raise ConnectionLost(f"{self.name} has just restarted")
        lent = {name: self._jobs[owner].stores[name] for name in names}
        self._jobs[number] = TableService(self.rank, servers, job.lanes, self._compute, lent)
        if job.program:
            await self._program(job)

    def on_attach(self, connection: Connection, number: int, name: str, lanes: list[int]) -> None:
        """Each attempt at a job has its own number, which shuts out those of earlier ones."""
        if number not in self._jobs:
            raise ConnectionLost("the job was stopped")
        connection.local, connection.peer = self.name, name
        self._jobs[number].attach(connection, lanes)

    def on_standstill(self, _: Connection, number: int) -> dict[int, str]:
        return self._jobs[number].standstill() if number in self._jobs else {}

    def on_write_shard(
        self, master: Connection, number: int, url: str, token: str, label: list[Any]
    ) -> asyncio.Task[int | str]:
        """Write the job's snapshot. Answers with its checksum, or why the URL is out of reach."""
        if number not in self._jobs or self.rank is None:
            raise ConnectionLost("the job was stopped")
        entries = functools.partial(self._jobs[number].on_snapshot, master)
        name = Label(*label).file(server_part(self.rank))
        writing = asyncio.create_task(_write(Remote(url, token), name, entries))
        self._writing[number] = writing
        writing.add_done_callback(lambda _: self._writing.pop(number, None))
        return writing

    async def on_stop_writing(self, _: Connection, number: int) -> None:
        if writing := self._writing.get(number):
            writing.cancel()
            await asyncio.wait([writing])

    def on_release(self, _: Connection, number: int, identity: int | None) -> None:
        self._drop(number)

    def _reading(self, number: int) -> dict[str, Any]:
        return self._jobs[number].reading() if number in self._jobs else {}

    def _drop(self, number: int) -> None:
        if writing := self._writing.get(number):
            writing.cancel()
        if job := self._jobs.pop(number, None):
            job.close()

    async def _address(self) -> str:
        # Not before the master is reached, which shows the address that others can reach.
        self._listener = self._listener or await self._network.listen(self.name, self)
        return self._listener.address

    def _drop_jobs(self) -> None:
        for number in list(self._jobs):
            self._drop(number)


async def _write(store: Remote, name: str, entries: Callable[[], Any]) -> int | str:
    try:
        if not await WAITING(store.is_ours):
            return f"at {store.where} it does not find what the client put there"
    except JobError as error:
        return str(error)
    return await write_shard(store, name, entries, WAITING)
