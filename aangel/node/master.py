"""The master: who is in the cluster, and which lanes of which job each worker runs."""

import asyncio
from typing import Any, NamedTuple

from aangel.base.errors import JobError
from aangel.base.version import __version__
from aangel.net.connection import Connection
from aangel.net.network import Network
from aangel.program import Job

MASTER = "master"
JOIN_TIMEOUT_S = 120
_STANDSTILL_CHECK_S, _STANDSTILL_CHECKS = 2, 3


class _Member(NamedTuple):
    connection: Connection
    address: str | None


def _refuse_deadlock(reasons: dict[int, str]) -> None:
    """Lanes that are all in collectives are not stuck: a server is at work for them."""
    reading = [
        f"lane {lane} waits {why}" for lane, why in sorted(reasons.items()) if "table" in why
    ]
    if reading:
        raise JobError(f"every lane waits for another: {'; '.join(reading[:3])}")


class Master:
    def __init__(self, workers: int, servers: int) -> None:
        self._members: dict[str, list[_Member | None]] = {
            "worker": [None] * workers,
            "server": [None] * servers,
        }
        self._complete = asyncio.Event()
        self._clients: dict[int, Connection] = {}
        self._watched: set[Connection] = set()

    async def serve(self, network: Network) -> None:
        """Runs until it is cancelled."""
        listener = await network.listen(MASTER, self)
        try:
            await asyncio.Event().wait()
        finally:
            listener.close()
            for role in self._members:
                for member in self._present(role):
                    member.connection.close()

    def on_join(
        self, connection: Connection, version: str, role: str, rank: int, address: str | None
    ) -> None:
        connection.peer = f"{role} {rank}"
        if version != __version__:
            raise JobError(f"{connection.peer} runs aangel {version}; the master {__version__}")
        self._members[role][rank] = _Member(connection, address)
        if not self._missing():
            self._complete.set()

    async def on_ready(self, _: Connection) -> list[str | None]:
        """The servers' addresses, once every node has joined."""
        try:
            await asyncio.wait_for(self._complete.wait(), JOIN_TIMEOUT_S)
        except TimeoutError:
            missing = ", ".join(self._missing())
            raise JobError(f"{missing} did not join within {JOIN_TIMEOUT_S} s") from None
        return [server.address for server in self._present("server")]

    async def on_open(self, client: Connection, number: int, lanes: int, borrowed: Any) -> None:
        """Make room on the servers for a job's tables, until `release` or the client's end."""
        self._clients[number], servers = client, self._present("server")
        if client not in self._watched:
            self._watched.add(client)
            client.closed.add_done_callback(lambda _: self._release_all(client))
        opening = ("open", number, len(servers), lanes, borrowed)
        await asyncio.gather(*(server.connection.call(*opening) for server in servers))

    async def on_run(self, client: Connection, number: int, fields: list[Any]) -> list[Any]:
        """Each lane's result, or the first failure. Either way the client then calls `release`."""
        job, workers, servers = Job(*fields), self._present("worker"), self._present("server")
        await self.on_open(client, number, job.lanes, job.borrowed)
        if number not in self._clients:
            return []
        addresses = [server.address for server in servers]
        shares = [range(rank, job.lanes, len(workers)) for rank in range(len(workers))]
        running = asyncio.gather(
            *(
                worker.connection.call("run", number, job, list(lanes), addresses)
                for worker, lanes in zip(workers, shares, strict=True)
            )
        )
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        seen: list[dict[int, str]] = []
        while not (await asyncio.wait([running], timeout=_STANDSTILL_CHECK_S))[0]:
            views = await asyncio.gather(
                *(each.connection.call("standstill", number) for each in servers)
            )
            reasons = {lane: reason for view in views for lane, reason in view.items()}
            seen = [*seen, reasons] if seen and reasons == seen[-1] else [reasons]
            if len(reasons) == job.lanes and len(seen) >= _STANDSTILL_CHECKS:
                _refuse_deadlock(reasons)
        results = running.result()
        return [results[lane % len(workers)][lane // len(workers)] for lane in range(job.lanes)]

    def on_release(self, _: Connection, number: int) -> None:
        """Stop the job if it still runs, and free its tables."""
        self._clients.pop(number, None)
        for member in (*self._present("worker"), *self._present("server")):
            member.connection.notify("release", number)

    def on_event(self, _: Connection, number: int, event: dict[str, Any]) -> None:
        if client := self._clients.get(number):
            client.notify("event", number, event)

    def on_fetch(self, _: Connection, number: int, *request: Any) -> "asyncio.Future[Any]":
        if number not in self._clients:
            raise JobError("the job was stopped")
        return self._clients[number].call("fetch", number, *request)

    def _release_all(self, client: Connection) -> None:
        self._watched.discard(client)
        for number in [number for number, owner in self._clients.items() if owner is client]:
            self.on_release(client, number)

    def _present(self, role: str) -> list[_Member]:
        return [member for member in self._members[role] if member]

    def _missing(self) -> list[str]:
        return [
            f"{role} {rank}"
            for role, members in self._members.items()
            for rank, member in enumerate(members)
            if member is None
        ]
