"""All roles on the client's own loop and threads, over in-memory connections."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aangel.base.threads import Compute
from aangel.launch.nodes import Nodes
from aangel.net.memory import MemoryNetwork
from aangel.node.master import MASTER, Master
from aangel.node.member import Seat
from aangel.node.server import ServerNode
from aangel.node.worker import WorkerNode


@contextlib.asynccontextmanager
async def launch_embedded(
    workers: int, servers: int, compute: Compute, network: MemoryNetwork | None = None
) -> AsyncIterator[Nodes]:
    network = network or MemoryNetwork()
    roles = [Master(workers, servers, network).serve()]
    roles += [ServerNode(Seat(rank), network, compute).serve() for rank in range(servers)]
    roles += [WorkerNode(Seat(rank), network, compute).serve() for rank in range(workers)]
    tasks = [asyncio.create_task(role) for role in roles]
    try:
        await asyncio.sleep(0)  # Lets the master listen.
        yield Nodes(network, MASTER)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
