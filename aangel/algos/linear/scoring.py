"""Margins and probabilities of a linear model."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from aangel.algos.linear.memory import centring
from aangel.base.arrays import F64, I64, Array, F32Matrix, F64Matrix, Floats, Ids
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel
from aangel.base.keymap import KeyMap
from aangel.data.matrix import narrowed

_DIRECT_SLOTS_PER_ID = 16
_DIRECT_SLOTS = 1 << 16
_CACHED_WEIGHTS = 1 << 17
_HARMLESS_CANCELLATION = 100
_ZERO = np.float32(0)

LookUp = Callable[[Array], tuple[Array, Array]]
"""From ids to a table of weights, and the row in it of each."""


@helper
def _dot(ids: Ids, values: Floats, span: tuple[int, int], weights: F32Matrix, output: int) -> float:
    """An id past the end of `weights` counts for nothing."""
    total, other, far = 0.0, 0.0, weights.size > _CACHED_WEIGHTS
    for entry in range(max(0, span[0]), span[1]):
        if far:
            prefetch(weights, ids[np.uint64(min(entry + 48, len(ids) - 1))])
        weight = weights[ids[entry], output] if ids[entry] < np.uint64(len(weights)) else _ZERO
        # Rounded as training data is, so that a file and a matrix score the same.
        value = np.float32(values[entry]) if len(values) else np.float32(1)
        total, other = other + np.float64(weight) * np.float64(value), total
    return total + other


@kernel
def _score_rows(
    starts: I64, ids: Ids, values: Floats, weights: F32Matrix, intercepts: F64, scores: F64Matrix
) -> int:
    """Returns how many scores are not finite."""
    faults = 0
    for row in range(len(scores)):
        span = (starts[row], starts[row + 1])
        for output in range(len(intercepts)):
            if weights.shape[1] == 1 and len(values) and weights.size <= _CACHED_WEIGHTS:
                score = _dot(ids, values, span, weights, 0)  # The compiler drops its three tests.
            else:
                score = _dot(ids, values, span, weights, output)
            scores[row, output] = intercepts[output] + score
            faults += not math.isfinite(score)
    return faults


def sparse_scores(
    starts: I64, ids: Array, values: Array, weights: Array, intercepts: F64
) -> tuple[Array, int]:
    """A row of scores for each row, and how many scores are not finite."""
    scores = np.empty((len(starts) - 1, len(intercepts)))
    return scores, _score_rows(starts, ids, values, weights, intercepts, scores)


class Scorer:
    """Looks weights up by id: directly if the ids are dense enough, and otherwise by hash."""

    def __init__(self, arrays: dict[str, Array], score_size: float) -> None:
        self._ids, self._weights = arrays["ids"], arrays["weights"]
        self._intercepts = arrays["intercepts"]
        self._fill_ids, self._fills = arrays["fill_ids"], arrays["fills"]
        self.span = int(self._ids[-1]) + 1 if len(self._ids) else 0
        self._dense: dict[tuple[int, np.dtype[np.generic]], Array] = {}
        self._table = self._weights
        self.look_up: LookUp | None = None
        # Features far from zero, such as dates, make terms that nearly cancel.
        offsets = centring(self._ids, np.abs(self._weights), self._fill_ids, np.abs(self._fills))
        self._delicate = offsets.max() > _HARMLESS_CANCELLATION * score_size
        if self.span <= _DIRECT_SLOTS_PER_ID * len(self._ids) + _DIRECT_SLOTS // len(
            self._intercepts
        ):
            self._table = self.by_column(self.span, np.float32)
        else:
            known, weights = KeyMap(len(self._ids)), self._weights
            known.add(self._ids)
            self.look_up = lambda ids: (known.find(ids), weights)

    def by_column(self, width: int, dtype: DTypeLike) -> Array:
        """The weights of ids 0 to `width`, a row each."""
        table = np.zeros((width, len(self._intercepts)), dtype)
        count = len(self._ids) if width >= self.span else self._ids.searchsorted(width)
        table[self._ids[:count]] = self._weights[:count]
        return table

    def sparse(self, starts: I64, ids: Array, values: Array) -> Array:
        """`starts` may cover only some of the entries."""
        rows, table = ids, self._table
        if self.look_up:
            own = slice(starts[0], starts[-1])
            starts, ids, values = starts - starts[0], ids[own], values[own]
            rows, table = self.look_up(ids)
        scores, faults = sparse_scores(starts, rows, values, table, self._intercepts)
        if faults:
            own = slice(starts[0], starts[-1])
            filled = self._filled(ids[own], values[own])
            return sparse_scores(starts - starts[0], rows[own], filled, table, self._intercepts)[0]
        return scores

    def dense(self, matrix: Array) -> Array:
        width = matrix.shape[1]
        dtype = np.dtype(
            np.float32 if matrix.dtype == np.float32 and not self._delicate else np.float64
        )
        if (weights := self._dense.get((width, dtype))) is None:
            weights = self.by_column(width, dtype)
            self._dense = {(width, dtype): weights}
        with np.errstate(all="ignore"):
            rounded = matrix.astype(np.float32, copy=False) if self._delicate else matrix
            scores: Array = rounded @ weights + self._intercepts
        if not (finite := np.isfinite(scores)).all():
            odd = ~finite.all(axis=1)
            ids = np.tile(np.arange(width, dtype=np.uint64), np.count_nonzero(odd))
            values = matrix[odd].astype(np.float64).ravel()
            scores[odd] = self.sparse(np.arange(0, len(ids) + 1, width), ids, values)
        return scores

    def _filled(self, ids: Array, values: Array) -> Array:
        filled, missing = narrowed(values).copy(), np.flatnonzero(np.isnan(values))
        filled[missing] = self.fills_of(ids[missing])
        return filled

    def fills_of(self, ids: Array) -> Array:
        """A missing value is the mean of a feature that most rows had, and otherwise 0."""
        if not len(self._fills):
            return np.zeros(len(ids))
        places = self._fill_ids.searchsorted(ids).clip(max=len(self._fills) - 1)
        return np.where(self._fill_ids[places] == ids, self._fills[places], 0)
