"""One lane's line to the servers, and its budget for messages that it does not wait for."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.net.network import Network

PUSH_BUDGET_BYTES = 64 << 20
INDEX_BUDGET_BYTES = 1 << 30
_MESSAGE_BYTES = 4096  # Charged per message, so that a flood of tiny ones is bounded too.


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


class Client:
    def __init__(self, servers: list[Connection], lane: int, compute: Compute) -> None:
        self.servers, self.lane, self.compute = servers, lane, compute
        self.push_budget_bytes = PUSH_BUDGET_BYTES
        self.index_budget_bytes = INDEX_BUDGET_BYTES
        """What the servers will still remember of this lane's key lists."""
        self.index_numbers = itertools.count()
        self._unanswered: deque[tuple[asyncio.Future[Any], int]] = deque()
        self._unanswered_bytes = 0

    def post(self, server: int, size: int, method: str, *arguments: Any) -> None:
        """Send a call of `size` bytes without waiting. If it fails, a later `settle` raises."""
        answer = self.servers[server].call(method, *arguments)
        self._unanswered.append((answer, size + _MESSAGE_BYTES))
        self._unanswered_bytes += size + _MESSAGE_BYTES

    async def settle(self, budget_bytes: int | None = None) -> None:
        """Wait until the posted calls that are still unanswered fit the budget."""
        budget = self.push_budget_bytes if budget_bytes is None else budget_bytes
        while self._unanswered:
            answer, size = oldest = self._unanswered[0]
            if not answer.done():
                if self._unanswered_bytes <= budget:
                    return
                await asyncio.shield(answer)
            if self._unanswered and self._unanswered[0] is oldest:
                self._unanswered.popleft()
                self._unanswered_bytes -= size
                answer.result()

    async def call_all(self, method: str, *arguments: Any) -> list[Any]:
        answers = [server.call(method, *arguments) for server in self.servers]
        return [await answer for answer in answers]

    async def finish(self) -> None:
        """Leave the job: no read or collective waits for this lane any more."""
        await self.call_all("finish", self.lane)
        await self.settle(0)
