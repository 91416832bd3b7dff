"""A hash table that numbers 64-bit keys 0, 1, 2, ... in order of first appearance.

An open-addressed slot is one word: a 32-bit hash of the key, and its number plus one. Zero is an
empty slot, so every key is valid. The hash is one to one below 2^32; while all keys are that small
they are kept as uint32, and a lookup reads nothing but its slot.
"""

from typing import Any

import numpy as np

from aangel.base.arrays import I64, U32, U64, Array, Ids
from aangel.base.errors import InputError
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel

ABSENT = 2**32 - 1
MAX_KEYS = 2**31
_AHEAD = 40
_ONE, _HALF, _LOW_HALF = np.uint64(1), np.uint64(32), np.uint64(2**32 - 1)


def narrowest(keys: Array) -> np.dtype[Any]:
    """The smaller of uint32 and uint64 that holds these unsigned keys."""
    wide = keys.itemsize == 8 and len(keys) and keys.max() >> _HALF
    return np.dtype(np.uint64 if wide else np.uint32)


@helper
def _hash(key: Any) -> Any:
    """Fibonacci hashing, after folding in the high half, where field numbers often are."""
    folded = np.uint64(key) ^ ((np.uint64(key) >> _HALF) * np.uint64(0x9E3779B97F4A7C15) >> _HALF)
    return folded * np.uint64(0x9E3779B1) & _LOW_HALF


@helper
def _home(hashed: Any, table: U64) -> Any:
    return hashed * np.uint64(len(table)) >> _HALF


@helper
def _next(slot: Any, table: U64) -> Any:
    return slot + _ONE if slot + _ONE < np.uint64(len(table)) else np.uint64(0)


@helper
def _probe(wanted: Ids, at: int, table: U64, keys: Ids) -> tuple[Any, Any, Any]:
    """For `wanted[at]`: its slot or the empty one where it belongs, what that holds, its hash."""
    prefetch(table, _home(_hash(wanted[np.uint64(min(at + _AHEAD, len(wanted) - 1))]), table))
    key = wanted[np.uint64(at)]
    hashed = _hash(key)
    slot = _home(hashed, table)
    while True:
        held = table[slot]
        # One branch that is rarely taken, in place of two that cannot be predicted.
        settled = min((held >> _HALF) ^ hashed, held) == 0
        if settled and (keys.itemsize == 4 or not held or keys[(held & _LOW_HALF) - _ONE] == key):
            return slot, held, hashed
        slot = _next(slot, table)


@kernel
def _add(wanted: Ids, first: int, table: U64, keys: Ids, size: I64, numbers: U32) -> int:
    """Returns where it stopped, which is early if `keys` filled up."""
    count, at = np.uint64(size[0]), first
    while at < len(wanted) and count < np.uint64(len(keys)):
        slot, held, hashed = _probe(wanted, at, table, keys)
        keys[count] = wanted[np.uint64(at)]
        count += np.uint64(held == 0)
        held = held if held else hashed << _HALF | count
        table[slot], numbers[np.uint64(at)] = held, held - _ONE
        at += 1
    size[0] = count
    return at


@kernel
def _find(wanted: Ids, table: U64, keys: Ids, numbers: U32) -> None:
    for at in range(len(wanted)):
        numbers[at] = _probe(wanted, at, table, keys)[1] - _ONE


@kernel
def _rehash(old: U64, table: U64) -> None:
    """Spoils `old`. Homes keep their order at any size, so both tables are walked in order."""
    count = 0
    for held in old:
        old[count] = held
        count += held != 0
    for held in old[:count]:
        slot = _home(held >> _HALF, table)
        while table[slot]:
            slot = _next(slot, table)
        table[slot] = held


class KeyMap:
    """Keys come as uint32 or uint64 arrays. Any number of threads may `find` at once."""

    def __init__(self, capacity: int = 16, load: float = 0.6) -> None:
        self._load = load
        self.expected = 0
        """A guess at the final number of keys. A good one saves growing step by step."""
        self._size = np.zeros(1, np.int64)
        self._keys: Array = np.empty(0, np.uint32)
        self._table: U64 = np.empty(0, np.uint64)
        self._resize(capacity + 1)

    def __len__(self) -> int:
        return int(self._size[0])

    @property
    def keys(self) -> Array:
        """The keys, by number."""
        return self._keys[: len(self)]

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self._table.nbytes

    def add(self, keys: Array, out: U32 | None = None) -> U32:
        """The number of each key; new keys get the next ones."""
        if keys.itemsize > self._keys.itemsize:
            self._keys = self._keys.astype(narrowest(keys), copy=False)
        keys, at = keys.astype(self._keys.dtype, copy=False), 0
        numbers = np.empty(len(keys), np.uint32) if out is None else out
        if len(numbers) != len(keys):
            raise ValueError(f"{len(keys)} keys do not fit {len(numbers)} numbers")
        while (at := _add(keys, at, self._table, self._keys, self._size, numbers)) < len(keys):
            self._grow()
        return numbers

    def find(self, keys: Array) -> U32:
        """The number of each key, or `ABSENT`."""
        numbers = np.empty(len(keys), np.uint32)
        _find(keys.astype(self._keys.dtype, copy=False), self._table, self._keys, numbers)
        if keys.itemsize > self._keys.itemsize:
            numbers[keys > _LOW_HALF] = ABSENT
        return numbers

    def clear(self) -> None:
        self._size[0] = 0
        self._table.fill(0)

    def _grow(self) -> None:
        count = len(self)
        if count >= MAX_KEYS:
            raise InputError(f"one node can hold {MAX_KEYS:,} keys; use more servers")
        least = 8 * count if count < 1 << 14 else 2 * count
        self._resize(min(max(least, min(self.expected, 16 * count)), MAX_KEYS))

    def _resize(self, capacity: int) -> None:
        keys = np.empty(capacity, self._keys.dtype)
        table = np.zeros(int(capacity / self._load) + 1, np.uint64)
        if len(self):
            keys[: len(self)] = self.keys
            _rehash(self._table, table)
        self._keys, self._table = keys, table
