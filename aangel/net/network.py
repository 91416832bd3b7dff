"""How nodes find each other. A node is handed a network and never asks which kind it is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from aangel.base.errors import InputError
from aangel.net.connection import Connection


class Listener(NamedTuple):
    address: str
    close: Callable[[], object]


class Network(Protocol):
    timeout_s: float | None
    """For how long a peer may be silent. The end that connects keeps watch."""

    async def listen(self, name: str, service: object) -> Listener:
        """Accept connections for the node called `name`, and answer their calls with `service`."""

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        """One attempt, which raises `ConnectionLost`. The names are for messages."""


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"an address must be HOST:PORT; got {address!r}")
    return host.strip("[]"), int(port)
