"""Connections over stream sockets, with back-pressure."""

import asyncio
import socket
from pathlib import Path
from typing import Any, cast

from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.frames import Decoder, Encoder, ProtocolError
from aangel.net.network import Listener

_HIGH_WATER_BYTES = 4 << 20


class SocketLink(asyncio.BufferedProtocol):
    """Frames over any stream transport."""

    chunk_bytes = 1 << 19
    _transport: asyncio.Transport

    def __init__(self, local: str, service: object = None, lingers: bool = True) -> None:
        """One that `lingers` sends what is queued before it closes."""
        self._lingers = lingers
        self.connection = Connection(self, local)
        self.connection.service = service
        self.bytes_sent = self.bytes_received = 0
        self._encoder = Encoder()
        self._decoder = Decoder(self.connection.allocate)

    def send(self, kind: int, call: int, body: Any) -> None:
        buffers, size = self._encoder.encode(kind, call, body)
        if not self._transport.is_closing():
            self.bytes_sent += size
            self._transport.writelines(buffers)

    def close(self, flush: bool) -> None:
        if flush and self._lingers:
            self._transport.close()
        else:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER_BYTES)
        raw = transport.get_extra_info("socket")
        if raw and raw.family == socket.AF_UNIX:
            # Unlike TCP's, these buffers do not grow by themselves.
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.close()

    def pause_writing(self) -> None:
        self.connection.writable.clear()

    def resume_writing(self) -> None:
        self.connection.writable.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._decoder.buffer()

    def buffer_updated(self, nbytes: int) -> None:
        self.bytes_received += nbytes
        self.connection.silent_s = 0
        try:
            for kind, call, body in self._decoder.advance(nbytes):
                self.connection.receive(kind, call, body)
        except ProtocolError as error:
            self.connection.close(error)


class UnixNetwork:
    """Sockets in one folder, whose permissions keep other users out."""

    def __init__(self, folder: Path, timeout_s: float | None) -> None:
        self._folder, self.timeout_s = folder, timeout_s

    async def listen(self, name: str, service: object) -> Listener:
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: SocketLink(name, service), str(self._folder / name), backlog=1024
        )
        return Listener(name, server.close)

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        try:
            _, link = await asyncio.get_running_loop().create_unix_connection(
                lambda: SocketLink(local), str(self._folder / address)
            )
        except OSError as error:
            raise ConnectionLost(f"{local} cannot reach {peer}: {error}") from None
        link.connection.peer = peer
        link.connection.watch(self.timeout_s)
        return link.connection
