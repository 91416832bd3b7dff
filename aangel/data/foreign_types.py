"""Columns of pandas' and Polars' own types, which Arrow can hold but not turn into text."""

import json
from typing import Any

import pyarrow as pa

_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"


def readable(table: Any) -> Any:
    """A table or batch with text in place of those."""
    for place, field in enumerate(table.schema):
        is_coded = pa.types.is_dictionary(field.type)
        values = field.with_type(field.type.value_type) if is_coded else field
        if _extension(values)[0] in (_PERIOD, _INTERVAL) or (
            is_coded and pa.types.is_string_view(values.type)
        ):
            column = table.column(place)
            chunks = [_as_text(each, values) for each in getattr(column, "chunks", [column])]
            whole = pa.chunked_array(chunks, None if chunks else pa.string())
            table = table.set_column(
                place, field.name, whole if isinstance(table, pa.Table) else chunks[0]
            )
    return table


def _extension(field: Any) -> tuple[str | None, bytes]:
    """Until pandas has registered its types with Arrow, only the field's metadata shows them."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    notes = field.metadata or {}
    name = notes.get(b"ARROW:extension:name")
    return name and name.decode(), notes.get(b"ARROW:extension:metadata", b"")


def _as_text(cells: Any, field: Any) -> Any:
    """A period reads as 2025-01, and an interval as (0, 3]."""
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _as_text(cells.dictionary, field))
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    import pandas as pd

    (name, details), stored = _extension(field), getattr(cells, "storage", cells)
    if name == _PERIOD:
        counts = stored.fill_null(pd.NaT.value).to_numpy()
        spans = pd.PeriodIndex.from_ordinals(counts, freq=json.loads(details)["freq"])
    else:
        ends = (each.to_pandas() for each in stored.flatten())
        spans = pd.IntervalIndex.from_arrays(*ends, json.loads(details)["closed"])
    return pa.array(spans.astype("string")).cast(pa.string())
