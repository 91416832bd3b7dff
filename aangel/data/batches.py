"""Any input as batches in its own order, scored on all cores: what prediction reads."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.threads import available_cpus
from aangel.data.converter import Converter
from aangel.data.guess import Tables, positional
from aangel.data.kinds import vector_size
from aangel.data.matrix import as_matrix, csr_parts, is_sparse, parts_of_mappings, whole_rows
from aangel.data.notation import Notation
from aangel.data.options import ReadingOptions
from aangel.data.records import content_of_records
from aangel.data.rows import NO_IDS, NO_VALUES, NO_WEIGHTS, Rows
from aangel.data.schema import ID, VECTOR, Schema
from aangel.data.selection import Selection, refuse_bare
from aangel.data.sources import as_paths, is_frame, is_mappings, open_files
from aangel.data.table import Table

DEFAULT_READING = ReadingOptions()
SCORING_THREADS = ContextVar[int | None]("threads", default=None)
"""For a worker that shares its machine."""
_BATCH_ENTRIES = 1 << 19
_NO_LABELS = np.empty(0)
_NO_STARTS = np.zeros(1, np.int64)


class NoRows(InputError):
    """No fault in a stretch of the input, as it is in the whole."""


class Scored[R](NamedTuple):
    result: R
    labels: Array = _NO_LABELS
    """Those that came with the rows. None or NaN is missing."""
    ids: Mapping[str, list[str]] = {}


class Wanted(NamedTuple):
    """What to read beside the features."""

    options: ReadingOptions = DEFAULT_READING
    label_kind: str | None = None
    ids: bool = False


class Feed:
    """Gives a model rows with the keys that training gave them."""

    def __init__(
        self,
        schema: Schema | None,
        width: int | None,
        span: int,
        form: str | None,
        raw_rows: int = 0,
    ) -> None:
        """`span` is one more than the largest id, and `form` the training files' format.

        With `raw_rows`, a table's rows are not encoded, and a matrix comes so many at a time.
        """
        self._raw_rows = raw_rows
        self._schema, self._width, self._span, self._form = schema, width, span, form

    def map[R](
        self, function: Callable[[Rows], R], data: Any, wanted: Wanted
    ) -> Iterable[Scored[R]]:
        """`function` must not keep its rows. Encoded ones are sparse, or else only `dense`."""
        schema = self._schema
        if is_mappings(data):
            if schema is None or (schema.is_plain and not _has_names(data[0])):
                return [Scored(function(Rows(*parts_of_mappings(data), _NO_LABELS)))]
            if not wanted.label_kind and (converter := self._record_converter):
                return [Scored(function(self._rows_of_records(data, converter, wanted.options)))]
        elif paths := as_paths(data):
            return self._map_files(function, paths, wanted)
        elif not is_frame(data) and (schema is None or schema.is_plain or is_sparse(data)):
            refuse_bare(schema, "a sparse matrix")
            return self._map_matrix(function, as_matrix(data))
        from aangel.data.frames import Frame

        frame = Frame.of_any(data, schema, wanted.options, "the data")
        return list(self.map_tables(function, frame, wanted)) or _refuse_empty("the data")

    @functools.cached_property
    def _record_converter(self) -> Converter | None:
        assert self._schema
        has_vector = any(column.kind == VECTOR for column in self._schema.features)
        return None if has_vector else Converter(Selection(self._schema, labelled=False))

    def _encoded(self, rows: Rows, converter: Converter) -> Rows:
        return rows if self._raw_rows else converter.encoding.encode(rows).sparse()

    def _rows_of_records(
        self, records: Sequence[Any], converter: Converter, options: ReadingOptions
    ) -> Rows:
        content = content_of_records(records, converter.names)
        converted = converter.convert_content(content, "record {}".format, Notation(options))
        return self._encoded(converted.rows, converter)

    def _map_matrix[R](self, function: Callable[[Rows], R], matrix: Any) -> Iterable[Scored[R]]:
        schema, width = self._schema, self._width
        if schema and width is None and len(schema.features) == 1:
            width = vector_size(schema, schema.features[0].name)
        if width not in (None, matrix.shape[1]):
            raise InputError(f"the model has {width} columns; got {matrix.shape[1]}")
        if self._raw_rows:
            return _map_in_batches(function, whole_rows(matrix), self._raw_rows)
        if not is_sparse(matrix):
            rows = Rows(_NO_STARTS, NO_IDS, NO_VALUES, _NO_LABELS, NO_WEIGHTS, matrix)
            return [Scored(function(rows))]
        return map(Scored, _map_csr(function, matrix))

    def _map_files[R](
        self, function: Callable[[Rows], R], paths: list[Any], wanted: Wanted
    ) -> Iterator[Scored[R]]:
        def score(piece: Callable[[], Any]) -> Scored[R] | None:
            return Scored(function(rows), rows.labels.copy()) if (rows := piece()).height else None

        reader, found = open_files(paths, wanted.options, self._form), False
        if reader.has_columns:
            batches = self.map_tables(function, reader, wanted)
        else:
            refuse_bare(self._schema, str(reader.text), wanted.options)
            batches = filter(None, in_order(score, reader.pieces(None)))
        for batch in batches:
            found = True
            yield batch
        if not found:
            _refuse_empty(str(reader.text))

    def map_tables[R](
        self, function: Callable[[Rows], R], source: Tables, wanted: Wanted
    ) -> Iterator[Scored[R]]:
        options, labelled = wanted.options, bool(wanted.label_kind)
        schema = self._schema or positional(
            source, options, self._width or self._span, self._width is not None, labelled
        )
        schema = schema.with_label(options.label, wanted.label_kind)
        ids = options.id or [column.name for column in schema.having(ID)]
        selection = Selection(
            schema, labelled, ids if wanted.ids else (), optional_ids=not options.id
        )
        converter = Converter(selection)

        def score(piece: Callable[[], Any]) -> Scored[R] | None:
            if not (table := piece()).height:
                return None
            rows, _, names = converter.convert(table)
            carried = carried_ids(table, selection.ids)
            labels = _spelled(rows.labels, names) if names else rows.labels
            return Scored(function(self._encoded(rows, converter)), labels, carried)

        return filter(None, in_order(score, source.pieces(selection)))


def carried_ids(table: Table, names: Sequence[str]) -> dict[str, list[str]]:
    """The cells of those of these columns that the table has."""
    from aangel.data.arrow import as_text

    present = (name for name in names if name in table.columns)
    return {name: as_text(table.columns[name], name).to_pylist() for name in present}


def _refuse_empty(where: str) -> Any:
    raise NoRows(f"{where}: no rows found")


def _has_names(record: Mapping[Any, Any]) -> bool:
    return any(isinstance(key, str) and not key.isdigit() for key in record)


def _spelled(labels: Array, names: dict[float, str]) -> Array:
    found, places = np.unique(labels, return_inverse=True)
    return np.array([names.get(number) for number in found.tolist()], object)[places]


def _map_in_batches[R](function: Callable[[Rows], R], rows: Rows, step: int) -> Iterable[Scored[R]]:
    if rows.height <= step:
        return [Scored(function(rows))]
    spans = ((start, min(start + step, rows.height)) for start in range(0, rows.height, step))
    return in_order(lambda span: Scored(function(rows.between(*span))), spans)


def _map_csr[R](function: Callable[[Rows], R], matrix: Any) -> Iterable[R]:
    """The batches share the matrix's entries, so their `starts` do not begin at 0."""
    starts, ids, values = csr_parts(matrix)
    floats = values.dtype == np.float32 or values.dtype == np.float64
    values = np.ascontiguousarray(values, None if floats else np.float32)
    if len(ids) <= _BATCH_ENTRIES:
        return [function(Rows(starts, ids, values, _NO_LABELS))]
    cuts = starts[:-1].searchsorted(np.arange(0, len(ids), _BATCH_ENTRIES)).tolist()
    spans = zip(cuts, [*cuts[1:], len(starts) - 1], strict=True)
    batches = (Rows(starts[first : stop + 1], ids, values, _NO_LABELS) for first, stop in spans)
    return in_order(function, batches)


def in_order[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `Executor.map`, but only a few items ahead, so that memory stays flat."""
    threads = SCORING_THREADS.get() or available_cpus()
    running: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # If it is abandoned this may run on any thread, even on a loop that the others wait for.
        pool.shutdown(wait=False, cancel_futures=True)
