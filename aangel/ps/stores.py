"""The values that one server holds of one table.

`reader` and `writer` check a request on arrival and return its work, for a controller to time.
"""

import weakref
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import Array, grown
from aangel.base.errors import JobError
from aangel.net.connection import Chunks
from aangel.ps.gate import Gate, Work
from aangel.ps.keyspace import Keyspace, checked
from aangel.ps.partition import DenseSpec, Piece, SparseSpec, dense_pieces


class Part(NamedTuple):
    """What a server-side function sees of a sparse table. It may write to `values`."""

    keys: Array
    """uint32 while they all fit, and then uint64."""
    values: Array


class SparseStore:
    def __init__(self, spec: SparseSpec, keyspace: Keyspace) -> None:
        self.spec, self.gate = spec, keyspace.gate
        self._keyspace = keyspace
        self._values = np.zeros((0, spec.width), spec.dtype)

    def reader(self, lane: int, wanted: Any) -> Work:
        selected, chunk_rows = wanted
        selection = self._keyspace.select(lane, selected, create=False)

        def read() -> Chunks | Array:
            rows = scatter.gather(self._values, selection.slots())
            if not chunk_rows:
                return rows
            return Chunks([rows[at : at + chunk_rows] for at in range(0, len(rows), chunk_rows)])

        if selection.size < 1 or chunk_rows < 0:
            raise JobError("a pull needs at least one row")
        return Work(read, selection.size * self.spec.width, False, self._scope(selected))

    def writer(self, lane: int, wanted: Any, change: Any) -> Work:
        selection = self._keyspace.select(lane, wanted, create=True)
        checked(change, self._values.dtype, (selection.size, self.spec.width))

        def write() -> None:
            slots = selection.slots()
            scatter.add(self._grown(), slots, change)

        return Work(write, change.size, True, self._scope(wanted))

    def part(self) -> Part:
        """Call this inside the gate, as a write."""
        known = self._keyspace.known
        return Part(known.keys, self._grown()[: len(known)])

    def _grown(self) -> Array:
        self._values = grown(self._values, len(self._keyspace.known))
        return self._values

    def _scope(self, wanted: Any) -> str | None:
        return self.spec.name if isinstance(wanted, int) else None


class DenseStore:
    """Pulls lend views of the tiles, and a tile is copied only if it changes while on loan."""

    def __init__(self, spec: DenseSpec, gate: Gate, server: int, servers: int) -> None:
        self.spec, self.gate = spec, gate
        self._place = (server, servers)
        self._tiles: dict[int, Array] = {}
        self._loans: dict[int, list[weakref.ref[Array]]] = defaultdict(list)

    def reader(self, lane: int, wanted: Any) -> Work:
        pieces = self._pieces(wanted)
        if not pieces:
            raise JobError("a pull needs at least one row")
        return Work(lambda: Chunks([self._lend(piece) for piece in pieces]), 0, writes=False)

    def writer(self, lane: int, wanted: Any, changes: Any) -> Work:
        pieces = self._pieces(wanted)
        for piece, change in zip(pieces, changes, strict=True):
            checked(change, self.spec.dtype, self._tile(piece)[piece.tile_rows].shape)

        def write() -> None:
            for piece, change in zip(pieces, changes, strict=True):
                if any(loan() is not None for loan in self._loans.pop(piece.tile, ())):
                    self._tiles[piece.tile] = self._tile(piece).copy()
                self._tile(piece)[piece.tile_rows] += change

        return Work(write, sum(change.size for change in changes) / 8, writes=True)

    def _pieces(self, wanted: Any) -> list[Piece]:
        start, stop = wanted
        return dense_pieces(self.spec, start, stop, *self._place)

    def _tile(self, piece: Piece) -> Array:
        if piece.tile not in self._tiles:
            self._tiles.setdefault(piece.tile, np.zeros(piece.tile_shape, self.spec.dtype))
        return self._tiles[piece.tile]

    def _lend(self, piece: Piece) -> Array:
        view = self._tile(piece)[piece.tile_rows]
        live = [loan for loan in self._loans[piece.tile] if loan() is not None]
        self._loans[piece.tile] = [*live, weakref.ref(view)]
        return view
