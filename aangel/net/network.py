"""How nodes find each other. A node is handed a network and never asks which kind it is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from aangel.net.connection import Connection


class Listener(NamedTuple):
    address: str
    close: Callable[[], None]


class Network(Protocol):
    async def listen(self, name: str, service: object) -> Listener:
        """Accept connections for the node called `name`, and answer their calls with `service`."""

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        """Connect, waiting a while for the listener to appear. The names are for messages."""
