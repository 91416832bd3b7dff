"""What is minimised, for training and for folding in alike.

For ratings, a user's row is [factors, bias, 1] and an item's [factors, 1, bias], so that their
product is the whole prediction, in standard deviations from the mean.
"""

from typing import Any, NamedTuple

import numpy as np

from aangel.algos.als import kernels
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.simd import aligned_zeros, padded

USERS, ITEMS = SIDES = range(2)
SIDE_NAMES = ("users", "items")
_BIAS_RIDGE = 5.0


class Objective(NamedTuple):
    implicit: bool
    factors: int
    regularization: float
    alpha: float
    confidence: str
    mean: float
    scale: float

    @property
    def width(self) -> int:
        return int(padded(self.factors + 2 * (not self.implicit)))

    def blank_rows(self, side: int, count: int) -> Array:
        rows = aligned_zeros(count, self.width)
        if not self.implicit:
            rows[:, self._fixed(side)] = 1
        return rows

    @np.errstate(over="ignore")  # The loss then shows it.
    def terms(self, values: Array) -> Array:
        """The values as the kernel takes them."""
        if not self.implicit:
            return np.asarray((values - self.mean) / self.scale, np.float32)
        if (values < 0).any():
            raise InputError(f"implicit values must be at least 0; found {values.min():g}")
        return np.asarray(
            self.alpha * (np.log1p(values) if self.confidence == "log" else values), np.float32
        )

    def ridge(self, side: int) -> Array:
        ridge = np.zeros(self.width, np.float32)
        ridge[: self.factors] = self.regularization / self.scale
        if not self.implicit:
            ridge[self.factors + side] = _BIAS_RIDGE
        return ridge

    def gram(self, rows: Array) -> Array:
        """The products of the columns, in float64."""
        gram = np.zeros((self.width, self.width))
        kernels.add_gram(rows, np.empty(self.width, np.float32), gram)
        return gram

    def solve(
        self, side: int, entries: Any, others: Array, gram: Array, steps: int, rows: Array
    ) -> float:
        """`entries` has starts, places among `others`, and `terms`. Returns the rows' loss."""
        pulling = aligned_zeros(self.factors * self.implicit, self.width)
        pulling[:] = gram[: len(pulling)]
        rest: Any = (
            pulling,
            self.ridge(side),
            self._fixed(side),
            steps,
            aligned_zeros(3, self.width),
            rows,
        )
        return kernels.solve(entries[0], entries[1], entries[2], others, *rest)

    def _fixed(self, side: int) -> int:
        return -1 if self.implicit else self.factors + 1 - side
