"""What is known of one job: events and readings go in, and its status comes out as plain data."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from aangel.base.urls import without_secrets
from aangel.base.version import __version__
from aangel.program.events import describe_event
from aangel.web.readings import Readings

_MOST_POINTS, _MOST_LINES, _LONGEST_LINE = 2000, 500, 2000


class Board:
    def __init__(self, title: str, sync: str, now: Callable[[], float] = time.monotonic) -> None:
        self._title, self._sync, self._now = title, sync, now
        self._started_at, self._began, self._ended = time.time(), now(), math.inf
        self._state, self._error = "running", ""
        self.rounds: list[dict[str, Any]] = []
        """A record's first field counts the rounds."""
        self.kept: dict[str, Any] | None = None
        """The record of the round that the model is from, once there is a model."""
        self._data: list[str] = []
        self._progress: dict[str, Any] | None = None
        self._stage_start = (0.0, 0)
        self._nodes = Readings()
        self._counts = {"checkpoints": 0, "restarts": 0}
        self._events: deque[dict[str, Any]] = deque(maxlen=_MOST_LINES)
        self._logs: deque[dict[str, Any]] = deque(maxlen=_MOST_LINES)

    def hear(self, event: dict[str, Any]) -> None:
        kind = event["kind"]
        if kind == "progress":
            self._advance(event["stage"], event["done"], event["total"])
        elif kind == "round":
            self._add_round(_numbers_of(event["record"]))
        elif kind == "data":
            self._data = describe_event(event)
        elif kind in ("checkpoint", "restart", "warning"):
            self._events.append(self._line(*describe_event(event), kind=kind))
            self._counts["checkpoints"] += kind == "checkpoint"
            if kind == "restart":
                self._counts["restarts"] += bool(event["cause"])
                self._progress = None
                self._nodes.restart()
        else:
            self.log("program", *describe_event(event))

    def log(self, source: str, text: str) -> None:
        self._logs.append(self._line(text, source=source))

    def take(self, readings: list[dict[str, Any]]) -> None:
        self._nodes.take(readings, self._elapsed_s())

    def end(self, error: BaseException | None) -> None:
        self._ended = self._now()
        if isinstance(error, Exception):
            self._state, self._error = "failed", without_secrets(str(error))
            for note in getattr(error, "__notes__", ()):
                self.log("traceback", without_secrets(note)[-_LONGEST_LINE:])
        else:
            self._state = "stopped" if error else "finished"

    def status(self) -> dict[str, Any]:
        """As docs/dashboard.md describes it."""
        running = self._state == "running"
        stride = -(-len(self.rounds) // _MOST_POINTS) or 1
        return {
            "version": __version__,
            "title": self._title,
            "sync": self._sync,
            "state": self._state,
            "error": self._error or None,
            "started_at": self._started_at,
            "elapsed_s": self._elapsed_s(),
            "progress": self._progress and self._progress | {"left_s": self._left_s()},
            "data": self._data,
            "rounds": [_numbers_of(record) for record in self.rounds[::-stride][::-1]],
            "kept": self.kept and _numbers_of(self.kept),
            "workers": self._nodes.workers(recent=running),
            "servers": self._nodes.servers(recent=running),
            **self._counts,
            "events": list(self._events),
            "logs": list(self._logs),
        }

    def _elapsed_s(self) -> float:
        return min(self._now(), self._ended) - self._began

    def _line(self, text: str, **facts: str) -> dict[str, Any]:
        return {"at_s": self._elapsed_s(), **facts, "text": without_secrets(text)[:_LONGEST_LINE]}

    def _advance(self, stage: str, done: int, total: int | None) -> None:
        earlier = self._progress
        if not earlier or earlier["stage"] != stage or done < earlier["done"]:
            self._stage_start = (self._now(), done)
        self._progress = {"stage": stage, "done": done, "total": total}

    def _left_s(self) -> float | None:
        """In this stage, at its pace so far."""
        assert self._progress
        (since, first), done = self._stage_start, self._progress["done"]
        if self._state != "running" or not self._progress["total"] or done == first:
            return None
        return float(
            (self._now() - since) * max(0, self._progress["total"] - done) / (done - first)
        )

    def _add_round(self, record: dict[str, float | None]) -> None:
        """After a restart, rounds come again and replace the earlier ones."""
        if (number := next(iter(record.values()), None)) is None:
            return
        while self.rounds and next(iter(self.rounds[-1].values())) >= number:
            self.rounds.pop()
        self.rounds.append(record)


def _numbers_of(record: dict[Any, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity."""
    return {
        str(name): value if value is not None and math.isfinite(value) else None
        for name, value in record.items()
        if isinstance(value, int | float | None)
    }
