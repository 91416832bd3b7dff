"""Values and category keys from cells of text.

Cells lie end to end, column after column, and are followed by padding. Cell `row` of column c is
from `offsets[c * height + row]` to the next offset. Blanks around a cell do not count.
"""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import (
    I32,
    I64,
    ByteMatrix,
    Bytes,
    F64Matrix,
    I64Matrix,
    U64Matrix,
)
from aangel.base.hashing import mixed
from aangel.base.intrinsics import load_word
from aangel.base.kernel import helper, kernel
from aangel.data.cell_classes import (
    BOOLEAN,
    DOUBTFUL_POINT,
    HUGE,
    MISSING,
    PADDED,
    POINT,
    TEXT,
    WHOLE,
)
from aangel.data.dates import read_date
from aangel.data.numerals import FLOAT32_LIMIT, byte_at, is_digit, read_real
from aangel.data.written_numbers import read_written

HASHED = 1 << 63
"""This bit is set in every key that is not a column's number."""
SEPARATOR = 0x1F
"""Ends each cell in the spelling of a category."""
_SPACE, _POINT, _ZERO, _MINUS, _PLUS, _COLON, _E = b" .0-+:e"


def _word(text: str) -> int:
    return int.from_bytes(bytes(each | 0x20 for each in text.encode()), "little")


_TRUE, _FALSE, _INF, _INFINITY = map(_word, ("true", "false", "inf", "infinity"))
_MISSING_WORDS = np.array(
    [*map(_word, ("na", "n/a", "#n/a", "<na>", "nat", "null", "none", "\\n", "?", "-", "."))]
)


@helper
def _trimmed(text: Bytes, offsets: I32, cell: int) -> tuple[int, int]:
    at, stop = int(np.int64(offsets[np.uint64(cell)])), int(np.int64(offsets[np.uint64(cell + 1)]))
    while at < stop and byte_at(text, at) <= _SPACE:
        at += 1
    while at < stop and byte_at(text, stop - 1) <= _SPACE:
        stop -= 1
    return at, stop


@helper
def _first_bytes(word: Any, count: int) -> Any:
    return word if count >= 8 else word & np.uint64((1 << 8 * count) - 1)


@helper
def _short_word(text: Bytes, at: int, stop: int) -> Any:
    """A cell of up to eight bytes in lower case; otherwise 0."""
    lowered = _first_bytes(load_word(text, at) | np.uint64(0x2020202020202020), stop - at)
    return np.int64(lowered) if stop - at <= 8 else 0


@helper
def _class_of_plain(text: Bytes, at: int, stop: int, value: float) -> int:
    if not abs(value) < FLOAT32_LIMIT:
        return MISSING if math.isnan(value) else HUGE
    if 4 < stop - at <= 8 and byte_at(text, stop - 4) == _POINT and 1 <= abs(value) < 1000:
        return DOUBTFUL_POINT if is_digit(byte_at(text, stop - 2)) else POINT
    if value != np.floor(value):
        return POINT
    padded = byte_at(text, at) == _ZERO and at + 1 < stop and is_digit(byte_at(text, at + 1))
    return PADDED if padded else WHOLE


@helper
def _read_other(
    text: Bytes, at: int, stop: int, decimal_comma: bool, month_first: bool, room: Bytes
) -> tuple[int, float]:
    word = _short_word(text, at, stop)
    if word == _TRUE or word == _FALSE:
        return BOOLEAN, 1.0 if word == _TRUE else 0.0
    if word:
        for each in _MISSING_WORDS:
            if word == each:
                return MISSING, math.nan
    sign = byte_at(text, at)
    unsigned = _short_word(text, at + int(sign == _MINUS or sign == _PLUS), stop)
    if unsigned == _INF or unsigned == _INFINITY:
        return HUGE, -math.inf if sign == _MINUS else math.inf
    found, value = read_written(text, at, stop, decimal_comma, room)
    if found != TEXT or stop - at < 6:
        return (HUGE if abs(value) >= FLOAT32_LIMIT else found), value
    found, packed = read_date(text, at, stop, month_first)
    return found, float(packed) if packed else math.nan


