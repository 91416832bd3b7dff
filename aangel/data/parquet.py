"""Tables from Parquet files."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aangel.base.errors import InputError
from aangel.data.foreign_types import categorical_columns, readable
from aangel.data.notation import Notation
from aangel.data.options import ReadingOptions
from aangel.data.table import Table
from aangel.data.text import Text

PIECE_CELLS = 1 << 20
_LEAST_ROWS = 64
_BUFFER_BYTES = 1 << 20


class ParquetFile:
    def __init__(self, text: Text, number: int, options: ReadingOptions) -> None:
        self._text, self._number, self._name = text, number, text.name(number)
        self._notation = Notation(options, lambda: (read() for read in self.pieces(0, None)))
        with self._failures():
            file = pq.ParquetFile(text.open(number))
            self._metadata, self.schema = file.metadata, file.schema_arrow
        self.places: dict[str, int] = {}
        """The columns to read, under the names that they get."""

    def types(self) -> dict[str, Any]:
        coded = categorical_columns(self.schema)
        return {
            field.name: pa.dictionary(pa.int32(), field.type) if field.name in coded else field.type
            for field in self.schema
        }

    def pieces(
        self, start: int, stop: int | None, size: int = PIECE_CELLS
    ) -> Iterator[Callable[[], Table]]:
        """The row groups that are mostly from `start` to `stop`, were all rows of one size."""
        groups = [self._metadata.row_group(each) for each in range(self._metadata.num_row_groups)]
        firsts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        names, length = self.schema.names, self._text.files[self._number].size
        sources = {name: names[place] for name, place in self.places.items()}
        read = list(dict.fromkeys(sources.values()))
        for number, group in enumerate(groups):
            middle = length * (firsts[number] + firsts[number + 1]) // max(1, 2 * firsts[-1])
            if not group.num_rows or middle < start or (stop is not None and middle >= stop):
                continue
            cells = max(len(read), group.total_byte_size // group.num_rows // 8, 1)
            row, height = firsts[number], max(_LEAST_ROWS, size // cells)
            with self._failures():
                file = pq.ParquetFile(
                    self._text.open(self._number),
                    metadata=self._metadata,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                )
                for batch in file.iter_batches(height, [number], read, use_threads=False):
                    yield functools.partial(self._table, batch, sources, row)
                    row += batch.num_rows

    def _table(self, batch: Any, sources: dict[str, str], first: int) -> Table:
        by_name = dict(zip(batch.schema.names, readable(batch).columns, strict=True))
        columns = {name: by_name[source] for name, source in sources.items()}
        return Table(
            batch.num_rows,
            columns,
            (),
            lambda row: f"{self._name}, row {first + row + 1}",
            self._notation,
        )

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
            raise InputError(
                f"{self._name}: cannot read it as Parquet: {' '.join(str(error).split())}"
            ) from None
