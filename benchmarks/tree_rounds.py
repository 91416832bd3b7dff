"""One boosting job across network namespaces, watched from the namespace that has their bridge.

It prints the seconds and megabytes per tree, from the end of the first tree to the end of the last.
"""

import json
import socket
import subprocess
import sys
import time

import numpy as np
import psutil

import aangel
from aangel.api import Training
from benchmarks import inputs
from benchmarks.boosters import Boosting

_DEPTH = 7
_TREE_ENDED = "tree ended"


def _reading() -> tuple[float, float]:
    """The time, and the megabytes that the hosts have sent into the bridge's ports."""
    counters = psutil.net_io_counters(pernic=True)
    sent = sum(each.bytes_recv for name, each in counters.items() if name.startswith("to-"))
    return time.perf_counter(), sent / 1e6


def _print_per_tree(readings: list[tuple[float, float]]) -> None:
    print(json.dumps(np.diff(readings, axis=0).mean(axis=0).tolist()))


def run_aangel(data: str, trees: int, hosts: list[str], ssh: str) -> None:
    readings = []

    def note(event):
        if event["kind"] == "round":
            readings.append(_reading())

    x, y = getattr(inputs, data)()[:2]
    cluster = aangel.SSHCluster(hosts, threads=1, remote_python=sys.executable, ssh=ssh)
    Training("gbdt", x, y, cluster=cluster, on_event=note, **Boosting(trees, _DEPTH).options).wait()
    _print_per_tree(readings)


def run_tracker(prefixes: list[list[str]], **job) -> None:
    from xgboost.tracker import RabitTracker

    addresses = psutil.net_if_addrs()["hub"]
    bridge = next(each.address for each in addresses if each.family == socket.AF_INET)
    tracker = RabitTracker(len(prefixes), bridge)
    tracker.start()
    arguments = json.dumps({"tracker": tracker.worker_args(), **job})
    command = [sys.executable, "-m", "benchmarks.tree_rounds", "worker", arguments]
    workers = [
        subprocess.Popen([*prefix, *command], stdout=subprocess.PIPE, text=True)
        for prefix in prefixes
    ]
    readings = [_reading() for line in workers[0].stdout if line.strip() == _TREE_ENDED]
    if any(worker.wait() for worker in workers):
        raise RuntimeError("an XGBoost worker failed")
    tracker.wait_for()
    _print_per_tree(readings)


def run_worker(tracker: dict, data: str, trees: int, bins: int) -> None:
    from xgboost import collective

    x, y = getattr(inputs, data)()[:2]
    with collective.CommunicatorContext(**tracker):
        own = np.array_split(np.arange(len(y)), collective.get_world_size())[collective.get_rank()]
        Boosting(trees, _DEPTH).xgboost(
            x[own], y[own], lambda: print(_TREE_ENDED, flush=True), max_bin=bins, nthread=1
        )


if __name__ == "__main__":
    role, given = sys.argv[1:]
    {"aangel": run_aangel, "tracker": run_tracker, "worker": run_worker}[role](**json.loads(given))
