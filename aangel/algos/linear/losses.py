"""Losses of a margin. Each returns its value, its derivative, and a curvature.

The curvature damps steps and guides the merge. Where the second derivative is zero or tiny though
the row is badly wrong, it is that of a quadratic which touches the loss from above.
"""

import math
from typing import Any

from aangel.base.arrays import F64Matrix
from aangel.base.kernel import helper

LOSSES = ("log", "hinge", "squared_hinge", "squared", "huber")
LOG, HINGE, SQUARED_HINGE, SQUARED, HUBER = range(5)
MARGIN, REACH, GRADIENT, CURVATURE = range(4)
"""Columns of `terms`, which has a row for each output. Reach is the margin's move per gradient."""


@helper
def log_curvature(gradient: float) -> float:
    error = min(abs(gradient), 0.5)
    return error * (1 - error)


@helper
def _logistic(margin: float, sign: float) -> tuple[float, float, float]:
    small = math.exp(-abs(margin))
    gradient = -sign * (small if sign * margin > 0 else 1.0) / (1 + small)
    return math.log(1 + small) + max(-sign * margin, 0.0), gradient, log_curvature(gradient)


@helper
def _hinge(margin: float, sign: float, squared: bool) -> tuple[float, float, float]:
    violation = 1 - sign * margin
    if violation <= 0:
        return 0.0, 0.0, 0.0
    if squared:
        return violation * violation, -2 * sign * violation, 2.0
    return violation, -sign, 1 / max(violation, 1.0)


@helper
def _huber(error: float, delta: float) -> tuple[float, float, float]:
    """Divided by a `delta` below 1, so that gradients keep their usual size."""
    unit = 1 / min(delta, 1.0)
    if abs(error) <= delta:
        return unit * error * error / 2, unit * error, unit
    slope = unit * delta
    return slope * (abs(error) - delta / 2), math.copysign(slope, error), slope / abs(error)


@helper
def _softmax(terms: F64Matrix, target: int) -> float:
    largest, total = -math.inf, 0.0
    for output in range(len(terms)):
        largest = max(largest, terms[output, MARGIN])
    for output in range(len(terms)):
        terms[output, GRADIENT] = math.exp(terms[output, MARGIN] - largest)
        total += terms[output, GRADIENT]
    for output in range(len(terms)):
        terms[output, GRADIENT] = terms[output, GRADIENT] / total - (output == target)
        terms[output, CURVATURE] = log_curvature(terms[output, GRADIENT])
    value: float = math.log(total) + largest - terms[target, MARGIN]
    return value


@helper
def differentiate(loss: int, terms: F64Matrix, target: Any, delta: float) -> float:
    """From the margins in `terms`, fill in gradients and curvatures, and return the loss.

    `target` is a class number or a standardised label. The squared loss is Huber's with an
    infinite `delta`.
    """
    outputs = len(terms)
    if loss == LOG and outputs > 1:
        return _softmax(terms, int(target))
    total = 0.0
    for output in range(outputs):
        margin = terms[output, MARGIN]
        sign = 1.0 if target == (output if outputs > 1 else 1) else -1.0
        if loss == LOG:
            value, gradient, curvature = _logistic(margin, sign)
        elif loss >= SQUARED:
            value, gradient, curvature = _huber(margin - target, delta)
        else:
            value, gradient, curvature = _hinge(margin, sign, loss == SQUARED_HINGE)
        terms[output, GRADIENT], terms[output, CURVATURE] = gradient, curvature
        total += value
    return total
