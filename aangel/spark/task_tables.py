"""A shared table as a Spark task has it."""

import asyncio
import contextlib
import functools
import threading
from typing import Any, NamedTuple

from pyspark import TaskContext

from aangel.base.kernel import link_kernels
from aangel.base.threads import Compute
from aangel.net.failures import ConnectionLost
from aangel.net.tcp import TcpNetwork
from aangel.ps.client import Client, attached
from aangel.ps.served import OBSERVER

_lock = threading.Lock()


class Route(NamedTuple):
    number: int
    addresses: list[str]
    secret: str
    timeout_s: float


class _Line:
    """This process's connections to the servers. Spark reuses the process for later tasks."""

    def __init__(self) -> None:
        link_kernels()
        self.loop, self._connections = asyncio.new_event_loop(), contextlib.AsyncExitStack()
        self._route: Route | None = None

    async def client(self, route: Route) -> Client:
        if route != self._route:
            await self.drop()
            network = TcpNetwork(route.secret, route.timeout_s)
            servers = await self._connections.enter_async_context(
                attached(network, route.addresses, route.number, "a Spark task", [])
            )
            self._client, self._route = Client(servers, OBSERVER, Compute(None, 1)), route
        return self._client

    async def drop(self) -> None:
        self._route = None
        await self._connections.aclose()


_line = functools.cache(_Line)


async def staged_push(client: Client, table: Any, attempt: Any, arguments: Any) -> None:
    staging = client.call_all("stage", attempt)
    await table.push(*arguments)
    await table.flush()
    await staging


class TaskTable(NamedTuple):
    """Pulls see the last commit. Pushes wait on the servers for the next."""

    kind: Any
    spec: Any
    manner: Any
    route: Route
    pushers: Any
    """An accumulator, so the driver hears only of attempts that succeeded."""

    def pull(self, *which: Any) -> Any:
        return self._call(lambda _, table: table.pull(*which))

    def push(self, *arguments: Any) -> None:
        task = TaskContext.get()
        assert task
        attempt = (task.stageId(), task.partitionId(), task.taskAttemptId())
        self._call(lambda client, table: staged_push(client, table, attempt, arguments))
        self.pushers.add({attempt[:2]: attempt})

    def _call(self, work: Any) -> Any:
        async def run() -> Any:
            client = await _line().client(self.route)
            try:
                return await work(client, self.kind(client, self.spec, self.manner))
            except ConnectionLost:
                await _line().drop()
                raise

        with _lock:
            return _line().loop.run_until_complete(run())
