"""Statistics of a block's columns, and the block with its values standardised."""

import math

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, F64Matrix
from aangel.base.kernel import kernel

NONZERO, SUM, SUM_OF_SQUARES, MISSING = range(4)
"""Columns of the statistics, all weighted by row. Binary data has only the first."""


@kernel
def add_statistics(starts: I64, columns: U32, values: F32, weights: F32, sums: F64Matrix) -> None:
    if sums.shape[1] == 1 and not len(weights):
        for column in columns:
            sums[column, NONZERO] += 1
        return
    for row in range(len(starts) - 1):
        weight = np.float64(weights[row]) if len(weights) else 1.0
        for entry in range(max(0, starts[row]), starts[row + 1]):
            column, value = columns[entry], np.float64(values[entry]) if len(values) else 1.0
            if math.isnan(value):
                sums[column, MISSING] += weight
                continue
            sums[column, NONZERO] += weight
            if sums.shape[1] > 1:
                sums[column, SUM] += weight * value
                sums[column, SUM_OF_SQUARES] += weight * value * value


@kernel
def standardise(
    starts: I64,
    columns: U32,
    values: F32,
    inverse_scales: F32,
    ranks: I64,
    centred: U32,
    centres: F64,
    new_starts: I64,
    new_columns: U32,
    new_values: F32,
) -> None:
    """Every row gets the `centred` columns first; `ranks` is a column's place among them, or -1.

    A missing value becomes 0, which for a centred column is its mean.
    """
    written = new_starts[0] = 0
    for row in range(len(starts) - 1):
        first = written
        for rank in range(len(centred)):
            new_columns[written] = centred[rank]
            new_values[written] = -centres[rank] * inverse_scales[centred[rank]]
            written += 1
        for entry in range(max(0, starts[row]), starts[row + 1]):
            column, value = columns[entry], np.float64(values[entry]) if len(values) else 1.0
            rank = ranks[column]
            if rank >= 0:
                offset = 0.0 if math.isnan(value) else value - centres[rank]
                new_values[first + rank] = offset * inverse_scales[column]
            elif not math.isnan(value):
                new_columns[written], new_values[written] = column, value * inverse_scales[column]
                written += 1
        new_starts[row + 1] = written
