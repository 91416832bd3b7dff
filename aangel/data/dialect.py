"""How a file of delimited text is laid out, from its first rows."""

import csv
import io
import itertools
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data import cell_classes as classes
from aangel.data.cell_values import parse
from aangel.data.options import ReadingOptions
from aangel.data.row_ends import last_row_end
from aangel.data.schema import BOOLEAN, DATE, MAX_COLUMNS, NUMBER, Schema, plain_name
from aangel.data.streams import Stream
from aangel.data.table import Cells
from aangel.data.text import MAX_LINE_BYTES

_DELIMITERS = ("\t", ";", "|", "::", ",")
_MOST_TITLE_ROWS, _ROWS_JUDGED, _CELLS_JUDGED = 50, 200, 20_000
_ROWS_BELOW_NAMES = 8
_STAND_IN = "\x1f"
_ESCAPED_QUOTE = re.compile(rb'\\"[^",;|\t\r\n]')
_QUOTED_CELL = rb'(?s)(?<![^%b\r\n]) *"[^"\\]*(?:(?:\\.|"")[^"\\]*)*"'
_UNESCAPED = {b'\\"': b'""', b"\\\\": b"\\"}
_UNEVEN_SPACES = (b"  ", b"\t", b" \n", b"\n ", b"\r")

Row = tuple[int, list[str]]
"""How many lines come before it, and its cells."""


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool = True
    backslashes: bool = False
    """Whether they escape quotes, as Spark's do."""
    width: int = 0
    names: list[str] | None = None
    header_line: bytes = b""
    start: int = 0
    """The offset of the first row of data."""
    over_values: bool = False
    """Whether some name is a word above a column of values."""

    @property
    def character(self) -> str:
        """The delimiter of `evened` text."""
        return _STAND_IN if self.delimiter == "::" else self.delimiter

    @property
    def csv_settings(self) -> dict[str, Any]:
        """For the csv module to read or write `evened` text."""
        unquoted = {} if self.quotes else {"quoting": csv.QUOTE_NONE, "quotechar": None}
        return {"delimiter": self.character, **unquoted}

    def evened(self, lines: bytes) -> bytes:
        """The same lines, with a delimiter of one byte, standard quotes and no byte-order mark."""
        if not lines.isascii():  # Files that were joined end to end each have their mark.
            lines = lines.removeprefix(BOM_UTF8).replace(b"\n" + BOM_UTF8, b"\n")
        if self.quotes and b"\\" in lines and (self.backslashes or _ESCAPED_QUOTE.search(lines)):
            lines = re.sub(_QUOTED_CELL % re.escape(self.delimiter[-1].encode()), _unescaped, lines)
        if self.delimiter == "::":
            return lines.replace(b"::", _STAND_IN.encode())
        if self.delimiter == " " and (
            lines != lines.strip(b" ") or any(each in lines for each in _UNEVEN_SPACES)
        ):
            return b"\n".join(b" ".join(line.split()) for line in lines.split(b"\n"))
        return lines

    def last_row_end(self, lines: bytes, state: Array) -> int:
        text, header = (np.frombuffer(each, np.uint8) for each in (lines, self.header_line))
        return last_row_end(
            text, ord(self.delimiter[-1]), self.quotes, self.backslashes, header, state
        )

    def without_blank_end(self, lines: bytes) -> bytes:
        """Up to the end of the last line that has more than blanks and delimiters."""
        filled = len(lines.rstrip(b" \t\r\n" + self.delimiter.encode()))
        return lines[: filled and (lines.find(b"\n", filled) + 1 or len(lines))]

    def rows(self, lines: bytes, keep_empty: bool = False) -> Iterator[Row]:
        """All but the blank ones. This is for small or untidy text, as it is slow.

        With `keep_empty`, a full row of empty cells is not blank. A lone cell must be in quotes.
        """
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        text = io.StringIO(self.evened(lines).decode(errors="replace"), newline="").readlines()
        reader, line = csv.reader(text, skipinitialspace=True, **self.csv_settings), 0
        for cells in reader:
            if any(map(str.strip, cells)) or (
                keep_empty and len(cells) == self.width and (self.width > 1 or '"' in text[line])
            ):
                yield line, cells
            line = reader.line_num


