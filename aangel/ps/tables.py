"""Sparse and dense tables, as a lane sees them. Rows start at zero."""

import functools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aangel.base import scatter
from aangel.base.arrays import Array
from aangel.base.errors import InputError, JobError
from aangel.ps import functions
from aangel.ps.client import Client, Pending
from aangel.ps.counts import Counts, checked_counts
from aangel.ps.index import Index, Share, as_keys, split_keys
from aangel.ps.keyspace import checked
from aangel.ps.partition import DenseSpec, SparseSpec, dense_holders, dense_pieces
from aangel.ps.pull import Pull
from aangel.ps.table import Manner, Table


class _KeyedTable(Table):
    def __init__(self, client: Client, spec: SparseSpec, manner: Manner) -> None:
        super().__init__(client, spec, len(client.servers), manner)
        self.spec = spec

    def _checked(self, keys: Index | ArrayLike) -> Index | Array:
        if not isinstance(keys, Index):
            return as_keys(keys)
        if keys.keyspace != self.spec.keyspace or keys.client is not self._client:
            raise InputError(
                f"{self.name} needs this lane's index of keyspace {self.spec.keyspace}"
            )
        return keys

    def _shares(self, keys: Index | Array) -> list[Share]:
        return keys.shares() if isinstance(keys, Index) else split_keys(keys, self._holder_count)


class SparseTable(_KeyedTable):
    """Maps 64-bit keys to rows of `width` values. `keys` is an `Index`, or the keys themselves."""

    def stream(self, keys: Index | ArrayLike, ahead: bool = False) -> Pull:
        """Start a pull whose rows can be used as they arrive; `ahead`, for the next clock."""
        keys = self._checked(keys)
        return Pull(self._client, self.spec, self._shares(keys), len(keys), ahead)

    def streams(self, key_lists: Iterable[Index | ArrayLike]) -> Iterator[Pull]:
        """A pull for each of the coming clocks, with the next under way where staleness allows."""
        started: Pull | None = None
        for keys in key_lists:
            if not self.prefetches:
                yield self.stream(keys)
                continue
            current, started = started, self.stream(keys, ahead=started is not None)
            if current:
                yield current
        if started:
            yield started

    async def pull(self, keys: Index | ArrayLike) -> Array:
        keys, client = self._checked(keys), self._client
        shares, shape = self._shares(keys), (len(keys), self.spec.width)
        size = shape[0] * shape[1] * self._dtype.itemsize
        if len(shares) > 1 or not 0 < size <= client.servers[0].link.chunk_bytes:
            return await Pull(client, self.spec, shares, shape[0], False)
        wanted = (shares[0].wanted, 0)
        with client.meter.on_servers:
            rows = await client.servers[0].call("pull", client.lane, self.name, wanted)
        return checked(rows, self._dtype, shape)

    async def push(
        self, keys: Index | ArrayLike, change: ArrayLike, *, clock: bool = False, copy: bool = True
    ) -> None:
        """Queue a change, and with `clock` end the clock. `copy=False` gives the array away."""
        keys, alone = self._checked(keys), self._holder_count == 1
        rows = self._rows(change, (len(keys), self.spec.width), copy and alone)
        parts = [
            (wanted, part := rows if at is None else scatter.gather(rows, at), part.nbytes)
            for at, wanted in self._shares(keys)
        ]
        await self._send(parts, clock)

    async def items(self) -> tuple[Array, Array]:
        """Every key that the keyspace has, ascending, and its row."""
        keys, rows = map(np.concatenate, zip(*await self.ask(functions.items), strict=True))
        order = keys.argsort()
        return keys[order], rows[order]


class CountTable(_KeyedTable):
    """Maps 64-bit keys to rows of int32 counts, and holds only those that are not 0."""

    def pull(self, keys: Index | ArrayLike) -> Pending[Counts]:
        """It starts at once, and may be awaited in a later clock."""
        keys, client = self._checked(keys), self._client
        shares = self._shares(keys)
        calls = [
            server.call("pull", client.lane, self.name, wanted)
            for server, (_, wanted) in zip(client.servers, shares, strict=True)
        ]

        def in_order(answers: list[Any]) -> Counts:
            places = [share.places for share in shares if share.places is not None]
            sizes = [*map(len, places)] or [len(keys)]
            parts = [
                checked_counts(*pair, self.spec.width) for pair in zip(answers, sizes, strict=True)
            ]
            if not places:
                return parts[0]
            return Counts.joined(parts).take(np.concatenate(places).argsort(kind="stable"))

        return Pending(calls, in_order, client.meter.on_servers)

    async def push(
        self, keys: Index | ArrayLike, change: Counts, *, clock: bool = False, copy: bool = True
    ) -> None:
        """Add these counts. A row may repeat a column."""
        keys = self._checked(keys)
        try:
            change = checked_counts(change, len(keys), self.spec.width)
        except JobError as error:
            raise InputError(f"a push to {self.name}: {error}") from None
        parts = []
        for places, wanted in self._shares(keys):
            own = change if places is None else change.take(places)
            arrays = [each.copy() if copy and places is None else each for each in own]
            parts.append((wanted, arrays, own.cells.nbytes))
        await self._send(parts, clock)


class DenseTable(Table):
    """A matrix, cut into tiles by rows and by columns."""

    def __init__(self, client: Client, spec: DenseSpec, manner: Manner) -> None:
        super().__init__(client, spec, dense_holders(spec, len(client.servers)), manner)
        self.spec = spec

    async def pull(
        self, start: int = 0, stop: int | None = None, out: Array | None = None
    ) -> Array:
        """Rows `start` to `stop`, received straight into `out` if it is given."""
        return await self.stream(start, stop, out)

    def stream(
        self, start: int = 0, stop: int | None = None, out: Array | None = None, ahead: bool = False
    ) -> Pending[Array]:
        """Start a pull; `ahead`, for the next clock."""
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
                *(self._client.lane, self.name, (start, stop), ahead),
                on_chunk=functools.partial(_land, iter(places)),
                into=deque(places),
            )
            for connection, places in zip(
                self._client.servers, self._cut(values, start), strict=False
            )
            if places
        ]
        return Pending(calls, lambda _: values, self._client.meter.on_servers)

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
            for server in range(self._holder_count)
        ]


def _land(places: Iterator[Array], chunk: Array) -> None:
    place = next(places)
    if chunk is not place:
        place[...] = chunk
