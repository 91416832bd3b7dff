"""What servers and workers share: they join the master, and live as long as it does."""

from aangel.base.threads import Compute
from aangel.base.version import __version__
from aangel.net.network import Network
from aangel.node.master import MASTER


class Member:
    role: str

    def __init__(self, rank: int, network: Network, compute: Compute) -> None:
        self.name = f"{self.role} {rank}"
        self._rank, self._network, self._compute = rank, network, compute

    async def serve(self, address: str | None = None) -> None:
        master = await self._network.connect(MASTER, self.name, "the master")
        try:
            master.service = self
            await master.call("join", __version__, self.role, self._rank, address)
            await master.closed
        finally:
            master.close()
