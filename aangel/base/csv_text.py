"""Columns as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import Array

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?\Z)\s*[-+=@]|[\t\r]")
_SPECIAL = re.compile(r'[-+=@",\t\r\n]')


def text_cell(value: Any) -> str:
    """Quoted if need be, and with an apostrophe before what a spreadsheet would run."""
    text, line = str(value), io.StringIO()
    csv.writer(line).writerow(["'" + text if _FORMULA.match(text) else text])
    return line.getvalue().removesuffix("\r\n")


def header_line(names: Sequence[str]) -> bytes:
    return (",".join(map(text_cell, names)) + "\n").encode()


def body_lines(ids: Sequence[list[str]], columns: Sequence[Array], exact: bool = False) -> bytes:
    cells, formats = np.empty((len(columns[0]), len(ids) + len(columns)), object), ["%s"] * len(ids)
    for place, texts in enumerate(ids):
        suspect = _SPECIAL.search("\0".join(texts))
        cells[:, place] = (
            [text_cell(each) if _SPECIAL.search(each) else each for each in texts]
            if suspect
            else texts
        )
    for place, column in enumerate(columns):
        if column.dtype.kind in "UO":
            labels, numbers = np.unique(column, return_inverse=True)
            column = np.array([text_cell(label) for label in labels], object)[numbers]
        cells[:, len(ids) + place] = column
        # Predictions keep every digit, as one may be a label; the rest need no more than nine.
        is_whole = not place or (exact and column.dtype == np.float64)
        formats.append("%.9g" if column.dtype.kind == "f" and not is_whole else "%s")
    # One format call for the batch is several times faster than one for each row.
    return ((",".join(formats) + "\n") * len(cells) % tuple(cells.ravel())).encode()
