"""Rows in the form that training reads: shuffled, tidy, and over small dense column numbers."""

from typing import NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, U64, Ids, Scratch
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap, home_slot, number_key
from aangel.data.rows import NO_VALUES, NO_WEIGHTS, Rows

_SLAB_ENTRIES = 1 << 23


class Block(NamedTuple):
    starts: I64
    columns: U32
    """Numbered in order of first use, so the first rows need only the first keys."""
    values: F32
    """NaN is missing. Empty if every value is 1. No row repeats a column."""
    labels: F64
    weights: F64
    """Never zero. Empty if every weight is 1."""
    reach: U32
    """How many columns the rows up to and including each row use."""

    @property
    def height(self) -> int:
        return len(self.labels)


@kernel
def _compact(
    source_starts: I64,
    ids: Ids,
    source_values: F32,
    order: I64,
    slots: U32,
    keys: U64,
    last_use: U32,
    starts: I64,
    columns: U32,
    values: F32,
    reach: U32,
) -> int:
    """Returns the number of keys. `last_use` starts as zeros."""
    count = 0
    written = np.uint64(0)
    starts[0] = 0
    for row in range(len(order)):
        far = source_starts[order[min(row + 2, len(order) - 1)]]
        for line in range(4):
            prefetch(ids, far + 8 * line)
        following = order[min(row + 1, len(order) - 1)]
        for entry in range(max(0, source_starts[following]), source_starts[following + 1]):
            prefetch(slots, home_slot(np.uint64(ids[entry]), slots))
        first = written
        for entry in range(max(0, source_starts[order[row]]), source_starts[order[row] + 1]):
            value = source_values[entry] if len(source_values) else np.float32(1)
            if value == 0:
                continue
            column, count = number_key(np.uint64(ids[entry]), slots, keys, count)
            if last_use[column] > first:
                values[last_use[column] - 1] += value
                continue
            columns[written], values[written] = column, value
            written += np.uint64(1)
            last_use[column] = written
        starts[row + 1], reach[row] = written, count
    return count


class BlockBuilder:
    """For one thread at a time."""

    def __init__(self, expected_entries: int) -> None:
        self._known, self._scratch = KeyMap(), Scratch()
        self._expected = expected_entries
        self._slab: U32 = np.empty(0, np.uint32)

    def build(
        self, rows: Rows, random: np.random.Generator, labelled_only: bool = False
    ) -> tuple[Block, U64]:
        """The block, and the key of each column; the keys last until the next call."""
        order = random.permutation(rows.height)
        if len(rows.weights):
            order = order[rows.weights[order] > 0]
        if labelled_only:
            order = order[~np.isnan(rows.labels[order])]
        entries, known = len(rows.ids), self._known
        known.clear()
        known.reserve(entries, sparsely=False)
        last_use = self._scratch("last use", entries, np.uint32)
        last_use.fill(0)
        starts, reach = np.empty(len(order) + 1, np.int64), np.empty(len(order), np.uint32)
        columns, values = self._allocate(entries), self._scratch("values", entries, np.float32)
        source = (rows.starts, rows.ids, rows.values, order)
        tables = (known.slots, known.stored, last_use)
        known.count = _compact(*source, *tables, starts, columns, values, reach)
        values = values[: starts[-1]]
        all_ones = not len(rows.values) and len(values) == rows.starts[-1]
        block = Block(
            starts,
            columns[: starts[-1]],
            NO_VALUES if all_ones or (values == 1).all() else values.copy(),
            rows.labels[order],
            rows.weights[order] if len(rows.weights) else NO_WEIGHTS,
            reach,
        )
        return block, known.keys

    def _allocate(self, entries: int) -> U32:
        # Large allocations get huge pages, and so far fewer page faults than one per block.
        if len(self._slab) < entries:
            self._slab = np.empty(max(entries, min(self._expected, _SLAB_ENTRIES)), np.uint32)
        self._expected -= entries
        taken, self._slab = self._slab[:entries], self._slab[entries:]
        return taken
