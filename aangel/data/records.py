"""A few rows given as dicts, read without the cost of building Arrow arrays."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from aangel.data.schema import Header
from aangel.data.table import Cells, Content

_MISSING = {"nan", "None", "<NA>", "NaT"}
"""How the missing values of Python, numpy and pandas print."""


def content_of_records(records: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> Content:
    try:
        columns = {name: [_text(record[name]) for record in records] for name in names}
    except KeyError:
        renamed = [_renamed(record, row, names) for row, record in enumerate(records)]
        return content_of_records(renamed, names)
    return Content(Cells.of(columns, len(records)), {}, {})


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    return "" if (text := str(value)) in _MISSING else text


def _renamed(record: Mapping[Any, Any], row: int, names: Sequence[str]) -> dict[str, Any]:
    header, values = Header([*map(str, record)], f"record {row}"), list(record.values())
    return {name: values[header.place(name, "for the model")] for name in names}
