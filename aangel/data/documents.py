"""Documents in any form: text or counts, in files, a table, a list or a matrix."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from aangel.base.errors import InputError
from aangel.data.batches import Scored, in_order
from aangel.data.converter import Converter
from aangel.data.document_lines import DOCWORD_HEADER, TEXT_COLUMN
from aangel.data.files import find_files
from aangel.data.formats import format_of
from aangel.data.matrix import as_matrix, is_sparse, whole_rows
from aangel.data.options import ReadingOptions
from aangel.data.picking import joined
from aangel.data.reader import Reader
from aangel.data.rows import Rows
from aangel.data.schema import CATEGORY, FEATURE, IGNORED, VECTOR, Column, Schema, listed
from aangel.data.selection import Selection
from aangel.data.sources import Paths, is_frame, is_mappings, is_spread
from aangel.data.streams import Stream
from aangel.data.text import Text
from aangel.data.words import Tokeniser

R = TypeVar("R")
_COUNTS_LINE = re.compile(rb"\s*([-+.\deE]+\s+)?(\d+:[-+.\deE]+\s*)*(#.*)?|\s*[-+.\deE]+\s*")
_IDS_LINE = re.compile(rb"\s*\d+(\s+\d+)*\s*")
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_BATCH_ROWS, _LINES_JUDGED = 256, 1000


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
    usual = known.form
    if isinstance(data, str | os.PathLike):
        data = Paths([data])
    if isinstance(data, Paths) or (
        isinstance(data, list | tuple) and data and isinstance(data[0], os.PathLike)
    ):
        text = Text(_without_vocabularies(find_files(data)))
        reader = Reader(text, _format_of(text, options, bool(column) and not usual, usual), options)
        return Documents(reader, _schema_of(reader, column) if reader.has_columns else None)
    from aangel.data.frames import Frame

    if not (is_sparse(data) or is_frame(data) or hasattr(data, "__array__")):
        data = [" ".join(each) if _is_words(each) else each for each in data]
    if is_frame(data) or is_mappings(data):
        frame = Frame.of_any(data, None, options, "the data")
        if not column and not is_spread(frame) and all(map(_is_number, frame.table.schema.types)):
            return _of_counts(frame, known.columns)
    elif (
        is_sparse(data)
        or (cells := np.array(data, object) if isinstance(data, list) else np.asarray(data)).ndim
        != 1
    ):
        return Documents(as_matrix(data))
    else:
        frame, column = Frame.of_any(cells[:, None], None, options, "the data"), None
    return Documents(frame, _schema_of(frame, column))


def _without_vocabularies(files: Sequence[Any]) -> Sequence[Any]:
    """A folder of docword files has them too."""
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


def _is_number(kind: Any) -> bool:
    from aangel.data.arrow import is_number

    return is_number(kind)


def _format_of(text: Text, options: ReadingOptions, is_table: bool, usual: str | None) -> str:
    stream = Stream(
        text, next((at for at, file in enumerate(text.files) if file.size), 0), options.encoding
    )
    if options.format or options.delimiter or stream.packing == "parquet":
        return format_of(text, options)
    format_of(
        text, ReadingOptions(format="text", encoding=options.encoding)
    )  # Refuses what is not text.
    if is_table or _TABLE_NAME.search(stream.name):
        return "csv"
    if DOCWORD_HEADER.match(sample := stream.sample()):
        return "docword"
    lines = sample.removeprefix(b"\xef\xbb\xbf").splitlines()[:_LINES_JUDGED]
    if usual != "text" and (
        lines := [line for line in lines if line.strip() and not line.startswith(b"#")]
    ):
        # Most will do, so that a damaged line is reported, and does not turn counts into words.
        for form, pattern in (("libsvm", _COUNTS_LINE), ("dummy", _IDS_LINE)):
            matches = [
                line
                for line in lines
                if pattern.fullmatch(line[:1000].rpartition(b" ")[0] if len(line) > 1000 else line)
            ]
            if 2 * len(matches) > len(lines) and (
                form == "dummy" or any(b":" in line for line in matches)
            ):
                if form == "dummy" and usual != form and not any(b"\t" in line for line in matches):
                    raise InputError(
                        f"{stream.name}: its lines are whole numbers; give --format dummy if each "
                        "is a document's id and then its words' ids, or else --format text"
                    )
                return form
    return "text"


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


def map_documents(
    function: Callable[[Rows, bool], R],
    data: Any,
    options: ReadingOptions,
    column: str | None,
    known: Shape,
) -> Iterator[Scored[R]]:
    """In order, on all cores. `function` also hears whether the rows came from text."""
    source, schema, _ = documents = open_documents(data, options, column, known)
    ids, width = options.id or known.ids, known.width
    selection = schema and Selection(schema, False, ids, optional_ids=not options.id)
    if options.id and not selection:
        raise InputError("--id is for tables, but these documents have no named columns")
    if hasattr(source, "pieces"):
        pieces = source.pieces(selection)
    elif width not in (None, source.shape[1]):
        raise InputError(f"the model has {width} columns; got {source.shape[1]}")
    else:
        pieces = [lambda: whole_rows(source)]
    found = False

    def batches() -> Iterator[tuple[Rows, dict[str, list[str]]]]:
        for piece in pieces:
            rows, carried = piece(), {}
            if selection or documents.column:
                from aangel.data.arrow import as_text

                carried = {
                    name: as_text(rows.columns[name], name).to_pylist()
                    for name in ids
                    if name in rows.columns
                }
                converter = (
                    Tokeniser(documents.column)
                    if documents.column
                    else Converter(cast(Selection, selection))
                )
                rows = converter.convert(rows).rows
            for first in range(0, rows.height, _BATCH_ROWS):
                own = slice(first, min(first + _BATCH_ROWS, rows.height))
                yield (
                    joined([rows.between(own.start, own.stop)]),
                    {name: each[own] for name, each in carried.items()},
                )

    def score(batch: tuple[Rows, dict[str, list[str]]]) -> Scored[R]:
        return Scored(function(batch[0], bool(documents.column)), ids=batch[1])

    for scored in in_order(score, batches()):
        found = True
        yield scored
    if not found:
        raise InputError("no documents found")
