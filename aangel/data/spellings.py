"""One spelling for a category that is a time or a float, whichever library wrote it out."""

import re
from collections.abc import Iterable

import numpy as np

from aangel.data.cell_kernels import has_times_or_floats
from aangel.data.table import Cells

_TIME = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d:\d\d:\d\d)(\.\d+)?(?:(Z)|([+-]\d\d):?(\d\d))?", re.ASCII
)
_FLOAT = re.compile(r"-?([1-9]\d*(?:\.\d+)?|0\.\d+)(e[+-]\d\d?)?", re.ASCII)
_LEAST_WIDENED_DIGITS = 12
"""With fewer, a number that happens to fit float32 may well be as its user wrote it."""


def respelled(cells: Cells, names: Iterable[str]) -> Cells:
    for name in names:
        if has_times_or_floats(cells.text, cells.offsets, cells.places[name], cells.height):
            column = cells.column(name)
            usual = {cell: usual_spelling(cell) for cell in set(column)}
            cells = cells.with_column(name, [usual[cell] for cell in column])
    return cells


def usual_spelling(cell: str) -> str:
    if time := _TIME.fullmatch(cell):
        return _usual_time(*time.groups(""))
    if number := _FLOAT.fullmatch(cell):
        value, digits = float(cell), number[1].replace(".", "").strip("0")
        if len(digits) >= _LEAST_WIDENED_DIGITS and value % 1 and float(np.float32(value)) == value:
            return np.format_float_positional(np.float32(value))
        if number[2]:
            return np.format_float_positional(value, trim="-")
    return cell


def _usual_time(day: str, clock: str, fraction: str, utc: str, hours: str, minutes: str) -> str:
    zone = "+00:00" if utc else hours and f"{hours}:{minutes}"
    time = clock + fraction.rstrip("0").rstrip(".") + zone
    return day if day and time == "00:00:00" else f"{day} {time}".lstrip()
