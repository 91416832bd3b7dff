"""Numbers from ASCII, eight digits at a time. The text must end in padding that is not a digit."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import Bytes
from aangel.base.intrinsics import load_word, multiply_add, trailing_zeros
from aangel.base.kernel import helper

_POWERS = np.array([float(f"1e{exponent}") for exponent in range(309)])
_WHOLE_POWERS = np.array([10**exponent for exponent in range(9)], np.uint64)
_ZERO, _PLUS, _MINUS, _POINT, _E = b"0+-.e"
_EXACT_POWERS = 22
FLOAT32_LIMIT = 2.0**128 - 2.0**103
"""From here a value rounds to infinity."""
_LOWER_CASE = 0x20
_NAN = int.from_bytes(b"nan", "little")


@helper
def is_digit(byte: Any) -> Any:
    return np.uint8(byte - _ZERO) < 10


@helper
def _digit_values(text: Bytes, at: int) -> Any:
    return load_word(text, at) ^ np.uint64(0x3030303030303030)


@helper
def _non_digits(digits: Any) -> Any:
    return ((digits + np.uint64(0x7676767676767676)) | digits) & np.uint64(0x8080808080808080)


@helper
def _combine(digits: Any) -> Any:
    """Neighbours combine into numbers of two digits, then four, then eight."""
    pairs = (digits * np.uint64(10 * 2**8 + 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    fours = (pairs * np.uint64(100 * 2**16 + 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return fours * np.uint64(10000 * 2**32 + 1) >> np.uint64(32)


@helper
def _digit_run(text: Bytes, at: int, most: int) -> tuple[Any, int]:
    """The value and length of up to eight digits, with no branch. The first must be a digit."""
    digits = _digit_values(text, at)
    length = min(trailing_zeros(_non_digits(digits)) >> 3, most)
    return _combine(digits << np.uint64(64 - 8 * length)), length


@helper
def read_short(text: Bytes, at: int, length: int) -> tuple[Any, Any]:
    """Whether the `length` bytes at `at` are one to eight digits, and if so their value."""
    digits = _digit_values(text, at) << np.uint64(-8 * length & 63)
    return (_non_digits(digits) | np.uint64((length - 1) >> 3)) == 0, _combine(digits)


@helper
def byte_at(text: Bytes, at: int) -> Any:
    return text[np.uint64(at)]  # Unsigned, to skip the test for a negative index.


@helper
def read_unsigned(text: Bytes, at: int) -> tuple[Any, int]:
    """The value and end of the digits at `at`. If they overflow 64 bits, the end is a digit."""
    value, length = _digit_run(text, at, 8)
    at += length
    while is_digit(byte_at(text, at)):
        more, length = _digit_run(text, at, 8)
        scale = _WHOLE_POWERS[length]
        if value >= np.uint64(10**11) and value > ~more // scale:
            break
        value = value * scale + more
        at += length
    return value, at


@helper
def _read_mantissa(text: Bytes, at: int, stop: int, mantissa: Any) -> tuple[Any, int, int]:
    """Append digits to `mantissa` while they fit; returns it, the end, and how many were kept."""
    kept = 0
    while at < stop and is_digit(byte_at(text, at)):
        if mantissa < np.uint64(10**11):
            more, length = _digit_run(text, at, stop - at)
        else:
            more, length = np.uint64(byte_at(text, at) - _ZERO), 1
        if mantissa < np.uint64(10**18):
            mantissa = mantissa * _WHOLE_POWERS[length] + more
            kept += length
        at += length
    return mantissa, at, kept


@helper
def _read_sign(text: Bytes, at: int) -> tuple[int, int]:
    byte = byte_at(text, at)
    return (-1 if byte == _MINUS else 1), at + int((byte == _MINUS) | (byte == _PLUS))


@helper
def _scaled_closely(mantissa: Any, exponent: int) -> float:
    """For a mantissa too long for a float, as `repr` writes them: it must not be rounded first."""
    low_bits = mantissa & np.uint64(2047)
    high, low, power = float(mantissa - low_bits), float(low_bits), _POWERS[abs(exponent)]
    if exponent >= 0:
        return multiply_add(high, power, low * power)
    quotient = high / power
    return float(quotient + (multiply_add(-quotient, power, high) + low) / power)


@helper
def read_real(text: Bytes, start: int, stop: int) -> tuple[float, int]:
    """The value and end of a decimal number or `nan`. The end is `start` if there is neither."""
    sign, first = _read_sign(text, start)
    mantissa, at, kept = _read_mantissa(text, first, stop, np.uint64(0))
    digits = at - first
    exponent = digits - kept
    if byte_at(text, at) == _POINT and at < stop:
        mantissa, end, kept = _read_mantissa(text, at + 1, stop, mantissa)
        digits, exponent, at = digits + end - at - 1, exponent - kept, end
    if not digits:
        word = (load_word(text, first) | np.uint64(0x202020)) & np.uint64(0xFFFFFF)
        if word == np.uint64(_NAN) and first + 3 <= stop:
            return math.nan, first + 3
        return 0.0, start
    if byte_at(text, at) | _LOWER_CASE == _E:
        exponent_sign, first = _read_sign(text, at + 1)
        if is_digit(byte_at(text, first)) and first < stop:
            written, at, _ = _read_mantissa(text, first, stop, np.uint64(0))
            exponent += exponent_sign * int(np.int64(min(written, np.uint64(2**40))))
    if mantissa >= np.uint64(2**53) and abs(exponent) <= _EXACT_POWERS:
        return sign * _scaled_closely(mantissa, exponent), at
    value = float(sign) * float(mantissa)
    if exponent >= 0:
        return (value * _POWERS[exponent] if exponent <= 308 else value * 1e308 * 10), at
    if exponent < -308:
        value, exponent = value / 1e308, max(exponent + 308, -308)
    return value / _POWERS[-exponent], at
