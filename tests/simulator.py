"""The real nodes over in-memory links with delays, on virtual time. A seed replays exactly."""

import asyncio
import contextlib
import functools
import hashlib
import selectors
from collections import deque
from dataclasses import dataclass

import numpy as np

from aangel.base.kernel import link_kernels
from aangel.base.threads import Compute
from aangel.launch.embedded import launch_embedded
from aangel.launch.session import Session
from aangel.net.frames import Encoder
from aangel.net.memory import MemoryLink, MemoryNetwork
from aangel.net.sockets import SocketLink

_LONGEST_S = 10_000


class Deadlock(AssertionError):
    pass


class _VirtualSelector(selectors.SelectSelector):
    now, deadline = 0.0, _LONGEST_S

    def select(self, timeout=None):
        if timeout is None or self.now > self.deadline:
            self.deadline += _LONGEST_S  # Leaves time to clean up.
            raise Deadlock(f"after {self.now:.3f} s the job has not ended")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer where another loop would sleep."""

    def __init__(self):
        self._virtual = _VirtualSelector()
        super().__init__(self._virtual)

    def time(self):
        return self._virtual.now


@dataclass
class Conditions:
    latency_s: float = 0.0002
    jitter_s: float = 0.0
    """The mean of a further, exponential delay of each message and each job on a thread."""
    bytes_per_s: float | None = None
    chunk_bytes: int = SocketLink.chunk_bytes
    seed: int = 0


class _SlowLink(MemoryLink):
    """One direction of a connection. Like a socket, it keeps its messages in order."""

    def __init__(self, network):
        super().__init__(self._send_later)
        self.chunk_bytes, self._network = network.conditions.chunk_bytes, network
        self._loop, self._queue = asyncio.get_running_loop(), deque()
        self._free_at = self._last_at = 0.0
        self.is_cut = lambda: False

    def _send_later(self, deliver, *frame):
        network, conditions = self._network, self._network.conditions
        self._free_at = max(self._free_at, self._loop.time())
        if conditions.bytes_per_s and frame:
            size = network.encoder.encode(*frame)[1]
            network.bytes_sent += size
            self._free_at += size / conditions.bytes_per_s
        self._last_at = max(self._last_at, self._free_at + conditions.latency_s + network.jitter())
        self._queue.append((deliver, frame))
        self._loop.call_at(self._last_at, self._deliver)

    def _deliver(self):
        deliver, frame = self._queue.popleft()
        if self.is_cut():
            return
        ends = (self.far_end.local, self.far_end.peer)
        self._network.trace.update(repr((self._loop.time(), ends, frame[:2])).encode())
        deliver(*frame)


class SlowNetwork(MemoryNetwork):
    """It works on real time too."""

    def __init__(self, conditions):
        super().__init__()
        self.conditions, self.encoder, self.bytes_sent = conditions, Encoder(), 0
        self.trace = hashlib.sha256()
        """Of who heard what kind of message from whom, and when."""
        self.jitter = functools.partial(
            np.random.default_rng(conditions.seed).exponential, conditions.jitter_s
        )

    def _links(self, caller):
        return _SlowLink(self), _SlowLink(self)


class _VirtualCompute(Compute):
    def __init__(self, jitter):
        super().__init__(None, 1)
        self._jitter = jitter

    def submit(self, function, *arguments):
        async def later():
            await asyncio.sleep(self._jitter())
            return function(*arguments)

        return asyncio.ensure_future(later())


@contextlib.asynccontextmanager
async def session_on(network, compute, workers, servers):
    async with launch_embedded(workers, servers, compute, network) as nodes:
        session = Session(nodes, compute)
        with contextlib.closing(session.contact):
            yield session


def simulate(work, workers, servers=1, conditions=None, start=session_on):
    """Returns what `await work(session)` gave, and a digest of all that happened."""

    async def main():
        network = SlowNetwork(conditions or Conditions())
        async with start(network, _VirtualCompute(network.jitter), workers, servers) as session:
            return await work(session), network.trace.hexdigest()

    link_kernels()
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())
