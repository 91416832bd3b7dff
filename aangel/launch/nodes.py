"""What every way of running nodes provides."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from aangel.base.threads import Compute
from aangel.net.network import Network


class Nodes:
    """As it stands, nodes that somebody else starts and restarts."""

    def __init__(self, network: Network, master: str | None, remote: bool = False) -> None:
        self.network, self.remote = network, remote
        """With `remote`, nodes may lack this machine's files."""
        self.master = master
        """Its address, once that is known."""
        self.generations: dict[str, int] = {}
        self.can_fail = network.timeout_s is not None
        self.log_readers: list[Callable[[str, str], None]] = []
        """Each hears a node's name and a line that it printed."""

    async def repair(self) -> list[str]:
        """Start a node in place of each that is known to be lost, and return why they were."""
        return []

    def report_missing(self, name: str, silence: str | None) -> None:
        """The node is not in touch with the master. `silence` says why, if it stopped answering."""

    def report_complete(self) -> None:
        """Every node is in touch."""


Launcher = Callable[[Compute], AbstractAsyncContextManager[Nodes]]
"""Starts the nodes, and leaves none behind. It is given the client's threads."""
