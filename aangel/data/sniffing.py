"""Finds the dialect of a file of delimited text from its first rows."""

import itertools
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.errors import InputError
from aangel.data import cell_classes as classes
from aangel.data.dialect import ESCAPED_QUOTE, Dialect, Row
from aangel.data.headers import MOST_TITLE_ROWS, classes_of, find_header
from aangel.data.options import ReadingOptions
from aangel.data.schema import MAX_COLUMNS
from aangel.data.streams import Stream

_DELIMITERS = ("\t", ";", "|", "::", ",")
_ROWS_JUDGED = 200


class _Merit(NamedTuple):
    """A delimiter's, as shares."""

    rows_alike: float = 0
    values: float = 0
    """Among the cells of the last of those rows."""


def sniff(
    stream: Stream, delimiter: str | None, options: ReadingOptions, names: Sequence[str]
) -> Dialect | None:
    """None if the file is blank. A row with half of the `names` in it is the header."""
    stream.allow_for_lone_returns()
    sample = stream.sample()
    stream.require_utf8(sample, 0)
    quotes, backslashes = options.quotes == "yes", bool(ESCAPED_QUOTE.search(sample))
    dialect = Dialect(delimiter or _delimiter_of(sample, quotes), quotes, backslashes)
    if not (rows := _first_rows(dialect, sample)):
        return None
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{stream.name} has more than the {MAX_COLUMNS:,} columns allowed")
    lines = sample.splitlines(keepends=True)
    header = None
    if _may_have_row_names(rows, width):
        line, cells = rows[0]
        header = find_header([(line, ["", *cells]), *rows[1:]], width, options.header, names)
        if header and header.line != line:
            header = None
    header = header or find_header(rows, width, options.header, names)
    if not header:
        first = next((line for line, cells in rows if not _is_remark(cells, width)), 0)
        while first and not any(dialect.rows(lines[first - 1])):  # Prediction counts empty rows.
            first -= 1
        return dialect._replace(width=width, start=sum(map(len, lines[:first])))
    stop = header.line + 1 + len(re.findall(r"\r\n?|\n", ",".join(header.cells)))
    return dialect._replace(
        width=len(header.cells),
        names=[name.strip() for name in header.cells],
        header_line=lines[header.line].removeprefix(BOM_UTF8).rstrip(b"\r\n"),
        start=sum(map(len, lines[:stop])),
        may_be_data=header.may_be_data,
    )


def _delimiter_of(sample: bytes, quotes: bool) -> str:
    """The one that cuts most rows alike, and then the one that gives most values."""

    def merit(delimiter: str) -> _Merit:
        rows = _first_rows(Dialect(delimiter, quotes), sample)
        if not rows or (width := _usual_width(rows)) == 1:
            return _Merit()
        alike = [cells for _, cells in rows if len(cells) == width]
        values = float(np.mean(classes_of(alike[-1:]) < classes.MEASURE))
        return _Merit(len(alike) / len(rows), values)

    merits = {each: merit(each) for each in _DELIMITERS if each.encode() in sample}
    best = max(merits, key=merits.__getitem__, default=",")
    if best in merits and merits[best].rows_alike:
        return best
    spaces = merit(" ")
    return " " if spaces.rows_alike >= 0.5 and spaces.values else ","


def _may_have_row_names(rows: list[Row], width: int) -> bool:
    """R gives them no cell in the header. Rows that just end in a delimiter are longer too."""
    first, *body = (cells for _, cells in rows)
    if len(first) != width - 1 or any(len(cells) != width for cells in body):
        return False
    row_names = [cells[0] for cells in body]
    return (
        len(set(row_names)) == len(body)
        and any(cells[-1].strip() for cells in body)
        and not np.isin(classes_of([row_names]), classes.FRACTIONS).all()
    )


def _is_remark(cells: list[str], width: int) -> bool:
    """A full row that starts with #ff0000 or #1 is data."""
    return bool(re.match(r"sep=|#(\s|$)" if len(cells) == width else "sep=|#", cells[0]))


def _first_rows(dialect: Dialect, sample: bytes) -> list[Row]:
    return list(itertools.islice(dialect.rows(sample), _ROWS_JUDGED))


def _usual_width(rows: list[Row]) -> int:
    """A tie goes to the wider rows, since titles are narrow."""
    past_titles = min(max(0, len(rows) // 2 - 1), MOST_TITLE_ROWS)
    widths = Counter(len(cells) for _, cells in rows[past_titles:])
    return max(widths, key=lambda width: (widths[width], width))
