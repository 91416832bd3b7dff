"""Tables from CSV, TSV and dense lines. Arrow cuts the cells, and leaves them as text."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from aangel.base.errors import InputError
from aangel.data.arrow import whole
from aangel.data.dialect import Dialect, Row
from aangel.data.notation import Notation
from aangel.data.options import ReadingOptions
from aangel.data.row_ends import QUOTED, STRAY, UNTIDY
from aangel.data.schema import plain_name
from aangel.data.streams import Stream
from aangel.data.table import Table
from aangel.data.text import MAX_LINE_BYTES

PIECE_BYTES = 1 << 21
_LEAST_BYTES_PER_COLUMN, _MOST_PIECE_BYTES = 1 << 12, 1 << 25
_UNQUOTE = "if quotes are just text in this file, give --quotes no"
_TOTALS = re.compile(rb'"?(grand )?(totals?|sum):?"?[,;|\t]', re.IGNORECASE)


class DelimitedFile:
    def __init__(
        self,
        stream: Stream,
        dialect: Dialect,
        options: ReadingOptions,
        places: dict[str, int],
        keep_empty: bool,
    ) -> None:
        """`places` has the columns to read, under the names that they get.

        With `keep_empty`, rows of empty cells count, but for bare delimiters at the file's end.
        """
        self._stream, self._dialect, self._keep_empty = stream, dialect, keep_empty
        self._sources = {name: str(place) for name, place in places.items()}
        self._names = [str(place) for place in range(dialect.width)]
        read = list(dict.fromkeys(self._sources.values())) or self._names[:1]
        self._converting = pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(read, pa.string()), include_columns=read
        )
        self._parsing = pyarrow.csv.ParseOptions(
            delimiter=dialect.character, quote_char=dialect.quotes and '"', newlines_in_values=True
        )
        self._notation = Notation(
            options, lambda: (read() for read in self.pieces(0, None)), dialect.delimiter == ";"
        )
        self.end = 0
        """Where the last row of a bounded reading ended."""

    def pieces(
        self, start: int, stop: int | None, size: int = PIECE_BYTES
    ) -> Iterator[Callable[[], Table]]:
        """The rows that start from `start`, which must be the start of one, to `stop`."""
        dialect, state, held = self._dialect, np.zeros(3, np.int64), bytearray()
        size = min(
            max(size, size // PIECE_BYTES * _LEAST_BYTES_PER_COLUMN * dialect.width),
            _MOST_PIECE_BYTES,
        )
        start = open_row = max(start, dialect.start)
        if stop is not None and start >= stop:
            return
        for chunk in self._stream.chunks(size, start, stop):
            if end := dialect.last_row_end(chunk, state):
                open_row = start + len(held) + end
            if state[STRAY]:
                place = self._stream.place(open_row)
                raise InputError(
                    f"{place}: a quote opens and closes amid a cell of a later line; {_UNQUOTE}"
                )
            if self._keep_empty and state[UNTIDY]:  # Empty rows are held until data follows.
                end = len(dialect.without_blank_end(chunk[:end]))
            if end:
                lines = bytes(held) + chunk[:end] if held else chunk[:end]
                held = bytearray()
                if self._stream.splits:
                    is_last = start + len(lines) + len(chunk) - end >= self._stream.size
                else:
                    is_last = len(chunk) < size
                yield functools.partial(self._table, lines, start, bool(state[UNTIDY]), is_last)
                start += len(lines)
                state[UNTIDY] = state[UNTIDY] and end < len(chunk)  # It may be in the rest.
                if stop is not None and start >= stop:
                    self.end = start
                    return
            held += chunk[end:]
            if len(held) > MAX_LINE_BYTES:
                break
        if state[QUOTED] or len(held) > MAX_LINE_BYTES:
            raise InputError(
                f"{self._stream.place(open_row)}: a quote opens and is not closed; {_UNQUOTE}"
            )

    def _table(self, lines: bytes, offset: int, untidy: bool, is_last: bool) -> Table:
        self._stream.require_utf8(lines, offset)
        if is_last:
            self._refuse_totals(lines, offset)
        try:
            parsed = None if untidy else self._parse(self._dialect.evened(lines))
        except pa.ArrowInvalid:
            parsed = None
        if parsed is None:
            parsed = self._parse(self._tidied(lines, offset))
        by_place = dict(zip(parsed.column_names, parsed.columns, strict=True))
        columns = {name: whole(by_place[place]) for name, place in self._sources.items()}

        def where(row: int) -> str:
            line, _ = next(itertools.islice(self._rows(lines), row, None), (0, None))
            return self._stream.place(offset, line)

        return Table(parsed.num_rows, columns, columns, where, self._notation)

    def _refuse_totals(self, lines: bytes, offset: int) -> None:
        """If earlier rows start with the same word, it is just a category."""
        last = lines.rfind(b"\n", 0, len(lines.rstrip(b" \t\r\n,;"))) + 1
        if totals := _TOTALS.match(lines, last):
            earlier = b"\n".join(
                [b"", self._stream.sample()[self._dialect.start : offset], lines[:last]]
            )
            if b"\n" + totals[0] not in earlier:
                place = self._stream.place(offset + last)
                raise InputError(
                    f"{place}: this looks like a row of totals, not of data; remove it"
                )

    def _parse(self, lines: bytes) -> pa.Table:
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(lines) + 1, column_names=self._names
        )
        return pyarrow.csv.read_csv(pa.py_buffer(lines), reading, self._parsing, self._converting)

    def _rows(self, lines: bytes) -> Iterator[Row]:
        """Files that were joined end to end repeat their header."""
        names = [plain_name(name) for name in self._dialect.names or ()]
        for line, cells in self._dialect.rows(lines, self._keep_empty):
            if not names or plain_name(cells[0]) != names[0] or [*map(plain_name, cells)] != names:
                yield line, cells

    def _tidied(self, lines: bytes, offset: int) -> bytes:
        text, width = io.StringIO("\n"), self._dialect.width
        writer = csv.writer(text, **self._dialect.csv_settings)
        for line, cells in self._rows(lines):
            if len(cells) != width:
                raise InputError(
                    f"{self._stream.place(offset, line)}: "
                    f"expected {width:,} cells, found {len(cells):,}"
                )
            writer.writerow(cells)
        return text.getvalue().encode()
