"""A server's half of the dimension index: its keys, and the key lists that lanes registered.

Sparse tables that share a keyspace keep a key's row at the same slot, so one registration serves
them all. Whatever a peer sends is checked on arrival, before a kernel sees it.
"""

from collections import defaultdict
from typing import Any, Protocol

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import U32, U64, Array, grown
from aangel.base.errors import JobError
from aangel.base.keymap import KeyMap
from aangel.ps.gate import Gate, Work


def checked(array: Any, dtype: Any, shape: tuple[int, ...] | None = None) -> Array:
    """`array`, if it has this dtype and shape; with no shape, any vector will do."""
    if isinstance(array, np.ndarray) and array.dtype == dtype:
        if array.shape == shape or (shape is None and array.ndim == 1):
            return array
    came = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
    raise JobError(f"expected an array of {np.dtype(dtype)} {shape or '(n,)'}; got {came}")


class Selection(Protocol):
    """Some rows of a sparse table."""

    size: int

    def slots(self, create: bool) -> U32:
        """Their slots. Call this inside the gate."""


class _Listed:
    def __init__(self, known: KeyMap, keys: U64) -> None:
        self._known, self._keys = known, keys
        self.size = len(keys)

    def slots(self, create: bool) -> U32:
        return self._known.add(self._keys) if create else self._known.find(self._keys)


class _KeyList:
    def __init__(self) -> None:
        self.size = 0
        self.slots = np.zeros((0, 1), np.int32)  # The same bits as uint32, in a dtype that gathers.
        self.subsets: dict[int, Selection] = {}


class _Registered:
    def __init__(self, key_list: _KeyList, positions: U32 | int) -> None:
        self._key_list = key_list
        self.size = positions if isinstance(positions, int) else len(positions)
        self._state: tuple[bool, Any] = (False, positions)  # One value: readers run side by side.

    def slots(self, create: bool) -> U32:
        resolved, numbers = self._state
        if not resolved:
            slots = self._key_list.slots
            found = slots[:numbers] if isinstance(numbers, int) else scatter.gather(slots, numbers)
            self._state = (True, found.view(np.uint32).ravel())
        result: U32 = self._state[1]
        return result


class Keyspace:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.known = KeyMap()
        self._lists: dict[tuple[int, int], _KeyList] = defaultdict(_KeyList)

    def register(self, lane: int, index: int, keys: Any) -> None:
        """Append keys to a lane's list."""
        key_list, keys = self._lists[lane, index], checked(keys, np.uint64)
        start = key_list.size
        key_list.size = stop = start + len(keys)

        def number() -> None:
            key_list.slots = grown(key_list.slots, stop)
            key_list.slots[start:stop, 0] = self.known.add(keys).view(np.int32)

        self.gate.enter(Work(number, 4 * len(keys), writes=True))

    def select(self, lane: int, wanted: Any) -> Selection:
        """`wanted` is an array of keys, or (index, subset number, positions).

        Positions are an array, or n for the list's first n keys, or None for a subset that was
        sent before. A subset is remembered unless its number is None.
        """
        if isinstance(wanted, np.ndarray):
            return _Listed(self.known, checked(wanted, np.uint64))
        index, subset, positions = wanted
        key_list = self._lists[lane, index]
        if positions is None:
            return key_list.subsets[subset]
        if isinstance(positions, int):
            reach = positions
        else:
            reach = int(checked(positions, np.uint32).max()) + 1 if len(positions) else 0
        if not 0 <= reach <= key_list.size:
            raise JobError(f"lane {lane} registered {key_list.size} keys but asked for {reach}")
        selection = _Registered(key_list, positions)
        if subset is not None:
            key_list.subsets[subset] = selection
        return selection
