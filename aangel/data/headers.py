"""Which row of delimited text names the columns, if any does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.data import cell_classes as classes
from aangel.data.cell_values import parse
from aangel.data.dialect import Row
from aangel.data.schema import BOOLEAN, DATE, NUMBER, Schema, plain_name
from aangel.data.table import Cells

MOST_TITLE_ROWS = 50
_CELLS_JUDGED, _MOST_CELLS_SEARCHED = 20_000, 200_000
_ROWS_NEAR_NAMES = 8


class HeaderRow(NamedTuple):
    line: int
    cells: list[str]
    may_be_data: bool = False
    """Whether it is only words above other words, which nothing else marks as names."""


def classes_of(rows: Sequence[Sequence[str]]) -> Array:
    """That of each cell, in rows of one length."""
    cells = [cell for row in rows for cell in row]
    return parse(Cells.of({"": cells}, len(cells)), [0]).classes.reshape(len(rows), -1)


def find_header(
    rows: list[Row], width: int, header: str | None, names: Sequence[str]
) -> HeaderRow | None:
    """`header` is the user's word on whether there is one, and `width` that of most rows."""
    if header == "no":
        return None
    if named := _row_that_has(names, rows, width):
        return HeaderRow(*named)
    below_titles = _below_titles(rows, width)
    line, cells = below_titles[0]
    if header == "yes":
        return HeaderRow(line, cells)
    table = [row for _, row in below_titles]
    if not _starts_with_names(table, found := classes_of(table)):
        return None
    is_clear = _counting_length(cells) or _words_over_values(found[:_ROWS_NEAR_NAMES]).any()
    return HeaderRow(line, cells, may_be_data=not is_clear)


def _row_that_has(names: Sequence[str], rows: list[Row], width: int) -> Row | None:
    """The first that has half of the names, unless it is a title or data."""
    wanted = {plain_name(name) for name in names}
    is_wide = len(rows[0][1]) * MOST_TITLE_ROWS > _MOST_CELLS_SEARCHED
    for place, (line, cells) in enumerate(rows[: 1 if is_wide else MOST_TITLE_ROWS]):
        found = wanted.intersection(map(plain_name, cells))
        if found and 2 * len(found) >= len(wanted) and len(cells) >= min(width, 2):
            alike = all(len(later) == len(cells) for _, later in rows[place + 1 : place + 3])
            if (alike or len(cells) == width) and not all(map(_is_number, found)):
                if len(found) > 1 or not _only_mentions(found.pop(), rows, place):
                    return line, cells
    return None


def _below_titles(rows: list[Row], width: int) -> list[Row]:
    """Enough of the rows that have the usual width."""
    full = [(place, cells) for place, (_, cells) in enumerate(rows) if len(cells) == width]
    full = full[: _rows_judged(width)]
    filled = np.array([[bool(cell.strip()) for cell in cells] for _, cells in full])
    # A title that a spreadsheet has padded to the table's width fills few of its cells.
    is_full = 3 * filled.sum(axis=1) > 2 * filled[len(full) // 2 :].any(axis=0).sum()
    first = int((is_full | filled[:, 1:].all(axis=1)).argmax())  # pandas names no index.
    first = first if full[first][0] < MOST_TITLE_ROWS else 0
    return [rows[place] for place, _ in full[first:]]


def _only_mentions(name: str, rows: list[Row], place: int) -> bool:
    """Whether the row that has this name is data, as one about the shop Target is.

    Each sign alone may be seen in a header, so it takes two.
    """
    first = rows[place][1]
    rest = [cells for _, cells in rows[place + 1 :] + rows[:place] if len(cells) == len(first)]
    over_values = _words_over_values(classes_of([first, *rest][: _rows_judged(len(first))]))
    has_values = len(over_values) > 0 and not over_values.any()
    column = [*map(plain_name, first)].index(name)
    others = [cells for cells in rest if has_values or cells != first]  # A header may repeat.
    recurs = any(plain_name(cells[column]) == name for cells in others)
    return (place > 0) + has_values + recurs >= 2


def _rows_judged(width: int) -> int:
    return max(4, _CELLS_JUDGED // width)


def _words_over_values(found: Array) -> Array:
    """For each column that is mostly values below the first row: whether a word heads it."""
    words, present = found >= classes.MEASURE, found != classes.MISSING
    return np.asarray(words[0, 2 * (present & ~words)[1:].sum(axis=0) > present[1:].sum(axis=0)])


def _is_number(cell: str) -> bool:
    return classes_of([[cell]])[0, 0] in classes.NUMBERS


def _counting_length(cells: Sequence[str]) -> int | None:
    """How many cells are filled, if they are 0, 1, 2..., as pandas names a matrix's columns."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    return len(filled) if filled == [*map(str, range(len(filled)))] else None


def _starts_with_names(table: list[list[str]], found: Array) -> bool:
    first = table[0]
    if len(table) > 2 and (counted := _counting_length(first)) is not None:
        if counted > 2 and (found[1:] > classes.PADDED).any():
            return True
        if [cells[0] for cells in table] == ["", *map(str, range(len(table) - 1))]:
            return True
        if counted == 2 < len(table) // 4 and np.isin(found[1:], classes.FRACTIONS).all():
            return True
    if len(over_values := _words_over_values(found)):
        return bool(over_values.any())
    recurs = any(
        cell.strip() and cell in column[1:]
        for cell, column in zip(first, zip(*table, strict=True), strict=True)
    )
    has_only_words = ((found[0] >= classes.MEASURE) | (found[0] == classes.MISSING)).all()
    return not recurs and bool(has_only_words)


def holds_values(names: list[str]) -> bool:
    """Whether what looked like names has a number, boolean or date, other than pandas' 0, 1, 2."""
    found = classes_of([names])
    is_value = (found != classes.MISSING) & (found < classes.MEASURE)
    return bool(is_value.any()) and _counting_length(names) is None


def is_first_row(names: list[str], schema: Schema, places: Mapping[str, int]) -> bool:
    """For a schema without a header: whether what looked like names may well be one of its rows."""
    words = classes_of([names])[0] >= classes.MEASURE
    own = [
        (column, at)
        for column in schema.columns
        if (at := places.get(column.name, len(names))) < len(names)
    ]
    return bool(words.any()) and not any(
        plain_name(names[at]) == plain_name(column.name)
        or (words[at] and column.kind in (NUMBER, BOOLEAN, DATE))
        for column, at in own
    )
