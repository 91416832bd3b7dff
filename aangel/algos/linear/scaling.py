"""Standardised features, so that one learning rate suits any units. Models undo it when saved.

- A feature that most rows have is centred and scaled to unit variance.
- Sparser features share one scale, which keeps what their relative sizes say (as in TF-IDF),
  except that none stays more than a few times larger or smaller than the rest.
- Data whose values are all 1 is left alone.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from aangel.algos.linear import scaling_kernels as kernels
from aangel.algos.linear.scaling_kernels import MISSING, NONZERO, SUM, SUM_OF_SQUARES
from aangel.algos.linear.targets import Batch
from aangel.base import scatter
from aangel.base.arrays import F64, U64, Array, F32Matrix
from aangel.program import Index, Part, SparseTable, Worker

STATISTICS_TABLE = "statistics"
_LARGEST_RATIO = 4.0
_SMALLEST_SCALE = 1e-30


class Columns(NamedTuple):
    """How each of some features is standardised."""

    centred: Array
    centres: F64
    scales: F64
    """Infinite for a feature that is constant or was never seen, which thus drops out."""

    @classmethod
    def of(cls, statistics: Array, rows: float, shared_scale: float | None) -> Self:
        """With no shared scale, every feature keeps its own."""
        present = rows - statistics[:, MISSING]
        centred = statistics[:, NONZERO] > np.maximum(present / 2, 0)
        counted = np.where(centred, present, np.maximum(statistics[:, NONZERO], 1e-300))
        centres = np.where(centred, statistics[:, SUM] / counted, 0)
        squares = statistics[:, SUM_OF_SQUARES] / counted
        variances = squares - centres**2
        scales = np.sqrt(np.maximum(variances, _SMALLEST_SCALE**2))
        if shared_scale:
            near = np.clip(shared_scale, scales / _LARGEST_RATIO, scales * _LARGEST_RATIO)
            scales = np.where(centred, scales, near)
        scales[variances <= 1e-13 * squares] = np.inf
        return cls(centred, centres, scales)


def count_features(statistics: Part) -> int:
    return int(np.count_nonzero(statistics.values[:, NONZERO]))


class Scaling:
    traits: F32Matrix
    """For `descent_kernels`: a row for each key of the index."""
    squared_length: float
    """The mean of a standardised row's squared length, with its intercept."""

    def __init__(self, worker: Worker, index: Index, rows: float) -> None:
        self._worker, self._index, self._rows = worker, index, rows
        self.shared_scale: float | None = None

    async def measure(self, training: list[Batch], others: list[Batch]) -> SparseTable:
        """Learn from the `training` batches of all lanes, and standardise both lists in place."""
        worker, index = self._worker, self._index
        valued = any(len(batch.block.values) for batch in (*training, *others))
        binary = not await worker.reduce(valued, "max")
        table = await worker.table(STATISTICS_TABLE, 1 if binary else 4, np.float64)
        own, keys = await worker.compute(self._add_up, training, table.spec.width), index.whole()
        await table.push(keys, own, clock=True, copy=False)
        statistics = await table.pull(keys)
        if binary:
            self.traits = await worker.compute(statistics.astype, np.float32)
            entries = sum(_weighted_entries(batch) for batch in training)
            self.squared_length = 1 + await worker.reduce(entries) / self._rows
            return table
        logs, count, found = await worker.compute(self._survey, own, statistics)
        logs, count = await worker.reduce([logs, count])
        self.shared_scale = float(np.exp(logs / count)) if count else 1.0
        centred = np.unique(np.concatenate(await worker.gather(found)))
        known = len(index)
        index.add(centred)
        if len(index) > known:  # Keys that most rows have, but none of this lane's.
            statistics = await table.pull(index.whole())
        squares = await worker.compute(self._apply, own, statistics, centred, training, others)
        self.squared_length = 1 + len(centred) + await worker.reduce(squares) / self._rows
        return table

    def _add_up(self, batches: list[Batch], width: int) -> Array:
        sums = np.zeros((len(self._index), width))
        for block, keys, _, weights in batches:
            in_block = np.zeros((len(keys), width))
            kernels.add_statistics(block.starts, block.columns, block.values, weights, in_block)
            scatter.add(sums, keys.numbers, in_block)
        return sums

    def _survey(self, own: Array, statistics: Array) -> tuple[float, float, U64]:
        """This lane's terms of the sparse features' geometric mean scale, and its centred keys."""
        centred, _, scales = Columns.of(statistics, self._rows, None)
        sparse = ~centred & np.isfinite(scales)
        counts = own[sparse, NONZERO]
        return (counts * np.log(scales[sparse])).sum(), counts.sum(), self._index.keys[centred]

    def _apply(self, own: Array, statistics: Array, centred_keys: U64, *lists: list[Batch]) -> Any:
        """Returns this lane's sum of squares of the standardised sparse features."""
        centred, centres, scales = Columns.of(statistics, self._rows, self.shared_scale)
        inverse = 1 / scales
        self.traits = np.empty((len(statistics), 4), np.float32)
        count, mass, mean, inverse_scale = self.traits.T
        count[:] = np.where(centred, self._rows, statistics[:, NONZERO])
        mass[:] = np.where(centred, 1, statistics[:, SUM_OF_SQUARES] * inverse**2 / self._rows)
        mean[:] = np.where(centred, 0, statistics[:, SUM] * inverse / self._rows)
        inverse_scale[:] = inverse
        numbers = self._index.add(centred_keys).numbers
        ranks = np.full(len(statistics), -1)
        ranks[numbers] = np.arange(len(numbers))
        tables = (inverse.astype(np.float32), ranks, centred_keys, centres[numbers])
        for batches in lists:
            for place, batch in enumerate(batches):
                batches[place] = self._standardised(batch, *tables)
        inverse[centred] = 0
        return (own[:, SUM_OF_SQUARES] * inverse[: len(own)] ** 2).sum()

    def _standardised(
        self, batch: Batch, inverse: Array, all_ranks: Array, centred_keys: U64, centres: F64
    ) -> Batch:
        block, keys = batch.block, batch.keys
        ranks = all_ranks.take(keys.numbers)
        if np.count_nonzero(ranks >= 0) < len(centred_keys):
            absent = np.delete(centred_keys, ranks[ranks >= 0])
            keys = self._index.add(np.concatenate([self._index.keys[keys.numbers], absent]))
            ranks = all_ranks.take(keys.numbers)
        columns = np.flatnonzero(ranks >= 0)
        centred = columns[ranks[columns].argsort()].astype(np.uint32)
        room = len(block.columns) + len(centred) * block.height
        starts = np.empty_like(block.starts)
        new = (starts, np.empty(room, np.uint32), np.empty(room, np.float32))
        old = (block.starts, block.columns, block.values)
        kernels.standardise(*old, inverse.take(keys.numbers), ranks, centred, centres, *new)
        for array in new[1:]:
            array.resize(starts[-1], refcheck=False)
        reach = np.maximum(block.reach, np.uint32(columns[-1] + 1 if len(columns) else 0))
        block = block._replace(starts=starts, columns=new[1], values=new[2], reach=reach)
        return batch._replace(block=block, keys=keys)


def _weighted_entries(batch: Batch) -> float:
    lengths = np.diff(batch.block.starts)
    return float((lengths * batch.weights).sum() if len(batch.weights) else lengths.sum())
