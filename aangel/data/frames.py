"""Tables from pandas, Polars and Arrow, and from lists of records."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.arrow import content_of, decoded, is_number, whole
from aangel.data.cell_values import parse
from aangel.data.foreign_types import index_columns, readable
from aangel.data.notation import Notation
from aangel.data.options import ReadingOptions
from aangel.data.schema import LABEL, NUMBER, WEIGHT, Schema, listed
from aangel.data.selection import Layout, Selection
from aangel.data.sources import is_frame, is_mappings, uncollected
from aangel.data.table import Table

_PIECE_CELLS, _SAMPLE_CELLS = 1 << 20, 1 << 16
_LEAST_ROWS, _SMALL_TABLE_BYTES = 64, 1 << 21


class Frame:
    """Has the methods of a `Reader` that do not concern files."""

    has_columns = True

    def __init__(
        self, table: pa.Table, options: ReadingOptions, name: str, first_row: int = 0
    ) -> None:
        self.table, self.name, self._first_row = table, name, first_row
        self.options = options
        self.index = index_columns(table.schema)
        """The columns that were a pandas frame's index."""

    @classmethod
    def of_any(cls, data: Any, schema: Schema | None, options: ReadingOptions, name: str) -> Frame:
        """The columns of a matrix are the schema's features, or else are named 0, 1, 2..."""
        if isinstance(data, SpreadFrame):
            return SpreadFrame(data.table.schema, data._spread, options, name)
        if is_frame(data) or is_mappings(data):
            return cls(readable(_table(data)), options, name)
        cells = data if isinstance(data, np.ndarray) else np.asarray(data, object)
        if cells.ndim != 2 and not schema:
            raise InputError(
                "expected a table, or rows of equal length; "
                f"got a {type(data).__name__} of shape {cells.shape}"
            )
        numbered = [str(place) for place in range(cells.shape[-1] if cells.ndim else 0)]
        names = [column.name for column in schema.features] if schema else numbered
        if schema and len(numbered) != len(names):
            names = [column.name for column in schema.columns if column.role not in (LABEL, WEIGHT)]
        if cells.ndim != 2 or len(numbered) != len(names):
            raise InputError(f"expected a table of {listed(names)}; got shape {cells.shape}")
        return cls(pa.table([*map(_column, cells.T)], names), options, name)

    @classmethod
    def received(cls, message: Array, options: ReadingOptions, name: str, first_row: int) -> Frame:
        table = pa.ipc.open_stream(pa.py_buffer(message)).read_all()
        table.validate(full=True)
        return cls(table, options, name, first_row)

    @property
    def height(self) -> int:
        return int(self.table.num_rows)

    @property
    def piece_rows(self) -> int:
        cells = max(self.table.num_columns, self.table.nbytes // max(1, 8 * self.height), 1)
        return int(max(_LEAST_ROWS, _PIECE_CELLS // cells))

    def with_column(self, name: str, values: Array, first: bool) -> tuple[Frame, str]:
        """With one more column, and the name that it got."""
        taken = self.layout(())[0].header()
        while taken.find(name) is not None:
            name += "'"
        table = self.table.add_column(
            0 if first else self.table.num_columns, name, pa.array(values)
        )
        frame = Frame(table, self.options, self.name)
        frame.index = self.index
        return frame, name

    def selected(self, selection: Selection) -> Frame:
        places = selection.places(self.layout(())[0])
        table = self.table.select(list(places.values())).rename_columns(list(places))
        # Lanes get only their own rows, which may not show what 1,234 means.
        decimal = self.options.decimal or self._decimal(selection, places)
        return Frame(table, dataclasses.replace(self.options, decimal=decimal), self.name)

    def _decimal(self, selection: Selection, places: Mapping[str, int]) -> str | None:
        """The mark that the first rows show, among numbers that are written as text."""
        numbers = {each.name for each in selection.schema.columns if each.kind == NUMBER}
        types = self.table.schema.types
        written = {
            name: at for name, at in places.items() if name in numbers and not is_number(types[at])
        }
        if not written:
            return None

        def count(table: Table) -> Array:
            cells = content_of(table, list(written), ()).cells
            return np.asarray(parse(cells, [*cells.places.values()]).counts.sum(axis=0))

        notation = Notation(self.options, lambda: (read() for read in self.named_pieces(written)))
        return notation.shown("decimal", count, {})

    def message(self, start: int, stop: int) -> Array:
        """These rows as bytes for `received`."""
        rows, sink = self.table.slice(start, stop - start), pa.BufferOutputStream()
        rows = pa.table([*map(_unshared, rows.columns)], rows.column_names)
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        return np.frombuffer(sink.getvalue(), np.uint8)

    def layout(self, _: Sequence[str]) -> tuple[Layout, dict[str, Any]]:
        names = self.table.column_names
        types = dict(zip(names, self.table.schema.types, strict=True))
        return Layout(self.name, names, len(names), index_names=self.index), types

    def sample(self, selection: Selection) -> Table | None:
        piece = next(self.pieces(selection, _PIECE_CELLS // _SAMPLE_CELLS), None)
        return piece() if piece else None

    def pieces(self, selection: Selection, finer: int = 1) -> Iterator[Callable[[], Table]]:
        return self.named_pieces(selection.places(self.layout(())[0]), finer)

    def named_pieces(
        self, places: Mapping[str, int], finer: int = 1
    ) -> Iterator[Callable[[], Table]]:
        def read(start: int, height: int) -> Table:
            rows, first = self.table.slice(start, height), self._first_row + start
            columns = {name: whole(rows.column(place)) for name, place in places.items()}
            return Table(
                rows.num_rows,
                columns,
                (),
                lambda row: f"{self.name}, row {first + row} (from 0)",
                notation,
            )

        def from_the_start() -> Iterator[Table]:
            return (read(start, step) for start in range(0, self.height, step))

        notation, step = Notation(self.options, from_the_start), self.piece_rows
        height = max(_LEAST_ROWS, step // finer)
        return (functools.partial(read, start, height) for start in range(0, self.height, height))


class SpreadFrame(Frame):
    """A table whose rows are in an engine's partitions. Here it has only its columns."""

    def __init__(
        self,
        schema: pa.Schema,
        spread: Callable[..., Awaitable[Any]],
        options: ReadingOptions | None = None,
        name: str = "the data",
    ) -> None:
        super().__init__(schema.empty_table(), options or ReadingOptions(), name)
        self._spread = spread

    def spread(self, places: Mapping[str, int], handover: Any) -> Awaitable[Any]:
        """Have the engine call `handover` with each partition's `messages_of` these columns."""
        return self._spread(places, handover)

    def with_column(self, name: str, values: Array, first: bool) -> tuple[Frame, str]:
        raise InputError(f"{self.name} is on a cluster, so its {name} must be one of its columns")


def messages_of(tables: Iterable[pa.Table], names: Sequence[str]) -> Iterator[tuple[Array, int]]:
    """Bytes for `Frame.received`, and the rows in them. The columns get these names."""
    for table in _gathered(tables):
        frame = Frame(readable(table).rename_columns(names), ReadingOptions(), "")
        for start in range(0, frame.height, frame.piece_rows):
            stop = min(start + frame.piece_rows, frame.height)
            yield frame.message(start, stop), stop - start


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small ones together, since each message has a fixed cost."""
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.get_total_buffer_size()
        if size >= _SMALL_TABLE_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def _table(data: Any) -> pa.Table:
    if hasattr(data, "iloc"):
        columns = [_column(data.iloc[:, place]) for place in range(data.shape[1])]
        return pa.table(columns, [str(each) for each in data.columns])
    if isinstance(data, list | tuple):
        names = list(dict.fromkeys(key for record in data for key in record))
        columns = [_column([record.get(key) for record in data]) for key in names]
        return pa.table(columns, [str(each) for each in names])
    if not hasattr(data, "__arrow_c_stream__"):
        raise uncollected(data)
    try:
        return pa.table(data)
    except pa.ArrowInvalid as error:
        raise InputError(f"a column has a type that Arrow lacks; cast it first: {error}") from None


def _column(values: Any) -> Any:
    try:
        column = pa.array(values, from_pandas=True)
    except UnicodeEncodeError as error:
        raise InputError(f"the cell {error.object[:40]!r} is not valid text") from None
    except pa.ArrowException, OverflowError:
        # Mixed objects, such as 1545 beside "A7", and some of pandas' own types.
        import pandas as pd

        series = pd.Series(values)
        if isinstance(series.dtype, pd.SparseDtype):
            return _column(series.sparse.to_dense())
        return pa.array(series.astype("string"))
    is_dated = pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)
    if is_dated and str(getattr(values, "dtype", "object")) == "object":
        # Arrow gives all the first one's zone, and no hour if that is a date.
        return pa.array([*map(str, values)], mask=np.asarray(column.is_null()))
    return column


def _unshared(column: Any) -> Any:
    """Slices of these types would each carry the text of the whole column, unless that is short."""
    if pa.types.is_dictionary(column.type) and all(
        each.dictionary.get_total_buffer_size() <= len(each) for each in column.chunks
    ):
        return column
    column = decoded(column)
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
