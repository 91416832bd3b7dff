"""Binned rows, and the order that keeps each node's rows together."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees.bins import Bins
from aangel.algos.trees.edges import bin_of
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.nodes import LEFT, TREE
from aangel.algos.trees.splits import (
    BIN,
    BINS,
    BYTE_BINS,
    COLUMN,
    FEATURE,
    OFFSET,
    ZERO_BIN,
    mark_left,
)
from aangel.base.arrays import (
    F32,
    I32,
    I64,
    U32,
    U64,
    Array,
    ByteMatrix,
    Bytes,
    F32Matrix,
    I32Matrix,
    I64Matrix,
    Scratch,
    grown,
)
from aangel.base.kernel import helper, kernel
from aangel.base.simd import aligned_zeros
from aangel.data.rows import Rows

_CACHE_LINE = 64
PRESENCE = 2
"""After the two ends of a node's span: at least the bits that its rows have in `presence`."""


class Shard(NamedTuple):
    by_row: Array
    """The bins of the dense features."""
    by_column: Array
    """The same, which is quicker to read one feature from."""
    starts: I64
    cells: U32
    """For each entry of the other features, its bin among those of all features."""
    presence: U64
    """For each row, bit f mod 64 is set if it has an entry for feature f."""


@helper
def _put(
    feature: Any,
    value: Any,
    edges: tuple[I64, F32],
    traits: I32Matrix,
    row: Bytes,
    cells: U32,
    count: int,
) -> int:
    if feature >= len(traits):
        return count
    found = bin_of(edges[1], edges[0][feature], edges[0][feature + 1], value)
    if traits[feature, COLUMN] >= 0:
        row[traits[feature, COLUMN]] = found
        if traits[feature, BINS] > BYTE_BINS:
            row[traits[feature, COLUMN] + 1] = found >> 8
        return count
    cells[count] = traits[feature, OFFSET] + found
    return count + int(found != traits[feature, ZERO_BIN])


@kernel
def _bin_rows(
    dense: F32Matrix,
    dense_features: U32,
    old_starts: I64,
    features: U32,
    values: F32,
    edge_starts: I64,
    edges: F32,
    traits: I32Matrix,
    by_row: ByteMatrix,
    starts: I64,
    cells: U32,
) -> None:
    count = starts[0] = 0
    for row in range(len(by_row)):
        for slot in range(len(dense_features)):
            count = _put(
                dense_features[slot],
                dense[row, slot],
                (edge_starts, edges),
                traits,
                by_row[row],
                cells,
                count,
            )
        for entry in range(old_starts[row], old_starts[row + 1]):
            value = values[entry] if len(values) else np.float32(1)
            count = _put(
                features[entry], value, (edge_starts, edges), traits, by_row[row], cells, count
            )
        starts[row + 1] = count


def binned(rows: Rows, dense_keys: U64, bins: Bins) -> list[Array]:
    """A part for `shard_of`."""
    by_row = np.tile(bins.row_of_zeros, (rows.height, 1))
    starts = np.empty(rows.height + 1, np.int64)
    cells = np.empty(len(rows.ids) + rows.dense.size + 1, np.uint32)
    old = (
        rows.dense,
        bins.features_of(dense_keys),
        rows.starts,
        bins.features_of(rows.ids),
        rows.values,
    )
    _bin_rows(*old, bins.edge_starts, bins.edges, bins.traits, by_row, starts, cells)
    cells, presence = cells[: starts[-1]].copy(), np.zeros(rows.height, np.uint64)
    _note_presence(starts, bins.owners[cells], presence)
    return [by_row, np.diff(starts), cells, presence]


@helper
def bit_of(feature: Any) -> Any:
    """In a shard's `presence`."""
    return np.uint64(1) << np.uint64(feature & 63)


@kernel
def _note_presence(starts: I64, owners: Bytes, presence: U64) -> None:
    for row in range(len(presence)):
        for owner in owners[starts[row] : starts[row + 1]]:
            presence[row] |= bit_of(owner)


def shard_of(parts: Sequence[Sequence[Array]]) -> Shard:
    dense, lengths, cells, presence = zip(*parts, strict=True)
    height, width = sum(map(len, dense)), dense[0].shape[1]
    # Reading a row should touch one line of the cache.
    stride = width if width > _CACHE_LINE else 1 << max(0, width - 1).bit_length()
    by_row = aligned_zeros(height, stride, dtype=np.uint8)
    np.concatenate(dense, out=by_row[:, :width])
    by_column = np.concatenate([each.T.copy() for each in dense], axis=1)
    return Shard(
        by_row,
        by_column,
        np.concatenate([[0], *lengths]).cumsum(),
        np.concatenate(cells),
        np.concatenate(presence),
    )


