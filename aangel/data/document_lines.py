"""Pieces of the two formats that only documents have: plain text, and UCI's docword."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.libsvm import SPAN_BYTES, LineParser
from aangel.data.notation import Notation
from aangel.data.options import ReadingOptions
from aangel.data.rows import Rows
from aangel.data.streams import Stream
from aangel.data.table import Table

TEXT_COLUMN = "text"
_MOST_EMPTY_DOCUMENTS = 10**7
DOCWORD_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*(\d+)\s*\n\s*(\d+)\s*\n\s*(\d+)\s*\n(?=\s*\d+[ \t]+\d+[ \t]+\d+)"
)
"""Its documents, words and lines."""


def text_table(stream: Stream, lines: bytes, offset: int) -> Table:
    """A row for each line, blank or not."""
    import pyarrow as pa

    stream.require_utf8(lines, offset)
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8)[:-1] == ord("\n")) + 1
    offsets = np.concatenate([[0], ends, [len(lines)]]).astype(np.int32)
    column = pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(lines)
    )
    where = functools.partial(stream.place, offset)
    return Table(len(column), {TEXT_COLUMN: column}, (), where, Notation(ReadingOptions()))


def docword_pieces(stream: Stream) -> Iterator[Callable[[], Rows]]:
    """One reader takes the whole file, since a cut could fall among a document's lines."""
    if not (header := DOCWORD_HEADER.match(stream.head())):
        raise InputError(
            f"{stream.name} lacks docword's header of three counts on lines of their own"
        )
    (documents, _, expected), offset = map(int, header.groups()), header.end()
    if documents > expected + _MOST_EMPTY_DOCUMENTS:
        raise InputError(
            f"{stream.name} says that it has {documents:,} documents but {expected:,} entries"
        )
    parser, held, first, lines = LineParser("dummy"), np.empty((0, 3), np.int64), 1, 0
    for chunk in stream.chunks(SPAN_BYTES, offset):
        place = functools.partial(stream.place, offset)
        parsed = parser.parse(chunk, lambda at: stream.place(offset + at))  # noqa: B023
        owners, latest = parsed.labels, held[-1, 0] if len(held) else 1
        faults = (
            (np.diff(parsed.starts) != 2)
            | (np.diff(owners, prepend=latest) < 0)
            | (owners > documents)
            | (owners % 1 != 0)
        )
        if faults.any():
            raise InputError(
                f"{place(int(faults.argmax()))}: expected a document from 1 to {documents:,} "
                "in ascending order, a word and a count"
            )
        new = np.column_stack([owners.astype(np.int64), parsed.ids.reshape(-1, 2).view(np.int64)])
        held, offset, lines = np.concatenate([held, new]), offset + len(chunk), lines + len(new)
        if len(held) and (cut := held[:, 0].searchsorted(last := held[-1, 0])):
            yield functools.partial(_documents, held[:cut], first, last)
            held, first = held[cut:], last
    if lines != expected:
        raise InputError(f"{stream.name} has {lines:,} entries, but its header says {expected:,}")
    yield functools.partial(_documents, held, first, documents + 1)


def _documents(triples: Array, first: int, stop: int) -> Rows:
    starts = triples[:, 0].searchsorted(np.arange(first, stop + 1))
    return Rows(
        starts,
        triples[:, 1].astype(np.uint64),
        triples[:, 2].astype(np.float32),
        np.full(stop - first, np.nan),
    )