@kernel
def read_values(
    text: Bytes,
    offsets: I32,
    columns: I64,
    decimal_comma: bool,
    month_first: bool,
    room: Bytes,
    values: F64Matrix,
    classes: ByteMatrix,
    counts: I64Matrix,
) -> None:
    """For each of `columns`: a row of values, a row of their classes, and the count of each."""
    height = values.shape[1]
    for place in range(len(columns)):
        for row in range(height):
            at, stop = _trimmed(text, offsets, columns[place] * height + row)
            found, value = MISSING, math.nan
            if at < stop:
                value, end = read_real(text, at, stop)
                found = _class_of_plain(text, at, stop, value) if end == stop else TEXT
                if found == TEXT or (found == DOUBTFUL_POINT and decimal_comma):
                    found, value = _read_other(text, at, stop, decimal_comma, month_first, room)
            values[place, row], classes[place, row] = value, found
            counts[place, np.uint64(found)] += 1


@helper
def _is_no_break_space(text: Bytes, at: int) -> Any:
    return byte_at(text, at) == 0xC2 and byte_at(text, at + 1) == 0xA0


@helper
def _fully_trimmed(text: Bytes, offsets: I32, cell: int) -> tuple[int, int]:
    """Also of the no-break spaces that spreadsheets leave."""
    at, stop = _trimmed(text, offsets, cell)
    while at < stop and (byte_at(text, at) <= _SPACE or _is_no_break_space(text, at)):
        at += 1 if byte_at(text, at) <= _SPACE else 2
    while at + 1 < stop and (
        byte_at(text, stop - 1) <= _SPACE or _is_no_break_space(text, stop - 2)
    ):
        stop -= 1 if byte_at(text, stop - 1) <= _SPACE else 2
    return min(at, stop), stop


@helper
def _canonical(text: Bytes, offsets: I32, cell: int) -> tuple[int, int]:
    """1545.0 is 1545."""
    at, stop = _fully_trimmed(text, offsets, cell)
    point = stop - 1
    while point > at and byte_at(text, point) == _ZERO:
        point -= 1
    if at < point < stop - 1 and byte_at(text, point) == _POINT:
        digit = at + int(byte_at(text, at) == _MINUS)
        while is_digit(byte_at(text, digit)):
            digit += 1
        return at, point if digit == point else stop
    return at, stop


@helper
def _is_time_or_float(text: Bytes, at: int, stop: int) -> bool:
    """Of those that have several spellings: 03:00:00 and 1.5 have but one."""
    mark, length = at + int(byte_at(text, at) == _MINUS), stop - at
    while mark < stop and is_digit(byte_at(text, mark)):
        mark += 1
    if mark == at or mark >= stop:
        return False
    byte = byte_at(text, mark)
    if byte == _COLON or byte == _MINUS:
        colon = at + (5 if byte == _COLON else 16)
        return bool(length > 8 and colon < stop and byte_at(text, colon) == _COLON)
    if (byte != _POINT and byte != _E) or length < 4:
        return False
    has_exponent = False
    for place in range(max(mark, stop - 4), stop - 2):
        sign = byte_at(text, place + 1)
        has_exponent |= byte_at(text, place) == _E and (sign == _MINUS or sign == _PLUS)
    return bool((has_exponent or length > 12) and read_real(text, at, stop)[1] == stop)


@kernel
def has_times_or_floats(text: Bytes, offsets: I32, column: int, height: int) -> int:
    """1 if `spellings` may change any cell of the column, or else 0."""
    for row in range(height):
        at, stop = _trimmed(text, offsets, column * height + row)
        if _is_time_or_float(text, at, stop):
            return 1
    return 0


@kernel
def mix_keys(text: Bytes, offsets: I32, plan: I64Matrix, keys: U64Matrix) -> None:
    """For each (column, place) of the plan, hash the column's cells into that row of `keys`."""
    height = keys.shape[1]
    for step in range(len(plan)):
        column, place = plan[step, 0], plan[step, 1]
        for row in range(height):
            at, stop = _canonical(text, offsets, column * height + row)
            key, word = mixed(keys[place, row] + np.uint64(stop - at)), _short_word(text, at, stop)
            if word == _TRUE or word == _FALSE:
                key = mixed(key ^ np.uint64(word))
            else:
                for start in range(at, stop, 8):
                    key = mixed(key ^ _first_bytes(load_word(text, start), stop - start))
            keys[place, row] = key | np.uint64(HASHED)


@kernel
def spell(text: Bytes, offsets: I32, cells: I64Matrix, spelled: Bytes, ends: I64) -> None:
    """Copy each row of `cells`, with `SEPARATOR` after each cell, and note where it ends."""
    written = 0
    for row in range(len(cells)):
        for cell in cells[row]:
            at, stop = _canonical(text, offsets, cell)
            for place in range(at, stop):
                spelled[written + place - at] = byte_at(text, place)
            written += stop - at + 1
            spelled[written - 1] = SEPARATOR
        ends[row] = written