@helper
def _sparse_bin(starts: I64, cells: U32, row: Any, traits: I32) -> Any:
    found = np.int64(traits[ZERO_BIN])
    for entry in range(starts[row], starts[row + 1]):
        own = np.int64(cells[np.uint64(entry)]) - traits[OFFSET]
        found = own if np.uint64(own) < np.uint64(traits[BINS]) else found
    return found


@helper
def _divide(rows: U32, last: Any, marks: Bytes, divided: U32, feature: Any, size: int) -> Any:
    """Rows that go left fill `divided` from the front, and the others from the back. So all stay in
    order, up or down, which memory likes. Returns how many went left.

    `size` is the feature's bytes in a row."""
    by_column, starts, cells, traits = feature
    low, high = by_column[traits[COLUMN]], by_column[traits[COLUMN] + 1]
    front, back = np.uint64(0), np.uint64(len(rows) - 1)
    for row in rows:
        found = np.int64(low[row]) if size else _sparse_bin(starts, cells, row, traits)
        found += np.int64(high[row]) << 8 if size == 2 else 0
        left = np.uint64(found <= last) | np.uint64(marks[np.uint64(found)])
        divided[front] = divided[back] = row
        front, back = front + left, back + left - np.uint64(1)
    return front


@kernel
def _partition(
    parents: I64,
    nodes: I64Matrix,
    splits: I64Matrix,
    width: int,
    traits: I32Matrix,
    by_column: ByteMatrix,
    starts: I64,
    cells: U32,
    marks: Bytes,
    spans: I64Matrix,
    order: U32,
) -> None:
    """`order` has two halves, and children's rows go in the other one than their parent's."""
    for parent in parents:
        split, own = splits[parent], traits[splits[parent, FEATURE]]
        rows, column = order[spans[parent, 0] : spans[parent, 1]], own[COLUMN]
        half, child = len(order) // 2, nodes[parent, LEFT]
        first = spans[parent, 0] + (half if spans[parent, 0] < half else -half)
        mark_left(split, own, width, marks, 1)
        task = (rows, split[BIN], marks, order[first:], (by_column, starts, cells, own))
        # Constants give each kind of feature a loop of its own.
        if column < 0:
            lefts = _divide(*task, 0)
        elif own[BINS] > BYTE_BINS:
            lefts = _divide(*task, 2)
        else:
            lefts = _divide(*task, 1)
        mark_left(split, own, width, marks, 0)
        spans[child, 0], spans[child, 1] = first, first + np.int64(lefts)
        spans[child + 1, 0], spans[child + 1, 1] = first + np.int64(lefts), first + len(rows)
        spans[child, PRESENCE] = spans[child + 1, PRESENCE] = spans[parent, PRESENCE]


@kernel
def _note_leaves(
    nodes: I64Matrix, spans: I64Matrix, order: U32, first: int, leaves: I32Matrix
) -> None:
    for node in range(len(nodes)):
        if not nodes[node, LEFT]:
            own = leaves[nodes[node, TREE], first:]
            for row in order[spans[node, 0] : spans[node, 1]]:
                own[row] = node


class Placement:
    """Where one shard's rows are in the trees that grow. Its rows are the lane's from `first`."""

    def __init__(self, first: int, height: int, most_bins: int) -> None:
        self.rows, self._marks = slice(first, first + height), np.zeros(most_bins, np.uint8)
        self._all, self._scratch = np.arange(height, dtype=np.uint32), Scratch()
        self.spans = np.empty((0, PRESENCE + 1), np.int64)
        """Of each node's rows in `order`."""

    def begin(self, words: Array, every_row: bool) -> None:
        """Without `every_row`, those that add nothing to a tree get no place in it."""
        roots = [
            self._all if every_row else np.flatnonzero(own[self.rows, -1] != 0) for own in words
        ]
        ends = [*itertools.accumulate(map(len, roots), initial=0)]
        self.order: U32 = self._scratch("order", 2 * ends[-1], np.uint32)
        np.concatenate(roots, out=self.order[: ends[-1]], casting="unsafe")
        self.spans = grown(self.spans, len(roots))
        self.spans[: len(roots)] = [(*each, -1) for each in itertools.pairwise(ends)]

    def split(self, shard: Shard, traits: Array, grower: Grower, parents: I64) -> None:
        self.spans = grown(self.spans, grower.count)
        tree = (parents, grower.nodes, grower.splits, grower.width, traits)
        _partition(*tree, *shard[1:4], self._marks, self.spans, self.order)

    def note_leaves(self, grower: Grower, leaves: Array) -> None:
        _note_leaves(grower.nodes[: grower.count], self.spans, self.order, self.rows.start, leaves)