def _unescaped(cell: re.Match[bytes]) -> bytes:
    """Any other backslash stays, as in a Windows path."""
    return re.sub(rb'\\["\\]', lambda pair: _UNESCAPED[pair[0]], cell[0])


def decoded(stream: Stream, lines: bytes, offset: int) -> str:
    try:
        return lines.decode()
    except UnicodeDecodeError as error:
        place = stream.place(offset + error.start)
        raise InputError(
            f"{place}: not UTF-8 text; give its --encoding, such as cp1252 or utf-16"
        ) from None


def sniff(
    stream: Stream, delimiter: str | None, options: ReadingOptions, names: Sequence[str]
) -> Dialect | None:
    """None if the file is blank. A row with half of the `names` in it is the header."""
    stream.allow_for_lone_returns()
    sample = stream.sample()
    decoded(stream, sample, 0)
    quotes = options.quotes == "yes"
    dialect = Dialect(
        delimiter or delimiter_of(sample, quotes), quotes, bool(_ESCAPED_QUOTE.search(sample))
    )
    if not (rows := _first_rows(dialect, sample)):
        return None
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{stream.name} has more than the {MAX_COLUMNS:,} columns allowed")
    lines = sample.splitlines(keepends=True)
    if _may_have_row_names(rows, width):
        padded = [(rows[0][0], ["", *rows[0][1]]), *rows[1:]]
        rows = padded if _header_place(padded, width, options.header, names) == 0 else rows
    if (place := _header_place(rows, width, options.header, names)) is None:
        first = next((line for line, cells in rows if not _is_remark(cells, width)), 0)
        while first and not any(dialect.rows(lines[first - 1])):  # Prediction counts empty rows.
            first -= 1
        return dialect._replace(width=width, start=sum(map(len, lines[:first])))
    line, cells = rows[place]
    stop = line + 1 + len(re.findall(r"\r\n?|\n", ",".join(cells)))
    header_line = lines[line].removeprefix(BOM_UTF8).rstrip(b"\r\n")
    found = [name.strip() for name in cells]
    table = [row for _, row in rows[place:] if len(row) == len(cells)][:_ROWS_BELOW_NAMES]
    return dialect._replace(
        width=len(found),
        names=found,
        header_line=header_line,
        start=sum(map(len, lines[:stop])),
        over_values=bool(_words_over_values(_classes(table)).any()),
    )


def delimiter_of(sample: bytes, quotes: bool) -> str:
    """The one that cuts most rows alike, and then the one that gives most values."""

    def merit(delimiter: str) -> tuple[float, float]:
        rows = _first_rows(Dialect(delimiter, quotes), sample)
        if not rows or (width := _usual_width(rows)) == 1:
            return 0, 0
        alike = [cells for _, cells in rows if len(cells) == width]
        return len(alike) / len(rows), float(np.mean(_classes(alike[-1:]) < classes.MEASURE))

    merits = {each: merit(each) for each in _DELIMITERS if each.encode() in sample}
    best = max(merits, key=merits.__getitem__, default=",")
    if best in merits and merits[best][0] > 0:
        return best
    return " " if merit(" ") >= (0.5, 0) and merit(" ")[1] > 0 else ","


def _may_have_row_names(rows: list[Row], width: int) -> bool:
    """R gives them no cell in the header. Rows that just end in a delimiter are longer too."""
    first, *body = (cells for _, cells in rows)
    if len(first) != width - 1 or any(len(cells) != width for cells in body):
        return False
    row_names = [cells[0] for cells in body]
    return (
        len(set(row_names)) == len(body)
        and any(cells[-1].strip() for cells in body)
        and not np.isin(_classes([row_names]), classes.FRACTIONS).all()
    )


