"""What the user sees of a running job, on standard error."""

import sys
import time
from typing import Any, Self

from aangel.base.errors import printable
from aangel.data.encoding import source_name
from aangel.data.schema import CROSS, FEATURE, ID, IGNORED, LOG, MISSING, Schema

_ROUND_INTERVAL_S = 1.0
_MOST_CLASSES_SHOWN, _MOST_COLUMNS_SHOWN = 12, 100
_DERIVED = {LOG: "with its logarithm", MISSING: "with a mark for gaps"}


def describe_columns(schema: Schema) -> list[str]:
    made: dict[str, list[str]] = {}
    for operation, ((name, _), *_) in schema.transforms:
        if operation in _DERIVED:
            made.setdefault(name, []).append(_DERIVED[operation])
    shown = [
        column
        for place, column in enumerate(schema.columns)
        if place < _MOST_COLUMNS_SHOWN or column.role != FEATURE
    ]
    width, lines = min(40, max(len(column.name) for column in shown)), []
    for name, role, kind, _ in shown[: 2 * _MOST_COLUMNS_SHOWN]:
        details = "" if role in (ID, IGNORED) else ", ".join([kind, *made.get(name, ())])
        lines.append(f"  {name:<{width}}  {role:<7}  {details}".rstrip())
    if (others := len(schema.columns) - len(lines)) > 0:
        lines.append(f"  and {others:,} more columns")
    crosses = (sources for operation, sources in schema.transforms if operation == CROSS)
    return [
        *lines,
        *(f"  {':'.join(map(source_name, each)):<{width}}  feature  cross" for each in crosses),
    ]


def describe_data(data: dict[str, Any], schema: Schema | None) -> list[str]:
    lines = list(
        data.get("summary") or [f"read {data['rows']:,} rows with {data['features']:,} features"]
    )
    lines += describe_columns(schema) if schema else []
    lines += [f"task: {data['task']}"] if "task" in data else []
    lines += [f"dividing the work by {data['division']}"] if "division" in data else []
    if "classes" not in data and "label_centre" not in data:
        return lines
    if "classes" not in data:
        centre, scale = data["label_centre"], data["label_scale"]
        return [*lines, f"labels: numbers around {centre:.6g}, with a spread of {scale:.6g}"]
    pairs = list(zip(data["classes"], data["class_rows"], strict=True))
    counts = ", ".join(f"{label} ({rows:,} rows)" for label, rows in pairs[:_MOST_CLASSES_SHOWN])
    others = len(pairs) - _MOST_CLASSES_SHOWN
    return [*lines, f"labels: {counts}" + (f" and {others:,} more" if others > 0 else "")]


def describe_round(record: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.6g}" for name, value in record.items())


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
        if event["kind"] == "progress":
            self.progress(event["stage"], event["done"], event["total"])
        elif event["kind"] == "data":
            schema = Schema.of(event["schema"]) if event.get("schema") else None
            print(*map(printable, describe_data(event, schema)), sep="\n", file=sys.stderr)
        elif event["kind"] == "warning" and "message" in event:
            print(f"aangel: {printable(event['message'])}", file=sys.stderr)
        elif event["kind"] == "restart":
            start = (
                f"the checkpoint at step {event['step']}"
                if event["step"] is not None
                else "the start"
            )
            action = f"{printable(event['cause'])}; restarting" if event["cause"] else "resuming"
            print(f"aangel: {action} from {start}", file=sys.stderr)
        elif event["kind"] == "checkpoint":
            pass
        elif event["kind"] != "round":
            fields = (f"{name} {value}" for name, value in event.items() if name != "kind")
            print(printable("  ".join([f"{event['kind']}:", *fields])), file=sys.stderr)
        elif time.monotonic() - self._round_at >= _ROUND_INTERVAL_S:
            self._round_at = time.monotonic()
            print(describe_round(event["record"]), file=sys.stderr)
