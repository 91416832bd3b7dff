"""A job's events in words, for a terminal and for the dashboard."""

from typing import Any

from aangel.data.encoding import source_name
from aangel.data.schema import CROSS, FEATURE, ID, IGNORED, LOG, MISSING, Schema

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


def describe_event(event: dict[str, Any]) -> list[str]:
    kind = event["kind"]
    if kind == "data":
        return describe_data(event, Schema.of(event["schema"]) if event.get("schema") else None)
    if kind == "round":
        return [describe_round(event["record"])]
    if kind == "warning" and "message" in event:
        return [str(event["message"])]
    if kind == "dashboard":
        return [f"dashboard at {event['url']}"]
    if kind == "checkpoint":
        return [f"checkpoint at step {event['step']}, written in {event['seconds']:.2f} s"]
    if kind == "restart":
        start = "the start" if event["step"] is None else f"the checkpoint at step {event['step']}"
        action = f"{event['cause']}; restarting" if event["cause"] else "resuming"
        return [f"{action} from {start}"]
    fields = (f"{name} {value}" for name, value in event.items() if name != "kind")
    return ["  ".join([f"{kind}:", *fields])]
