"""What servers and workers share: they join the master, and join again if it is lost."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from aangel.base import shipping
from aangel.base.kernel import link_kernels, unlinked
from aangel.base.memory import resident_memory
from aangel.base.names import is_loaded, resolve
from aangel.base.threads import Compute
from aangel.base.version import __version__
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Network
from aangel.node.master import MASTER
from aangel.program import Job

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.01, 0.5


class Seat(NamedTuple):
    rank: int | None
    generation: int = 0
    master: Callable[[], str | None] = lambda: MASTER
    """Its address, which may change, or None while that is unknown."""
    folder: Path | None = None
    """For shipped code."""
    log: Callable[[str], object] = lambda _: None
    sharing: int = 1
    """How many nodes of its role have the same machine."""


class Member(ABC):
    role: str

    def __init__(self, seat: Seat, network: Network, compute: Compute) -> None:
        self._seat, self._network, self._compute = seat, network, compute
        self.rank = seat.rank

    @property
    def name(self) -> str:
        return f"a {self.role}" if self.rank is None else f"{self.role} {self.rank}"

    async def serve(self) -> None:
        """Runs until it is cancelled, or the master refuses it."""
        pause_s, complaint = _FIRST_RETRY_S, ""
        while True:
            try:
                if address := self._seat.master():
                    await self._serve_once(address)
                    pause_s, complaint = _FIRST_RETRY_S, ""
            except ConnectionLost as error:
                if str(error) != complaint:
                    self._seat.log(f"{(complaint := str(error))}; trying again")
            await asyncio.sleep(pause_s)
            pause_s = min(1.2 * pause_s, _LONGEST_RETRY_S)

    async def _serve_once(self, address: str) -> None:
        master = await self._network.connect(address, self.name, "the master")
        try:
            master.service, seat = self, self._seat
            facts = (seat.generation, await self._address(), self._compute.threads)
            joining = master.call("join", __version__, self.role, seat.rank, *facts)
            self.rank = await joining
            master.local = self.name
            seat.log(f"joined as {self.name}")
            await asyncio.shield(master.closed)
        finally:
            master.close()
            self._drop_jobs()

    async def _program(self, job: Job) -> Any:
        """Importing and compiling can take long, and the loop must answer meanwhile."""

        def prepare() -> Any:
            if job.code and self._seat.folder:
                shipping.unpack(job.code, self._seat.folder)
            program = resolve(job.program)
            link_kernels()
            return program

        ready = not job.code and is_loaded(job.program) and not unlinked()
        return resolve(job.program) if ready else await asyncio.to_thread(prepare)

    def on_reading(self, _: Connection, number: int) -> dict[str, Any]:
        """What the dashboard shows of this node, in this job."""
        own = {"name": self.name, "host": socket.gethostname(), "memory_bytes": resident_memory()}
        return own | self._reading(number)

    @abstractmethod
    def _reading(self, number: int) -> dict[str, Any]: ...

    async def _address(self) -> str | None:
        return None

    @abstractmethod
    def _drop_jobs(self) -> None: ...
