"""Random choices that are functions of a seed and a number, so that all lanes make the same."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import I64, U32, U64, Array, Bytes
from aangel.base.hashing import random_word
from aangel.base.kernel import helper, kernel

SAMPLE, TREES = range(2)
"""What a seed is for."""
_MOST_DRAWS = 12


def derived(seed: Any, first: int, count: int = 1) -> I64:
    """A seed for each of so many numbers."""
    seeds = np.empty(count, np.int64)
    _derive(seed, first, seeds)
    return seeds


@kernel
def _derive(seed: int, first: int, seeds: I64) -> None:
    for at in range(len(seeds)):
        seeds[at] = random_word(seed, first + at)


def draw_limits(share: float, with_replacement: bool) -> U64:
    """A row is drawn once for each of these that its word is below. With replacement that count is
    Poisson, which needs no word of the other rows (Oza and Russell, 2001)."""
    chances = [
        math.exp(-share) * share**count / math.factorial(count) for count in range(_MOST_DRAWS)
    ]
    tails = 1 - np.cumsum(chances) if with_replacement else np.array([share])
    return np.asarray(tails.clip(0, 1) * 2.0**53).astype(np.uint64)


@helper
def times_drawn(seed: Any, number: Any, limits: U64) -> int:
    word, times = random_word(seed, number) >> np.uint64(11), 0
    for limit in limits:
        times += word < limit
    return times


@kernel
def _draw_rows(seed: int, numbers: I64, limits: U64, times: Bytes) -> None:
    for row in range(len(numbers)):
        times[row] = times_drawn(seed, numbers[row], limits)


def drawn_rows(seed: Any, numbers: I64, limits: U64) -> Array:
    """How often each of the rows with these numbers is drawn."""
    times = np.empty(len(numbers), np.uint8)
    _draw_rows(int(seed), numbers, limits, times)
    return times


@helper
def _swap(pool: U32, seed: int, place: int) -> None:
    offset = (random_word(seed, place) >> np.uint64(32)) * np.uint64(
        len(pool) - place
    ) >> np.uint64(32)
    other = place + np.int64(offset)
    pool[place], pool[other] = pool[other], pool[place]


@helper
def draw_features(seed: int, first: int, stop: int, pool: U32, drawn: U32) -> None:
    """The places `first` to `stop` of the seed's shuffle. `pool` is left as it was."""
    for place in range(stop):
        _swap(pool, seed, place)
    for place in range(first, stop):
        drawn[place - first] = pool[place]
    for place in range(stop - 1, -1, -1):
        _swap(pool, seed, place)
