"""Dates and times in cells. The hour is the one written, whatever zone follows it."""

from typing import Any

import numpy as np

from aangel.base.arrays import Array, Bytes
from aangel.base.intrinsics import load_word
from aangel.base.kernel import helper
from aangel.data.cell_classes import DATE, DAY_FIRST, DOUBTFUL_DATE, MONTH_FIRST, TEXT
from aangel.data.numerals import byte_at, is_digit

PARTS = {"hour": range(24), "weekday": range(7), "day": range(1, 32), "month": range(1, 13)}
"""A date is packed into one number, with two decimal digits for each of these. Monday is 0."""
_MONTH_NAMES = np.frombuffer(
    b"january  february march    april    may      june     "
    b"july     august   septemberoctober  november december ",
    np.uint8,
)
_DAYS_BEFORE = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_AM, _PM, _UTC, _GMT = (int.from_bytes(word, "little") for word in (b"am", b"pm", b"utc", b"gmt"))
_SPACE, _DASH, _SLASH, _POINT, _COMMA, _COLON, _PLUS, _T, _Z, _A = b" -/.,:+tza"
_NAMED = -1


def unpacked(packed: Array, part: str) -> Array:
    return np.asarray(packed // 100 ** list(PARTS).index(part) % 100)


@helper
def _at(text: Bytes, at: int, stop: int) -> Any:
    """In lower case if it is a letter, and 0 past the end."""
    byte = np.int64(byte_at(text, at)) if at < stop else 0
    return byte | 0x20 if byte >= 0x40 else byte


@helper
def _digits(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    value = 0
    while is_digit(_at(text, at, stop)):
        value, at = min(10 * value + _at(text, at, stop) - 0x30, 10**9), at + 1
    return value, at


@helper
def _field(text: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """A number or a month's name: its value, its length or `_NAMED`, and its end."""
    value, end = _digits(text, at, stop)
    if end > at:
        return value, end - at, end
    for month in range(12):
        end = at
        while end - at < 9 and _at(text, end, stop) == _MONTH_NAMES[9 * month + end - at] != _SPACE:
            end += 1
        if end - at >= 3:
            return month + 1, _NAMED, end
    return 0, 0, at


@helper
def _has_word(text: Bytes, at: int, stop: int, word: int, length: int) -> Any:
    lowered = (load_word(text, at) | np.uint64(0x202020)) & np.uint64((1 << 8 * length) - 1)
    return at + length <= stop and lowered == np.uint64(word)


@helper
def _hour(text: Bytes, at: int, stop: int) -> int:
    """Of all that follows a date; -1 if that is not a time."""
    if at == stop:
        return 0
    at += int(_at(text, at, stop) == _COMMA)
    if _at(text, at, stop) != _SPACE and _at(text, at, stop) != _T:
        return -1
    hour, end = _digits(text, at + 1, stop)
    if end == at + 1 or _at(text, end, stop) != _COLON:
        return -1
    for _ in range(2):
        if _at(text, end, stop) == _COLON:
            value, at = _digits(text, end + 1, stop)
            if at != end + 3 or value > 60:
                return -1
            end = at
    if _at(text, end, stop) == _POINT or _at(text, end, stop) == _COMMA:
        end = _digits(text, end + 1, stop)[1]
    end += int(_at(text, end, stop) == _SPACE)
    if _has_word(text, end, stop, _AM, 2) or _has_word(text, end, stop, _PM, 2):
        hour, end = hour % 12 + 12 * int(_at(text, end, stop) != _A), end + 2
    if _at(text, end, stop) == _PLUS or _at(text, end, stop) == _DASH:
        end = _digits(text, end + 1, stop)[1]
        if _at(text, end, stop) == _COLON:
            end = _digits(text, end + 1, stop)[1]
    elif _has_word(text, end, stop, _UTC, 3) or _has_word(text, end, stop, _GMT, 3):
        end += 3
    else:
        end += int(_at(text, end, stop) == _Z)
    return hour if end == stop and hour < 24 else -1


@helper
def _packed(year: int, month: int, day: int, hour: int) -> int:
    """0 if there is no such date."""
    leap = int(year % 4 == 0 and (year % 100 != 0 or year % 400 == 0))
    if not 1 <= month <= 12 or hour < 0 or year < 1:
        return 0
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + leap * (month == 2):
        return 0
    past = year - 1
    days = 365 * past + past // 4 - past // 100 + past // 400 + _DAYS_BEFORE[month - 1] + day - 1
    return int(((month * 100 + day) * 100 + (days + leap * (month > 2)) % 7) * 100 + hour)


@helper
def read_date(text: Bytes, at: int, stop: int, month_first: bool) -> tuple[int, int]:
    """The cell's class, and its packed date. `month_first` settles a doubtful one."""
    first, first_length, at = _field(text, at, stop)
    mark = _at(text, at, stop)
    if not first_length or not (
        mark == _DASH or mark == _SLASH or mark == _POINT or mark == _SPACE
    ):
        return TEXT, 0
    second, second_length, at = _field(text, at + 1, stop)
    named = first_length == _NAMED or second_length == _NAMED
    at += int(named and _at(text, at, stop) == _COMMA)
    if not second_length or _at(text, at, stop) != mark or (mark == _SPACE and not named):
        return TEXT, 0
    third, third_length, at = _field(text, at + 1, stop)
    hour, found, packed = _hour(text, at, stop), DATE, 0
    if first_length == 4 and 1 <= third_length <= 2:
        packed = _packed(first, second, third, hour)
    elif third_length == 4 or (third_length == 2 and (named or mark == _SLASH)):
        year = third if third_length == 4 else third + (1900 if third > 68 else 2000)
        by_day = _packed(year, second, first, hour) if first_length != _NAMED else 0
        by_month = _packed(year, first, second, hour) if second_length != _NAMED else 0
        by_month = 0 if mark == _POINT else by_month
        packed = by_month if by_month and (month_first or not by_day) else by_day
        if not named and mark != _POINT and by_day != by_month:
            found = DOUBTFUL_DATE if by_day and by_month else DAY_FIRST if by_day else MONTH_FIRST
    return (found if packed else TEXT), packed
