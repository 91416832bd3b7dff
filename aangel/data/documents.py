"""Documents in any form: text or counts, in files, a table, a list or a matrix."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.base.errors import InputError
from aangel.data.batches import NoRows, Scored, carried_ids, in_order
from aangel.data.converter import Converter
from aangel.data.document_lines import TEXT_COLUMN
from aangel.data.files import File, find_files
from aangel.data.formats import format_of_documents
from aangel.data.matrix import as_matrix, is_sparse, whole_rows
from aangel.data.options import ReadingOptions
from aangel.data.picking import joined
from aangel.data.rows import Rows
from aangel.data.schema import CATEGORY, FEATURE, IGNORED, VECTOR, Column, Schema, listed
from aangel.data.selection import Selection
from aangel.data.sources import Paths, is_frame, is_mappings, is_spread, reader_of
from aangel.data.text import Text
from aangel.data.words import Tokeniser

_WithIds = tuple[Rows, dict[str, list[str]]]
_BATCH_ROWS = 256


class Shape(NamedTuple):
    """What a model knows of its training documents."""

    form: str | None = None
    width: int | None = None
    columns: Sequence[str] | None = None
    ids: Sequence[str] = ()


class Documents(NamedTuple):
    source: Any
    """A reader, a frame or a matrix."""
    schema: Schema | None = None
    """If it is a table, whose one feature is the text or a vector of counts."""
    words: list[str] | None = None
    """The names of a frame of counts."""

    @property
    def column(self) -> str | None:
        """That of the text, unless they are counts."""
        if self.schema:
            return next((each.name for each in self.schema.features if each.kind != VECTOR), None)
        return TEXT_COLUMN if getattr(self.source, "form", None) == "text" else None


def open_documents(
    data: Any, options: ReadingOptions, column: str | None, known: Shape
) -> Documents:
    """One string is a path, and a list of them is documents."""
    if isinstance(data, str | os.PathLike):
        data = Paths([data])
    has_paths = isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike)
    if has_paths or isinstance(data, Paths):
        documents = _in_files(data, options, column, known.form)
    else:
        documents = _in_memory(data, options, column, known.columns)
    if options.id and not documents.schema:
        raise InputError("--id is for tables, but these documents have no named columns")
    return documents


def _in_files(
    paths: Sequence[Any], options: ReadingOptions, column: str | None, usual: str | None
) -> Documents:
    def form_of(text: Text) -> str:
        return format_of_documents(text, options, bool(column) and not usual, usual)

    reader = reader_of(paths, options, form_of, find_documents)
    return Documents(reader, _schema_of(reader, column) if reader.has_columns else None)


def _in_memory(
    data: Any, options: ReadingOptions, column: str | None, words: Sequence[str] | None
) -> Documents:
    from aangel.data.arrow import is_number
    from aangel.data.frames import Frame

    if is_sparse(data):
        return Documents(as_matrix(data))
    if not (is_frame(data) or hasattr(data, "__array__")):
        if isinstance(data, Mapping) or not isinstance(data, Iterable):
            raise InputError(
                f"expected a list, table or matrix of documents; got a {type(data).__name__}"
            )
        data = [" ".join(each) if _is_words(each) else each for each in data]
        if len({len(each) for each in data if isinstance(each, list | tuple)}) > 1:
            raise InputError("rows of counts must be equally long; give tokens as strings")
    if is_frame(data) or is_mappings(data):
        frame = Frame.of_any(data, None, options, "the data")
        if not column and not is_spread(frame) and all(map(is_number, frame.table.schema.types)):
            return _of_counts(frame, words)
        return Documents(frame, _schema_of(frame, column))
    cells = np.array(data, object) if isinstance(data, list) else np.asarray(data)
    if cells.ndim != 1:
        return Documents(as_matrix(data))
    frame = Frame.of_any(cells[:, None], None, options, "the data")
    return Documents(frame, _schema_of(frame, None))


def find_documents(paths: Sequence[Any]) -> list[File]:
    """Without the vocabularies that a folder of docword files has too."""
    files = find_files(paths)
    kinds = [file.path.rpartition("/")[2].partition(".")[0] for file in files]
    left_out = "vocab" if "docword" in kinds else None
    return [file for file, kind in zip(files, kinds, strict=True) if kind != left_out]


def _is_words(document: Any) -> bool:
    return isinstance(document, list | tuple) and all(isinstance(each, str) for each in document)


def _of_counts(frame: Any, known: Sequence[str] | None) -> Documents:
    """Words match as they are written, unlike the names of other tables."""
    table, names = frame.table, frame.table.column_names
    if known:
        if absent := sorted(set(known).difference(names)):
            raise InputError(f"the data has no column for the words {listed(absent)}")
        table, names = table.select(known), list(known)
    is_named = names != [str(place) for place in range(len(names))]
    return Documents(as_matrix(np.column_stack(table.columns)), words=names if is_named else None)


def _schema_of(source: Any, column: str | None) -> Schema:
    from aangel.data.arrow import declared_kind

    layout, types = source.layout([column or TEXT_COLUMN])
    header = layout.header()
    place = header.place(column, "for --text") if column else header.find(TEXT_COLUMN)
    if place is None and len(header.names) > 1:
        raise InputError(
            f"{layout.where}: which column has the documents? Give --text (text=...) "
            f"with one of {listed(header.names)}"
        )
    columns = [Column(name, IGNORED) for name in header.names]
    name = header.names[place or 0]
    kind = declared_kind(types[name]) if name in types else None
    columns[place or 0] = Column(name, FEATURE, kind or CATEGORY, fixed=True)
    return Schema(tuple(columns), headless=layout.names is None)


def map_documents[R](
    function: Callable[[Rows, bool], R],
    data: Any,
    options: ReadingOptions,
    column: str | None,
    known: Shape,
) -> Iterator[Scored[R]]:
    """In order, on all cores. `function` also hears whether the rows came from text."""
    documents = open_documents(data, options, column, known)
    is_text, found = bool(documents.column), False

    def batches() -> Iterator[_WithIds]:
        for rows, ids in _pieces_of(documents, options, known):
            for first in range(0, rows.height, _BATCH_ROWS):
                stop = min(first + _BATCH_ROWS, rows.height)
                own_ids = {name: cells[first:stop] for name, cells in ids.items()}
                yield joined([rows.between(first, stop)]), own_ids

    def score(batch: _WithIds) -> Scored[R]:
        rows, ids = batch
        return Scored(function(rows, is_text), ids=ids)

    for scored in in_order(score, batches()):
        found = True
        yield scored
    if not found:
        raise NoRows("no documents found")


def _pieces_of(documents: Documents, options: ReadingOptions, known: Shape) -> Iterator[_WithIds]:
    """The rows of each last only until the next."""
    source, ids = documents.source, options.id or known.ids
    if not hasattr(source, "pieces"):
        if known.width not in (None, source.shape[1]):
            raise InputError(f"the model has {known.width} columns; got {source.shape[1]}")
        yield whole_rows(source), {}
        return
    selection = None
    if documents.schema:
        selection = Selection(documents.schema, False, ids, optional_ids=not options.id)
    converter: Tokeniser | Converter | None = None
    if documents.column:
        converter = Tokeniser(documents.column)
    elif selection:
        converter = Converter(selection)
    for read in source.pieces(selection):
        piece = read()
        yield (converter.convert(piece).rows, carried_ids(piece, ids)) if converter else (piece, {})
