"""A server's keys, and the key lists that lanes registered with it.

Sparse tables that share a keyspace keep a key's row at the same slot, so one registration serves
them all. Whatever a peer sends is checked on arrival, before a kernel sees it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import U32, Arena, Array
from aangel.base.errors import JobError
from aangel.base.keymap import KeyMap
from aangel.ps.gate import Gate, Work


def checked(array: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    if isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == shape:
        return array
    came = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
    raise JobError(f"expected an array of {np.dtype(dtype)} {shape}; got {came}")


def checked_keys(keys: Any) -> Array:
    narrow = getattr(keys, "itemsize", None) == 4
    return checked(keys, np.uint32 if narrow else np.uint64, (np.size(keys),))


class Selection(NamedTuple):
    """Some rows of a sparse table."""

    size: int
    slots: Callable[[], U32]
    """Call this inside the gate."""
    registered: bool = True


class Keyspace:
    """One job's view. Jobs that share tables share the gate and the keys, but not their lists."""

    def __init__(self, gate: Gate, known: KeyMap) -> None:
        self.gate, self.known = gate, known
        self._lists: dict[tuple[int, int], Selection] = {}
        self._arena = Arena()

    def register(
        self, lane: int, number: int | None, keys: Any, lists_to_come: int, transient: bool = False
    ) -> None:
        """Give the keys slots and, unless `number` is None, remember those as a list."""
        allocate = np.empty if number is None or transient else self._arena.take
        slots = allocate(len(checked_keys(keys)), np.uint32)
        if number is not None:
            self._lists[lane, number] = Selection(len(slots), lambda: slots)

        def find_slots() -> None:
            known, before = self.known, len(self.known)
            known.add(keys, slots)
            # Later lists bring no more new keys than this one did, if they are like it.
            known.expected = len(known) + (len(known) - before) * lists_to_come

        self.gate.enter(Work(find_slots, 3 * len(slots), writes=True, asked=False))

    def select(self, lane: int, wanted: Any, create: bool) -> Selection:
        """`wanted` is an array of keys, or the number of a list that the lane registered."""
        if isinstance(wanted, int):
            if (lane, wanted) not in self._lists:
                raise JobError(f"lane {lane} registered no key list {wanted}")
            return self._lists[lane, wanted]
        keys, look_up = checked_keys(wanted), self.known.add if create else self.known.find
        return Selection(len(keys), lambda: look_up(keys), registered=False)
