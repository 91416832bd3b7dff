"""Tables, as a lane sees them. Rows start at zero, and pushes add to them."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aangel.base import scatter
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.names import import_name
from aangel.ps.client import Client
from aangel.ps.index import Index, Share, as_keys, split_keys
from aangel.ps.keyspace import checked
from aangel.ps.partition import DenseSpec, SparseSpec, dense_holders, dense_pieces
from aangel.ps.pull import Pull

_MESSAGE_BYTES = 4096  # Charged per message, so that a flood of tiny ones is bounded too.
_RECEIPTS_PER_BUDGET = 8


class _Table:
    def __init__(self, client: Client, spec: SparseSpec | DenseSpec, holders: int) -> None:
        self.name, self._dtype = spec.name, np.dtype(spec.dtype)
        self._client, self._holders = client, client.servers[:holders]
        self._unconfirmed_bytes = 0

    async def clock(self) -> None:
        """End this lane's current clock on this table."""
        await self._send([(None, None, 0)] * len(self._holders), clock=True)

    async def _send(self, parts: list[tuple[Any, Any, int]], clock: bool) -> None:
        """`parts` has the rows, the change and its size in bytes for each holder."""
        client = self._client
        # Asked for first, so that it waits for no lane to end the clock that this one is in.
        confirm = self._unconfirmed_bytes * _RECEIPTS_PER_BUDGET > client.push_budget_bytes
        if confirm:
            receipts = [holder.call("receipt", client.lane, self.name) for holder in self._holders]
            client.expect(receipts, self._unconfirmed_bytes)
            self._unconfirmed_bytes = 0
        for holder, (wanted, change, size) in zip(self._holders, parts, strict=True):
            if size or clock:
                holder.post("push", client.lane, self.name, wanted, change if size else None, clock)
                self._unconfirmed_bytes += size + _MESSAGE_BYTES
        if confirm:
            await client.settle()

    def _rows(self, change: ArrayLike, shape: tuple[int, int], copy: bool) -> Array:
        rows = np.asarray(change)
        if rows.shape == shape and rows.dtype == self._dtype:
            return rows.copy() if copy else np.ascontiguousarray(rows)
        if rows.shape != shape and not (1 in shape and rows.shape == (shape[0] * shape[1],)):
            raise InputError(f"a push to {self.name} needs shape {shape}; got {rows.shape}")
        if rows.dtype.kind not in "biu" + self._dtype.kind:
            raise InputError(f"table {self.name} holds {self._dtype}; got {rows.dtype}")
        return rows.astype(self._dtype, "C", copy=copy).reshape(shape)


class SparseTable(_Table):
    """Maps 64-bit keys to rows of `width` values. `keys` is an `Index`, or the keys themselves."""

    def __init__(self, client: Client, spec: SparseSpec) -> None:
        super().__init__(client, spec, len(client.servers))
        self.spec = spec

    def stream(self, keys: Index | ArrayLike) -> Pull:
        """Start a pull, whose rows can be used as they arrive."""
        keys = self._checked(keys)
        return Pull(self._client, self.spec, self._shares(keys), len(keys))

    async def pull(self, keys: Index | ArrayLike) -> Array:
        keys, client = self._checked(keys), self._client
        shares, shape = self._shares(keys), (len(keys), self.spec.width)
        size = shape[0] * shape[1] * self._dtype.itemsize
        if len(shares) > 1 or not 0 < size <= client.servers[0].link.chunk_bytes:
            return await Pull(client, self.spec, shares, shape[0]).complete()
        rows = await client.servers[0].call("pull", client.lane, self.name, (shares[0].wanted, 0))
        return checked(rows, self._dtype, shape)

    async def push(
        self, keys: Index | ArrayLike, change: ArrayLike, *, clock: bool = False, copy: bool = True
    ) -> None:
        """Queue a change, and with `clock` end the clock. `copy=False` gives the array away."""
        keys, alone = self._checked(keys), len(self._holders) == 1
        rows = self._rows(change, (len(keys), self.spec.width), copy and alone)
        parts = [
            (wanted, part := rows if at is None else scatter.gather(rows, at), part.nbytes)
            for at, wanted in self._shares(keys)
        ]
        await self._send(parts, clock)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call a module-level function on every server, and return what each returned.

        It gets the server's `Part` of this table, then of any tables that lead `arguments`, then
        the other arguments. It runs alone, when a pull of this table would.
        """
        names = [self.name, *(each.name for each in arguments if isinstance(each, _Table))]
        return await run_on_servers(self._client, function, names, arguments[len(names) - 1 :])

    def _checked(self, keys: Index | ArrayLike) -> Index | Array:
        if not isinstance(keys, Index):
            return as_keys(keys)
        if keys.keyspace != self.spec.keyspace or keys.client is not self._client:
            raise InputError(
                f"{self.name} needs this lane's index of keyspace {self.spec.keyspace}"
            )
        return keys

    def _shares(self, keys: Index | Array) -> list[Share]:
        return keys.shares() if isinstance(keys, Index) else split_keys(keys, len(self._holders))


class DenseTable(_Table):
    """A matrix, cut into tiles by rows and by columns."""

    def __init__(self, client: Client, spec: DenseSpec) -> None:
        super().__init__(client, spec, dense_holders(spec, len(client.servers)))
        self.spec = spec

    async def pull(
        self, start: int = 0, stop: int | None = None, out: Array | None = None
    ) -> Array:
        """Rows `start` to `stop`, received straight into `out` if it is given."""
        stop = self.spec.rows if stop is None else stop
        shape = (max(0, stop - start), self.spec.columns)
        values = np.empty(shape, self._dtype) if out is None else out
        if values.shape != shape or values.dtype != self._dtype:
            raise InputError(
                f"out must be {self._dtype} {shape}; got {values.dtype} {values.shape}"
            )
        calls = [
            connection.call(
                "pull",
                *(self._client.lane, self.name, (start, stop)),
                on_chunk=functools.partial(_land, iter(places)),
                into=deque(places),
            )
            for connection, places in zip(
                self._client.servers, self._cut(values, start), strict=False
            )
            if places
        ]
        for call in calls:
            await call
        return values

    async def push(
        self, change: ArrayLike, start: int = 0, *, clock: bool = False, copy: bool = True
    ) -> None:
        """Queue a change to the rows from `start`; otherwise like `SparseTable.push`."""
        count = max(1, np.size(change) // self.spec.columns)
        rows = self._rows(change, (count, self.spec.columns), copy)
        parts = [
            ((start, start + count), views, sum(view.nbytes for view in views))
            for views in self._cut(rows, start)
        ]
        await self._send(parts, clock)

    def _cut(self, rows: Array, start: int) -> list[list[Array]]:
        """For each server, views of the parts of `rows` that it holds."""
        span, servers = (start, start + len(rows)), len(self._client.servers)
        return [
            [rows[at.rows, at.columns] for at in dense_pieces(self.spec, *span, server, servers)]
            for server in range(len(self._holders))
        ]


async def run_on_servers(
    client: Client, function: Callable[..., Any], tables: list[str], arguments: tuple[Any, ...]
) -> list[Any]:
    return await client.call_all("run", client.lane, import_name(function), tables, arguments)


def _land(places: Iterator[Array], chunk: Array) -> None:
    place = next(places)
    if chunk is not place:
        place[...] = chunk
