"""The real supervisor over simulated hosts, whose nodes can be killed or cut off."""

import asyncio
import contextlib

import numpy as np

from aangel.launch.session import Session
from aangel.launch.supervisor import Supervisor
from aangel.node.master import Master
from aangel.node.member import Seat
from aangel.node.server import ServerNode
from aangel.node.worker import WorkerNode
from tests.simulator import Conditions, simulate

TIMEOUT_S = 0.5


class _Process:
    """A node's view of the network, which knows what to close when the node dies."""

    timeout_s = TIMEOUT_S

    def __init__(self, network, listeners):
        self._network, self._listeners = network, listeners
        self.connections, self.cut, self.task = [], False, None

    async def listen(self, name, service):
        self._listeners[name] = self
        return await self._network.listen(name, service)

    async def connect(self, address, local, peer):
        near, other = await self._network.connect(address, local, peer), self._listeners[address]
        far = near.link.far_end
        near.link.is_cut = far.link.is_cut = lambda: self.cut or other.cut
        self.connections.append(near)
        other.connections.append(far)
        return near

    def die(self):
        self.task.cancel()
        for connection in self.connections:
            connection.close()


class _Host:
    replaceable = False

    def __init__(self, name, network, listeners, compute):
        self.name, self.lost, self.processes = name, None, {}
        self._network, self._listeners, self._compute = network, listeners, compute

    def listen(self, on_address, on_exit, on_log):
        self._on_address, self._on_exit = on_address, on_exit

    async def start(self, node):
        self.kill(node.name)
        process = self.processes[node.name] = _Process(self._network, self._listeners)
        process.generation, process.master = node.generation, node.master

        async def live():
            await asyncio.sleep(0.02)
            if node.role == "master":
                master = Master(node.workers, node.servers, process)
                await master.serve(lambda at: self._on_address(node.name, node.generation, at))
            kind = ServerNode if node.role == "server" else WorkerNode
            await kind(
                Seat(node.rank, node.generation, lambda: process.master), process, self._compute
            ).serve()

        process.task = asyncio.create_task(live())

    def kill(self, name):
        if process := self.processes.pop(name, None):
            process.die()

    def crash(self, name):
        generation = self.processes[name].generation
        self.kill(name)
        self._on_exit(name, generation, f"{name} crashed")

    def tell_master(self, address):
        for process in self.processes.values():
            process.master = address

    async def revive(self):
        self.lost = None


@contextlib.asynccontextmanager
async def _supervised(network, compute, workers, servers):
    network.timeout_s, listeners = TIMEOUT_S, {}
    hosts = [_Host(f"host {at}", network, listeners, compute) for at in range(3)]
    supervisor = Supervisor(_Process(network, listeners), hosts)
    await supervisor.start(workers, servers, 1)
    session = Session(supervisor, compute)
    try:
        yield session
    finally:
        session.contact.close()
        for host in hosts:
            for name in list(host.processes):
                host.kill(name)


async def _strike(supervisor, random, moments):
    for pause_s in np.diff([0, *sorted(moments)]):
        await asyncio.sleep(pause_s)
        name = random.choice(list(supervisor.nodes))
        kind = random.choice(["kill", "kill", "cut", "host"])
        host = supervisor.nodes[name].host
        if name not in host.processes:
            continue
        if kind == "cut":
            host.processes[name].cut = True
        elif kind == "kill":
            host.crash(name)
        else:
            host.lost = f"{host.name} is lost"
            for each in list(host.processes):
                host.kill(each)


def under_crashes(prepare, seeds, workers=3, servers=2):
    """The result of an unbroken job, and then for each seed of one that meets up to three faults.

    `prepare(**options)` gives work for a session. Also returns the events of all the runs.
    """
    events = []

    def run(seed, span_s, **options):
        work, random = prepare(on_event=events.append, **options), np.random.default_rng(seed)

        async def struck(session):
            moments = random.uniform(0, span_s, 1 + seed % 3 if span_s else 0)
            striking = asyncio.create_task(_strike(session.nodes, random, moments))
            try:
                return await work(session), asyncio.get_running_loop().time()
            finally:
                striking.cancel()

        return simulate(
            struck, workers, servers, Conditions(jitter_s=0.001, seed=seed), _supervised
        )[0]

    unbroken, span_s = run(0, 0)
    return (
        unbroken,
        [run(seed, span_s, checkpoint_seconds=span_s / 20)[0] for seed in seeds],
        events,
    )
