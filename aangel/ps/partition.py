"""What a table is, and which server holds which part of it.

Partitions depend on the table alone, never on the number of servers. Partition p lives on server
p mod servers.
"""

from typing import NamedTuple

import numpy as np

from aangel.base.arrays import I64, U32, Ids
from aangel.base.errors import InputError
from aangel.base.hashing import mixed
from aangel.base.kernel import kernel

DTYPES = ("float32", "float64", "int32", "int64")
HASH_PARTITION_BITS = 12
_TILE_BYTES = 1 << 20


class SparseSpec(NamedTuple):
    name: str
    dtype: str
    width: int
    keyspace: str
    listed: bool = False
    """Whether a row has only its columns with a count."""


class DenseSpec(NamedTuple):
    name: str
    dtype: str
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int


class Piece(NamedTuple):
    """The part of one tile that a range of rows covers."""

    tile: int
    tile_shape: tuple[int, int]
    tile_rows: slice
    rows: slice
    """Counted from the start of the range."""
    columns: slice


def check_spec(spec: SparseSpec | DenseSpec) -> None:
    if spec.dtype not in DTYPES:
        raise InputError(f"table {spec.name} must hold {', '.join(DTYPES)}; got {spec.dtype}")
    sizes = [spec.width] if isinstance(spec, SparseSpec) else spec[2:]
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise InputError(f"table {spec.name} needs sizes of at least 1; got {list(sizes)}")


def default_tile(columns: int, itemsize: int) -> tuple[int, int]:
    """Whole rows where they fit a tile, and otherwise part of one row: contiguous either way."""
    cells = _TILE_BYTES // itemsize
    return max(1, cells // max(1, columns)), min(columns, cells)


def _partitions(spec: SparseSpec | DenseSpec) -> int:
    if isinstance(spec, SparseSpec):
        return 1 << HASH_PARTITION_BITS
    return -(-spec.rows // spec.tile_rows) * -(-spec.columns // spec.tile_columns)


def partitions_held(spec: SparseSpec | DenseSpec, server: int, servers: int) -> int:
    return len(range(server, _partitions(spec), servers))


def dense_holders(spec: DenseSpec, servers: int) -> int:
    """How many servers, counted from the first, hold a tile."""
    return min(servers, _partitions(spec))


def dense_pieces(spec: DenseSpec, start: int, stop: int, server: int, servers: int) -> list[Piece]:
    """The pieces of rows `start` to `stop` that one server holds."""
    if not 0 <= start < stop <= spec.rows:
        raise InputError(f"table {spec.name} has {spec.rows} rows; got rows {start} to {stop}")
    across = -(-spec.columns // spec.tile_columns)
    first, last = start // spec.tile_rows * across, -(-stop // spec.tile_rows) * across
    pieces = []
    for tile in range(first + (server - first) % servers, last, servers):
        top, left = tile // across * spec.tile_rows, tile % across * spec.tile_columns
        bottom = min(top + spec.tile_rows, spec.rows)
        right = min(left + spec.tile_columns, spec.columns)
        low, high = max(top, start), min(bottom, stop)
        inside, outside = slice(low - top, high - top), slice(low - start, high - start)
        pieces.append(
            Piece(tile, (bottom - top, right - left), inside, outside, slice(left, right))
        )
    return pieces


def dense_tile(spec: DenseSpec, tile: int) -> Piece:
    across = -(-spec.columns // spec.tile_columns)
    top = tile // across * spec.tile_rows
    return dense_pieces(spec, top, min(top + spec.tile_rows, spec.rows), tile % across, across)[0]


@kernel
def _find_owners(keys: Ids, server_of: U32, owners: U32) -> None:
    for at in range(len(keys)):
        owners[at] = server_of[mixed(np.uint64(keys[at])) >> np.uint64(64 - HASH_PARTITION_BITS)]


@kernel
def _counting_sort(owners: U32, ends: I64, order: U32) -> None:
    for owner in owners:
        ends[owner + 1] += 1
    for server in range(1, len(ends)):
        ends[server] += ends[server - 1]
    for at in range(len(owners)):
        order[ends[owners[at]]] = at
        ends[owners[at]] += 1


def places_by_server(keys: Ids, servers: int) -> list[U32]:
    """For each server, the ascending places in `keys` of those that it holds."""
    owners = np.empty(len(keys), np.uint32)
    _find_owners(keys, np.arange(1 << HASH_PARTITION_BITS, dtype=np.uint32) % servers, owners)
    order, ends = np.empty(len(owners), np.uint32), np.zeros(servers + 1, np.int64)
    _counting_sort(owners, ends, order)
    return np.split(order, ends[: servers - 1])
