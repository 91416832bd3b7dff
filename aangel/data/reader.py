"""Reads any stretch of a job's files from start to end, in pieces that threads can parse.

A stretch is a range of the files' bytes. Text is split at the ends of rows, and Parquet between row
groups. A packed file belongs whole to the stretch that has its middle.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from aangel.base.errors import InputError
from aangel.data.document_lines import docword_pieces, text_table
from aangel.data.headers import is_first_row
from aangel.data.libsvm import SPAN_BYTES, LineParser
from aangel.data.options import DELIMITERS, DOCUMENT_FORMATS, LINE_FORMATS, ReadingOptions
from aangel.data.roles import unknown_columns
from aangel.data.rows import Rows
from aangel.data.selection import Layout, Selection
from aangel.data.sniffing import sniff
from aangel.data.streams import Stream
from aangel.data.table import Table
from aangel.data.text import Text

Piece = Callable[[], Rows | Table]
"""Rows last only until the thread's next piece."""
_SAMPLE_SIZE = 1 << 18
_FILES_ASKED_FOR_TYPES = 32


class _Opened(NamedTuple):
    layout: Layout
    details: Any
    """The Parquet file, or the dialect."""


class Reader:
    def __init__(self, text: Text, form: str, options: ReadingOptions) -> None:
        self.text, self.form, self.options = text, form, options
        self.stretch = (0, text.size)
        """What `pieces` reads. Its start is taken to be outside any quoted cell."""
        self._parsers = threading.local()
        self.overrun = 0
        """Where the last row ended, if a quoted cell took it past the end of the stretch."""
        self.unknown: dict[str, str] = {}
        """The columns met that the schema lacks, each with the first file that had it."""

    @property
    def has_columns(self) -> bool:
        return self.form not in (*LINE_FORMATS, *DOCUMENT_FORMATS)

    def layout(self, names: Sequence[str]) -> tuple[Layout, dict[str, Any]]:
        """The first file's, and its columns' Arrow types. `names` help to find its header."""
        numbers = (number for number, file in enumerate(self.text.files) if file.size)
        files = filter(None, (self._open(self._stream(at), names, self.options) for at in numbers))
        if not (first := next(files, None)):
            raise InputError(f"{self.text}: no rows found")
        types: dict[str, Any] = first.details.types() if self.form == "parquet" else {}
        # A file with no rows, or only nulls in a column, may not know that column's type.
        for _ in range(_FILES_ASKED_FOR_TYPES):
            untyped = {name for name, kind in types.items() if str(kind) == "null"}
            if not untyped or not (later := next(files, None)):
                break
            types |= {name: kind for name, kind in later.details.types().items() if name in untyped}
        return first.layout, types

    def sample(self, selection: Selection) -> Table | None:
        piece = next(self._pieces(selection, 0, self.text.size, _SAMPLE_SIZE), None)
        table = piece and piece()
        return table if isinstance(table, Table) else None

    def pieces(self, selection: Selection | None) -> Iterator[Piece]:
        return self._pieces(selection, *self.stretch)

    def _pieces(
        self, selection: Selection | None, start: int, stop: int, size: int | None = None
    ) -> Iterator[Piece]:
        """Without a `size`, a table's pieces have that which suits its format."""
        if start >= stop:
            self.overrun = start  # An earlier lane's last row covers this whole stretch.
            return
        text, self.overrun = self.text, 0
        for number in range(text.file_at(start), text.file_at(stop - 1) + 1):
            if not text.files[number].size:
                continue
            stream = self._stream(number)
            if self._is_for_others(stream, start, stop):
                continue
            opened = self._open_for(stream, selection) if selection else None
            if self._is_for_others(stream, start, stop):  # Its lines may have ended in CR alone.
                continue
            first, last = self._span(stream, start, stop)
            if self.form == "docword":
                yield from docword_pieces(stream)
            elif not selection:
                yield from self._lines(stream, first, last)
            elif opened:
                yield from self._tables(stream, opened, selection, first, last, size)

    def _is_for_others(self, stream: Stream, start: int, stop: int) -> bool:
        middle = self.text.starts[stream.number] + stream.size // 2
        return self.form != "parquet" and not stream.splits and not start <= middle < stop

    def _span(self, stream: Stream, start: int, stop: int) -> tuple[int, int | None]:
        """The stretch, in the file's own offsets."""
        base = self.text.starts[stream.number]
        if self.form == "parquet":
            return start - base, stop - base
        if not stream.splits:
            return 0, None
        edges = (max(start, base), min(stop, base + stream.size + 1))
        first, last = (min(self.text.line_start(edge) - base, stream.size) for edge in edges)
        return first, last

    def _stream(self, number: int) -> Stream:
        stream = Stream(self.text, number, self.options.encoding)
        if self.form == "text":
            stream.allow_for_lone_returns()
        stream.splits &= self.form != "docword"
        return stream

    def _open_for(self, stream: Stream, selection: Selection) -> _Opened | None:
        """A row of words looks like a header, which files like the training data do not have."""
        opened = self._open(stream, selection.names, self.options)
        schema, undecided = selection.schema, self.form != "parquet" and not self.options.header
        if opened and undecided and schema.headless and (names := opened.layout.names):
            if is_first_row(names, schema, selection.places(opened.layout)):
                return self._open(stream, (), dataclasses.replace(self.options, header="no"))
        return opened

    def _open(
        self, stream: Stream, names: Sequence[str], options: ReadingOptions
    ) -> _Opened | None:
        """Arrow is slow to import, so LIBSVM goes without."""
        partition = list(self.text.files[stream.number].partition)
        if self.form == "parquet":
            from aangel.data.foreign_types import index_columns
            from aangel.data.parquet import ParquetFile

            file = ParquetFile(self.text, stream.number, options)
            own, index = file.schema.names, index_columns(file.schema)
            layout = Layout(stream.name, own, len(own), partition, index_names=index)
            return _Opened(layout, file)
        delimiter = options.delimiter or DELIMITERS[self.form]
        dialect = sniff(stream, delimiter, options, names)
        if not dialect:
            return None
        layout = Layout(stream.name, dialect.names, dialect.width, partition, dialect.may_be_data)
        return _Opened(layout, dialect)

    def _tables(
        self,
        stream: Stream,
        opened: _Opened,
        selection: Selection,
        start: int,
        stop: int | None,
        size: int | None,
    ) -> Iterator[Piece]:
        layout, details = opened
        places, partition = selection.places(layout), self.text.files[stream.number].partition
        self.unknown = (
            dict.fromkeys(unknown_columns(layout, selection.schema), layout.where) | self.unknown
        )
        own = {name: place for name, place in places.items() if place < layout.width}
        given = [cell for name, cell in partition.items() if name not in (layout.names or ())]
        constants = {
            name: given[at - layout.width] for name, at in places.items() if name not in own
        }
        if self.form == "parquet":
            file, file.places = details, own
        else:
            from aangel.data.delimited import DelimitedFile

            file = DelimitedFile(stream, details, self.options, own, not selection.labelled)
        for read in file.pieces(start, stop, size) if size else file.pieces(start, stop):
            yield functools.partial(_with_constants, read, constants) if constants else read
        if self.form != "parquet" and stop is not None and file.end > stop:
            self.overrun = self.text.starts[stream.number] + file.end

    def _lines(self, stream: Stream, start: int, stop: int | None) -> Iterator[Piece]:
        def parse(lines: bytes, offset: int) -> Rows:
            parser = vars(self._parsers).setdefault("own", LineParser(self.form))
            rows: Rows = parser.parse(lines, lambda at: stream.place(offset + at))
            return rows

        read: Any = functools.partial(text_table, stream) if self.form == "text" else parse
        for chunk in stream.chunks(SPAN_BYTES, start, stop):
            if stop is not None and start >= stop:
                return
            yield functools.partial(read, chunk, start)
            start += len(chunk)


def _with_constants(read: Callable[[], Table], constants: dict[str, str]) -> Table:
    from aangel.data.arrow import repeated

    table = read()
    added = {name: repeated(cell, table.height) for name, cell in constants.items()}
    return table._replace(columns=table.columns | added, untyped={*table.untyped, *added})
