"""Columns that Arrow can hold but not turn into text, and what pandas notes in a schema."""

import json
from typing import Any

import pyarrow as pa

_PERIOD, _INTERVAL, _UUID = "pandas.period", "pandas.interval", "arrow.uuid"


def readable(table: Any) -> Any:
    """A table or batch with plainer types in place of those."""
    for place, field in enumerate(table.schema):
        is_coded = pa.types.is_dictionary(field.type)
        values = field.with_type(field.type.value_type) if is_coded else field
        has_views = is_coded and pa.types.is_string_view(values.type)
        if pa.types.is_run_end_encoded(field.type):
            import pyarrow.compute as pc

            table = table.set_column(place, field.name, pc.run_end_decode(table.column(place)))
        elif has_views or _extension(values)[0] in (_PERIOD, _INTERVAL, _UUID):
            table = table.set_column(place, field.name, _as_text(table.column(place), values))
    return table


def index_columns(schema: Any) -> list[str]:
    """A range of row numbers is noted too, but has no column."""
    return [each for each in _notes(schema, "index_columns") if isinstance(each, str)]


def categorical_columns(schema: Any) -> set[str]:
    """Parquet itself forgets that a column of numbers or dates was one."""
    columns = _notes(schema, "columns")
    return {each.get("field_name") for each in columns if each["pandas_type"] == "categorical"}


def _notes(schema: Any, topic: str) -> Any:
    return (schema.pandas_metadata or {}).get(topic, ())


def _extension(field: Any) -> tuple[str | None, bytes]:
    """Until pandas has registered its types with Arrow, only the field's metadata shows them."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    if isinstance(field.type, pa.UuidType):
        return _UUID, b""
    notes = field.metadata or {}
    name = notes.get(b"ARROW:extension:name")
    return name and name.decode(), notes.get(b"ARROW:extension:metadata", b"")


def _as_text(cells: Any, field: Any) -> Any:
    """A period reads as 2025-01, and an interval as (0, 3]."""
    if isinstance(cells, pa.ChunkedArray):
        chunks = cells.chunks or [cells.combine_chunks()]
        return pa.chunked_array([_as_text(each, field) for each in chunks])
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _as_text(cells.dictionary, field))
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if isinstance(cells.type, pa.UuidType):
        return pa.array([each and str(each) for each in cells.to_pylist()], pa.string())
    import pandas as pd

    (name, details), stored = _extension(field), getattr(cells, "storage", cells)
    if name == _PERIOD:
        counts = stored.fill_null(pd.NaT.value).to_numpy()
        spans = pd.PeriodIndex.from_ordinals(counts, freq=json.loads(details)["freq"])
    else:
        ends = (each.to_pandas() for each in stored.flatten())
        spans = pd.IntervalIndex.from_arrays(*ends, json.loads(details)["closed"])
    return pa.array(spans.astype("string")).cast(pa.string())
