"""The LIBSVM grammar: `[label] [qid:n] id:value ... [# comment]`, and Angel's `dummy`
lines, which have ids alone.

Texts are whole lines followed by `text.PADDING` newlines.
"""

import math
from codecs import BOM_UTF8
from typing import Any

import numpy as np

from aangel.base.arrays import F32, F64, I64, U64, Bytes
from aangel.base.intrinsics import count_ones, load_word, match_mask, trailing_zeros
from aangel.base.kernel import helper, kernel
from aangel.data.numerals import (
    FLOAT32_LIMIT,
    byte_at,
    is_digit,
    read_real,
    read_short,
    read_unsigned,
)
from aangel.data.text import PADDING

ROWS, ENTRIES, NOT_ALL_ONES = range(3)
"""Places in the `totals` that the kernels fill."""

_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _COLON = b"\t\n\r #:"
_BYTE_ORDER_MARK = int.from_bytes(BOM_UTF8, "little")
_QID = int.from_bytes(b"qid:", "little")
_IS_ONE = int.from_bytes(b":1 ", "little")


@helper
def _starts_with(text: Bytes, at: int, pattern: int, length: int) -> Any:
    return load_word(text, at) & np.uint64((1 << 8 * length) - 1) == np.uint64(pattern)


@helper
def _is_blank(byte: Any) -> Any:
    return byte == _SPACE or byte == _TAB or byte == _RETURN


@helper
def _ends_row(byte: Any) -> Any:
    return byte == _NEWLINE or byte == _HASH


@helper
def _ends_token(byte: Any) -> Any:
    return _is_blank(byte) or _ends_row(byte)


@helper
def _is_lone_return(text: Bytes, at: int) -> Any:
    following = byte_at(text, at + 1)
    return byte_at(text, at) == _RETURN and following != _NEWLINE and following != _RETURN


@helper
def _skip_blanks(text: Bytes, at: int) -> int:
    while _is_blank(byte_at(text, at)) and not _is_lone_return(text, at):
        at += 1
    return at


@helper
def _first_token(text: Bytes, line: int) -> int:
    return _skip_blanks(text, line + 3 * int(_starts_with(text, line, _BYTE_ORDER_MARK, 3)))


@kernel
def find_rows(text: Bytes, dummy: bool, starts: I64, totals: I64) -> None:
    """Write the start of each line that holds a row. Entries are counted by colons, or spaces."""
    rows = line = marks = 0
    size = len(text) - PADDING
    for at in range(0, size, 64):
        newlines = match_mask(text, at, _NEWLINE)
        marks += count_ones(match_mask(text, at, _SPACE) if dummy else match_mask(text, at, _COLON))
        while newlines and line < size:
            starts[rows] = line
            rows += not _ends_row(byte_at(text, _first_token(text, line)))
            line = at + trailing_zeros(newlines) + 1
            newlines &= newlines - np.uint64(1)
    totals[ROWS], totals[ENTRIES] = rows, marks


@helper
def _read_label(text: Bytes, at: int) -> tuple[bool, float, int]:
    """Whether all is well, the label or NaN, and where the entries start or the fault is."""
    label, end = read_real(text, at, len(text))
    if byte_at(text, end) == _COLON or _starts_with(text, at, _QID, 4):
        label, end = math.nan, at
    elif not _ends_token(byte_at(text, end)) or math.isinf(label):
        return False, label, at
    at = _skip_blanks(text, end)
    if _starts_with(text, at, _QID, 4) and is_digit(byte_at(text, at + 4)):
        _, end = read_unsigned(text, at + 4)
        if not _ends_token(byte_at(text, end)):
            return False, label, at
        at = _skip_blanks(text, end)
    return True, label, at


@helper
def _read_entries(
    text: Bytes, at: int, ids: U64, values: F32, count: int, valued: bool
) -> tuple[int, int, bool]:
    """Append entries up to the first thing that is not one, and return where that is.

    Values are written only once `valued` says that one of them was not 1.
    """
    window, colons, turns = at, np.uint64(0), 0
    while True:
        # With the next few colons known, the CPU can work on several tokens at once.
        if not turns or not colons:
            window, colons, turns = at, match_mask(text, at, _COLON), 5
        colon = window + trailing_zeros(colons)
        colons, turns = colons & (colons - np.uint64(1)), turns - 1
        short, key = read_short(text, at, colon - at)
        if not short:
            at, turns = _skip_blanks(text, at), 0
            if not is_digit(byte_at(text, at)):
                return at, count, valued
            key, colon = read_unsigned(text, at)
        if _starts_with(text, colon, _IS_ONE, 3):
            value, at = 1.0, colon + 3
        else:
            if byte_at(text, colon) != _COLON:
                return at, count, valued
            value, end = read_real(text, colon + 1, len(text))
            after = byte_at(text, end)
            if end == colon + 1 or not _ends_token(after) or abs(value) >= FLOAT32_LIMIT:
                return at, count, valued
            if value != 1.0 and not valued:
                values[:count], valued = 1, True
            at, turns = end + int(after == _SPACE), 0
        ids[np.uint64(count)] = key
        if valued:
            values[np.uint64(count)] = value
        count += 1


@helper
def _read_ids(text: Bytes, at: int, ids: U64, count: int) -> tuple[int, int]:
    while is_digit(byte_at(text, at)):
        ids[np.uint64(count)], end = read_unsigned(text, at)
        if not _ends_token(byte_at(text, end)):
            break
        at, count = _skip_blanks(text, end), count + 1
    return at, count


@kernel
def parse(
    text: Bytes, dummy: bool, starts: I64, ids: U64, values: F32, labels: F64, totals: I64
) -> int:
    """Returns -1, or the offset of the first token that is wrong."""
    at = rows = entries = starts[0] = 0
    valued = False
    while at < len(text) - PADDING:
        at = _first_token(text, at)
        if not _ends_row(byte_at(text, at)):
            sound, labels[rows], at = _read_label(text, at)
            if sound and dummy:
                at, entries = _read_ids(text, at, ids, entries)
            elif sound:
                at, entries, valued = _read_entries(text, at, ids, values, entries, valued)
            if not sound or not _ends_row(byte_at(text, at)):
                return at
            rows += 1
            starts[rows] = entries
        while byte_at(text, at) != _NEWLINE:
            if _is_lone_return(text, at):
                return at
            at += 1
        at += 1
    totals[ROWS], totals[ENTRIES], totals[NOT_ALL_ONES] = rows, entries, valued
    return -1
