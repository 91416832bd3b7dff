"""The loss and its derivatives on a whole batch, for the batch solvers."""

from typing import NamedTuple

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.losses import CURVATURE, GRADIENT, MARGIN, differentiate
from aangel.algos.linear.problem import Objective
from aangel.algos.linear.scoring import sparse_scores
from aangel.base.arrays import F32, I64, U32, Array, F64Matrix, FloatMatrix
from aangel.base.kernel import helper, kernel


@kernel
def _differentiate_rows(
    loss: int,
    delta: float,
    targets: F32,
    weights: F32,
    terms: F64Matrix,
    slopes: F64Matrix,
    curvatures: F64Matrix,
) -> float:
    """`slopes` comes with the margins, and leaves with the weighted derivatives."""
    total = 0.0
    for row in range(len(targets)):
        weight = weights[row] if len(weights) else 1.0
        for output in range(len(terms)):
            terms[output, MARGIN] = slopes[row, output]
        total += weight * differentiate(loss, terms, targets[row], delta)
        for output in range(len(terms)):
            slopes[row, output] = weight * terms[output, GRADIENT]
            curvatures[row, output] = weight * terms[output, CURVATURE]
    return total


@helper
def _spread_rows(
    starts: I64, columns: U32, values: F32, slopes: F64Matrix, sums: FloatMatrix, outputs: int
) -> None:
    for row in range(len(slopes)):
        for output in range(outputs):
            slope = slopes[row, output]
            for entry in range(max(0, starts[row]), starts[row + 1]):
                sums[columns[entry], output] += slope * values[entry] if len(values) else slope


@kernel
def _spread(starts: I64, columns: U32, values: F32, slopes: F64Matrix, sums: FloatMatrix) -> None:
    if sums.shape[1] == 1:
        _spread_rows(starts, columns, values, slopes, sums, 1)
    else:
        _spread_rows(starts, columns, values, slopes, sums, sums.shape[1])


class Derivatives(NamedTuple):
    """All are weighted by row."""

    loss: float
    slopes: Array
    """By each row's margins."""
    curvatures: Array


def derivatives(
    objective: Objective, batch: Batch, weights: Array, intercepts: Array
) -> Derivatives:
    block, intercepts = batch.block, intercepts.astype(np.float64)
    slopes = sparse_scores(block.starts, block.columns, block.values, weights, intercepts)[0]
    terms, curvatures = np.zeros((len(intercepts), 4)), np.empty_like(slopes)
    loss = _differentiate_rows(
        objective.loss, objective.delta, batch.targets, batch.weights, terms, slopes, curvatures
    )
    return Derivatives(loss, slopes, curvatures)


def by_key(batch: Batch, slopes: Array, dtype: type = np.float32, squared: bool = False) -> Array:
    """For each key and then the intercept, the sum over rows of its value (or square) × slope."""
    block = batch.block
    sums: Array = np.zeros((len(batch.keys) + 1, slopes.shape[1]), dtype)
    _spread(block.starts, block.columns, block.values**2 if squared else block.values, slopes, sums)
    sums[-1] = np.einsum("ij->j", slopes)
    return sums
