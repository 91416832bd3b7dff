"""Rows in the form that training reads: shuffled, tidy, and over small dense column numbers."""

from typing import Annotated, NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, Arena, Array, Ids, Layout, Scratch, Take
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap, narrowest
from aangel.data.picking import chosen_rows
from aangel.data.rows import NO_VALUES, NO_WEIGHTS, Rows, all_ones, dense_layout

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

    def is_full(self, width: int) -> bool:
        """Whether each row has the columns 0 to `width` in order, zeros included."""
        if not len(self.values) or len(self.values) != self.height * width:
            return False
        columns = dense_layout(self.height, width)[1]
        return self.columns is columns or np.array_equal(self.columns, columns)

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
def sum_repeats(starts: I64, columns: U32, values: F32, last_use: I64) -> None:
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


@kernel
def _ids_ascend(starts: I64, ids: Ids) -> int:
    descents = 0
    for entry in range(1, len(ids)):
        descents += ids[entry - 1] >= ids[entry]
    for row in range(1, len(starts) - 1):
        if 0 < starts[row] < starts[row + 1]:
            descents -= ids[starts[row] - 1] >= ids[starts[row]]
    return descents == 0


def _wanted(rows: Rows, labelled_only: bool) -> Array:
    weighed = rows.weights > 0 if len(rows.weights) else np.ones(rows.height, bool)
    return weighed & ~np.isnan(rows.labels) if labelled_only else weighed


def tidied(rows: Rows, labelled_only: bool, may_repeat: bool, copy: bool) -> tuple[Rows, Array]:
    """The rows that count, in which none repeats an id, and which of them those were."""
    chosen = _wanted(rows, labelled_only)
    rows = rows._replace(ids=rows.ids.astype(narrowest(rows.ids), copy=False))
    rows = chosen_rows(rows, chosen) if copy or not chosen.all() else rows
    return without_repeats(rows) if may_repeat else rows, chosen


def without_repeats(rows: Rows) -> Rows:
    """With the values of an id that a row repeats added up."""
    if _ids_ascend(rows.starts, rows.ids):
        return rows
    known, starts = KeyMap(), rows.starts.copy()
    columns = known.add(rows.ids)
    values = (
        rows.values.astype(np.float32) if len(rows.values) else np.ones(len(rows.ids), np.float32)
    )
    sum_repeats(starts, columns, values, np.full(len(known), -1))
    return rows._replace(
        starts=starts, ids=known.keys[columns[: starts[-1]]], values=values[: starts[-1]]
    )


class BlockBuilder:
    """For one thread at a time."""

    def __init__(self, random: np.random.Generator, labelled_only: bool = False) -> None:
        self._random, self._labelled_only = random, labelled_only
        self._scratch, self._arena, self._known = Scratch(), Arena(), KeyMap(load=0.3)

    def build(self, rows: Rows, lasting: bool = True) -> tuple[Block, Array]:
        """The block, and the key of each column. One that is not `lasting` is soon let go of."""
        take: Take = self._arena.take if lasting else np.empty
        order = self._random.permutation(rows.height)
        if len(rows.weights) or self._labelled_only:
            order = order[_wanted(rows, self._labelled_only)[order]]
        weights = rows.weights[order] if len(rows.weights) else NO_WEIGHTS
        labels = rows.labels.take(order, out=take(len(order), np.float64), mode="clip")
        if len(order) and _is_worth_keeping_dense(rows.dense):
            shape = (len(order), rows.dense.shape[1])
            values = take(shape[0] * shape[1], np.float32)
            rows.dense.take(order, axis=0, out=values.reshape(shape), mode="clip")
            keys = np.arange(shape[1], dtype=np.uint32)
            return Block(*dense_layout(*shape), values, labels, weights), keys
        starts, columns, values, keys = self._entries(rows.sparse(), order, take)
        return Block(starts, columns, values, labels, weights), keys

    def _entries(self, rows: Rows, order: I64, take: Take) -> tuple[Array, Array, Array, Array]:
        starts = take(len(order) + 1, np.int64)
        ids = self._scratch("ids", len(rows.ids), narrowest(rows.ids))
        values = self._scratch("values", len(rows.ids), np.float32)
        disorder = _reorder(rows.starts, rows.ids, rows.values, order, starts, ids, values)
        self._known.clear()
        columns = self._known.add(ids[: starts[-1]], take(int(starts[-1]), np.uint32))
        found = self._known.keys
        keys = take(found.size, found.dtype)
        keys[:] = found
        if disorder:
            if not len(rows.values):
                values.fill(1)
            sum_repeats(starts, columns, values, np.full(len(keys), -1))
        values = values[: starts[-1]] if len(rows.values) or disorder else NO_VALUES
        values = NO_VALUES if all_ones(values) else values.copy()
        return starts, columns[: starts[-1]], values, keys


def _is_worth_keeping_dense(dense: Array) -> bool:
    """Such a block holds values alone. Indicators are not kept so, as they need no values."""
    sample = dense[:: 1 + len(dense) // 16]
    return bool(
        2 * np.count_nonzero(sample) > sample.size and ((sample != 0) & (sample != 1)).any()
    )
