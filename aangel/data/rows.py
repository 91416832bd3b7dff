"""Sparse rows as they come from any source."""

from typing import NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, Array

NO_VALUES: F32 = np.empty(0, np.float32)
NO_WEIGHTS: F64 = np.empty(0, np.float64)


def all_ones(values: Array) -> bool:
    return bool((values[:64] == 1).all() and (values == 1).all())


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

    @property
    def height(self) -> int:
        return len(self.starts) - 1
