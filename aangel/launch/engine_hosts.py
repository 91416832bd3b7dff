"""Hosts that are tasks of an engine, such as Spark or Ray. Their agents call the client."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from aangel.base.errors import AangelError, InputError
from aangel.base.threads import Compute
from aangel.base.version import __version__
from aangel.launch.agent_host import AgentHost
from aangel.launch.depot import DepotPlace
from aangel.launch.engine_task import Invitation
from aangel.launch.nodes import Nodes
from aangel.launch.supervisor import STARTING_TIMEOUTS, Supervisor
from aangel.net.connection import Connection
from aangel.net.secret import new_secret
from aangel.net.tcp import Listening, TcpNetwork
from aangel.node.settings import NetworkOptions


class Reservation(NamedTuple):
    workers: int
    """Each has a host of its own."""
    threads: int
    address: str
    """Where the engine's tasks reach this machine."""
    bind: str | None = None
    keeps_tasks: bool = True
    """Whether the tasks last as long as their hosts."""
    confirm: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
    """Raises if the hosts, once they are there, leave no room for reading."""


class Engine(Protocol):
    name: str

    def reserve(
        self, workers: int | None, threads: int | None, patience_s: float
    ) -> contextlib.AbstractAsyncContextManager[Reservation]: ...

    async def place(self, invitation: Invitation, seats: Sequence[int]) -> None:
        """Run `attend` for each seat, until all return. Cancellation ends the tasks."""


class EngineHost(AgentHost):
    replaceable = True
    depot: DepotPlace

    def __init__(self, seat: int, reception: Reception) -> None:
        self.seat, self._reception = seat, reception

    async def admit(self, agent: Connection, address: str, depot: DepotPlace) -> None:
        self._agent, self.depot, agent.service = agent, depot, self
        self.name = agent.peer = depot.place
        agent.watch(self._reception.options.node_timeout)
        await self._set_up(self._reception.invitation.secret, self._reception.options, address)

    def discard(self, delivery: int) -> None:
        self._agent.notify("discard", delivery)

    async def revive(self) -> None:
        with contextlib.suppress(AangelError):
            await self._reception.fill([self], self._reception.options.node_timeout)


class Reception:
    invitation: Invitation

    def __init__(self, engine: Engine, options: NetworkOptions, keeps_tasks: bool) -> None:
        self._engine, self.options, self._keeps_tasks = engine, options, keeps_tasks
        self._expected: dict[int, asyncio.Future[tuple[Connection, str, DepotPlace]]] = {}
        self._placings: list[asyncio.Task[None]] = []
        self._agents: list[Connection] = []

    def on_arrive(self, agent: Connection, seat: int, address: str, depot: list[Any]) -> None:
        """A second copy of a task is turned away."""
        self._agents.append(agent)
        agent.local = "the driver"
        if (arrival := self._expected.pop(seat, None)) and not arrival.done():
            arrival.set_result((agent, address, DepotPlace(*depot)))
        else:
            agent.close()

    async def fill(self, hosts: Sequence[EngineHost], patience_s: float) -> None:
        """Tasks wait for each other, so that each takes another of the engine's slots."""
        name, seats = self._engine.name, [host.seat for host in hosts]
        arrivals = {seat: asyncio.get_running_loop().create_future() for seat in seats}
        self._expected |= arrivals
        placing = asyncio.create_task(self._engine.place(self.invitation, seats))
        self._placings.append(placing)
        everyone = asyncio.gather(*arrivals.values())
        ends: list[asyncio.Future[Any]] = [everyone, placing]
        await asyncio.wait(ends, timeout=patience_s, return_when="FIRST_COMPLETED")
        if missing := [each for each in arrivals.values() if each.cancel()]:
            everyone.add_done_callback(asyncio.Future.exception)
            if not placing.cancel() and (error := placing.exception()):
                raise InputError(
                    f"cannot start aangel in {name}'s tasks: {error}. They need the same version "
                    f"of it, and a route to {self.invitation.client}"
                )
            raise InputError(
                f"{name} has not started {len(missing)} of {len(seats)} hosts within "
                f"{patience_s:g} s; other work may hold the cores, or else lower workers"
            )
        for host, (agent, address, depot) in zip(hosts, await everyone, strict=True):
            await host.admit(agent, address, depot)
            if not self._keeps_tasks:
                agent.notify("let_go")

    async def close(self) -> None:
        for agent in self._agents:
            agent.link.close(flush=False)  # A TLS farewell would outlast the loop.
            agent.close()
        if self._placings:  # Tasks end with their agents. Killed ones would fill the engine's log.
            await asyncio.wait(self._placings, timeout=2)
        for placing in self._placings:
            placing.cancel()
        await asyncio.gather(*self._placings, return_exceptions=True)


class EngineNodes(Supervisor):
    def __init__(
        self, network: TcpNetwork, hosts: Sequence[EngineHost], secret: str, room: Reservation
    ) -> None:
        super().__init__(network, hosts, remote=True)
        self.secret, self.room = secret, room

    def discard(self, delivery: int) -> None:
        for host in self._hosts:
            assert isinstance(host, EngineHost)
            host.discard(delivery)

    def depots(self) -> dict[int, DepotPlace]:
        """That on the host of each worker, by its rank."""
        return {
            node.placement.rank: node.host.depot
            for node in self.nodes.values()
            if node.placement.role == "worker" and isinstance(node.host, EngineHost)
        }


@contextlib.asynccontextmanager
async def launch_in_engine(
    engine: Engine,
    workers: int | None,
    servers: int | None,
    threads: int | None,
    options: NetworkOptions,
    _: Compute,
) -> AsyncIterator[Nodes]:
    secret, patience_s = new_secret(), STARTING_TIMEOUTS * options.node_timeout
    async with engine.reserve(workers, threads, patience_s) as room:
        listening = Listening(room.address, room.bind, options.ports)
        network = TcpNetwork(secret, options.node_timeout, listening)
        reception = Reception(engine, options, room.keeps_tasks)
        listener = await network.listen("the driver", reception)
        try:
            settings = dataclasses.asdict(options)
            reception.invitation = Invitation(listener.address, secret, settings, __version__)
            hosts = [EngineHost(seat, reception) for seat in range(room.workers)]
            await reception.fill(hosts, patience_s)
            nodes = EngineNodes(network, hosts, secret, room)
            await nodes.start(room.workers, servers or room.workers, room.threads)
            await room.confirm()
            yield nodes
        finally:
            listener.close()
            await reception.close()
