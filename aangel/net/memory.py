"""Connections within one process. Arrays pass by reference, without encoding."""

import asyncio
from collections.abc import Callable
from typing import Any

from aangel.base.threads import from_afar
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Listener


class MemoryLink:
    chunk_bytes = 1 << 62
    bytes_sent = bytes_received = 0
    far_end: Connection

    def __init__(self, soon: Callable[..., object]) -> None:
        """`soon` has the far end's loop call a function."""
        self._soon = soon

    def send(self, kind: int, call: int, body: Any) -> None:
        self._soon(self.far_end.receive, kind, call, body)

    def close(self, flush: bool) -> None:
        self._soon(self.far_end.close)


class MemoryNetwork:
    """Listeners share one loop. Connections may also come from the loops of other threads."""

    timeout_s: float | None = None

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._services: dict[str, object] = {}

    async def listen(self, name: str, service: object) -> Listener:
        def close() -> None:
            if self._services.get(name) is service:
                del self._services[name]

        self._services[name] = service
        return Listener(name, close)

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        if address not in self._services:
            raise ConnectionLost(f"{local} cannot reach {peer}")
        outward, inward = self._links(asyncio.get_running_loop())
        near, far = Connection(outward, local), Connection(inward, address, self._loop)
        outward.far_end, inward.far_end = far, near
        near.peer, far.peer, far.service = peer, local, self._services[address]
        near.watch(self.timeout_s)
        return near

    def _links(self, caller: asyncio.AbstractEventLoop) -> tuple[MemoryLink, MemoryLink]:
        """To the listener, and back."""
        if caller is self._loop:
            return MemoryLink(caller.call_soon), MemoryLink(caller.call_soon)
        return MemoryLink(from_afar(self._loop)), MemoryLink(from_afar(caller))
