"""Boosting's losses, with their slopes and curvatures by the score."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import F32, F64, Array, Bytes, F32Matrix, F64Matrix
from aangel.base.kernel import helper, kernel

LOSSES = ("log", "squared", "huber", "quantile", "poisson")
_LOG, _SQUARED, _HUBER, _QUANTILE, _POISSON = range(5)
_LARGEST_LOG = 80.0
_POISSON_CAUTION = 2.0
"""Newton's step overshoots on a log scale, so it is shortened by this much."""
_TAYLOR = np.array([1 / math.factorial(order) for order in range(8)], np.float32)
_LEAST_CURVATURE = 1e-16
_CHANCES_AT_ONCE = 4
"""The product of so many cannot underflow."""


def linked(loss: str | None, scores: Array) -> Array:
    """A regression's predictions. The scores of classes stay as they are."""
    return np.asarray(np.exp(scores.clip(max=_LARGEST_LOG))) if loss == "poisson" else scores


@helper
def _of_number(loss: int, setting: float, score: float, label: float) -> tuple[float, float, float]:
    """The loss, its negative slope, and the curvature to step by."""
    error = label - score
    if loss == _SQUARED or (loss == _HUBER and abs(error) <= setting):
        return error * error / 2, error, 1.0
    if loss == _HUBER:  # The parabola that touches it from above.
        return (
            setting * (abs(error) - setting / 2),
            math.copysign(setting, error),
            setting / abs(error),
        )
    if loss == _QUANTILE:
        slope = setting if error > 0 else setting - 1 if error < 0 else 0.0
        return slope * error, slope, 1.0
    mean = math.exp(min(score, _LARGEST_LOG))
    saturated = label * math.log(label) - label if label > 0 else 0.0
    return mean - label * score + saturated, label - mean, _POISSON_CAUTION * max(mean, label / 4)


@helper
def _note(
    row: int, output: int, terms: tuple[Any, Any, Any], steps: F32Matrix, curvatures: F32Matrix
) -> None:
    weight, step, curvature = terms
    steps[output, row] = weight * step
    curvatures[output, row] = weight * max(curvature, _LEAST_CURVATURE)


@helper
def _exp(power: Any) -> Any:
    """In float32, for powers within ±87. Unlike the library's, it works on several rows at once."""
    twos = np.rint(power * np.float32(1 / math.log(2)))
    rest = power - twos * np.float32(0.693359375) - twos * np.float32(math.log(2) - 0.693359375)
    series = _TAYLOR[7]
    for order in range(6, -1, -1):
        series = series * rest + _TAYLOR[order]
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)


@helper
def _binary(scores: F64Matrix, labels: F64, steps: F32, curvatures: F32) -> None:
    """Leaves the chance of each row's own label in `curvatures`."""
    one, most = np.float32(1), np.float32(_LARGEST_LOG)
    for row in range(len(labels)):
        steps[row] = scores[row, 0]
    for row in range(len(labels)):
        sign = np.float32(2 * labels[row] - 1)
        odds = _exp(min(max(-sign * steps[row], -most), most))
        curvatures[row] = one / (one + odds)
        steps[row] = sign * odds * curvatures[row]


@helper
def _settle_plain(steps: F32, chances: F32) -> float:
    """For two classes and rows that all count once, in loops without a branch for each row."""
    total, product = 0.0, 1.0
    for first in range(0, len(steps), _CHANCES_AT_ONCE):
        some = 1.0
        for chance in chances[first : first + _CHANCES_AT_ONCE]:
            some *= chance
        product *= some
        if product < 1e-150:
            total, product = total - math.log(product), 1.0
    for row in range(len(steps)):
        chances[row] = max(abs(steps[row]) * chances[row], np.float32(_LEAST_CURVATURE))
    return total - math.log(product)


@kernel
def differentiate(
    loss: int,
    setting: float,
    scores: F64Matrix,
    labels: F64,
    weights: F64,
    drawn: Bytes,
    steps: F32Matrix,
    curvatures: F32Matrix,
) -> float:
    """Returns the weighted sum of all rows' losses. A row that is not `drawn` gets no curvature."""
    total, product, outputs = 0.0, 1.0, scores.shape[1]
    if loss == _LOG and outputs == 1:
        _binary(scores, labels, steps[0], curvatures[0])
        if not len(weights) and not len(drawn):
            return _settle_plain(steps[0], curvatures[0])
    for row in range(len(labels)):
        weight = weights[row] if len(weights) else 1.0
        counted = weight * drawn[row] if len(drawn) else weight
        if loss != _LOG:
            value, step, curvature = _of_number(loss, setting, scores[row, 0], labels[row])
            _note(row, 0, (counted, step, curvature), steps, curvatures)
            total += weight * value
            continue
        if outputs == 1:
            step, chance = steps[0, row], np.float64(curvatures[0, row])
            _note(row, 0, (counted, step, abs(step) * chance), steps, curvatures)
        else:
            largest, whole, own = -math.inf, 0.0, int(labels[row])
            for output in range(outputs):
                largest = max(largest, scores[row, output])
            for output in range(outputs):
                steps[output, row] = math.exp(max(scores[row, output] - largest, -_LARGEST_LOG))
                whole += steps[output, row]
            chance = steps[own, row] / whole
            for output in range(outputs):
                share = steps[output, row] / whole
                # All outputs step at once, so each allows for the others (Friedman, 2001).
                curvature = share * (1 - share) * outputs / (outputs - 1)
                _note(row, output, (counted, (output == own) - share, curvature), steps, curvatures)
        # Without weights, one logarithm serves many rows.
        product *= chance
        if len(weights) or product < 1e-250:
            total, product = total - weight * math.log(product), 1.0
    return total - math.log(product)


@kernel
def add_up(steps: F32, curvatures: F32, sums: F64) -> None:
    """The steps' sizes, the curvatures, the squared steps, and the rows that count."""
    sizes = weights = squares = rows = 0.0
    for row in range(len(steps)):
        step = np.float64(steps[row])
        sizes, squares = sizes + abs(step), squares + step * step
        weights, rows = weights + curvatures[row], rows + (curvatures[row] > 0)
    sums[0], sums[1], sums[2], sums[3] = sizes, weights, squares, rows
