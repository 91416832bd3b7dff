"""The client of a running cluster: submits jobs, follows them, and serves their in-memory rows."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from aangel.base.errors import JobError
from aangel.base.threads import Compute
from aangel.launch.inputs import Input
from aangel.launch.launcher import Nodes
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.node.master import MASTER
from aangel.program import Job, Outcome
from aangel.ps.client import Client, attached
from aangel.ps.served import OBSERVER

T = TypeVar("T")
EventHandler = Callable[[dict[str, Any]], None]
_NAME = "the client"
_CAUSE_WAIT_S = 1.0


class _Running(NamedTuple):
    inputs: Mapping[str, Input]
    on_event: EventHandler | None
    results: "asyncio.Future[list[Any]]"


class Session:
    _master: Connection
    _addresses: list[str]

    def __init__(self, nodes: Nodes, compute: Compute) -> None:
        self.nodes, self.compute = nodes, compute
        self._numbers = itertools.count()
        self._jobs: dict[int, _Running] = {}

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._master = await self.guard(self.nodes.network.connect(MASTER, _NAME, "the master"))
        try:
            self._master.service = self
            self._addresses = await self.guard(self._master.call("ready"))
            yield
        finally:
            self._master.close()

    @contextlib.asynccontextmanager
    async def run(
        self,
        job: Job,
        inputs: Mapping[str, Input] | None = None,
        on_event: EventHandler | None = None,
    ) -> AsyncIterator[Outcome]:
        """Run a job to its end. Leaving early, as by cancellation, stops it on every node."""
        number = next(self._numbers)
        self._jobs[number] = _Running(inputs or {}, on_event, self._master.call("run", number, job))
        try:
            results = await self._jobs[number].results
            async with attached(self.nodes.network, self._addresses, number, _NAME, []) as servers:
                yield Outcome(results, Client(servers, OBSERVER, self.compute))
        finally:
            del self._jobs[number]
            self._master.notify("release", number)

    async def open_tables(self) -> int:
        """The number of a job with no program, whose tables last as long as the cluster."""
        number = next(self._numbers)
        await self._master.call("open", number, 1, None)
        return number

    @contextlib.asynccontextmanager
    async def client(self, number: int) -> AsyncIterator[Client]:
        """The only lane of such a job. Unlike the other methods, this works on any loop."""
        async with attached(self.nodes.network, self._addresses, number, _NAME, [0]) as servers:
            yield Client(servers, 0, self.compute)

    @property
    def broken(self) -> bool:
        return self.nodes.lost.done() or self._master.closed.done()

    async def guard(self, work: Awaitable[T]) -> T:
        """Await `work`, but if a node is lost, stop and say which and why."""
        task, lost = asyncio.ensure_future(work), self.nodes.lost
        try:
            either: list[asyncio.Future[Any]] = [task, lost]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if task.done() and isinstance(task.exception(), ConnectionLost):
                # A broken connection is often noticed before the exit that explains it.
                await asyncio.wait([lost], timeout=_CAUSE_WAIT_S)
            if lost.done() and (not task.done() or isinstance(task.exception(), JobError)):
                raise lost.result()
            return task.result()
        finally:
            task.cancel()

    def on_event(self, _: Connection, number: int, event: dict[str, Any]) -> None:
        job = self._jobs.get(number)
        if job and job.on_event and not job.results.done():
            try:
                job.on_event(event)
            except Exception as error:
                job.results.set_exception(error)

    async def on_fetch(self, _: Connection, number: int, name: str, spans: list[Any]) -> Any:
        if number not in self._jobs:
            raise JobError("the job was stopped")
        source = self._jobs[number].inputs[name].source
        assert source
        return await self.compute(source.read, spans)
