"""A server: holds its partitions of each running job's tables."""

from typing import Any

from aangel.base.errors import JobError
from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.net.network import Network
from aangel.node.member import Member
from aangel.ps.service import TableService


class ServerNode(Member):
    role = "server"

    def __init__(self, rank: int, network: Network, compute: Compute) -> None:
        super().__init__(rank, network, compute)
        self._jobs: dict[int, TableService] = {}

    async def serve(self, address: str | None = None) -> None:
        listener = await self._network.listen(self.name, self)
        try:
            await super().serve(listener.address)
        finally:
            listener.close()
            while self._jobs:
                self._jobs.popitem()[1].close()

    def on_open(self, _: Connection, number: int, servers: int, lanes: int, borrowed: Any) -> None:
        owner, names = borrowed or (number, [])
        lent = {name: self._jobs[owner].stores[name] for name in names}
        self._jobs[number] = TableService(self._rank, servers, lanes, self._compute, lent)

    def on_attach(self, connection: Connection, number: int, name: str, lanes: list[int]) -> None:
        if number not in self._jobs:
            raise JobError("the job was stopped")
        connection.peer = name
        self._jobs[number].attach(connection, lanes)

    def on_standstill(self, _: Connection, number: int) -> dict[int, str]:
        return self._jobs[number].standstill() if number in self._jobs else {}

    def on_release(self, _: Connection, number: int) -> None:
        if job := self._jobs.pop(number, None):
            job.close()
