"""Clusters that span hosts."""

import contextlib
import functools
import os
import shlex
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from aangel.base.errors import InputError
from aangel.base.threads import Compute, available_cpus
from aangel.launch.cluster import Cluster
from aangel.launch.loop_thread import LoopThread
from aangel.launch.nodes import Nodes
from aangel.launch.ssh import Login, launch_ssh
from aangel.net.secret import read_secret
from aangel.net.tcp import TcpNetwork, split_address
from aangel.node.master_file import MasterFile
from aangel.node.settings import NetworkOptions


def read_hostfile(path: str) -> list[str]:
    try:
        lines = Path(path).expanduser().read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
    return [host for line in lines if (host := line.partition("#")[0].strip())]


class SSHCluster(Cluster):
    """Nodes on hosts that `ssh` reaches, by default a worker and a server on each.

    A host is a name for ssh, then optionally a space and the address at which the others reach it.
    `options` are `node_timeout`, `bind`, `ports` and `trusted_network`.
    """

    def __init__(
        self,
        hosts: Sequence[str] | str,
        workers: int | None = None,
        servers: int | None = None,
        threads: int | None = None,
        remote_python: str = "python3",
        ssh: str | Sequence[str] = "ssh",
        **options: Any,
    ) -> None:
        self.hosts = hosts.split(",") if isinstance(hosts, str) else list(hosts)
        if not self.hosts:
            raise InputError("there are no hosts")
        for host in self.hosts:
            if not 1 <= len(host.split()) <= 2 or host.strip().startswith("-") or "=" in host:
                raise InputError(
                    f"a host is a name for ssh, and optionally an address; got {host!r}"
                )
        count = len(self.hosts)
        super().__init__(
            count if workers is None else workers, count if servers is None else servers, threads
        )
        words = shlex.split(ssh) if isinstance(ssh, str) else list(ssh)
        self._login = Login(
            words or ["ssh"], os.fspath(remote_python), "", NetworkOptions.checked(options)
        )

    def _start(self) -> LoopThread:
        places = [(name, rest[0] if rest else None) for name, *rest in map(str.split, self.hosts)]
        assert self.workers and self.servers
        sizes = (self.workers, self.servers, self.threads)
        return LoopThread(
            functools.partial(launch_ssh, places, self._login, sizes), available_cpus()
        )


class RunningCluster(Cluster):
    """Nodes that were started by hand, and that their owner restarts.

    `secret` is a file. `master` is an address, or give the `master_file` of nodes started as auto.
    """

    def __init__(
        self,
        master: str | None = None,
        secret: str | os.PathLike[str] | None = None,
        node_timeout: float = NetworkOptions.node_timeout,
        master_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(None, None, None)
        if not secret or bool(master) == bool(master_file):
            raise InputError("give secret, and either master or master_file")
        if master:
            split_address(master)
        self.master, self.secret, self.master_file = master, secret, master_file
        self.node_timeout = NetworkOptions.checked({"node_timeout": node_timeout}).node_timeout

    def _start(self) -> LoopThread:
        @contextlib.asynccontextmanager
        async def attach(_: Compute) -> AsyncIterator[Nodes]:
            network = TcpNetwork(read_secret(self.secret), self.node_timeout)
            if self.master_file:
                yield _FoundByFile(network, MasterFile(os.fspath(self.master_file)))
            else:
                yield Nodes(network, self.master, remote=True)

        return LoopThread(attach, available_cpus())


class _FoundByFile(Nodes):
    def __init__(self, network: TcpNetwork, file: MasterFile) -> None:
        super().__init__(network, None, remote=True)
        self._file = file

    async def repair(self) -> list[str]:
        self.master = self._file.read()
        return []
