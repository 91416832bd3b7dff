"""The loss's Hessian, from a sample that favours the rows which matter most (Xu et al., 2016).

It is laid out by output, and within that by feature, with the intercept last.
"""

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.gradients import Derivatives, by_key
from aangel.algos.linear.scoring import sparse_scores
from aangel.base import scatter
from aangel.base.arrays import F32, I64, U32, Array, F64Matrix
from aangel.base.kernel import kernel

_SAMPLE_PER_WEIGHT, _LEAST_SAMPLE = 24, 2048
_ROWS_PER_PRODUCT = 1024
_LEAST_SHARE_OF_BOUND = 0.25


def guarded(hessian: Array, diagonal: Array) -> Array:
    """Where the sample missed a rare feature's rows, a step by it would be far too long."""
    least = _LEAST_SHARE_OF_BOUND * diagonal.T.ravel()
    return np.asarray(hessian + np.diag(np.maximum(least - hessian.diagonal(), 0)))


class Hessian:
    """One lane's part. `rows` is how many all lanes have."""

    def __init__(self, width: int, outputs: int, rows: int, log_loss: bool) -> None:
        self._width, self._outputs, self._log_loss = width, outputs, log_loss
        self._share = max(_SAMPLE_PER_WEIGHT * width * outputs, _LEAST_SAMPLE) / rows
        self._sum = np.zeros((width * outputs, width * outputs))
        self.diagonal = np.zeros((width, outputs))
        """An upper bound, from all rows."""
        self._sampled: list[tuple[Array, Array, Array]] = []

    def add(self, batch: Batch, found: Derivatives, places: U32, leverages: Array) -> None:
        """`places` numbers the batch's keys, and then the intercept, among all features."""
        block = batch.block
        scatter.add(
            self.diagonal, places, by_key(batch, found.curvatures, np.float64, squared=True)
        )
        rows, scales = np.empty(block.height, np.int64), np.empty((block.height, 1))
        count = _sample(found.curvatures, leverages, self._share, rows, scales)
        rows, scales, dense = rows[:count], scales[:count], np.zeros((count, self._width))
        _densify(block.starts, block.columns, block.values, rows, places, dense)
        curvatures = found.curvatures[rows]
        if self._log_loss:
            # Those only bound the second derivatives. The true ones follow from the probabilities.
            weights = batch.weights[rows, None].clip(min=1e-30) if len(batch.weights) else 1
            truth = batch.targets[rows, None] == np.arange(self._outputs) + (self._outputs == 1)
            chances = (found.slopes[rows] / weights + truth).clip(0, 1)
            scales = scales * weights
            curvatures = chances * (1 - chances) if self._outputs == 1 else chances
        self._sampled.append((dense, scales, curvatures))
        if sum(len(scales) for _, scales, _ in self._sampled) >= _ROWS_PER_PRODUCT:
            self.total()

    def total(self) -> Array:
        if not self._sampled:
            return self._sum
        dense, scales, curvatures = map(np.concatenate, zip(*self._sampled, strict=True))
        self._sampled.clear()
        for output, roots in enumerate(np.sqrt(scales * curvatures).T):
            own = slice(output * self._width, (output + 1) * self._width)
            scaled = dense * roots[:, None]
            self._sum[own, own] += scaled.T @ scaled
        if self._log_loss and self._outputs > 1:
            joint = (np.sqrt(scales) * curvatures)[:, :, None] * dense[:, None]
            joint = joint.reshape(len(dense), len(self._sum))
            self._sum -= joint.T @ joint
        return self._sum


def leverages_of(batch: Batch, rarity: Array) -> Array:
    """Large for rows with rare features or extreme values."""
    block, weights = batch.block, rarity[:, None].astype(np.float32)
    return sparse_scores(block.starts, block.columns, block.values**2, weights, np.ones(1))[0]


@kernel
def _sample(
    curvatures: F64Matrix, leverages: F64Matrix, share: float, rows: I64, scales: F64Matrix
) -> int:
    """Pick about `share` of the rows at even steps of their mass; scale by one over the chance."""
    total = 0.0
    for row in range(len(rows)):
        mass = 0.0
        for output in range(curvatures.shape[1]):
            mass += curvatures[row, output]
        scales[row, 0] = mass * leverages[row, 0]
        total += scales[row, 0]
    per_mass, count, due = max(share * len(rows), 16) / total, 0, 0.5
    for row in range(len(rows)):
        chance = 1.0 if share >= 1 else min(1.0, scales[row, 0] * per_mass) if total else 0.0
        due += chance
        if due >= 1:
            rows[count], scales[count, 0] = row, 1 / chance
            count, due = count + 1, due - 1
    return count


@kernel
def _densify(
    starts: I64, columns: U32, values: F32, rows: I64, places: U32, dense: F64Matrix
) -> None:
    for at in range(len(rows)):
        for entry in range(starts[rows[at]], starts[rows[at] + 1]):
            dense[at, places[columns[entry]]] = values[entry] if len(values) else 1
        dense[at, places[-1]] = 1
