"""A job's status as Prometheus metrics."""

from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import Metric, generate_latest

_Samples = Iterable[tuple[dict[str, Any], float | None]]
_SERVER_FIGURES = {
    "partitions": ("gauge", "Partitions of the job's tables that a server holds"),
    "keys": ("gauge", "Keys of sparse tables that a server holds"),
    "table_bytes": ("gauge", "Size of a server's tables and their keys"),
    "received_bytes": ("counter", "Table traffic to a server"),
    "sent_bytes": ("counter", "Table traffic from a server"),
}


def exposition(status: dict[str, Any]) -> bytes:
    return generate_latest(_Collector(status))


class _Collector:
    def __init__(self, status: dict[str, Any]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from _of_job(self._status)
        yield from _of_lanes(self._status["workers"])
        yield from _of_nodes(self._status["workers"], self._status["servers"])


def _metric(name: str, kind: str, meaning: str, samples: _Samples) -> Metric:
    metric = Metric(f"aangel_{name}", meaning, kind)
    for labels, value in samples:
        if value is not None:
            texts = {label: _label(text) for label, text in labels.items()}
            metric.add_sample(metric.name + "_total" * (kind == "counter"), texts, value)
    return metric


def _label(value: Any) -> str:
    """A file's name need not be valid Unicode."""
    return str(value).encode(errors="replace").decode()


def _of_job(status: dict[str, Any]) -> Iterator[Metric]:
    facts = {name: status[name] for name in ("title", "sync", "state", "version")}
    yield _metric("job_info", "gauge", "What is running", [(facts, 1)])
    yield _metric("elapsed_seconds", "gauge", "Since the job began", [({}, status["elapsed_s"])])
    for name in ("checkpoints", "restarts"):
        yield _metric(name, "counter", f"The job's {name}", [({}, status[name])])
    progress = [status["progress"]] if status["progress"] else []
    for name, field, meaning in (
        ("stage_done", "done", "Work done in this stage"),
        ("stage_size", "total", "All the work of this stage"),
        ("stage_left_seconds", "left_s", "Estimated time to the end of this stage"),
    ):
        samples = (({"stage": each["stage"]}, each[field]) for each in progress)
        yield _metric(name, "gauge", meaning, samples)
    last = status["rounds"][-1] if status["rounds"] else {}
    fields = (({"name": name}, value) for name, value in last.items())
    yield _metric("round", "gauge", "The latest round's number, loss and metrics", fields)


def _of_lanes(workers: list[dict[str, Any]]) -> Iterator[Metric]:
    lanes = [
        ({"worker": worker["name"], "lane": lane["lane"]}, lane)
        for worker in workers
        for lane in worker["lanes"]
    ]
    for name, meaning in (
        ("clock", "Clocks that a lane has ended"),
        ("step", "Steps that a lane has ended"),
        ("pace", "A lane's own time for a clock, over the median lane's"),
    ):
        yield _metric(f"lane_{name}", "gauge", meaning, ((who, lane[name]) for who, lane in lanes))
    times = (
        (who | {"on": use}, lane[f"{use}_s"])
        for who, lane in lanes
        for use in ("compute", "peers", "network")
    )
    yield _metric("lane_seconds", "gauge", "Where a lane's time has gone", times)


def _of_nodes(workers: list[dict[str, Any]], servers: list[dict[str, Any]]) -> Iterator[Metric]:
    def samples(nodes: list[dict[str, Any]], field: str) -> _Samples:
        return (({"node": node["name"], "host": node["host"]}, node[field]) for node in nodes)

    nodes = [*workers, *servers]
    yield _metric("node_up", "gauge", "Whether a node answers", samples(nodes, "answering"))
    memory = samples(nodes, "memory_bytes")
    yield _metric("node_memory_bytes", "gauge", "Resident size of a node's process", memory)
    for name, (kind, meaning) in _SERVER_FIGURES.items():
        yield _metric(f"server_{name}", kind, meaning, samples(servers, name))
