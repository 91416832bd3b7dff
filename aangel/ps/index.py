"""The dimension index: a list of keys that travels once, so that values can travel without keys."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import U32, Array
from aangel.base.errors import InputError
from aangel.base.keymap import narrowest
from aangel.ps.client import Client
from aangel.ps.partition import places_by_server


class Share(NamedTuple):
    """The rows of a pull or push that one server holds."""

    places: U32 | None
    """Where they are among all the rows; None if they are all the rows."""
    wanted: Array | int
    """Their keys, or the number under which the server remembers those."""


def as_keys(keys: Any, copy: bool = True) -> Array:
    """As uint32 if that will do and otherwise as uint64."""
    array = np.asarray(keys)
    if array.ndim == 1 and array.dtype.kind in "fO" and all(map(_is_key, keys)):
        array = np.array(keys, np.uint64)  # numpy takes a mix of small and huge ints for floats.
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"keys must be a vector of integers; got {array.dtype} {array.shape}")
    if array.dtype.kind == "i" and array.size and array.min() < 0:
        raise InputError(f"keys must be from 0 to 2^64 - 1; got {array.min()}")
    return array.astype(narrowest(array.view(f"u{array.itemsize}")), "C", copy=copy)


def _is_key(key: Any) -> bool:
    return isinstance(key, int) and 0 <= key < 2**64


def split_keys(keys: Array, servers: int) -> list[Share]:
    if servers == 1:
        return [Share(None, keys)]
    return [Share(places, keys.take(places)) for places in places_by_server(keys, servers)]


class Index:
    """Keys in a fixed order. Making one only computes, so it may be done on a thread."""

    def __init__(self, client: Client, keyspace: str, keys: Array, transient: bool = False) -> None:
        """The servers forget a `transient` one once it is let go of."""
        self.client, self.keyspace, self.keys = client, keyspace, keys
        self._shares = [] if transient else split_keys(keys, len(client.servers))
        self._registered_in, self._transient = -1, transient

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def transient_like(self) -> Callable[[Array], Index]:
        """Makes this index again from its keys, and does not keep this one alive."""
        return functools.partial(Index, self.client, self.keyspace, transient=True)

    def register(self, lists_to_come: int = 0) -> None:
        """Send the keys now. Past the lane's budget, they go again with every message.

        The first pull or push does this. `lists_to_come` guesses how many like this one all lanes
        will still send, so that the servers' tables grow in few steps.
        """
        client, size = self.client, 4 * len(self)
        if self._registered_in == client.generation:
            return
        if self._registered_in >= 0 or not self._shares:
            self._shares = split_keys(self.keys, len(client.servers))
        self._registered_in, number = client.generation, None
        if self._transient:
            # Lists go in order, so an old one can be replaced while its pushes are on their way.
            spare = client.spare_index_numbers
            number = spare.pop() if spare else next(client.index_numbers)
            weakref.finalize(self, spare.append, number)
        elif size <= client.index_budget_bytes:
            client.index_budget_bytes -= size
            number = next(client.index_numbers)
        for server, (places, keys) in enumerate(self._shares):
            request = (client.lane, self.keyspace, number, keys, lists_to_come, self._transient)
            client.servers[server].post("register", *request)
            self._shares[server] = Share(places, keys if number is None else number)

    def shares(self) -> list[Share]:
        if self._registered_in != self.client.generation:
            self.register()
        return self._shares
