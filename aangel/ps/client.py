"""One lane's line to the servers, and its budget for messages that it does not wait for."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.net.network import Network
from aangel.ps.meters import LaneMeter, Stopwatch

PUSH_BUDGET_BYTES = 64 << 20
INDEX_BUDGET_BYTES = 1 << 30


@contextlib.asynccontextmanager
async def attached(
    network: Network, addresses: list[str], job: int, name: str, lanes: list[int]
) -> AsyncIterator[list[Connection]]:
    """Connections to one job's tables on every server, for the node `name` and its lanes."""
    servers = []
    try:
        for rank, address in enumerate(addresses):
            servers.append(await network.connect(address, name, f"server {rank}"))
            servers[-1].notify("attach", job, name, lanes)
        yield servers
    finally:
        for server in servers:
            server.close()


class Pending[T]:
    """Calls that have been sent. Await this for their result."""

    def __init__(
        self, calls: list[asyncio.Future[Any]], result: Callable[[list[Any]], T], wait: Stopwatch
    ) -> None:
        self._calls, self._result, self._wait = calls, result, wait

    def done(self) -> bool:
        return all(call.done() for call in self._calls)

    def __await__(self) -> Generator[Any, None, T]:
        answers = []
        with self._wait:
            for call in self._calls:
                answers.append((yield from call))
        return self._result(answers)


class Client:
    def __init__(self, servers: list[Connection], lane: int, compute: Compute) -> None:
        self._servers, self.lane, self.compute = servers, lane, compute
        self.meter = LaneMeter()
        self.generation = 0
        """Rises when the servers are replaced, which forgets the key lists."""
        self.commit: Callable[[], Awaitable[None]] | None = None
        self.requests: dict[str, Any] = {}
        """What created each table."""
        self._news: Exception | None = None
        self.spare_index_numbers: list[int] = []
        """Of lists that the servers still have and nobody needs."""
        self.push_budget_bytes = PUSH_BUDGET_BYTES
        self.index_budget_bytes = INDEX_BUDGET_BYTES
        """What the servers will still remember of this lane's key lists."""
        self.index_numbers, self.meeting_numbers = itertools.count(), itertools.count()
        self._receipts: deque[tuple[list[asyncio.Future[Any]], int]] = deque()
        self._unconfirmed_bytes = 0

    @property
    def servers(self) -> list[Connection]:
        if self._news:
            news, self._news = self._news, None
            raise news
        return self._servers

    def reconnect(self, servers: list[Connection], news: Exception | None) -> None:
        """Go on with other connections. The next call raises `news`."""
        self._servers, self._news = servers, news
        self.generation += 1
        self.index_budget_bytes, self._unconfirmed_bytes = INDEX_BUDGET_BYTES, 0
        self._receipts.clear()

    def meet_everywhere(
        self, number: int, kind: str, value: Any, rest: bool = True
    ) -> Pending[list[Any]]:
        return self.call_all("meet", self.lane, number, kind, value, rest)

    def expect(self, receipts: list[asyncio.Future[Any]], size: int) -> None:
        """`size` bytes of pushes count against the budget until these calls are answered."""
        self._receipts.append((receipts, size))
        self._unconfirmed_bytes += size

    async def settle(self) -> None:
        """Wait until the pushes that are still unconfirmed fit the budget."""
        while self._receipts:
            receipts, size = oldest = self._receipts[0]
            within = self._unconfirmed_bytes <= self.push_budget_bytes
            if within and not all(receipt.done() for receipt in receipts):
                return
            with self.meter.on_servers:
                for receipt in receipts:
                    await asyncio.shield(receipt)
            if self._receipts and self._receipts[0] is oldest:
                self._receipts.popleft()
                self._unconfirmed_bytes -= size

    def call_all(self, method: str, *arguments: Any) -> Pending[list[Any]]:
        calls = [server.call(method, *arguments) for server in self.servers]
        return Pending(calls, list, self.meter.on_servers)

    async def finish(self) -> None:
        """Leave the job: no read or collective waits for this lane any more."""
        await self.call_all("finish", self.lane)
