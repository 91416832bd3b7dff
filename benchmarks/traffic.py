"""Pulls and pushes between two processes, against a Ray actor and a plain socket."""

import multiprocessing
import os
import socket
import time

import numpy as np

from aangel import LocalCluster
from aangel.base.names import import_name
from aangel.launch.submission import Submission
from aangel.program import Job
from benchmarks.measure import Result, against_fastest, race, timed

DENSE_BYTES = 64 << 20
TABLE_KEYS = 20_000_000


def _keys(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(TABLE_KEYS, count, replace=False)


async def pull_then_push(worker, arguments):
    count, repeats = arguments
    table, keys = await worker.table("weights"), worker.index(_keys(count))
    change = np.ones((count, 1), np.float32)
    for done in range(repeats + 3):
        if done == 3:
            start = time.perf_counter()
        await table.pull(keys)
        await table.push(keys, change, clock=True)
    total = (await table.pull(keys))[0, 0]
    assert total == repeats + 3
    return (time.perf_counter() - start) / repeats


async def dense_pull(worker, repeats):
    table = await worker.dense_table("weights", (1, DENSE_BYTES // 4))
    values = np.ones((1, DENSE_BYTES // 4), np.float32)
    await table.push(values, clock=True)
    await table.pull(out=values)
    start = time.perf_counter()
    for _ in range(repeats):
        await table.pull(out=values)
    return (time.perf_counter() - start) / repeats


def _on(cluster, program, arguments):
    submission = Submission(Job(import_name(program), arguments, {}, lanes=1))
    return lambda: cluster.wait(lambda session: session.run(submission))[0]


class _RayServer:
    """Gets the same advantage as ours: the keys are sent once, and their rows lie together."""

    def register(self, keys):
        self.slots = np.arange(len(keys))
        self.weights = np.zeros(len(keys), np.float32)

    def pull(self):
        return self.weights[self.slots]

    def push(self, change):
        self.weights[self.slots] += change


def keys():
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        actor = ray.remote(_RayServer).remote()
        with LocalCluster(workers=1, servers=1) as cluster:
            for count, repeats, target in ((10_000, 1000, 10), (1_000_000, 40, 2)):
                ray.get(actor.register.remote(_keys(count)))
                change = np.ones(count, np.float32)

                def ray_round(change=change):
                    ray.get(actor.pull.remote())
                    actor.push.remote(change)  # Not waited for: the next pull queues behind it.

                ours = _on(cluster, pull_then_push, (count, repeats))
                times = race({"aangel": ours, "Ray actor": timed(ray_round, repeats)})
                yield against_fastest(f"Pull then push, {count:,} keys", times, target)
    finally:
        ray.shutdown()


def _serve_bytes(link: socket.socket) -> None:
    payload = np.ones(DENSE_BYTES, np.uint8)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
    while link.recv(1):
        link.sendall(payload)


def dense():
    near, far = socket.socketpair()
    sender = multiprocessing.get_context("spawn").Process(target=_serve_bytes, args=(far,))
    sender.start()
    inbox = np.ones(DENSE_BYTES, np.uint8)

    def plain():
        near.send(b"?")
        assert near.recv_into(inbox, DENSE_BYTES, socket.MSG_WAITALL) == DENSE_BYTES

    with near, far, LocalCluster(workers=1, servers=1) as cluster:
        plain()
        times = race({"aangel": _on(cluster, dense_pull, 30), "socket": timed(plain, 30)})
    sender.join()
    note = f"{DENSE_BYTES / times['aangel'] / 1e9:.1f} GB/s"
    yield Result("Dense pull, 64 MB", times["aangel"], "plain socket", times["socket"], 0.8, note)
