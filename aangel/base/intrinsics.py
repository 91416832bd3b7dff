"""Machine instructions for kernels. These bodies say what each means; `lowering` emits them."""

from typing import Any

import numpy as np

from aangel.base.arrays import Array, Bytes


def prefetch(array: Array, row: Any) -> None:
    """Start to load `array[row]` into the cache. A row out of range is harmless."""


def load_word(text: Bytes, position: Any) -> Any:
    """The eight bytes from `position`, as a little-endian uint64."""
    return text[position : position + 8].view(np.uint64)[0]


def match_mask(text: Bytes, position: Any, byte: int) -> Any:
    """A uint64 whose bit i says whether `text[position + i]` equals `byte`."""
    matches = text[position : position + 64] == byte
    return np.packbits(matches, bitorder="little").view(np.uint64)[0]


def trailing_zeros(word: Any) -> int:
    """The number of zero bits below the lowest one of a uint64; 64 if it has none."""
    return (int(word) & -int(word)).bit_length() - 1 if word else 64


def count_ones(word: Any) -> int:
    return int(word).bit_count()


def multiply_add(factor: float, other: float, addend: float) -> float:
    """`factor * other + addend`, rounded once."""
    from fractions import Fraction

    return float(Fraction(factor) * Fraction(other) + Fraction(addend))
