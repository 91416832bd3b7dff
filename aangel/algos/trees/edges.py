"""Sorts columns of values, and cuts each into bins of about equal numbers of rows.

An entry is one word: its value, in bits that sort as numbers do with NaN last, and then its row.
"""

import math
from typing import Any

import numpy as np

from aangel.base import simd
from aangel.base.arrays import F32, I64, U16, U32, U64, Array, Bytes
from aangel.base.intrinsics import trailing_zeros
from aangel.base.kernel import helper, kernel
from aangel.base.simd import WIDTH

_LONGEST_BY_INSERTION = 48
_SIGN, _NAN = 1 << 31, (1 << 32) - 1


@helper
def ordered_bits(value: Any) -> Any:
    bits = np.int64(np.float32(value).view(np.uint32))
    return _NAN if math.isnan(value) else bits ^ _NAN if bits >= _SIGN else bits | _SIGN


@helper
def value_of(bits: Any) -> Any:
    return np.uint32(bits ^ _SIGN if bits >= _SIGN else bits ^ _NAN).view(np.float32)


@helper
def _bits(words: U64, at: int) -> Any:
    return np.int64(words[np.uint64(at)] >> np.uint64(32))


@helper
def bin_of(edges: F32, first: int, stop: int, value: Any) -> int:
    """Among the edges from `first` to `stop`, which a vector's worth of room must follow.

    No branch depends on the value, and the last steps of the search are taken all at once.
    """
    if math.isnan(value):
        return stop - first + 1
    at, left = first, stop - first
    while left > 4 * WIDTH:
        half = left >> 1
        at, left = at + half * int(edges[np.uint64(at + half - 1)] < value), left - half
    reached = np.uint64(0)
    for some in range(0, left, WIDTH):
        reached |= simd.at_most(simd.splat(value), simd.load(edges, at + some)) << np.uint64(some)
    return at - first + min(left, trailing_zeros(reached))


@kernel
def _spread_and_sort_short(
    numbers: U32, rows: U32, values: F32, places: I64, starts: I64, words: U64
) -> None:
    for entry in range(len(numbers)):
        word = np.uint64(ordered_bits(values[entry])) << np.uint64(32) | np.uint64(rows[entry])
        words[np.uint64(places[numbers[entry]])] = word
        places[numbers[entry]] += 1
    for column in range(len(starts) - 1):
        own = words[starts[column] : starts[column + 1]]
        for at in range(1, len(own) if len(own) <= _LONGEST_BY_INSERTION else 0):
            word, place = own[at], at
            while place and own[place - 1] > word:
                own[place], place = own[place - 1], place - 1
            own[place] = word


def sort_columns(numbers: U32, rows: U32, values: F32, places: I64, starts: I64) -> U64:
    """`places` has the start of each column by its number, and `starts` in their final order."""
    words = np.empty(len(numbers), np.uint64)
    _spread_and_sort_short(numbers, rows, values, places, starts, words)
    long = np.flatnonzero(np.diff(starts) > _LONGEST_BY_INSERTION)
    for start, stop in zip(starts[long].tolist(), starts[long + 1].tolist(), strict=True):
        words[start:stop].sort()
    return words


@helper
def _between(low: Any, high: Any) -> Any:
    middle = np.float32((np.float64(low) + np.float64(high)) / 2)
    return middle if low <= middle < high else np.float32(low)


@helper
def _cut(words: U64, has_zero: bool, budget: int, edges: F32, bins: U16) -> int:
    """Returns the number of edges. Zero has a bin to itself, beside the `budget` for the rest."""
    present, distinct = len(words), 0
    while present and _bits(words, present - 1) == _NAN:
        present -= 1
    for at in range(present):
        distinct += at == 0 or _bits(words, at) != _bits(words, at - 1)
    count = at = held = 0
    before, zero_due = np.float32(0), has_zero
    budget -= int(has_zero and present and _bits(words, 0) < _SIGN <= _bits(words, present - 1))
    while at < present:
        stop, value = at + 1, value_of(_bits(words, at))
        while stop < present and _bits(words, stop) == _bits(words, at):
            stop += 1
        if zero_due and value > 0:
            if at:
                edges[count], count = _between(before, np.float32(0)), count + 1
            edges[count] = _between(np.float32(0), value)
            count = count + 1
            held = 0
            zero_due = False
        elif at and budget > 1:
            # A bin ends where that brings it closest to its share of the rows that are left.
            is_full = (2 * held + stop - at) * budget > 2 * (present - at + held)
            if is_full or distinct < budget:
                edges[count] = _between(before, value)
                count = count + 1
                held = 0
                budget = budget - 1
        for entry in range(at, stop):
            bins[np.uint64(entry)] = count
        before, held, at, distinct = value, held + stop - at, stop, distinct - 1
    if zero_due and present:
        edges[count], count = _between(before, np.float32(0)), count + 1
    for entry in range(present, len(words)):
        bins[entry] = count + 1
    return count


@kernel
def _cut_all(
    words: U64,
    starts: I64,
    height: int,
    max_bin: int,
    is_category: Bytes,
    edge_starts: I64,
    edges: F32,
    bins: U16,
) -> None:
    edge_starts[0] = 0
    for column in range(len(starts) - 1):
        own, room = slice(starts[column], starts[column + 1]), edges[edge_starts[column] :]
        has_zero = is_category[column] != 0 or len(words[own]) < height
        budget = len(words) + 1 if is_category[column] else max_bin - int(has_zero)
        edge_starts[column + 1] = edge_starts[column] + _cut(
            words[own], has_zero, budget, room, bins[own]
        )


def cut_columns(
    words: U64, starts: I64, height: int, max_bin: int, is_category: Array
) -> tuple[U32, U16, I64, F32]:
    """Each entry's row and bin, where each column's edges start, and the edges."""
    edge_starts, bins = np.empty_like(starts), np.empty(len(words), np.uint16)
    edges = np.empty(len(words) + len(starts), np.float32)
    _cut_all(words, starts, height, max_bin, is_category.view(np.uint8), edge_starts, edges, bins)
    return words.astype(np.uint32), bins, edge_starts, edges[: edge_starts[-1]].copy()
