"""Starts nodes on hosts, and replaces those that end or stop answering."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from aangel.base.errors import JobError
from aangel.launch.nodes import Nodes
from aangel.net.failures import ConnectionLost
from aangel.net.network import Network
from aangel.node.master import MASTER

STARTING_TIMEOUTS = 4
"""How many of the network's timeouts a new node has to join in."""


class Placement(NamedTuple):
    role: str
    rank: int
    generation: int
    workers: int
    servers: int
    threads: int | None
    sharing: int
    """How many nodes of this role divide the host's cores, where `threads` does not say."""
    master: str | None

    @property
    def name(self) -> str:
        return self.role if self.role == MASTER else f"{self.role} {self.rank}"


Listen = Callable[[str, int, str], None]
"""Hears a node's name and generation, and then its address or why it ended."""
Log = Callable[[str, str], None]
"""Hears a node's name and a line that it printed."""


class Host(Protocol):
    name: str
    replaceable: bool
    """Whether `revive` asks for another machine, and so is worth a try whenever it is lost."""

    @property
    def lost(self) -> str | None: ...

    def listen(self, on_address: Listen, on_exit: Listen, on_log: Log) -> None: ...

    async def start(self, node: Placement) -> None:
        """Also kills this host's earlier process of that name."""

    def kill(self, name: str) -> None: ...
    def tell_master(self, address: str) -> None: ...

    async def revive(self) -> None:
        """Try to get a lost host back."""


@dataclasses.dataclass
class _Node:
    placement: Placement
    host: Host
    lost: str | None = None
    joined: bool = False
    missing_since: float | None = None


class Supervisor(Nodes):
    def __init__(self, network: Network, hosts: Sequence[Host], remote: bool = False) -> None:
        super().__init__(network, None, remote)
        self._hosts = hosts
        self.nodes: dict[str, _Node] = {}
        for host in hosts:
            host.listen(self._on_address, self._on_exit, self._on_log)

    async def start(self, workers: int, servers: int, threads: int | None) -> None:
        """Workers fill the hosts from the first, and servers from the last."""
        counts = {MASTER: 1, "worker": workers, "server": servers}
        for role, count in counts.items():
            hosts = self._hosts[::-1] if role == "server" else self._hosts
            for rank in range(count):
                sharing = len(range(rank % len(hosts), count, len(hosts)))
                own = threads if role == "worker" else None
                placement = Placement(role, rank, 0, workers, servers, own, sharing, None)
                self.nodes[placement.name] = _Node(placement, hosts[rank % len(hosts)])
        for node in list(self.nodes.values()):
            await self._start(node.placement, node.host)

    async def repair(self) -> list[str]:
        lost = [node for node in self.nodes.values() if node.lost or node.host.lost]
        causes = list(dict.fromkeys(node.host.lost or node.lost or "" for node in lost))
        # If all are lost, more likely it was this machine that slept or lost its link.
        alone = all(host.lost for host in self._hosts)
        wanted = self._hosts if lost and alone else dict.fromkeys(node.host for node in lost)
        await asyncio.gather(
            *(host.revive() for host in wanted if host.lost and (alone or host.replaceable))
        )
        for node in lost:
            node.host.kill(node.placement.name)
            if not (alive := [host for host in self._hosts if not host.lost]):
                raise JobError(f"no host is left: {'; '.join(causes)}")
            host = node.host if node.host in alive else min(alive, key=self._load)
            await self._start(
                node.placement._replace(generation=node.placement.generation + 1), host
            )
        return causes

    def report_missing(self, name: str, silence: str | None) -> None:
        node, now = self.nodes[name], asyncio.get_running_loop().time()
        node.missing_since = now if node.missing_since is None else node.missing_since
        allowed_s = (self.network.timeout_s or 0) * (1 if node.joined else STARTING_TIMEOUTS)
        if not silence and now - node.missing_since > allowed_s:
            silence = (
                f"{name} has not {'answered' if node.joined else 'started'} for {allowed_s:g} s"
            )
        if silence:
            self._on_exit(name, node.placement.generation, silence)

    def report_complete(self) -> None:
        for node in self.nodes.values():
            node.joined, node.missing_since = True, None

    async def _start(self, placement: Placement, host: Host) -> None:
        if placement.role == MASTER:
            self.master = None
            for other in self.nodes.values():
                other.missing_since = None
        placement = placement._replace(master=self.master)
        self.nodes[placement.name] = _Node(placement, host)
        self.generations[placement.name] = placement.generation
        with contextlib.suppress(ConnectionLost):  # The next repair finds the host lost.
            await host.start(placement)

    def _load(self, host: Host) -> int:
        return sum(node.host is host for node in self.nodes.values())

    def _on_address(self, name: str, generation: int, address: str) -> None:
        if generation == self.nodes[name].placement.generation:
            self.master = address
            for host in self._hosts:
                host.tell_master(address)

    def _on_log(self, name: str, line: str) -> None:
        for read in self.log_readers:
            read(name, line)

    def _on_exit(self, name: str, generation: int, cause: str) -> None:
        node = self.nodes[name]
        if generation == node.placement.generation and not node.lost:
            node.lost = f"{cause} (on {node.host.name})" if self.remote else cause
