"""Statistics of features, the traits that follow from them, and standardised blocks."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, Bytes, F32Matrix, F64Matrix, FloatMatrix
from aangel.base.kernel import helper, kernel

NONZERO, SUM, SUM_OF_SQUARES, MISSING = range(4)
"""Columns of the statistics, all weighted by row. Binary data has only the first."""
COUNT, INVERSE_SCALE, MASS, MEAN = range(4)
"""Columns of the traits: the rows that have a feature, what standardises it, and its standardised
mean square and mean per row. For binary data the statistics serve as traits."""
_LARGEST_RATIO = 4.0
SMALLEST_SCALE = 1e-30


@helper
def _terms(value: Any, weight: Any, zeros_count: bool) -> tuple[Any, Any, Any, Any]:
    """What one entry adds to each column of the statistics."""
    missing = math.isnan(value)
    present = 0.0 if missing else value
    counted = weight if present != 0 or (zeros_count and not missing) else 0.0
    return counted, weight * present, weight * present * present, weight if missing else 0.0


@kernel
def add_statistics(
    starts: I64, columns: U32, values: F32, weights: F32, zeros_count: bool, sums: FloatMatrix
) -> None:
    if sums.shape[1] == 1 and not len(weights):
        for column in columns:
            sums[column, NONZERO] += 1
        return
    for row in range(len(starts) - 1):
        weight = np.float64(weights[row]) if len(weights) else 1.0
        for entry in range(max(0, starts[row]), starts[row + 1]):
            column, value = columns[entry], np.float64(values[entry]) if len(values) else 1.0
            terms = _terms(value, weight, zeros_count)
            sums[column, NONZERO] += terms[NONZERO]
            if sums.shape[1] > 1:
                sums[column, SUM] += terms[SUM]
                sums[column, SUM_OF_SQUARES] += terms[SUM_OF_SQUARES]
                sums[column, MISSING] += terms[MISSING]


@kernel
def add_full_statistics(values: F32Matrix, weights: F32, sums: F64Matrix) -> None:
    """`sums` has a row for each statistic, so that the CPU takes several columns at once."""
    for row in range(len(values)):
        weight = np.float64(weights[row]) if len(weights) else 1.0
        for column in range(values.shape[1]):
            terms = _terms(np.float64(values[row, column]), weight, False)
            sums[NONZERO, column] += terms[NONZERO]
            sums[SUM, column] += terms[SUM]
            sums[SUM_OF_SQUARES, column] += terms[SUM_OF_SQUARES]
            sums[MISSING, column] += terms[MISSING]


@helper
def _spread(sums: F64, rows: float) -> tuple[Any, float, float]:
    """Whether a feature is centred, on what, and its own scale: 0 if these sums cannot tell."""
    present = rows - sums[MISSING]
    centred = sums[NONZERO] > max(present / 2, 0)
    counted = present if centred else max(sums[NONZERO], 1e-300)
    centre = sums[SUM] / counted if centred else 0.0
    squares = sums[SUM_OF_SQUARES] / counted
    variance = squares - centre * centre
    varies = variance > 1e-9 * squares
    return centred, centre, max(math.sqrt(variance), SMALLEST_SCALE) if varies else 0.0


@kernel
def log_scales(statistics: F64Matrix, rows: float, totals: F64, doubtful: Bytes) -> None:
    """Add up the sparse features' entries, and the logarithm of each entry's scale.

    Mark the centred features that have no scale.
    """
    for key in range(len(statistics)):
        centred, _, scale = _spread(statistics[key], rows)
        doubtful[key] = centred and not scale
        if math.isinf(statistics[key, SUM_OF_SQUARES]):
            totals[1] = math.inf
        if scale and not centred:
            totals[0] += statistics[key, NONZERO]
            totals[1] += statistics[key, NONZERO] * math.log(scale)


@kernel
def derive_traits(
    statistics: F64Matrix, rows: float, shared: float, traits: F32Matrix, centres: F64
) -> float:
    """A centre is NaN where there is none. Returns the mean squared length of a row.

    A key that has a scale in `traits` keeps that and its centre. Counts add to those there.
    """
    length = 0.0
    for key in range(len(statistics)):
        sums = statistics[key]
        centred, centre, scale = _spread(sums, rows)
        if not centred:
            scale = min(max(shared, scale / _LARGEST_RATIO), scale * _LARGEST_RATIO)
        inverse = 1 / scale if scale else 0.0
        if traits[key, INVERSE_SCALE]:
            inverse, centre = np.float64(traits[key, INVERSE_SCALE]), centres[key]
            centred = not math.isnan(centre)
        mass = (
            np.float64(inverse > 0) if centred else sums[SUM_OF_SQUARES] * inverse * inverse / rows
        )
        traits[key, COUNT] += rows if centred else sums[NONZERO]
        traits[key, MASS] = mass
        traits[key, MEAN] = 0.0 if centred else sums[SUM] * inverse / rows
        traits[key, INVERSE_SCALE], centres[key] = inverse, centre if centred else math.nan
        length += mass
    return length


@helper
def _centred(value: Any, centre: Any, inverse_scale: Any) -> Any:
    """A missing value becomes 0, which is the mean."""
    return 0.0 if math.isnan(value) else (value - centre) * inverse_scale


@kernel
def standardise_full(values: F32Matrix, centres: F64, inverses: F64) -> None:
    """In place."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            values[row, column] = _centred(
                np.float64(values[row, column]), centres[column], inverses[column]
            )


@kernel
def standardise(
    starts: I64,
    columns: U32,
    values: F32,
    traits: F32Matrix,
    ranks: U32,
    centred: U32,
    centres: F64,
    new_starts: I64,
    new_columns: U32,
    new_values: F32,
) -> None:
    """Every row gets the `centred` columns first; `ranks` has a column's place among them."""
    written = new_starts[0] = 0
    for row in range(len(starts) - 1):
        first = written
        for rank in range(len(centred)):
            new_columns[written] = centred[rank]
            new_values[written] = -centres[rank] * traits[centred[rank], INVERSE_SCALE]
            written += 1
        for entry in range(max(0, starts[row]), starts[row + 1]):
            column, value = columns[entry], np.float64(values[entry]) if len(values) else 1.0
            rank = ranks[column]
            if rank < len(centred):
                new_values[first + rank] = _centred(
                    value, centres[rank], traits[column, INVERSE_SCALE]
                )
            elif not math.isnan(value) and value != 0:
                new_columns[written] = column
                new_values[written] = value * traits[column, INVERSE_SCALE]
                written += 1
        new_starts[row + 1] = written
