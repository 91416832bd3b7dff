"""Where a lane's time goes, for the dashboard. Nothing here changes what a job does."""

from time import perf_counter
from typing import Any


class Stopwatch:
    """Runs while anybody has started it, so waits that overlap count once."""

    __slots__ = ("_earlier_s", "_since", "_users")

    def __init__(self) -> None:
        self._earlier_s, self._since, self._users = 0.0, 0.0, 0

    def start(self) -> None:
        if not self._users:
            self._since = perf_counter()
        self._users += 1

    def stop(self, *_: object) -> None:
        self._users -= 1
        if not self._users:
            self._earlier_s += perf_counter() - self._since

    __enter__, __exit__ = start, stop

    @property
    def seconds(self) -> float:
        return self._earlier_s + (perf_counter() - self._since if self._users else 0)


class LaneMeter:
    """A lane's own view. Only the servers know how much of `on_servers` was for other lanes."""

    def __init__(self) -> None:
        self.running, self.on_servers, self.on_peers = Stopwatch(), Stopwatch(), Stopwatch()
        self.step: int | None = None
        """The steps of its loop that it has ended."""
        self.clock = 0
        """The most clocks that it has ended on one table."""
        self.finished = False

    def reading(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "clock": self.clock,
            "finished": self.finished,
            "running_s": self.running.seconds,
            "on_servers_s": self.on_servers.seconds,
            "on_peers_s": self.on_peers.seconds,
        }
