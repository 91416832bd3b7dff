"""A worker: runs its lanes of each job."""

import asyncio
import inspect
from typing import Any

from aangel.base.errors import InputError, JobError
from aangel.base.names import resolve
from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.net.network import Network
from aangel.node.member import Member
from aangel.program import Job, Worker
from aangel.ps.client import Client, attached
from aangel.ps.collectives import Mailboxes


class WorkerNode(Member):
    role = "worker"

    def __init__(self, rank: int, network: Network, compute: Compute) -> None:
        super().__init__(rank, network, compute)
        self._jobs: dict[int, asyncio.Task[list[Any]]] = {}

    async def serve(self, address: str | None = None) -> None:
        try:
            await super().serve()
        finally:
            for running in self._jobs.values():
                running.cancel()

    def on_run(self, master: Connection, number: int, *details: Any) -> "asyncio.Task[list[Any]]":
        fields, lanes, addresses = details
        running = asyncio.create_task(self._run(master, number, Job(*fields), lanes, addresses))
        running.add_done_callback(lambda _: self._jobs.pop(number))
        self._jobs[number] = running
        return running

    def on_release(self, _: Connection, number: int) -> None:
        if running := self._jobs.get(number):
            running.cancel()

    async def _run(
        self, master: Connection, number: int, job: Job, lanes: list[int], addresses: list[str]
    ) -> list[Any]:
        program, mailboxes = resolve(job.program), Mailboxes()
        if not inspect.iscoroutinefunction(program):
            raise InputError(f"{job.program} must be an `async def` that takes (worker, args)")

        async def run_lane(client: Client) -> Any:
            try:
                result = await program(
                    Worker(job, number, client, master, mailboxes), job.arguments
                )
            except SystemExit as stop:
                if stop.code:  # As with argparse, 2 is bad usage.
                    fault = InputError if stop.code == 2 else JobError
                    raise fault(f"the program called exit({stop.code!r}) on {self.name}") from None
                result = None
            await client.finish()
            return result

        async with attached(self._network, addresses, number, self.name, lanes) as servers:
            for server in servers:
                server.service = mailboxes
            try:
                async with asyncio.TaskGroup() as group:
                    clients = [Client(servers, lane, self._compute) for lane in lanes]
                    tasks = [group.create_task(run_lane(client)) for client in clients]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return [task.result() for task in tasks]
