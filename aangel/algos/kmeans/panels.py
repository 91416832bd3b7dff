"""Some centres, laid out for the kernels, and each point's nearest."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aangel.algos.kmeans import kernels
from aangel.algos.kmeans.points import Points
from aangel.algos.kmeans.sketches import NO_SKETCHES, Sketches, sketches_pay
from aangel.base.arrays import F32, Array
from aangel.base.simd import WIDTH, aligned_zeros, padded

_BUDGET_BYTES = 1 << 23
_NO_DRIFTS, _NO_BOUNDS = np.empty(0, np.float32), np.empty((0, 0), np.float32)


def panel_width(centres: int, features: int) -> int:
    """The centres in each of as few equal panels as fit the budget."""
    groups = padded(centres) // WIDTH
    panels = -(-groups // max(1, _BUDGET_BYTES // (4 * WIDTH * max(1, features))))
    return int(-(-groups // max(1, panels)) * WIDTH)


class Nearest:
    """For the points of one block."""

    def __init__(self, height: int, bounded_groups: int = 0) -> None:
        self.centres = np.zeros(height, np.int32)
        self.distances = np.full(height, np.inf, np.float32)
        """Squared, and perhaps rounded to a little below 0."""
        room = padded(height) | WIDTH  # An odd number of vectors spreads the groups over the cache.
        self.reach = np.full(room, np.inf, np.float32)
        self.bounds = aligned_zeros(bounded_groups, room)


class Panel:
    def __init__(self, width: int, features: int) -> None:
        self.width, self.first = width, 0
        self._cells = aligned_zeros(width // WIDTH, features, WIDTH)
        self._norms = np.full(width, np.inf, np.float32)
        """Infinite where there is no centre."""
        self._sketches: Sketches | None = None

    def fill(self, first: int, by_feature: Array, norms: Array) -> None:
        self._cells[:] = by_feature.reshape(len(by_feature), len(self._cells), WIDTH).swapaxes(0, 1)
        self._place(first, norms)

    def hold(self, first: int, centres: Points) -> None:
        """For a panel of zeros. Features that it lacks are in no point either."""
        self._scatter(centres, centres.values)
        for group, start in enumerate(range(0, centres.height, WIDTH)):
            dense = centres.dense[start : start + WIDTH].T
            self._cells[group, : dense.shape[0], : dense.shape[1]] = dense
        self._place(first, centres.squares)

    def holding_each(self, centres: Points, first: int = 0) -> Iterator[Panel]:
        """With as many of these at a time as it has room for."""
        for start in range(0, centres.height, self.width):
            some = centres.between(start, min(start + self.width, centres.height))
            self.hold(first + start, some)
            yield self
            self._scatter(some, np.zeros(0))

    def distances(self, points: Points) -> Array:
        """Squared. Those to places without a centre are infinite."""
        result = np.empty((points.height, self.width), np.float32)
        kernels.distances(*self._arguments(points), result)  # type: ignore[call-arg]
        return result.clip(min=0, out=result)

    def assign(self, points: Points, nearest: Nearest, drifts: F32 | None = None) -> None:
        """With how far each centre has drifted, the bounds are used."""
        own = slice(self.first // WIDTH, (self.first + self.width) // WIDTH)
        sketched = self._sketches_for(points)
        bounded: Any = (_NO_DRIFTS, _NO_BOUNDS)
        if drifts is not None:
            bounded = (drifts.reshape(-1, WIDTH)[own].max(axis=1), nearest.bounds[own])
        elif len(sketched[0]):
            bounded = (_NO_DRIFTS, np.empty((len(self._cells), kernels.CHUNK), np.float32))
        state = (nearest.reach, nearest.centres, nearest.distances, *sketched)
        kernels.assign(*self._arguments(points), self.first, *bounded, *state)  # type: ignore[call-arg]

    def finder(self, means: F32) -> Callable[[Array], int | None]:
        """For one thread: from a row of dense features alone to its nearest centre.

        All arguments are made beforehand, since for one row they cost more than the search. The
        answer is None if a value is missing or too large.
        """
        nothing = (np.zeros(2, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))
        row = np.empty((1, len(means)), np.float32)
        point, nearest = Points(row, *nothing, np.zeros(1, np.float32), np.ones(1)), Nearest(1)
        centres, distances = nearest.centres, nearest.distances
        state = (self.first, _NO_DRIFTS, _NO_BOUNDS, nearest.reach, centres, distances)
        arguments: Any = (*self._arguments(point), *state, *NO_SKETCHES, *NO_SKETCHES)

        def find(values: Array) -> int | None:
            np.subtract(values, means, row)
            distances[0] = np.inf
            kernels.assign(*arguments)
            return centres.item() if distances.item() < math.inf else None

        return find

    def _arguments(self, points: Points) -> Any:
        room = kernels.CHUNK + WIDTH
        scratch = (np.empty(2 * room, np.uint32), np.empty(room * WIDTH, np.float32))
        cells = self._cells.reshape(len(self._cells), self._cells[0].size)
        return (*points[:5], cells, self._norms, *scratch)

    def _sketches_for(self, points: Points) -> Any:
        """Room for those of a chunk of rows, and those of the centres."""
        if not sketches_pay(points, len(self._cells)):
            return *NO_SKETCHES, *NO_SKETCHES
        features = points.dense.shape[1]
        if self._sketches is None:
            self._sketches = Sketches.of_groups(self._cells[:, :features], self._norms)
        return *Sketches.room(kernels.CHUNK, features), *self._sketches

    def _place(self, first: int, norms: Array) -> None:
        self.first, self._sketches = first, None
        self._norms[: len(norms)], self._norms[len(norms) :] = norms, np.inf

    def _scatter(self, centres: Points, values: Array) -> None:
        """Zeros, if there are no values."""
        entries = slice(centres.starts[0], centres.starts[-1])
        here = centres.columns[entries] < self._cells.shape[1]
        groups, places = np.divmod(
            np.arange(centres.height).repeat(np.diff(centres.starts))[here], WIDTH
        )
        self._cells[groups, centres.columns[entries][here], places] = (
            values[entries][here] if len(values) else 0
        )
