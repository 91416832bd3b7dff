"""The values that one server holds of one table.

`reader` and `update` check a request on arrival; a controller then says when it is carried out.
`write` and `parts` run inside the gate.
"""

import weakref
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import Array, grown
from aangel.base.errors import AangelError, JobError
from aangel.base.keymap import KeyMap
from aangel.net.connection import Chunks
from aangel.ps.gate import Gate, Work
from aangel.ps.keyspace import Keyspace, checked, checked_keys
from aangel.ps.partition import DenseSpec, Piece, SparseSpec, dense_pieces, dense_tile
from aangel.ps.rules import Changes, Rule, Tally

Version = dict[int, Tally]
"""What is remembered of one version's updates, by tile."""
Record = tuple[Array | int, Array, Array]
"""Some keys or a tile's number, their values, and the rule's state."""
_RECORD_BYTES = 1 << 24


class Part(NamedTuple):
    """What a server-side function sees: a server's rows of a sparse table, or one dense tile."""

    keys: Array
    """uint32 while they all fit, and then uint64. In a tile, row numbers."""
    values: Array
    first_column: int = 0
    starts: Array | None = None
    """In a table of counts, where each row starts among the `values`, which are its cells."""


class Update(NamedTuple):
    rows: Any
    change: Any
    size: float
    table: str | None
    """As in `Work`."""


def _tally(version: Version | None, tile: int, like: Array) -> Tally | None:
    if version is None:
        return None
    return version.get(tile) or version.setdefault(tile, Tally(like))


class _Store:
    damage: AangelError | None = None
    """Why an update was lost or half done, after which the values cannot be trusted."""
    changed = False
    """Since the program's loop of steps began. The rest a program makes again when it restarts."""

    def check(self) -> None:
        if self.damage:
            raise self.damage


