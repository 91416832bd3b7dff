"""A server: holds its partitions of each running job's tables."""

from typing import Any

from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Listener, Network
from aangel.node.member import Member, Seat
from aangel.program import Job
from aangel.ps.service import TableService


class ServerNode(Member):
    role = "server"

    def __init__(self, seat: Seat, network: Network, compute: Compute) -> None:
        super().__init__(seat, network, compute)
        self._jobs: dict[int, TableService] = {}
        self._listener: Listener | None = None

    async def serve(self) -> None:
        try:
            await super().serve()
        finally:
            if self._listener:
                self._listener.close()

    async def on_open(self, _: Connection, number: int, servers: int, fields: list[Any]) -> None:
        job = Job(*fields)
        owner, names = job.borrowed or (number, [])
        if self.rank is None or (names and owner not in self._jobs):
            raise ConnectionLost(f"{self.name} has just restarted")
        lent = {name: self._jobs[owner].stores[name] for name in names}
        self._jobs[number] = TableService(self.rank, servers, job.lanes, self._compute, lent)
        if job.program:
            await self._program(job)

    def on_attach(self, connection: Connection, number: int, name: str, lanes: list[int]) -> None:
        """Each attempt at a job has its own number, which shuts out those of earlier ones."""
        if number not in self._jobs:
            raise ConnectionLost("the job was stopped")
        connection.local, connection.peer = self.name, name
        self._jobs[number].attach(connection, lanes)

    def on_standstill(self, _: Connection, number: int) -> dict[int, str]:
        return self._jobs[number].standstill() if number in self._jobs else {}

    def on_release(self, _: Connection, number: int, identity: int | None) -> None:
        if job := self._jobs.pop(number, None):
            job.close()

    async def _address(self) -> str:
        # Not before the master is reached, which shows the address that others can reach.
        self._listener = self._listener or await self._network.listen(self.name, self)
        return self._listener.address

    def _drop_jobs(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1].close()
