"""A few rows given as dicts, read without the cost of building Arrow arrays."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from aangel.data.schema import Header
from aangel.data.table import Cells, Content

_NUMBERS = (float, int, np.floating, np.integer, Decimal)
_MISSING = {"nan", "None", "<NA>", "NaT"}
"""How the missing values of Python, numpy and pandas print."""


def content_of_records(records: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> Content:
    try:
        given = {name: [_in_seconds(record[name]) for record in records] for name in names}
    except KeyError:
        renamed = [_renamed(record, row, names) for row, record in enumerate(records)]
        return content_of_records(renamed, names)
    columns, numbers = {name: [*map(_text, values)] for name, values in given.items()}, {}
    for name, cells in columns.items():
        # As text, the float 1.234 would be 1234 to a model that reads decimal commas.
        if any(cell[-4:-3] == "." for cell in cells):
            values = [
                value if cell else math.nan for value, cell in zip(given[name], cells, strict=True)
            ]
            if all(isinstance(value, _NUMBERS) for value in values):
                numbers[name] = np.array(values, np.float64)
    return Content(Cells.of(columns, len(records)), numbers, {})


def _in_seconds(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    return "" if (text := str(value)) in _MISSING else text


def _renamed(record: Mapping[Any, Any], row: int, names: Sequence[str]) -> dict[str, Any]:
    header, values = Header([*map(str, record)], f"record {row}"), list(record.values())
    return {name: values[header.place(name, "for the model")] for name in names}
