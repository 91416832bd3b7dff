"""Lists whose items' arrays stay in memory while there is room, and otherwise go to disk."""

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from aangel.base.arrays import Array
from aangel.base.memory import available_memory, resident_memory
from aangel.base.threads import Compute
from aangel.data.options import StorageOptions
from aangel.data.spill import Spilled, SpillFile
from aangel.ps.index import Index

_SHARE, _SHARE_WHEN_SPILLING = 0.5, 0.25
"""Of the limit, up to which arrays stay in memory. Data that cannot fit usually brings a large
model, and the system's own cache uses whatever that leaves."""
_UNWATCHED_BYTES = 1 << 24
"""Memory is measured once for each so many bytes that are kept."""


class _SpilledIndex(NamedTuple):
    rebuild: Callable[[Array], Index]
    keys: Spilled


class Store:
    """One lane's. `sharing` workers have the same machine."""

    def __init__(self, options: StorageOptions, sharing: int) -> None:
        self.options, self._sharing = options, sharing
        self._homes: dict[int, Spilled | None] = {}
        """By the id of each array that has been stored and still exists; None is memory."""
        self._unwatched = 0 if options.memory_limit else _UNWATCHED_BYTES
        self.spilled_bytes, self._share = 0, _SHARE

    def expect(self, size: float) -> bool:
        """Whether the process is likely to keep this many further bytes in memory."""
        if self.options.storage != "hybrid" or size < self._unwatched:
            return self.options.storage != "disk"
        if not (fits := resident_memory() + size < _SHARE * self._limit):
            self._share = _SHARE_WHEN_SPILLING
        return fits

    def could_hold(self, size: float) -> bool:
        """Like `expect`, but by the limit alone, so that a job which restarts hears the same."""
        if self.options.storage != "hybrid":
            return self.options.storage == "memory"
        return size < _SHARE_WHEN_SPILLING * self._limit

    @property
    def has_room(self) -> bool:
        if self.options.storage != "hybrid":
            return self.options.storage == "memory"
        if self._unwatched <= 0 and resident_memory() < self._share * self._limit:
            self._unwatched = min(_UNWATCHED_BYTES, self._limit >> 8)
        return self._unwatched > 0

    @functools.cached_property
    def _limit(self) -> int:
        return self.options.memory_limit or available_memory() // self._sharing

    def put(self, item: Any, spill: Callable[[Array], Spilled] | None) -> Any:
        """The form in which an item is held. An array that was stored before stays where it is."""
        if isinstance(item, Index):
            keys = self.put(item.keys, spill)
            return item if keys is item.keys else _SpilledIndex(item.transient_like, keys)
        if isinstance(item, tuple):
            return _rebuilt(item, [self.put(part, spill) for part in item])
        if not isinstance(item, np.ndarray) or not item.size:
            return item
        if id(item) not in self._homes:
            self._note(item, spill(item) if spill else None)
            if spill:
                self.spilled_bytes += item.nbytes
            else:
                self._unwatched -= item.nbytes
        return self._homes[id(item)] or item

    def get(self, held: Any) -> Any:
        if isinstance(held, Spilled):
            return self._note(held.open(), held)
        if isinstance(held, _SpilledIndex):
            return held.rebuild(self.get(held.keys))
        return _rebuilt(held, [*map(self.get, held)]) if isinstance(held, tuple) else held

    def _note(self, array: Array, home: Spilled | None) -> Array:
        self._homes[id(array)] = home
        weakref.finalize(array, _forget, weakref.ref(self), id(array)).atexit = False
        return array


def _forget(store: weakref.ref[Store], number: int) -> None:
    if alive := store():
        del alive._homes[number]


def _rebuilt(like: tuple[Any, ...], parts: list[Any]) -> Any:
    return getattr(like, "_make", tuple)(parts)


def _spilled_in(held: Any) -> list[Spilled]:
    if isinstance(held, Spilled):
        return [held]
    return [each for part in held for each in _spilled_in(part)] if isinstance(held, tuple) else []


class Stored[T](Sequence[T]):
    """Items are arrays, indexes and tuples of those, and must not change once they are here.

    Hold an item only while it is in use. Going through the list reads one item ahead.
    """

    def __init__(self, store: Store, compute: Compute) -> None:
        self._store, self._compute = store, compute
        self._held: list[tuple[Any, list[Spilled]]] = []
        self._file: SpillFile | None = None

    def __len__(self) -> int:
        return len(self._held)

    @overload
    def __getitem__(self, place: int) -> T: ...
    @overload
    def __getitem__(self, place: slice) -> list[T]: ...
    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        held, spilled = self._held[place]
        return self._store.get(held) if spilled else held

    def __iter__(self) -> Iterator[T]:
        for place in range(len(self)):
            self.read_ahead((place + 1) % len(self))
            yield self[place]

    def skim(self) -> Iterator[T]:
        """Without reading ahead, for a pass that needs little of each item, such as its labels."""
        return map(self.__getitem__, range(len(self)))

    def read_ahead(self, place: int) -> None:
        for each in self._held[place][1]:
            each.read_ahead()

    @property
    def has_room(self) -> bool:
        """Whether the next item is likely to stay in memory."""
        return self._store.has_room

    def expect(self, size: float) -> bool:
        return self._store.expect(size)

    def could_hold(self, size: float) -> bool:
        return self._store.could_hold(size)

    def in_memory(self, place: int) -> bool:
        return not self._held[place][1]

    def forget(self, place: int) -> None:
        """Let go of an item that will not be read again."""
        self._held[place] = (None, [])

    async def append(self, item: T) -> None:
        self._held.append(await self._put(item))

    async def replace(self, place: int, item: T) -> None:
        self._held[place] = await self._put(item)

    async def _put(self, item: T) -> tuple[Any, list[Spilled]]:
        if self._store.has_room:
            held = self._store.put(item, None)
        else:
            self._file = self._file or SpillFile(self._store.options.spill_folder)
            held = await self._compute(self._store.put, item, self._file.write)
        return held, _spilled_in(held) if self._store.spilled_bytes else []
