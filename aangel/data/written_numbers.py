"""Numbers as people write them: 1,5 and 1.234,50 € and ($1,234.50) and 12%."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import Bytes
from aangel.base.intrinsics import load_word
from aangel.base.kernel import helper
from aangel.data.cell_classes import (
    COMMA,
    DOUBTFUL_COMMA,
    DOUBTFUL_POINT,
    MEASURE,
    POINT,
    TEXT,
    WHOLE,
)
from aangel.data.numerals import byte_at, is_digit, read_real

ROOM_BYTES = 128
"""Of the buffer in which a number is written out plainly."""
_SPACE, _POINT, _COMMA, _MINUS, _OPEN, _CLOSE, _PERCENT, _DOLLAR, _PLUS = b" .,-()%$+"
_STANDS_FOR = {
    "\N{MINUS SIGN}": "-",
    **dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}", " "),
    **dict.fromkeys("€£¥₹", "$"),
}
_SYMBOLS = np.array(
    [
        [int.from_bytes(symbol.encode(), "little"), len(symbol.encode()), ord(plain)]
        for symbol, plain in _STANDS_FOR.items()
    ]
)


@helper
def _symbol(text: Bytes, at: int, stop: int) -> tuple[Any, int]:
    """The ASCII byte that the character at `at` stands for, or 0 past the end; and its end."""
    byte = np.int64(byte_at(text, at)) if at < stop else 0
    if byte >= 0x80:
        for place in range(len(_SYMBOLS)):
            length = _SYMBOLS[place, 1]
            if np.int64(load_word(text, at)) & ((1 << 8 * length) - 1) == _SYMBOLS[place, 0]:
                return _SYMBOLS[place, 2], at + length
    return byte, at + 1


@helper
def _ornaments(text: Bytes, at: int, stop: int, bracket: int) -> tuple[int, int, int, bool]:
    """Skip what may stand around a number. Also counts minuses and brackets, and sees percent."""
    minuses, brackets, percent = 0, 0, False
    while True:
        byte, end = _symbol(text, at, stop)
        minuses, brackets = minuses + int(byte == _MINUS), brackets + int(byte == bracket)
        percent |= byte == _PERCENT and bracket == _CLOSE
        known = byte == _MINUS or byte == bracket or byte == _SPACE or byte == _DOLLAR
        if not known and byte != (_PERCENT if bracket == _CLOSE else _PLUS):
            return at, minuses, brackets, percent
        at = end


@helper
def read_written(
    text: Bytes, at: int, stop: int, decimal_comma: bool, room: Bytes
) -> tuple[int, float]:
    """The cell's class and value. `decimal_comma` settles a doubtful one."""
    start = at
    at, minuses, opened, _ = _ornaments(text, at, stop, _OPEN)
    if stop - at > ROOM_BYTES // 2 or at >= stop or not is_digit(byte_at(text, at)):
        return TEXT, math.nan
    length = run = marks = first_mark = mark = 0
    grouped = byte_at(text, at) != 0x30
    while True:
        byte, end = _symbol(text, at, stop)
        separates = byte == _POINT or byte == _COMMA or byte == _SPACE
        if is_digit(byte) and byte < 0x80:
            room[length], length, run = byte, length + 1, run + 1
        elif separates and end < stop and is_digit(byte_at(text, end)):
            if marks and (not grouped or mark != first_mark or run != 3):
                return TEXT, math.nan
            grouped &= run <= 3
            first_mark, mark, marks, run = first_mark if marks else byte, byte, marks + 1, 0
        else:
            break
        at = end
    if marks >= 3 and mark == first_mark == _POINT and length + marks == stop - start:
        return TEXT, math.nan  # An address, such as 192.168.100.200.
    found, decimals, grouped = WHOLE, 0, grouped and run == 3
    if marks == 1 and mark != _SPACE and grouped and byte | 0x20 != 0x65:
        found = DOUBTFUL_COMMA if mark == _COMMA else DOUBTFUL_POINT
        decimals = run if (mark == _COMMA) == decimal_comma else 0
    elif marks and mark != _SPACE and (marks == 1 or mark != first_mark):
        found, decimals = COMMA if mark == _COMMA else POINT, run
    elif marks and (not grouped or mark != first_mark):
        return TEXT, math.nan
    elif mark == _COMMA:
        found = POINT
    for place in range(decimals):
        room[length - place] = room[length - place - 1]
    room[length - decimals], plain = _POINT, length + 1
    for place in range(stop - at):  # An exponent may follow.
        room[plain + place] = byte_at(text, at + place)
    value, end = read_real(room, 0, plain + stop - at)
    at, more, closed, percent = _ornaments(text, at + end - plain, stop, _CLOSE)
    if at != stop or opened != closed or minuses + more + opened > 1:
        has_unit = found != WHOLE and at < stop and byte_at(text, at) > 0x40
        return (MEASURE if has_unit else TEXT), math.nan
    value = value / 100 if percent else value
    return found, -value if minuses + more + opened else value
