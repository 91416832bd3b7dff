"""The agent of a host that an engine provides. It calls the client, where ssh's is called."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import uvloop

from aangel.base.errors import AangelError
from aangel.base.version import __version__
from aangel.launch.agent import Agent
from aangel.launch.depot import Depot, DepotPlace
from aangel.launch.engine_task import ARRIVED, Invitation
from aangel.launch.local import private_folder
from aangel.net.connection import Connection
from aangel.net.tcp import Listening, TcpNetwork
from aangel.node.settings import NetworkOptions

_OWNER_CHECK_S = 0.1


class EngineAgent(Agent):
    def __init__(self, folder: Path, depot: Depot) -> None:
        super().__init__(folder)
        self._depot = depot

    def on_discard(self, _: Connection, delivery: int) -> None:
        self._depot.discard(delivery)

    def on_let_go(self, _: Connection) -> None:
        """The task that started us ends when our output does."""
        with Path(os.devnull).open("wb") as nowhere:
            for stream in (1, 2):
                os.dup2(nowhere.fileno(), stream)


async def _serve(
    invitation: Invitation, seat: int, place: str, owner: psutil.Process, scratch: str
) -> None:
    if invitation.version != __version__:
        sys.exit(f"{place} has aangel {__version__}, but the driver has {invitation.version}")
    options = NetworkOptions.checked(invitation.options)
    listening = Listening(None, options.bind, options.ports)
    network = TcpNetwork(invitation.secret, options.node_timeout, listening)
    client = await network.connect(invitation.client, place, "the driver")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, client.close)
    with (
        private_folder() as folder,
        tempfile.TemporaryDirectory(
            prefix="aangel-", dir=scratch or folder, ignore_cleanup_errors=True
        ) as data,
    ):
        client.service = agent = EngineAgent(folder, depot := Depot(Path(data)))
        listener = await network.listen(place, depot)
        os.write(1, ARRIVED)
        client.notify("arrive", seat, network.own_host, DepotPlace(place, listener.address, data))
        with contextlib.suppress(psutil.Error):
            while not client.loss and owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
                await asyncio.wait([client.closed], timeout=_OWNER_CHECK_S)
        client.close()
        if agent.host:
            agent.host.close()
    os._exit(0)


if __name__ == "__main__":
    fields, seat, place, owner, scratch = json.loads(sys.stdin.readline())
    try:
        uvloop.run(_serve(Invitation(*fields), seat, place, psutil.Process(owner), scratch))
    except AangelError as error:
        sys.exit(str(error))
