"""Rows as the distance kernels read them.

The features that many rows have are dense, and are measured from their means. Their differences
from a centre are squared one by one, so close clusters far from the origin stay distinct. The
others are sparse, and go through |x|² - 2 x·c + |c|². That form loses small differences beside
large values, so a few rare features with the largest values are dense too.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import F32, F64, I64, U32, U64, Array, F32Matrix
from aangel.base.errors import InputError
from aangel.base.kernel import helper, kernel
from aangel.base.keymap import KeyMap
from aangel.data.rows import Rows
from aangel.program import Worker

_DENSE_SHARE, _MOST_RARE_DENSE, _FAR_LARGER = 0.25, 32, 100


def too_large(what: str) -> InputError:
    return InputError(f"the {what} are too large: their squares pass 3.4e38")


class Points(NamedTuple):
    dense: F32Matrix
    starts: I64
    columns: U32
    """The dense features have the first numbers. One past the known ones is only in `squares`."""
    values: F32
    squares: F32
    """Of each row's sparse values."""
    weights: F64

    @property
    def height(self) -> int:
        return len(self.squares)

    def between(self, start: int, stop: int) -> Points:
        rows = slice(start, stop)
        entries = (self.starts[start : stop + 1], self.columns, self.values)
        return Points(self.dense[rows], *entries, self.squares[rows], self.weights[rows])

    def take(self, rows: Array) -> Points:
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], lengths.cumsum()])
        at = np.arange(starts[-1]) + (self.starts[rows] - starts[:-1]).repeat(lengths)
        entries = (starts, self.columns[at], self.values[at])
        return Points(self.dense[rows], *entries, self.squares[rows], self.weights[rows])

    @classmethod
    def joined(cls, parts: Sequence[Sequence[Array]]) -> Points:
        dense, starts, *rest = zip(*parts, strict=True)
        whole = np.concatenate([[0], *map(np.diff, starts)]).cumsum()
        return cls(np.concatenate(dense), whole, *map(np.concatenate, rest))


class Layout:
    """Numbers the features, the dense ones first."""

    def __init__(self, dense_ids: U64, means: F32) -> None:
        self.dense_ids, self.means, self.known = dense_ids, means, KeyMap()
        self.known.add(dense_ids)

    @classmethod
    async def of_sample(cls, worker: Worker, sample: Rows) -> Layout:
        """A collective."""

        def tally(rows: Rows) -> tuple[Array, Array]:
            values = rows.values if len(rows.values) else np.ones(len(rows.ids))
            numbers, gaps = seen.add(rows.ids), np.isnan(values)
            terms = (values != 0, gaps, known := np.where(gaps, 0, values), np.abs(known))
            return seen.keys, np.array(
                [np.bincount(numbers, each, len(seen) + 1) for each in terms]
            )

        seen = KeyMap()
        keys, sums = await worker.compute(tally, sample.sparse())
        common = keys[sums[0, :-1] >= _DENSE_SHARE * sample.height].astype(np.uint64)
        large = keys[_largest(sums[3, :-1] / np.maximum(1, sums[0, :-1]))].astype(np.uint64)
        common, large = map(np.concatenate, zip(*await worker.gather((common, large)), strict=True))
        candidates = np.union1d(common, large)
        own = sums[:, seen.find(candidates).clip(max=len(seen))]
        (present, gaps, totals, sizes), rows = await worker.reduce((own, sample.height))
        chosen = present >= _DENSE_SHARE * rows
        means = chosen * totals / np.maximum(1, rows - gaps)
        rare = np.flatnonzero(np.isin(candidates, large) & ~chosen)
        chosen[rare[np.argsort(-sizes[rare], kind="stable")[:_MOST_RARE_DENSE]]] = True
        return cls(candidates[chosen], means[chosen].astype(np.float32))

    def points(self, rows: Rows, learn: bool) -> Points:
        """No row may repeat an id. Without `learn`, new features get no numbers."""
        number = self.known.add if learn else self.known.find
        slots = number(np.arange(rows.dense.shape[1], dtype=np.uint32))
        room = len(rows.ids) + rows.height * int((slots >= len(self.means)).sum())
        points = Points(
            np.empty((rows.height, len(self.means)), np.float32),
            np.empty(rows.height + 1, np.int64),
            np.empty(room, np.uint32),
            np.empty(room, np.float32),
            np.empty(rows.height, np.float32),
            rows.weights.copy() if len(rows.weights) else np.ones(rows.height),
        )
        in_order = np.array_equal(slots, np.arange(len(self.means)))
        old = (np.ascontiguousarray(rows.dense), slots, in_order, rows.starts, number(rows.ids))
        _lay_out(*old, rows.values, self.means, len(self.known), *points[:5])
        used = slice(points.starts[-1])
        return points._replace(
            columns=points.columns[used].copy(), values=points.values[used].copy()
        )


def _largest(sizes: Array) -> Array:
    """The places of all, if they are few, and else of some that are far above the usual."""
    if len(sizes) <= _MOST_RARE_DENSE:
        return np.arange(len(sizes))
    places = np.argpartition(-sizes, _MOST_RARE_DENSE)[:_MOST_RARE_DENSE]
    return np.asarray(places[sizes[places] > _FAR_LARGER * np.median(sizes)])


@helper
def _centred(value: np.float32, mean: np.float32) -> np.float32:
    """A missing value is the mean."""
    return np.float32(0) if math.isnan(value) else value - mean


@kernel
def _lay_out(
    old_dense: F32Matrix,
    slots: U32,
    in_order: bool,
    old_starts: I64,
    numbers: U32,
    old_values: F32,
    means: F32,
    known: int,
    dense: F32Matrix,
    starts: I64,
    columns: U32,
    values: F32,
    squares: F32,
) -> None:
    count = starts[0] = 0
    for row in range(len(squares)):
        for column in range(len(means)):
            value = old_dense[row, column] if in_order else np.float32(0)
            dense[row, column] = _centred(value, means[column])
        total = 0.0
        for entry in range(old_starts[row] - (0 if in_order else len(slots)), old_starts[row + 1]):
            if entry < old_starts[row]:
                number = slots[entry - old_starts[row]]
                value = old_dense[row, entry - old_starts[row]]
            else:
                number = numbers[entry]
                value = old_values[entry] if len(old_values) else np.float32(1)
            if number < len(means):
                dense[row, number] = _centred(value, means[number])
            elif abs(value) > 0:
                total += np.float64(value) * value
                columns[count], values[count] = number, value
                count += number < known
        starts[row + 1], squares[row] = count, total
