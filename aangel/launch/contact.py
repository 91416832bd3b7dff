"""The client's line to the master, mended whenever a node is lost."""

import asyncio
import math
from typing import Any

from aangel.base.errors import JobError
from aangel.base.version import __version__
from aangel.launch.nodes import Nodes
from aangel.launch.supervisor import STARTING_TIMEOUTS
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost, Silence
from aangel.node.master import MASTER

CLIENT = "the client"
_RETRY_S = 0.01
_MOST_FAILED_STARTS = 3


class Contact:
    def __init__(self, nodes: Nodes, service: object) -> None:
        self.nodes, self._service = nodes, service
        self.master: Connection | None = None
        self._master_generation = 0
        self._mending = asyncio.Lock()

    async def complete(self) -> tuple[Connection, list[int], list[str]]:
        """Once all nodes are there: the master, the workers' threads, and why any were replaced."""
        now, causes, repairs = asyncio.get_running_loop().time, list[str](), 0
        patience_s = 2 * STARTING_TIMEOUTS * (self.nodes.network.timeout_s or math.inf)
        async with self._mending:
            deadline = now() + patience_s
            while True:
                if found := await self.nodes.repair():
                    causes, repairs, deadline = causes + found, repairs + 1, now() + patience_s
                    if repairs > _MOST_FAILED_STARTS + len(self.nodes.generations):
                        raise JobError(f"{found[0]}, again and again")
                try:
                    master, answer = await self._roll_call()
                    if not answer["missing"]:
                        self.nodes.report_complete()
                        return master, answer["threads"], causes
                    for name, silence in answer["missing"].items():
                        self.nodes.report_missing(name, silence)
                    trouble = f"{', '.join(answer['missing'])} did not join the master"
                except ConnectionLost as error:
                    self.nodes.report_missing(MASTER, None)
                    trouble = str(error)
                    await asyncio.sleep(_RETRY_S)
                if now() > deadline:
                    raise JobError(f"{trouble} within {patience_s:g} s")

    def close(self) -> None:
        if self.master:
            self.master.close()

    async def _roll_call(self) -> tuple[Connection, dict[str, Any]]:
        nodes, generation = self.nodes, self.nodes.generations.get(MASTER, 0)
        if self.master and (self.master.loss or generation != self._master_generation):
            old, self.master = self.master, None
            old.close()
            if isinstance(old.loss, Silence) and generation == self._master_generation:
                nodes.report_missing(MASTER, str(old.loss))
                raise old.loss
        if not self.master:
            if nodes.master is None:
                raise ConnectionLost("the master did not start")
            self.master = await nodes.network.connect(nodes.master, CLIENT, "the master")
            self.master.service, self._master_generation = self._service, generation
        return self.master, await self.master.call("roll_call", __version__, nodes.generations)
