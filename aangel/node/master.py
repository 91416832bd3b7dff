"""The master: deals each job's lanes to the workers, and finds a step for its checkpoints.

It keeps nothing that must last, so a new one can take its place.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from aangel.base.errors import JobError
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Network
from aangel.node.roster import Member, Roster, check_version
from aangel.program import Job

MASTER = "master"
READING_TIMEOUT_S = 1.0
_STANDSTILL_CHECK_S, _STANDSTILL_CHECKS = 2, 3


class Master:
    def __init__(self, workers: int, servers: int, network: Network) -> None:
        self._roster, self._network = Roster(workers, servers), network
        self._clients: dict[int, Connection] = {}
        self._watched: set[Connection] = set()

    async def serve(self, announce: Callable[[str], object] = lambda _: None) -> None:
        """Runs until it is cancelled."""
        listener = await self._network.listen(MASTER, self)
        try:
            announce(listener.address)
            await asyncio.Event().wait()
        finally:
            listener.close()
            for connection in (
                *self._watched,
                *(each.connection for each in self._roster.present()),
            ):
                connection.close()

    def on_join(
        self, connection: Connection, version: str, role: str, rank: int | None, *facts: Any
    ) -> int:
        check_version(f"a {role}", version)
        connection.local = "the master"
        rank = self._roster.join(role, rank, Member(connection, *facts))
        connection.watch(self._network.timeout_s)
        return rank

    async def on_roll_call(
        self, client: Connection, version: str, generations: dict[str, int]
    ) -> Any:
        check_version("the client", version)
        if client not in self._watched:
            self._watched.add(client)
            client.peer = "the client"
            client.watch(self._network.timeout_s)
            client.closed.add_done_callback(lambda _: self._release_all(client))
        return await self._roster.roll_call(generations)

    async def on_open(self, client: Connection, number: int, fields: list[Any]) -> list[Any]:
        """Make room on the servers for a job's tables, and return their addresses."""
        servers = self._roster.everyone("server")
        self._clients[number] = client
        await _call_all(servers, "open", number, len(servers), fields)
        return [server.address for server in servers]

    async def on_run(self, _: Connection, number: int, fields: list[Any]) -> list[Any]:
        """Each lane's result for a job that is open, or the first failure."""
        job, workers, servers = Job(*fields), *map(self._roster.everyone, ("worker", "server"))
        addresses = [server.address for server in servers]
        running = asyncio.gather(
            *(
                worker.connection.call(
                    "run", number, job, list(range(rank, job.lanes, len(workers))), addresses
                )
                for rank, worker in enumerate(workers)
            )
        )
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        ends: list[asyncio.Future[Any]] = [running, *(each.connection.closed for each in servers)]
        seen: list[dict[int, str]] = []
        while not running.done():
            await asyncio.wait(
                ends, timeout=_STANDSTILL_CHECK_S, return_when=asyncio.FIRST_COMPLETED
            )
            if not running.done():
                views = await _call_all(servers, "standstill", number)
                reasons = {lane: reason for view in views for lane, reason in view.items()}
                seen = [*seen, reasons] if seen and reasons == seen[-1] else [reasons]
                if len(reasons) == job.lanes and len(seen) >= _STANDSTILL_CHECKS:
                    _refuse_deadlock(reasons)
        return _by_lane(running.result())

    async def on_checkpoint(self, _: Connection, number: int, serial: int) -> list[Any] | None:
        """Each lane's step and state, once the servers have a snapshot; None if now is no time.

        An empty list says that only some lanes are in their loops.
        """
        workers = self._roster.everyone("worker")
        answers = await _call_all(workers, "hold", number)
        steps = [step for own in answers for step in own]
        step = None if None in steps or not steps else max(steps)
        states = await _call_all(workers, "stop_at", number, step, serial)
        if step is None and any(each is not None for each in steps):
            return []
        return None if step is None or any(None in own for own in states) else _by_lane(states)

    async def on_write_shards(
        self, _: Connection, number: int, skipped: list[int], *where: Any
    ) -> list[Any]:
        """Each rank and its answer. A failure waits for the others, so none is left writing."""
        servers = self._roster.everyone("server")
        ranks = [rank for rank in range(len(servers)) if rank not in skipped]
        answers = await _outcomes([servers[rank] for rank in ranks], "write_shard", number, *where)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        return list(zip(ranks, answers, strict=True))

    async def on_stop_writing(self, _: Connection, number: int) -> None:
        await _outcomes(self._roster.present("server"), "stop_writing", number)

    async def on_readings(self, _: Connection, number: int) -> list[dict[str, Any]]:
        """Those of the nodes that answer promptly. A frozen one must not hide the others."""
        calls = [member.connection.call("reading", number) for member in self._roster.present()]
        if calls:
            await asyncio.wait(calls, timeout=READING_TIMEOUT_S)
        return [call.result() for call in calls if call.done() and not call.exception()]

    def on_release(self, _: Connection, number: int, identity: int | None = None) -> None:
        """Stop the job if it still runs, and free its tables; with its `identity`, its data too."""
        self._clients.pop(number, None)
        for member in self._roster.present():
            member.connection.notify("release", number, identity)

    def on_event(self, _: Connection, number: int, event: dict[str, Any]) -> None:
        if client := self._clients.get(number):
            client.notify("event", number, event)

    def on_ask_client(self, _: Connection, number: int, method: str, *request: Any) -> Any:
        if number not in self._clients:
            raise ConnectionLost("the job was stopped")
        return self._clients[number].call(method, number, *request)

    def _release_all(self, client: Connection) -> None:
        self._watched.discard(client)
        for number in [number for number, owner in self._clients.items() if owner is client]:
            self.on_release(client, number)


async def _call_all(members: list[Member], *call: Any) -> list[Any]:
    return await asyncio.gather(*(member.connection.call(*call) for member in members))


async def _outcomes(members: list[Member], *call: Any) -> list[Any]:
    """Each member's answer or failure."""

    async def ask(member: Member) -> Any:
        return await member.connection.call(*call)

    return await asyncio.gather(*map(ask, members), return_exceptions=True)


def _by_lane(by_worker: list[list[Any]]) -> list[Any]:
    count = len(by_worker)
    return [by_worker[lane % count][lane // count] for lane in range(sum(map(len, by_worker)))]


def _refuse_deadlock(reasons: dict[int, str]) -> None:
    """Lanes that are all in collectives are not stuck: a server is at work for them."""
    reading = [
        f"lane {lane} waits {why}" for lane, why in sorted(reasons.items()) if "table" in why
    ]
    if reading:
        raise JobError(f"every lane waits for another: {'; '.join(reading[:3])}")
