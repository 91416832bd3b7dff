"""Connections between nodes on one event loop. Arrays pass by reference, without encoding."""

import asyncio
from typing import Any

from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Listener


class MemoryLink:
    chunk_bytes = 1 << 62
    far_end: Connection

    def __init__(self) -> None:
        self._soon = asyncio.get_running_loop().call_soon

    def send(self, kind: int, call: int, body: Any) -> None:
        self._soon(self.far_end.receive, kind, call, body)

    def close(self) -> None:
        self._soon(self.far_end.close)


class MemoryNetwork:
    def __init__(self) -> None:
        self._services: dict[str, object] = {}

    async def listen(self, name: str, service: object) -> Listener:
        def close() -> None:
            self._services.pop(name, None)

        self._services[name] = service
        return Listener(name, close)

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        if address not in self._services:
            raise ConnectionLost(f"{local} cannot reach {peer}")
        outward, inward = MemoryLink(), MemoryLink()
        near, far = Connection(outward, local), Connection(inward, address)
        outward.far_end, inward.far_end = far, near
        near.peer, far.peer, far.service = peer, local, self._services[address]
        return near
