"""Rows in the form that training reads: shuffled, tidy, and over small dense column numbers."""

from typing import Annotated, NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, Arena, Array, Ids, Layout, Scratch
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap, narrowest
from aangel.data.rows import NO_VALUES, NO_WEIGHTS, Rows, all_ones

NewIds = Annotated[Array, Layout(("uint64", "uint32"))]


class Block(NamedTuple):
    starts: I64
    columns: U32
    """Numbered in order of first use, so the first rows need only the first keys."""
    values: F32
    """NaN is missing. Empty if every value is 1. No row repeats a column."""
    labels: F64
    weights: F64
    """Never zero. Empty if every weight is 1."""

    @property
    def height(self) -> int:
        return len(self.labels)

    def rows_within(self, columns: int, first_row: int = 0) -> int:
        """The first row from `first_row` that needs more than the first `columns` columns."""
        entry = _first_beyond(self.columns, int(self.starts[first_row]), columns)
        return int(self.starts.searchsorted(entry, side="right")) - 1


@kernel
def _first_beyond(columns: U32, first: int, limit: int) -> int:
    for entry in range(max(first, 0), len(columns)):
        if columns[entry] >= limit:
            return entry
    return len(columns)


@kernel
def _reorder(
    old_starts: I64,
    old_ids: Ids,
    old_values: F32,
    order: I64,
    starts: I64,
    ids: NewIds,
    values: F32,
) -> int:
    """Copy rows in `order`, without their zeros. Returns 0 if every row's ids ascend."""
    disorder = written = starts[0] = 0
    for row in range(len(order)):
        coming = old_starts[order[min(row + 4, len(order) - 1)]]
        for line in range(4):
            prefetch(old_ids, coming + 8 * line)
        first, stop = old_starts[order[row]], old_starts[order[row] + 1]
        source, target = old_ids[first:stop], ids[written:]
        for entry in range(len(source) - 1):
            disorder |= source[entry] >= source[entry + 1]
        if len(old_values):
            kept, row_values, new_values = np.uint64(0), old_values[first:stop], values[written:]
            for entry in range(len(source)):
                target[kept], new_values[kept] = source[entry], row_values[entry]
                kept += np.uint64(row_values[entry] != 0)
            written += int(np.int64(kept))
        else:
            for entry in range(len(source)):
                target[entry] = source[entry]
            written += len(source)
        starts[row + 1] = written
    return disorder


@kernel
def _sum_repeats(starts: I64, columns: U32, values: F32, last_use: I64) -> None:
    """In place. `last_use` has a -1 for each column."""
    entry = written = 0
    for row in range(len(starts) - 1):
        while entry < starts[row + 1]:
            column, value = columns[entry], values[entry]
            if last_use[column] >= starts[row]:
                values[last_use[column]] += value
            else:
                columns[written], values[written], last_use[column] = column, value, written
                written += 1
            entry += 1
        starts[row + 1] = written


class BlockBuilder:
    """For one thread at a time."""

    def __init__(self, random: np.random.Generator, labelled_only: bool = False) -> None:
        self._random, self._labelled_only = random, labelled_only
        self._scratch, self._arena, self._known = Scratch(), Arena(), KeyMap(load=0.3)

    def build(self, rows: Rows) -> tuple[Block, Array]:
        """The block, and the key of each column."""
        order = self._random.permutation(rows.height)
        if len(rows.weights):
            order = order[rows.weights[order] > 0]
        if self._labelled_only:
            order = order[~np.isnan(rows.labels[order])]
        starts = self._arena.take(len(order) + 1, np.int64)
        ids = self._scratch("ids", len(rows.ids), narrowest(rows.ids))
        values = self._scratch("values", len(rows.ids), np.float32)
        disorder = _reorder(rows.starts, rows.ids, rows.values, order, starts, ids, values)
        self._known.clear()
        columns = self._known.add(ids[: starts[-1]], self._arena.take(int(starts[-1]), np.uint32))
        found = self._known.keys
        keys = self._arena.take(found.size, found.dtype)
        keys[:] = found
        if disorder:
            if not len(rows.values):
                values.fill(1)
            _sum_repeats(starts, columns, values, np.full(len(keys), -1))
        values = values[: starts[-1]] if len(rows.values) or disorder else NO_VALUES
        weights = rows.weights[order] if len(rows.weights) else NO_WEIGHTS
        values = NO_VALUES if all_ones(values) else values.copy()
        labels = rows.labels.take(order, out=self._arena.take(len(order), np.float64), mode="clip")
        return Block(starts, columns[: starts[-1]], values, labels, weights), keys
