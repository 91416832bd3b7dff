"""A lane's half of the dimension index.

The lane numbers the keys in its data once and registers each with its server once. From then on
values travel without keys: a `Subset` names its rows by position in that list the first time, and
by a number afterwards.
"""

import itertools
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import U32, U64, grown
from aangel.base.errors import InputError
from aangel.base.keymap import KeyMap
from aangel.ps.client import Client
from aangel.ps.partition import places_by_server


class Share(NamedTuple):
    """The rows of a pull or push that one server holds."""

    places: U32 | None
    """Where they are among all the rows; None if they are all the rows."""
    wanted: Any
    """How the server is told which they are."""


def as_keys(keys: Any) -> U64:
    array = np.asarray(keys)
    if array.dtype.kind in "fO" and all(isinstance(key, int) and 0 <= key < 2**64 for key in keys):
        array = np.array(keys, np.uint64)  # numpy takes a mix of small and huge ints for floats.
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"keys must be a vector of integers; got {array.dtype} {array.shape}")
    if array.dtype.kind == "i" and array.size and array.min() < 0:
        raise InputError(f"keys must be from 0 to 2^64 - 1; got {array.min()}")
    return np.ascontiguousarray(array, np.uint64)


def split_keys(keys: U64, servers: int) -> list[Share]:
    if servers == 1:
        return [Share(None, keys.copy())]
    return [Share(places, keys.take(places)) for places in places_by_server(keys, servers)]


class Subset:
    """Some keys of an index, in a fixed order."""

    def __init__(self, index: "Index", numbers: U32, shares: list[Share]) -> None:
        self.index = index
        self.numbers = numbers
        """Each key's number in the index."""
        self._shares = shares
        self._remembered = False

    def __len__(self) -> int:
        return len(self.numbers)

    def shares(self) -> list[Share]:
        """For the next message, which must go to every server that has a share."""
        if self._remembered:
            return self._shares
        index, client, subset = self.index, self.index.client, None
        index.register()
        if client.subset_budget_bytes >= self.numbers.nbytes:
            client.subset_budget_bytes -= self.numbers.nbytes
            subset = next(index.subset_numbers)
        spelled = [Share(at, (index.number, subset, positions)) for at, positions in self._shares]
        if subset is not None:
            self._remembered = True
            self._shares = [Share(at, (index.number, subset, None)) for at, _ in self._shares]
        return spelled


class Index:
    def __init__(self, client: Client, keyspace: str, number: int) -> None:
        self.client, self.keyspace, self.number = client, keyspace, number
        self.subset_numbers = itertools.count()
        self._known = KeyMap()
        self._listed = [0] * len(client.servers)
        self._positions = np.zeros((0, 1), np.int32)  # Of each key, in its server's list.
        self._unregistered: deque[tuple[int, U64]] = deque()

    def __len__(self) -> int:
        return len(self._known)

    @property
    def keys(self) -> U64:
        """The keys, by number."""
        return self._known.keys

    def add(self, keys: Any) -> Subset:
        """Number these keys. This only computes, so it may run on a thread, one call at a time."""
        keys, first = as_keys(keys), len(self)
        numbers = self._known.add(keys)
        for server, (places, new) in enumerate(split_keys(self.keys[first:], len(self._listed))):
            start = self._listed[server]
            self._listed[server] += len(new)
            if places is not None:
                self._positions = grown(self._positions, len(self))
                self._positions[first:, 0][places] = np.arange(start, start + len(new))
            if len(new):
                self._unregistered.append((server, new))
        if len(self._listed) == 1:
            return Subset(self, numbers, [Share(None, numbers)])
        positions = scatter.gather(self._positions, numbers).view(np.uint32).ravel()
        shares = [Share(at, positions.take(at)) for at in places_by_server(keys, len(self._listed))]
        return Subset(self, numbers, shares)

    def whole(self) -> Subset:
        """Every key so far, by number. It costs no positions on the wire."""
        servers = len(self._listed)
        places = [None] if servers == 1 else places_by_server(self.keys, servers)
        shares = [Share(*pair) for pair in zip(places, self._listed, strict=True)]
        return Subset(self, np.arange(len(self), dtype=np.uint32), shares)

    def register(self) -> None:
        """Send the servers the keys that they have not been told. Pulls and pushes do this."""
        while self._unregistered:
            server, keys = self._unregistered.popleft()
            arguments = (self.client.lane, self.keyspace, self.number, keys)
            self.client.post(server, keys.nbytes, "register", *arguments)
