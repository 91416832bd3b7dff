"""Hosts reached through the system's `ssh`, with one session each for all that the client says."""

import asyncio
import contextlib
import shlex
import socket
import subprocess
import threading
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from aangel.base.errors import AangelError, InputError, printable
from aangel.base.threads import Compute
from aangel.base.version import __version__
from aangel.launch.agent import GREETING
from aangel.launch.agent_host import AgentHost
from aangel.launch.nodes import Nodes
from aangel.launch.supervisor import Supervisor
from aangel.net.failures import ConnectionLost
from aangel.net.secret import new_secret
from aangel.net.sockets import SocketLink
from aangel.net.tcp import TcpNetwork
from aangel.net.tunnel import Tunnels
from aangel.node.settings import NetworkOptions

_LOGIN_TIMEOUT_S = 120
_FAREWELL_S = 2


class Login(NamedTuple):
    ssh: Sequence[str]
    python: str
    secret: str
    options: NetworkOptions


class SshHost(AgentHost, Tunnels):
    def __init__(self, name: str, address: str | None, login: Login) -> None:
        """`address` is where other hosts reach it; by default, where ssh did."""
        super().__init__()
        self.name, self.address, self._login = name, address, login
        self._process: subprocess.Popen[bytes] | None = None
        self._complaints: deque[str] = deque(maxlen=3)

    async def connect(self) -> None:
        (ours, theirs), (ssh, python, secret, options) = socket.socketpair(), self._login
        # A leading ~ is the one thing that the remote shell may interpret.
        home, path = ("~/", python[2:]) if python.startswith("~/") else ("", python)
        command = f"exec {home}{shlex.quote(path)} -P -m aangel.launch.agent"
        words = [
            *ssh,
            "-T",
            "-o",
            f"ConnectTimeout={max(5, round(options.node_timeout))}",
            "--",
            self.name,
            command,
        ]
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            try:
                with theirs:
                    self._process = subprocess.Popen(
                        words, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.PIPE
                    )
            except OSError as error:
                raise InputError(f"cannot run {ssh[0]}: {error.strerror}") from None
            self._listener = threading.Thread(
                target=self._hear_complaints, args=(self._process,), daemon=True
            )
            self._listener.start()
            await self._check_greeting(ours)
            on_failure.pop_all()
        _, link = await loop.create_connection(lambda: SocketLink("the client", self), sock=ours)
        self._agent = link.connection
        self._agent.peer = self.name
        self._agent.closed.add_done_callback(lambda _: self.close_tunnels())
        self._agent.watch(options.node_timeout)
        self.address = self.address or await self._agent.call("own_address") or self.name
        await self._set_up(secret, options, self.address)

    async def revive(self) -> None:
        await self.close()
        with contextlib.suppress(AangelError):
            await self.connect()

    async def close(self) -> None:
        """The agent ends its nodes and then itself, and that ends ssh."""
        process, self._process = self._process, None
        if agent := getattr(self, "_agent", None):
            agent.close()
        if process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, _FAREWELL_S if agent else 0)
            process.kill()
            process.wait()

    async def dial(self, host: str, port: int) -> socket.socket:
        return await self.dial_through(self._agent, host, port)

    async def _check_greeting(self, stream: socket.socket) -> None:
        """Whatever the login shell prints comes first."""
        stream.setblocking(False)
        loop, heard = asyncio.get_running_loop(), b""
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(_LOGIN_TIMEOUT_S):
                while more := await loop.sock_recv(stream, 4096):
                    heard += more
                    version = heard.partition(f"\n{GREETING}".encode())[2].decode(errors="replace")
                    if version == f"{__version__}\n":
                        return
                    if version.endswith("\n"):
                        found = printable(version.strip())
                        raise InputError(
                            f"{self.name} has aangel {found}, but this machine has {__version__}"
                        )
        await asyncio.to_thread(self._listener.join, _FAREWELL_S)
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):  # Its pipes close before it has ended.
            await asyncio.to_thread(self._process.wait, _FAREWELL_S)
        cause = printable(" ".join(self._complaints)) or f"no answer within {_LOGIN_TIMEOUT_S} s"
        if self._process.poll() in (None, 255):
            raise InputError(f"cannot log in to {self.name}: {cause}")
        raise InputError(
            f"cannot start aangel on {self.name} with {self._login.python}: {cause}; "
            "--remote-python (remote_python=) names an interpreter that has it"
        )

    def _hear_complaints(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        with process.stderr:
            for line in process.stderr:
                self._complaints.append(line.decode(errors="replace").strip())


@contextlib.asynccontextmanager
async def launch_ssh(
    places: Sequence[tuple[str, str | None]],
    login: Login,
    sizes: tuple[int, int, int | None],
    _: Compute,
) -> AsyncIterator[Nodes]:
    loop, login = asyncio.get_running_loop(), login._replace(secret=new_secret())
    alone = "127.0.0.1" if len(places) == 1 else None
    hosts = [SshHost(name, address or alone, login) for name, address in places]

    async def dial(host: str, port: int) -> socket.socket:
        """Through the host that has the address. Any loop may call this."""
        owners = [each for each in hosts if each.address == host and not each.lost]
        if not owners:
            raise ConnectionLost(f"the host at {host} is lost")
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(owners[0].dial(host, port), loop)
        )

    try:
        outcomes = await asyncio.gather(*(host.connect() for host in hosts), return_exceptions=True)
        if failures := [each for each in outcomes if each]:
            known = all(isinstance(each, AangelError) for each in failures)
            raise InputError("\n".join(map(str, failures))) if known else failures[0]
        inward = [host for host in hosts if str(host.address).startswith(("127.", "::1"))]
        if 0 < len(inward) < len(hosts):
            raise InputError(
                f"the other hosts cannot reach {inward[0].name} at {inward[0].address}; "
                f"give its address after its name, as in '{inward[0].name} ADDRESS'"
            )
        network = TcpNetwork(login.secret, login.options.node_timeout, dial=dial)
        supervisor = Supervisor(network, hosts, remote=True)
        await supervisor.start(*sizes)
        yield supervisor
    finally:
        await asyncio.gather(*(host.close() for host in hosts))
