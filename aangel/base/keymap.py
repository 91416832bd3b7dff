"""A hash table that numbers 64-bit keys 0, 1, 2, ... in order of first appearance.

Keys lie in one array, in that order. The open-addressed slots hold only a key's number plus one,
so zero is an empty slot and every 64-bit value is a valid key.
"""

from typing import Any

import numpy as np

from aangel.base.arrays import U32, U64, Ids, grown
from aangel.base.errors import InputError
from aangel.base.intrinsics import prefetch, trailing_zeros
from aangel.base.kernel import helper, kernel

ABSENT = 2**32 - 1
MAX_KEYS = 2**31
_BATCH = 1 << 16  # Room is made per batch, so that memory follows the distinct keys.
_AHEAD = 24


@helper
def home_slot(key: Any, slots: U32) -> Any:
    """Fibonacci hashing, after folding in the high half, where field numbers often are."""
    mixed = (key ^ (key >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return mixed >> np.uint64(64 - trailing_zeros(np.uint64(len(slots))))


@helper
def _probe(key: Any, slots: U32, keys: U64) -> Any:
    """The slot that holds `key`, or the empty one where it belongs."""
    slot = home_slot(key, slots)
    while True:
        held = slots[slot]
        # One branch that is rarely taken, in place of two that cannot be predicted.
        if min(keys[held] ^ key, np.uint64(held)) == 0:
            return slot
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)


@helper
def number_key(key: Any, slots: U32, keys: U64, count: int) -> tuple[Any, int]:
    """The key's number, and the new count of keys. The caller has made room for one more."""
    slot = _probe(key, slots, keys)
    held = slots[slot]
    keys[np.uint64(count + 1)] = key
    count += held == 0
    held = held if held else np.uint32(count)
    slots[slot] = held
    return np.uint32(held - 1), count


@helper
def _look_ahead(wanted: Ids, at: int, slots: U32, keys: U64) -> None:
    if at + 2 * _AHEAD < len(wanted):
        prefetch(slots, home_slot(np.uint64(wanted[at + 2 * _AHEAD]), slots))
        prefetch(keys, slots[home_slot(np.uint64(wanted[at + _AHEAD]), slots)])


@kernel
def _add(wanted: U64, slots: U32, keys: U64, count: int, numbers: U32) -> int:
    for at in range(len(wanted)):
        _look_ahead(wanted, at, slots, keys)
        numbers[at], count = number_key(wanted[at], slots, keys, count)
    return count


@kernel
def _find(wanted: U64, slots: U32, keys: U64, numbers: U32) -> None:
    for at in range(len(wanted)):
        _look_ahead(wanted, at, slots, keys)
        numbers[at] = slots[_probe(wanted[at], slots, keys)] - 1


@kernel
def _rehash(slots: U32, keys: U64, count: int) -> None:
    for held in range(1, count + 1):
        prefetch(slots, home_slot(keys[min(held + _AHEAD, count)], slots))
        slot = home_slot(keys[held], slots)
        while slots[slot]:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        slots[slot] = held


class KeyMap:
    def __init__(self) -> None:
        self.count = 0
        self.slots: U32 = np.zeros(16, np.uint32)
        self.stored: U64 = np.zeros(16, np.uint64)  # Entry 0 belongs to the empty slots.

    def __len__(self) -> int:
        return self.count

    @property
    def keys(self) -> U64:
        """The keys, by number."""
        return self.stored[1 : self.count + 1]

    def add(self, keys: U64) -> U32:
        """The number of each key; new keys get the next ones."""
        numbers = np.empty(len(keys), np.uint32)
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            self.reserve(self.count + len(batch))
            self.count = _add(batch, self.slots, self.stored, self.count, numbers[start:])
        return numbers

    def find(self, keys: U64) -> U32:
        """The number of each key, or `ABSENT`."""
        numbers = np.empty(len(keys), np.uint32)
        _find(keys, self.slots, self.stored, numbers)
        return numbers

    def reserve(self, count: int, sparsely: bool = True) -> None:
        """Make room for `count` keys in all. Sparsely, at least half the slots stay empty."""
        if count > MAX_KEYS:
            raise InputError(f"one node can hold {MAX_KEYS:,} keys; use more workers and servers")
        self.stored = grown(self.stored, count + 2)
        least = 2 * count if sparsely else count + count // 8 + 1
        if least > len(self.slots):
            self.slots = np.zeros(1 << (least << sparsely).bit_length(), np.uint32)
            _rehash(self.slots, self.stored, self.count)

    def clear(self) -> None:
        self.count = 0
        self.slots.fill(0)
