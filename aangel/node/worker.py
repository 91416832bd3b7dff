"""A worker: runs its lanes of each job."""

import asyncio
import dataclasses
import inspect
from collections import defaultdict
from typing import Any

from aangel.base.errors import InputError, JobError
from aangel.base.threads import Compute
from aangel.data.options import StorageOptions
from aangel.net.connection import Connection
from aangel.net.network import Network
from aangel.node.member import Member, Seat
from aangel.program import Job, Worker
from aangel.program.store import Store
from aangel.ps.client import Client, attached
from aangel.ps.collectives import Mailboxes
from aangel.ps.meters import LaneMeter

_SHELF_LIFE_S = 600
"""For how long data waits for a job whose client may have gone."""


@dataclasses.dataclass
class _Running:
    lanes: list[int]
    task: asyncio.Task[list[Any]] | None = None
    workers: list[Worker] = dataclasses.field(default_factory=list)


class WorkerNode(Member):
    role = "worker"

    def __init__(self, seat: Seat, network: Network, compute: Compute) -> None:
        super().__init__(seat, network, compute)
        self._jobs: dict[int, _Running] = {}
        self._shelves: dict[int, dict[int, dict[Any, Any]]] = {}
        """By job and lane, what has been read."""
        self._expiries: dict[int, asyncio.TimerHandle] = {}
        self._meters: dict[int, dict[int, LaneMeter]] = {}
        """By job and lane. They last until the job is released, for its report."""

    def on_run(self, master: Connection, number: int, *details: Any) -> asyncio.Task[list[Any]]:
        fields, lanes, addresses = details
        job, running = Job(*fields), _Running(lanes)
        self._jobs[number] = running
        running.task = asyncio.create_task(self._run(master, number, job, addresses))
        running.task.add_done_callback(lambda _: self._ended(number, job.identity))
        return running.task

    def on_hold(self, _: Connection, number: int) -> list[int | None]:
        running = self._jobs.get(number)
        if running is None or len(running.workers) < len(running.lanes):
            return [None]
        return [worker.loop.hold() for worker in running.workers]

    async def on_stop_at(
        self, _: Connection, number: int, step: int | None, serial: int
    ) -> list[Any]:
        if number not in self._jobs:
            return [None]
        stops = [worker.loop.stop_at(step, serial) for worker in self._jobs[number].workers]
        return [await stop for stop in stops]

    def on_release(self, _: Connection, number: int, identity: int | None) -> None:
        if (running := self._jobs.get(number)) and running.task:
            running.task.cancel()
        self._meters.pop(number, None)
        if identity is not None:
            self._shelves.pop(identity, None)

    def _reading(self, number: int) -> dict[str, Any]:
        meters = self._meters.get(number, {})
        return {"lanes": [{"lane": lane, **meter.reading()} for lane, meter in meters.items()]}

    def _drop_jobs(self) -> None:
        self._meters.clear()
        for running in self._jobs.values():
            if running.task:
                running.task.cancel()

    def _ended(self, number: int, identity: int | None) -> None:
        for worker in self._jobs.pop(number).workers:
            worker.loop.close()
        if identity in self._shelves:
            later = asyncio.get_running_loop().call_later
            self._expiries[identity] = later(_SHELF_LIFE_S, self._expire, identity)

    def _expire(self, identity: int) -> None:
        self._expiries.pop(identity, None)
        self._shelves.pop(identity, None)

    async def _run(
        self, master: Connection, number: int, job: Job, addresses: list[str]
    ) -> list[Any]:
        running, program, mailboxes = self._jobs[number], await self._program(job), Mailboxes()
        if not inspect.iscoroutinefunction(program):
            raise InputError(f"{job.program} must be an `async def` that takes (worker, args)")
        shelves = None
        if job.identity is not None:
            shelves = self._shelves.setdefault(job.identity, defaultdict(dict))
            if expiry := self._expiries.pop(job.identity, None):
                expiry.cancel()

        async def run_lane(worker: Worker, client: Client) -> Any:
            try:
                with client.meter.running:
                    result = await program(worker, job.arguments)
            except SystemExit as stop:
                if stop.code:  # As with argparse, 2 is bad usage.
                    fault = InputError if stop.code == 2 else JobError
                    raise fault(f"the program called exit({stop.code!r}) on {self.name}") from None
                result = None
            worker.loop.close()
            client.meter.finished = True
            await client.finish()
            return result

        async with attached(self._network, addresses, number, self.name, running.lanes) as servers:
            for server in servers:
                server.service = mailboxes
            clients = [Client(servers, lane, self._compute) for lane in running.lanes]
            self._meters[number] = {client.lane: client.meter for client in clients}
            for client in clients:
                shelf = None if shelves is None else shelves[client.lane]
                store = Store(StorageOptions(**job.storage), self._seat.sharing)
                if shelf is not None:
                    store = shelf.setdefault("store", store)
                running.workers.append(Worker(job, number, client, master, mailboxes, shelf, store))
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [
                        group.create_task(each)
                        for each in map(run_lane, running.workers, clients, strict=True)
                    ]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return [task.result() for task in tasks]
