"""Reads any stretch of a job's files from start to end, in pieces that threads can parse.

A stretch is a range of the files' bytes. Text is split at the ends of rows, and Parquet between row
groups. A packed file belongs whole to the stretch that has its middle.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from aangel.base.errors import InputError
from aangel.data.dialect import is_first_row, sniff
from aangel.data.document_lines import docword_pieces, text_table
from aangel.data.libsvm import SPAN_BYTES, LineParser
from aangel.data.options import DELIMITERS, DOCUMENT_FORMATS, LINE_FORMATS, ReadingOptions
from aangel.data.roles import unknown_columns
from aangel.data.rows import Rows
from aangel.data.selection import Layout, Selection
from aangel.data.streams import Stream
from aangel.data.table import Table
from aangel.data.text import Text

Piece = Callable[[], Rows | Table]
"""Rows last only until the thread's next piece."""
_SAMPLE_SIZE = 1 << 18


class Reader:
    def __init__(self, text: Text, form: str, options: ReadingOptions) -> None:
        self.text, self.form, self.options = text, form, options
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
        for number, file in enumerate(self.text.files):
            if file.size and (opened := self._open(self._stream(number), names, self.options)):
                layout, details = opened
                fields = details.schema if self.form == "parquet" else ()
                return layout, {field.name: field.type for field in fields}
        raise InputError(f"{self.text}: no rows found")

    def sample(self, selection: Selection) -> Table | None:
        piece = next(self._pieces(selection, 0, self.text.size, (_SAMPLE_SIZE,)), None)
        table = piece and piece()
        return table if isinstance(table, Table) else None

    def pieces(
        self, selection: Selection | None, start: int = 0, stop: int | None = None
    ) -> Iterator[Piece]:
        """`start` is taken to be outside any quoted cell. See `overrun`."""
        return self._pieces(selection, start, self.text.size if stop is None else stop, ())

    def _pieces(
        self, selection: Selection | None, start: int, stop: int, size: tuple[int, ...]
    ) -> Iterator[Piece]:
        text, self.overrun = self.text, start * (start >= stop)
        for number in (
            range(text.file_at(start), text.file_at(stop - 1) + 1) if start < stop else ()
        ):
            base, length = text.starts[number], text.files[number].size
            if not length:
                continue
            stream = self._stream(number)
            is_ours = start <= base + length // 2 < stop
            if self.form != "parquet" and not stream.splits and not is_ours:
                continue
            opened = self._open_for(stream, selection) if selection else None
            if self.form == "parquet":
                span: tuple[int, int | None] = (start - base, stop - base)
            elif stream.splits:
                edges = (max(start, base), min(stop, base + length + 1))
                first, last = (min(text.line_start(edge) - base, length) for edge in edges)
                span = (first, last)
            elif is_ours:
                span = (0, None)
            else:
                continue
            if self.form == "docword":
                yield from docword_pieces(stream)
            elif not selection:
                yield from self._lines(stream, *span)
            elif opened:
                yield from self._tables(stream, *opened, selection, (*span, *size))

    def _stream(self, number: int) -> Stream:
        stream = Stream(self.text, number, self.options.encoding)
        if self.form == "text":
            stream.allow_for_lone_returns()
        stream.splits &= self.form != "docword"
        return stream

    def _open_for(self, stream: Stream, selection: Selection) -> tuple[Layout, Any] | None:
        """A row of words looks like a header, which files like the training data do not have."""
        opened = self._open(stream, selection.names, self.options)
        if opened and selection.schema.headless and self.form != "parquet":
            layout, undecided = opened[0], not self.options.header
            if (
                undecided
                and layout.names
                and is_first_row(layout.names, selection.schema, selection.places(layout))
            ):
                return self._open(stream, (), dataclasses.replace(self.options, header="no"))
        return opened

    def _open(
        self, stream: Stream, names: Sequence[str], options: ReadingOptions
    ) -> tuple[Layout, Any] | None:
        """With the Parquet file or the dialect. These imports are slow, so LIBSVM goes without."""
        partition = list(self.text.files[stream.number].partition)
        if self.form == "parquet":
            from aangel.data.parquet import ParquetFile

            file = ParquetFile(self.text, stream.number, options)
            return Layout(stream.name, file.schema.names, len(file.schema), partition), file
        delimiter = options.delimiter or DELIMITERS[self.form]
        dialect = sniff(stream, delimiter, options, names)
        if not dialect:
            return None
        layout = Layout(stream.name, dialect.names, dialect.width, partition)
        return layout._replace(may_be_data=not dialect.over_values), dialect

    def _tables(
        self, stream: Stream, layout: Layout, details: Any, selection: Selection, span: Any
    ) -> Iterator[Piece]:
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
        for read in file.pieces(*span):
            yield functools.partial(_with_constants, read, constants) if constants else read
        if self.form != "parquet" and stream.splits and file.end > span[1]:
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