class SparseStore(_Store):
    def __init__(self, spec: SparseSpec, rule: Rule, gate: Gate, known: KeyMap) -> None:
        self.spec, self.rule, self.gate, self.known = spec, rule, gate, known
        self._values = np.zeros((0, spec.width), spec.dtype)
        self._state = np.zeros((0, spec.width * rule.depth), spec.dtype)

    def reader(self, keyspace: Keyspace, lane: int, wanted: Any) -> Work:
        selected, chunk_rows = wanted
        size, slots, registered = keyspace.select(lane, selected, create=False)

        def read() -> Chunks | Array:
            self.check()
            rows = scatter.gather(self._values, slots())
            if not chunk_rows:
                return rows
            return Chunks([rows[at : at + chunk_rows] for at in range(0, len(rows), chunk_rows)])

        if size < 1 or chunk_rows < 0:
            raise JobError("a pull needs at least one row")
        return Work(read, size * self.spec.width, False, self.spec.name if registered else None)

    def update(self, keyspace: Keyspace, lane: int, wanted: Any, change: Any) -> Update:
        size, slots, registered = keyspace.select(lane, wanted, create=True)
        checked(change, self._values.dtype, (size, self.spec.width))
        return Update(slots, change, change.size, self.spec.name if registered else None)

    def write(self, updates: list[Update], version: Version | None) -> None:
        changes: Changes = [(slots(), change) for slots, change, _, _ in updates]
        self._grow()
        self.rule.apply(self._values, self._state, changes, _tally(version, 0, self._values))

    def parts(self, writable: bool) -> list[Part]:
        self._grow()
        return [_part(self.known.keys, self._values[: len(self.known)], 0, writable)]

    def snapshot(self) -> list[Record]:
        self._grow()
        step = max(1, _RECORD_BYTES // (self.spec.width * (1 + self.rule.depth) * 8))
        keys = self.known.keys  # Keys never change or move within their array.
        spans = (slice(at, min(at + step, len(keys))) for at in range(0, len(keys), step))
        return [(keys[span], self._values[span].copy(), self._state[span].copy()) for span in spans]

    def restore(self, keys: Any, values: Any, state: Any) -> None:
        slots = self.known.add(checked_keys(keys))
        self._grow()
        for own, rows in ((self._values, values), (self._state, state)):
            scatter.assign(own, slots, checked(rows, own.dtype, (len(slots), own.shape[1])))

    def size(self) -> int:
        return len(self.known) * self.spec.width

    @property
    def nbytes(self) -> int:
        """Without the room for keys to come, which the system has yet to give us."""
        return self.size() * (1 + self.rule.depth) * self._values.itemsize

    def _grow(self) -> None:
        if (rows := len(self.known)) > len(self._values):
            self._values, self._state = grown(self._values, rows), grown(self._state, rows)


class DenseStore(_Store):
    """Pulls lend views of the tiles, and a tile is copied only if it changes while on loan."""

    def __init__(self, spec: DenseSpec, rule: Rule, gate: Gate, server: int, servers: int) -> None:
        self.spec, self.rule, self.gate = spec, rule, gate
        self._place = (server, servers)
        self._tiles: dict[int, Array] = {}
        self._states: dict[int, Array] = {}
        self._loans: dict[int, list[weakref.ref[Array]]] = defaultdict(list)

    def reader(self, _: Keyspace, lane: int, wanted: Any) -> Work:
        pieces = self._pieces(wanted)
        if not pieces:
            raise JobError("a pull needs at least one row")
        return Work(lambda: Chunks([self._lend(piece) for piece in pieces]), 0, writes=False)

    def update(self, _: Keyspace, lane: int, wanted: Any, changes: Any) -> Update:
        pieces = self._pieces(wanted)
        for piece, change in zip(pieces, changes, strict=True):
            checked(change, self.spec.dtype, self._tile(piece)[piece.tile_rows].shape)
        return Update(pieces, changes, sum(change.size for change in changes) / 8, None)

    def write(self, updates: list[Update], version: Version | None) -> None:
        by_tile: dict[int, Changes] = defaultdict(list)
        for pieces, changes, _, _ in updates:
            for piece, change in zip(pieces, changes, strict=True):
                by_tile[piece.tile].append((piece.tile_rows, change))
        for tile, changes in by_tile.items():
            values = self._own(tile)
            self.rule.apply(values, self._states[tile], changes, _tally(version, tile, values))

    def parts(self, writable: bool) -> list[Part]:
        parts = []
        for piece in self._pieces((0, self.spec.rows)):
            self._tile(piece)
            rows = np.arange(piece.rows.start, piece.rows.stop, dtype=np.uint64)
            values = self._own(piece.tile) if writable else self._tiles[piece.tile]
            parts.append(_part(rows, values, piece.columns.start, writable))
        return parts

    def snapshot(self) -> list[Record]:
        return [
            (tile, values.copy(), self._states[tile].copy())
            for tile, values in list(self._tiles.items())
        ]

    def restore(self, tile: Any, values: Any, state: Any) -> None:
        piece = dense_tile(self.spec, tile)
        self._tiles[tile] = checked(values, self.spec.dtype, self._tile(piece).shape).copy()
        self._states[tile] = checked(state, self.spec.dtype, self._states[tile].shape).copy()

    def size(self) -> int:
        return self.spec.rows * self.spec.columns

    @property
    def nbytes(self) -> int:
        return sum(tile.nbytes for tile in list(self._tiles.values())) * (1 + self.rule.depth)

    def _pieces(self, wanted: Any) -> list[Piece]:
        start, stop = wanted
        return dense_pieces(self.spec, start, stop, *self._place)

    def _tile(self, piece: Piece) -> Array:
        if piece.tile not in self._tiles:
            (rows, columns), dtype = piece.tile_shape, self.spec.dtype
            self._states.setdefault(piece.tile, np.zeros((rows, columns * self.rule.depth), dtype))
            self._tiles.setdefault(piece.tile, np.zeros((rows, columns), dtype))
        return self._tiles[piece.tile]

    def _own(self, tile: int) -> Array:
        if any(loan() is not None for loan in self._loans.pop(tile, ())):
            self._tiles[tile] = self._tiles[tile].copy()
        return self._tiles[tile]

    def _lend(self, piece: Piece) -> Array:
        self.check()
        view = self._tile(piece)[piece.tile_rows]
        live = [loan for loan in self._loans[piece.tile] if loan() is not None]
        self._loans[piece.tile] = [*live, weakref.ref(view)]
        return view


def _part(keys: Array, values: Array, first_column: int, writable: bool) -> Part:
    part = Part(keys[:], values[:], first_column)
    part.keys.flags.writeable, part.values.flags.writeable = False, writable
    return part
