"""Streams of bytes carried over a connection, so that a client needs no route to the nodes."""

import asyncio
import contextlib
import itertools
import socket

from aangel.base.errors import JobError
from aangel.net.connection import Connection
from aangel.net.tcp import dial_directly

_READ_BYTES = 1 << 20


class Tunnels:
    """One end. The service of each end's connection inherits this."""

    def __init__(self) -> None:
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._pumps: set[asyncio.Task[None]] = set()
        self._channels = itertools.count()

    async def dial_through(self, connection: Connection, host: str, port: int) -> socket.socket:
        """A socket that behaves as if the far end had connected it to this place."""
        (ours, theirs), channel = socket.socketpair(), next(self._channels)
        try:
            await self._carry(connection, channel, ours)
            if refusal := await connection.call("dial", channel, host, port):
                raise OSError(refusal)
        except BaseException:
            theirs.close()
            raise
        return theirs

    async def on_dial(
        self, connection: Connection, channel: int, host: str, port: int
    ) -> str | None:
        try:
            await self._carry(connection, channel, await dial_directly(host, port))
        except OSError as error:
            return error.strerror or str(error)
        return None

    def on_bytes(self, _: Connection, channel: int, data: bytes) -> None:
        """No bytes mean the end."""
        if (writer := self._writers.get(channel)) and not writer.is_closing():
            if data:
                writer.write(data)
            else:
                writer.close()

    def close_tunnels(self) -> None:
        for writer in self._writers.values():
            writer.transport.abort()

    async def _carry(self, connection: Connection, channel: int, raw: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=raw, limit=_READ_BYTES)
        self._writers[channel] = writer

        async def pump() -> None:
            try:
                with contextlib.suppress(OSError, JobError):
                    while data := await reader.read(_READ_BYTES):
                        connection.notify("bytes", channel, data)
                        await connection.drain()
            finally:
                connection.notify("bytes", channel, b"")
                self._writers.pop(channel).close()

        self._pumps.add(task := asyncio.create_task(pump()))
        task.add_done_callback(self._pumps.discard)
