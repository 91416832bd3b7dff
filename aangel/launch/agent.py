"""What `ssh` runs on each host: starts that host's nodes, and ends them when its client goes.

It speaks frames on standard input and output, after one line that says who it is.
"""

import asyncio
import contextlib
import functools
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any

import uvloop

from aangel.base.version import __version__
from aangel.launch.local import LocalHost, private_folder
from aangel.launch.supervisor import Placement
from aangel.net.connection import Connection
from aangel.net.sockets import SocketLink
from aangel.net.tunnel import Tunnels

GREETING = "aangel agent "


class Agent(Tunnels):
    host: LocalHost | None = None

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def on_set_up(
        self, client: Connection, secret: str, timeout_s: float, flags: list[str]
    ) -> None:
        self.host = LocalHost(self._folder, flags, secret, silent=True)
        news = ("address", "exit", "log")
        self.host.listen(*(functools.partial(client.notify, each) for each in news))
        client.watch(timeout_s)

    def on_own_address(self, _: Connection) -> str | None:
        """The one at which ssh reached this host."""
        return os.environ["SSH_CONNECTION"].split()[2] if "SSH_CONNECTION" in os.environ else None

    def on_start(self, _: Connection, fields: list[Any]) -> Any:
        return self.host and self.host.start(Placement(*fields))

    def on_kill(self, _: Connection, name: str) -> None:
        if self.host:
            self.host.kill(name)

    def on_master(self, _: Connection, address: str) -> None:
        if self.host:
            self.host.tell_master(address)


def _copy(source: int, target: int, ending: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := memoryview(os.read(source, 1 << 20)):
            while data:
                data = data[os.write(target, data) :]
    with contextlib.suppress(OSError):
        ending.shutdown(socket.SHUT_RDWR)


async def _serve() -> None:
    print(f"\n{GREETING}{__version__}", flush=True)
    output, (ours, theirs) = os.dup(1), socket.socketpair()
    os.dup2(2, 1)  # Nothing else may write among the frames.
    for ends in ((0, theirs.fileno()), (theirs.fileno(), output)):
        threading.Thread(target=_copy, args=(*ends, theirs), daemon=True).start()
    loop = asyncio.get_running_loop()
    with private_folder() as folder:
        agent = Agent(folder)
        _, link = await loop.create_connection(lambda: SocketLink("the host", agent), sock=ours)
        for stop in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(stop, link.connection.close)
        await link.connection.closed
        if agent.host:
            agent.host.close()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    uvloop.run(_serve())
