"""Rows as they come from any source."""

import functools
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, Array
from aangel.base.scatter import copy_spans

NO_IDS: U32 = np.empty(0, np.uint32)
NO_VALUES: F32 = np.empty(0, np.float32)
NO_WEIGHTS: F64 = np.empty(0, np.float64)
NOT_DENSE: Array = np.empty((0, 0), np.float32)


def all_ones(values: Array) -> bool:
    return bool((values[:64] == 1).all() and (values == 1).all())


@functools.lru_cache(maxsize=4)
def dense_layout(height: int, width: int) -> tuple[I64, U32]:
    """The starts and ids of rows that have every column. Callers share them."""
    layout = np.arange(height + 1) * width, np.tile(np.arange(width, dtype=np.uint32), height)
    for array in layout:
        array.flags.writeable = False
    return layout


class Rows(NamedTuple):
    starts: I64
    """Row r is entries `starts[r]` to `starts[r + 1]`."""
    ids: Array
    """uint32 or uint64, in any order. A repeated id means the sum of its values."""
    values: Array
    """NaN is missing. Empty if every value is 1."""
    labels: F64
    """NaN where there is none."""
    weights: F64 = NO_WEIGHTS
    """Empty if every weight is 1."""
    dense: Array = NOT_DENSE
    """Columns that every row has. In rows with no other entries, column j is id j."""

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    def sparse(self) -> Rows:
        """With the dense columns as entries, for rows that have no others."""
        if not self.dense.size:
            return self
        return Rows(*dense_layout(*self.dense.shape), self.dense.ravel(), self.labels, self.weights)

    def without_zeros(self) -> Rows:
        """Like `sparse`, but zeros among the dense columns get no entries."""
        if not self.dense.size:
            return self
        places, width = np.flatnonzero(self.dense != 0), self.dense.shape[1]
        starts = places.searchsorted(np.arange(len(self.dense) + 1) * width)
        entries = ((places % width).astype(np.uint32), self.dense.take(places))
        return Rows(starts, *entries, self.labels, self.weights)

    def between(self, start: int, stop: int) -> Rows:
        """A view of these rows."""
        rows, entries = slice(start, stop), slice(self.starts[start], self.starts[stop])
        parts = (self.ids[entries], self.values[entries], self.labels[rows], self.weights[rows])
        return Rows(self.starts[start : stop + 1] - self.starts[start], *parts, self.dense[rows])


NO_ROWS = Rows(np.zeros(1, np.int64), NO_IDS, NO_VALUES, np.empty(0))


def side_by_side(left: Rows, right: Rows) -> Rows:
    """`left`, with the entries of `right` at the end of each row."""
    if not len(left.ids):
        return left._replace(starts=right.starts, ids=right.ids, values=right.values)
    starts = left.starts + right.starts
    ids = np.empty(starts[-1], np.result_type(left.ids, right.ids))
    values = np.ones(len(ids) if len(left.values) or len(right.values) else 0, np.float32)
    for rows, places in ((left, starts[:-1]), (right, left.starts[1:] + right.starts[:-1])):
        spans = (rows.starts[:-1], rows.starts[1:])
        for source, copy in ((rows.ids, ids), (rows.values, values)):
            copy_spans(source.astype(copy.dtype, copy=False), *spans, places, copy)
    return left._replace(starts=starts, ids=ids, values=values)
