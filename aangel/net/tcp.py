"""Connections between hosts. No frame is read from one until its peer has shown the secret.

An address is `host:port`, for mutual TLS, or `plain:host:port`, for a challenge and no encryption.
"""

import asyncio
import contextlib
import errno
import hmac
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from aangel.base.errors import InputError, JobError
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Listener, host_and_port
from aangel.net.secret import proof, tls_context
from aangel.net.sockets import SocketLink

_PLAIN = "plain:"
_CHALLENGE_BYTES = 32
_MOST_STRANGERS = 256
"""Connections that have yet to show the secret. One more pushes the oldest out."""

Dial = Callable[[str, int], Awaitable[socket.socket]]


class Listening(NamedTuple):
    """Where a node listens."""

    announce: str | None = None
    """The host that others are told. By default, our end of the connection to the master."""
    bind: str | None = None
    """By default, the announced host."""
    ports: tuple[int, int] | None = None
    """By default, any."""
    encrypted: bool = True


def split_address(address: str) -> tuple[str, int]:
    return host_and_port(address.removeprefix(_PLAIN))


async def dial_directly(host: str, port: int) -> socket.socket:
    loop = asyncio.get_running_loop()
    family, kind, _, _, place = (await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM))[0]
    raw = socket.socket(family, kind)
    try:
        raw.setblocking(False)
        await loop.sock_connect(raw, place)
    except BaseException:
        raw.close()
        raise
    return raw


class TcpNetwork:
    timeout_s: float | None

    def __init__(
        self,
        secret: str,
        timeout_s: float,
        listening: Listening | None = None,
        dial: Dial = dial_directly,
    ) -> None:
        self._secret, self.timeout_s, self._dial = secret, timeout_s, dial
        self._listening, self.own_host = listening or Listening(), ""
        self._contexts = {serving: tls_context(secret, serving) for serving in (False, True)}

    async def listen(self, name: str, service: object) -> Listener:
        announce, bind, ports, encrypted = self._listening
        host = announce or self.own_host
        door = _bound(name, bind or host, ports or (0, 0))
        accepting = asyncio.create_task(self._accept(door, lambda: SocketLink(name, service)))
        accepting.add_done_callback(lambda _: door.close())
        shown = f"[{host}]" if ":" in host else host
        return Listener(
            f"{'' if encrypted else _PLAIN}{shown}:{door.getsockname()[1]}", accepting.cancel
        )

    async def connect(self, address: str, local: str, peer: str) -> Connection:
        loop, place = asyncio.get_running_loop(), split_address(address)
        try:
            async with asyncio.timeout(self.timeout_s):
                with _closed_on_failure(await self._dial(*place)) as raw:
                    if raw.family != socket.AF_UNIX:
                        self.own_host = raw.getsockname()[0]
                    context = None if address.startswith(_PLAIN) else self._contexts[False]
                    if context is None:
                        await loop.sock_sendall(
                            raw, proof(self._secret, await _challenge_sized(raw))
                        )
                    # The end that connects has had its answers when it closes. A TLS farewell
                    # would outlast its loop.
                    name = None if context is None else ""
                    _, link = await loop.create_connection(
                        lambda: SocketLink(local, lingers=False),
                        sock=raw,
                        ssl=context,
                        server_hostname=name,
                    )
        except ssl.SSLCertVerificationError:
            raise InputError(
                f"{peer} at {address} does not have the secret that {local} has"
            ) from None
        except OSError as error:
            cause = error.strerror or str(error) or "no answer"
            raise ConnectionLost(f"{local} cannot reach {peer} at {address}: {cause}") from None
        link.connection.peer = peer
        link.connection.watch(self.timeout_s)
        return link.connection

    async def _accept(self, door: socket.socket, make_link: Callable[[], SocketLink]) -> None:
        strangers: dict[asyncio.Task[None], None] = {}
        try:
            while True:
                try:
                    raw, _ = await asyncio.get_running_loop().sock_accept(door)
                except OSError:  # Out of descriptors, or the peer left already.
                    await asyncio.sleep(0.1)
                    continue
                greeting = asyncio.create_task(self._greet(raw, make_link))
                strangers[greeting] = None
                greeting.add_done_callback(lambda done: strangers.pop(done, None))
                await asyncio.sleep(0)
                if len(strangers) > _MOST_STRANGERS:
                    (oldest := next(iter(strangers))).cancel()
                    del strangers[oldest]
        finally:
            for greeting in strangers:
                greeting.cancel()

    async def _greet(self, raw: socket.socket, make_link: Callable[[], SocketLink]) -> None:
        loop, encrypted = asyncio.get_running_loop(), self._listening.encrypted
        with contextlib.suppress(OSError), _closed_on_failure(raw):
            async with asyncio.timeout(self.timeout_s):
                if not encrypted:
                    await loop.sock_sendall(raw, challenge := os.urandom(_CHALLENGE_BYTES))
                    if not hmac.compare_digest(
                        await _challenge_sized(raw), proof(self._secret, challenge)
                    ):
                        raise PermissionError
                context = self._contexts[True] if encrypted else None
                await loop.connect_accepted_socket(make_link, raw, ssl=context)


@contextlib.contextmanager
def _closed_on_failure(raw: socket.socket) -> Iterator[socket.socket]:
    try:
        raw.setblocking(False)
        if raw.family != socket.AF_UNIX:
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield raw
    except BaseException:
        raw.close()
        raise


async def _challenge_sized(raw: socket.socket) -> bytes:
    """A challenge, or its proof."""
    received = b""
    while len(received) < _CHALLENGE_BYTES:
        more = await asyncio.get_running_loop().sock_recv(raw, _CHALLENGE_BYTES - len(received))
        if not more:
            raise ConnectionResetError(errno.ECONNRESET, "it closed the connection")
        received += more
    return received


def _bound(name: str, host: str, ports: tuple[int, int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(ports[0], ports[1] + 1):
        try:
            door = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise JobError(f"{name} cannot listen on {host}: {error.strerror}") from None
        else:
            door.setblocking(False)
            return door
    raise JobError(f"{name} found no free port on {host} from {ports[0]} to {ports[1]}")
