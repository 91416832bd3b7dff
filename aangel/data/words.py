"""Text as words: runs of two or more letters, digits or underscores, in lower case."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import I32, I64, U64, Array, Bytes, I64Matrix, Take
from aangel.base.hashing import mixed
from aangel.base.kernel import kernel
from aangel.data.cell_kernels import HASHED
from aangel.data.converter import Converted
from aangel.data.rows import NO_VALUES, Rows
from aangel.data.table import Table
from aangel.data.vocabulary import Vocabulary

_LOWERED = np.array(
    [
        byte if byte > 127 else ord(chr(byte).lower()) * (chr(byte).isalnum() or chr(byte) == "_")
        for byte in range(256)
    ],
    np.uint8,
)
"""0 for a byte between words."""
_OTHER_SEPARATORS = r"[^\x00-\x7f\pL\pN\pM]"


@kernel
def _split(
    text: Bytes, offsets: I32, lowered: Bytes, starts: I64, keys: U64, spans: I64Matrix
) -> None:
    count = starts[0] = 0
    for row in range(len(offsets) - 1):
        key, first, letters = np.uint64(0), max(0, offsets[row]), 0
        for at in range(max(0, offsets[row]), offsets[row + 1] + 1):
            byte = _LOWERED[text[at]] if at < offsets[row + 1] else np.uint8(0)
            lowered[at] = byte
            keys[np.uint64(count)] = key
            spans[np.uint64(count), 0] = first
            spans[np.uint64(count), 1] = at + 1
            count += (byte == 0) & (letters > 1)
            key = (
                (key ^ key >> np.uint64(29) ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
                if byte
                else np.uint64(0)
            )
            first, letters = first if byte else at + 1, letters + (byte >> 6 != 2) if byte else 0
        starts[row + 1] = count
    for at in range(count):
        keys[at] = mixed(keys[at]) | np.uint64(HASHED)


def _words(column: Any) -> tuple[Rows, Bytes, Array]:
    """The rows, the text in lower case, and each word's span of it with the byte that follows."""
    from aangel.data.arrow import text_and_offsets

    text, offsets = text_and_offsets(column)
    if text.max(initial=0) > 127:
        import pyarrow.compute as pc

        parted = pc.replace_substring_regex(
            pc.utf8_normalize(column, "NFC"), _OTHER_SEPARATORS, " "
        )
        text, offsets = text_and_offsets(pc.utf8_lower(parted))
    room, starts = len(text) // 2 + 2, np.empty(len(offsets), np.int64)
    keys = np.empty(room, np.uint64)
    spans = np.empty((room, 2), np.int64)
    lowered = np.empty(len(text) + 1, np.uint8)
    _split(text, offsets, lowered, starts, keys, spans)
    return (
        Rows(starts, keys[: starts[-1]].copy(), NO_VALUES, np.full(len(column), np.nan)),
        lowered,
        spans,
    )


def words_of(texts: Sequence[str]) -> Rows:
    import pyarrow as pa

    return _words(pa.array(texts, pa.string()))[0]


def word_keys(words: Sequence[str]) -> U64:
    """That of each, or 0 for one that text would not give as a single word."""
    rows = words_of(words)
    return np.where(
        np.diff(rows.starts) == 1, np.append(rows.ids, np.uint64(0))[rows.starts[:-1]], np.uint64(0)
    )


class Tokeniser:
    """Like a `Converter`, for one column of documents. A word comes once for each of its tokens."""

    def __init__(self, column: str, learns: bool = False) -> None:
        self._column, self._learns, self.vocabulary = column, learns, Vocabulary(None)

    def convert(self, table: Table, take: Take = np.empty) -> Converted:
        from aangel.data.arrow import as_text, with_words_joined

        text = as_text(with_words_joined(table.columns[self._column]), self._column)
        rows, lowered, spans = _words(text)
        if self._learns:
            self.vocabulary.add_spans(rows.ids, lowered, spans)
        return Converted(rows, None, {})
