"""What the user sees of a running job, on standard error."""

import sys
import time
from typing import Any, Self

from aangel.base.errors import printable
from aangel.program.events import describe_event

_ROUND_INTERVAL_S = 1.0


class Display:
    """Progress bars on a terminal, and plain lines anywhere."""

    def __init__(self) -> None:
        self._bars: Any = None
        self._stages: dict[str, Any] = {}
        self._round_at = 0.0

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            self._bars = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._bars:
            self._bars.stop()

    def progress(self, stage: str, done: int, total: int | None) -> None:
        if self._bars:
            if stage not in self._stages:
                self._stages[stage] = self._bars.add_task(stage, total=total)
            self._bars.update(self._stages[stage], completed=done)

    def on_event(self, event: dict[str, Any]) -> None:
        kind = event["kind"]
        if kind == "progress":
            self.progress(event["stage"], event["done"], event["total"])
            return
        if kind == "round":
            if time.monotonic() - self._round_at < _ROUND_INTERVAL_S:
                return
            self._round_at = time.monotonic()
        for line in describe_event(event) if kind != "checkpoint" else ():
            print("aangel: " * (kind in ("warning", "restart")) + printable(line), file=sys.stderr)
