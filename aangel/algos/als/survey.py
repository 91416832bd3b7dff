"""What the values are like, and so what to minimise."""

import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.als.objective import Objective
from aangel.algos.als.options import AlsOptions
from aangel.algos.als.ratings import triples
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.program import NumberedRows, Stored, Worker

_RIDGE_PER_DEVIATION, _IMPLICIT_RIDGE = 15.0, 30.0
_LARGEST_RATING = 10


class Survey(NamedTuple):
    ratings: int
    mean: float
    deviation: float
    least: float
    most: float
    like_counts: bool

    @classmethod
    async def of(
        cls, worker: Worker, read: Stored[NumberedRows], valued: bool, blanks: Array
    ) -> Survey:
        """`blanks` has the keys of a user and of an item whose cell is empty. A collective."""

        def add_up() -> tuple[Array, Array]:
            sums, ends = np.zeros(7), np.full(2, np.inf)
            for each in read:
                rows, values, unnamed = each.rows, each.rows.values, 0
                if worker.schema:
                    one, other, values = triples(each, True)
                    unnamed = int(np.count_nonzero((one == blanks[0]) | (other == blanks[1])))
                if not valued or not len(values):
                    values = np.ones(rows.height if worker.schema else len(rows.ids))
                wide = values.astype(np.float64)
                kinds = (np.isnan(values), values != np.floor(values), values == 1)
                sums += np.array(
                    [
                        len(values),
                        unnamed,
                        wide.sum(),
                        np.einsum("i,i", wide, wide),
                        *map(np.count_nonzero, kinds),
                    ]
                )
                ends = np.minimum(ends, [wide.min(initial=np.inf), -wide.max(initial=-np.inf)])
            return sums, ends

        sums, ends = await worker.compute(add_up)
        count, unnamed, total, squares, missing, fractions, ones = (
            await worker.reduce(sums)
        ).tolist()
        least, most = (await worker.reduce(ends, "min") * [1, -1]).tolist()
        if unnamed or missing:
            lacking = "user or item" if unnamed else "value"
            raise InputError(
                f"{unnamed or missing:,.0f} of the ratings have no {lacking}; remove them"
            )
        if not count:
            raise InputError("the training data has no ratings")
        deviation = math.sqrt(max(0, squares / count - (total / count) ** 2)) * (most > least)
        like_counts = (
            not fractions
            and least >= 0
            and (most > _LARGEST_RATING or most <= 1 or 2 * ones > count)
        )
        return cls(int(count), total / count, deviation, least, most, like_counts)

    def objective(self, options: AlsOptions, earlier: dict[str, Any] | None) -> Objective:
        implicit = options.implicit
        if implicit is None and self.least == self.most == 1:
            implicit = True
        if implicit is None and self.like_counts:
            raise InputError(
                f"the values are whole numbers from {self.least:g} to {self.most:g}, which may "
                "count uses or be ratings; give --implicit or --no-implicit (implicit=...)"
            )
        mean, scale = (0.0, 1.0) if implicit else (self.mean, self.deviation or 1.0)
        if earlier:
            mean, scale = earlier["mean"], earlier["scale"]
        ridge = options.regularization or (
            _IMPLICIT_RIDGE if implicit else _RIDGE_PER_DEVIATION * scale
        )
        return Objective(
            bool(implicit), options.factors, ridge, options.alpha, options.confidence, mean, scale
        )