def _is_remark(cells: list[str], width: int) -> bool:
    """A full row that starts with #ff0000 or #1 is data."""
    return bool(re.match(r"sep=|#(\s|$)" if len(cells) == width else "sep=|#", cells[0]))


def _first_rows(dialect: Dialect, sample: bytes) -> list[Row]:
    return list(itertools.islice(dialect.rows(sample), _ROWS_JUDGED))


def _usual_width(rows: list[Row]) -> int:
    """A tie goes to the wider rows, since titles are narrow."""
    widths = Counter(
        len(cells) for _, cells in rows[min(max(0, len(rows) // 2 - 1), _MOST_TITLE_ROWS) :]
    )
    return max(widths, key=lambda width: (widths[width], width))


def _classes(rows: Sequence[Sequence[str]]) -> Array:
    cells = [cell for row in rows for cell in row]
    return parse(Cells.of({"": cells}, len(cells)), [0], (False, False))[1].reshape(len(rows), -1)


def _header_place(
    rows: list[Row], width: int, header: str | None, names: Sequence[str]
) -> int | None:
    if header == "no":
        return None
    wanted = {plain_name(name) for name in names}
    for place, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        found = wanted.intersection(map(plain_name, cells))
        if found and 2 * len(found) >= len(wanted) and len(cells) >= min(width, 2):
            alike = all(len(later) == len(cells) for _, later in rows[place + 1 : place + 3])
            if (alike or len(cells) == width) and not all(map(_is_number, found)):
                if len(found) > 1 or not _only_mentions(found.pop(), rows, place):
                    return place
        if place == 0 and len(cells) * _MOST_TITLE_ROWS > 10 * _CELLS_JUDGED:
            break
    full = [(place, cells) for place, (_, cells) in enumerate(rows) if len(cells) == width]
    full = full[: _rows_judged(width)]
    filled = np.array([[bool(cell.strip()) for cell in cells] for _, cells in full])
    # A title that a spreadsheet has padded to the table's width fills few of its cells.
    is_full = 3 * filled.sum(axis=1) > 2 * filled[len(full) // 2 :].any(axis=0).sum()
    first = int((is_full | filled[:, 1:].all(axis=1)).argmax())  # pandas names no index.
    first = first if full[first][0] < _MOST_TITLE_ROWS else 0
    table = [cells for _, cells in full[first:]]
    return full[first][0] if header == "yes" or _starts_with_names(table) else None


def _only_mentions(name: str, rows: list[Row], place: int) -> bool:
    """Whether the row that has this name is data, as one about the shop Target is.

    Each sign alone may be seen in a header, so it takes two.
    """
    first = rows[place][1]
    rest = [cells for _, cells in rows[place + 1 :] + rows[:place] if len(cells) == len(first)]
    over_values = _words_over_values(_classes([first, *rest][: _rows_judged(len(first))]))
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
    return _classes([[cell]])[0, 0] in classes.NUMBERS


def _starts_with_names(table: list[list[str]]) -> bool:
    first, found = table[0], _classes(table)
    counting = [cell.strip() for cell in first if cell.strip()]
    if counting == [str(number) for number in range(len(counting))] and len(table) > 2:
        # As pandas names the columns of a matrix.
        if len(counting) > 2 and (found[1:] > classes.PADDED).any():
            return True
        if [cells[0] for cells in table] == ["", *map(str, range(len(table) - 1))]:
            return True
        if len(counting) == 2 < len(table) // 4 and np.isin(found[1:], classes.FRACTIONS).all():
            return True
    if len(over_values := _words_over_values(found)):
        return bool(over_values.any())
    recurs = any(
        cell.strip() and cell in column[1:]
        for cell, column in zip(first, zip(*table, strict=True), strict=True)
    )
    return not recurs and bool(
        ((found[0] >= classes.MEASURE) | (found[0] == classes.MISSING)).all()
    )


def is_first_row(names: list[str], schema: Schema, places: Mapping[str, int]) -> bool:
    """For a schema without a header: whether what looked like names may well be one of its rows."""
    words = _classes([names])[0] >= classes.MEASURE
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
