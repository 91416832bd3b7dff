"""What checkpoints and lost nodes cost, and what a second server gains on a slow network."""

import functools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

import aangel
from aangel.api import Training
from benchmarks import inputs
from benchmarks.measure import Result, console, output_of, race, timed
from tests.hosts import Hosts, unavailable

_LONG_EPOCHS = 70
_TIMED_ROUNDS = """
import aangel, asyncio, json, sys, time
hosts, ssh, servers, data = sys.argv[1:]
cluster = aangel.SSHCluster(hosts, 4, int(servers), 1, sys.executable, ssh)
times = []
note = lambda event: event["kind"] == "round" and times.append(time.perf_counter())
asyncio.run(aangel.train("logistic", data, epochs=6, cluster=cluster, on_event=note))
print(json.dumps((times[-1] - times[0]) / 5))
"""


def checkpoints():
    path, events = inputs.clicks_file("train", "svm"), []
    with aangel.LocalCluster(workers=2, servers=1, threads=1) as cluster:

        def fit(**options):
            Training("logistic", path, epochs=_LONG_EPOCHS, cluster=cluster, **options).wait()

        runs = {"aangel": {"on_event": events.append}, "none": {"checkpoint_seconds": 1e9}}
        times = race({who: timed(functools.partial(fit, **each)) for who, each in runs.items()}, 3)
    costs = [event["seconds"] for event in events if event["kind"] == "checkpoint"]
    note = f"{len(costs)} in three runs, each written in {statistics.median(costs):.2f} s"
    work = f"clicks, {_LONG_EPOCHS} epochs with default checkpoints"
    yield Result(work, times["aangel"], "with none", times["none"], 1 / 1.05, note)


class _Resumed(Exception):
    pass


def _pause(cluster, role: str) -> float:
    """From a kill until the first step after the restart has ended."""
    killed_at, restarted = 0.0, False

    def on_event(event):
        nonlocal killed_at, restarted
        if event["kind"] == "checkpoint" and not killed_at:
            next(
                each for each in psutil.Process().children() if each.cmdline()[4:5] == [role]
            ).kill()
            killed_at = time.perf_counter()
        restarted |= event["kind"] == "restart"
        if restarted and event.get("stage") == "training":
            raise _Resumed

    options = {"epochs": 1000, "checkpoint_seconds": 3, "on_event": on_event}
    try:
        Training("logistic", inputs.clicks_file("train", "svm"), cluster=cluster, **options).wait()
    except _Resumed:
        return time.perf_counter() - killed_at
    raise AssertionError("the job ended without a restart")


def restarts():
    with aangel.LocalCluster(workers=2, servers=1, threads=1) as cluster:
        roles = ("worker", "server", "master")
        times = race({role: functools.partial(_pause, cluster, role) for role in roles}, 3)
    for role, seconds in times.items():
        yield Result(f"clicks, pause after a killed {role}", seconds, "limit", 5, 1)


def servers():
    if reason := unavailable():
        console.print(f"  skipped: {reason}")
        return
    data = inputs.clicks_file("train", "svm", 0.1)
    with tempfile.TemporaryDirectory() as folder, Hosts(Path(folder), 6) as hosts:
        hosts.shape("200mbit")

        def epoch(count: int) -> float:
            words = ("-c", _TIMED_ROUNDS, ",".join(hosts.names), hosts.login[1], count, data)
            return json.loads(output_of(*hosts.inside("client", sys.executable, *words)))

        times = race({"two": lambda: epoch(2), "one": lambda: epoch(1)}, 3)
    yield Result(
        "An epoch at 200 Mbit/s, 4 workers, two servers",
        times["two"],
        "one server",
        times["one"],
        1.7,
    )
