"""The nodes' readings, put together: how each lane's time divides, and who holds the others up."""

import statistics
from collections import deque
from typing import Any, NamedTuple

_RECENT_READINGS = 10
_SLOW_PACE, _LEAST_JUDGED_S = 1.5, 0.5
_SPARE_CLOCKS = 2
"""Lanes in step can differ by a clock, which must not look like half the pace."""
_TIMES = ("compute_s", "peers_s", "network_s")


class _Moment(NamedTuple):
    at_s: float
    nodes: dict[str, dict[str, Any]]
    lanes: dict[int, dict[str, Any]]


_START = _Moment(0, {}, {})


class Readings:
    """Figures count from the job's last restart. A node that does not answer keeps its last."""

    def __init__(self) -> None:
        self._moments: deque[_Moment] = deque([_START], _RECENT_READINGS + 1)
        self._answering: set[str] = set()

    def restart(self) -> None:
        self._moments = deque([_START], self._moments.maxlen)

    def take(self, readings: list[dict[str, Any]], at_s: float) -> None:
        self._answering = {each["name"] for each in readings}
        nodes = self._moments[-1].nodes | {each["name"]: each for each in readings}
        holds = [each["holds_s"] for each in nodes.values() if "holds_s" in each]
        lanes = {
            lane["lane"]: _divided(lane, max((own[lane["lane"]] for own in holds), default=0))
            for each in nodes.values()
            for lane in each.get("lanes", ())
        }
        self._moments.append(_Moment(at_s, nodes, lanes))

    def workers(self, recent: bool) -> list[dict[str, Any]]:
        """With `recent`, lanes are judged by the last few readings, and otherwise by all."""
        last = self._moments[-1]
        paces = _paces(self._moments[0].lanes if recent else {}, last.lanes, recent)
        return [
            self._facts(node, "lanes")
            | {
                "lanes": [
                    last.lanes[number] | {"pace": pace, "slow": (pace or 0) >= _SLOW_PACE}
                    for number in (lane["lane"] for lane in node["lanes"])
                    for pace in [paces.get(number)]
                ]
            }
            for node in _by_rank(last, "lanes")
        ]

    def servers(self, recent: bool) -> list[dict[str, Any]]:
        first, last = self._moments[0] if recent else _START, self._moments[-1]

        def traffic(node: dict[str, Any]) -> int:
            return int(node.get("received_bytes", 0) + node.get("sent_bytes", 0))

        def rate(node: dict[str, Any]) -> float:
            moved = traffic(node) - traffic(first.nodes.get(node["name"], {}))
            return moved / max(last.at_s - first.at_s, 1e-3)

        return [
            self._facts(node, "holds_s") | {"bytes_per_s": rate(node)}
            for node in _by_rank(last, "holds_s")
        ]

    def _facts(self, node: dict[str, Any], left_out: str) -> dict[str, Any]:
        facts = {name: value for name, value in node.items() if name != left_out}
        return facts | {"answering": node["name"] in self._answering}


def _by_rank(moment: _Moment, having: str) -> list[dict[str, Any]]:
    nodes = (node for node in moment.nodes.values() if having in node)
    return sorted(nodes, key=lambda node: int(node["name"].split()[1]))


def _divided(lane: dict[str, Any], held_s: float) -> dict[str, Any]:
    """`held_s` is for how long a server kept the lane waiting for other lanes."""
    waited_s = min(lane["running_s"], lane["on_servers_s"] + lane["on_peers_s"])
    peers_s = min(waited_s, held_s + lane["on_peers_s"])
    times = (lane["running_s"] - waited_s, peers_s, waited_s - peers_s)
    facts = {name: lane[name] for name in ("lane", "step", "clock", "finished")}
    return facts | dict(zip(_TIMES, times, strict=True))


def _paces(
    before: dict[int, dict[str, Any]], after: dict[int, dict[str, Any]], running_only: bool
) -> dict[int, float]:
    """Each lane's own time for a clock, over that of the median lane."""
    costs, longest_s = {}, 0.0
    for number, lane in after.items():
        if not (running_only and lane["finished"]):
            earlier = before.get(number, {})
            compute_s, network_s, clocks = (
                lane[name] - earlier.get(name, 0) for name in ("compute_s", "network_s", "clock")
            )
            costs[number] = (compute_s + network_s) / (clocks + _SPARE_CLOCKS)
            longest_s = max(longest_s, compute_s + network_s)
    if longest_s < _LEAST_JUDGED_S or (usual := statistics.median_low(costs.values())) <= 0:
        return {}
    return {number: cost / usual for number, cost in costs.items()}
