"""Standardised features, so that one learning rate suits any units. Models undo it when saved.

- A feature that most rows have is centred and scaled to unit variance.
- Sparser features share one scale, which keeps what their relative sizes say (as in TF-IDF),
  except that none stays more than a few times larger or smaller than the rest.
- Data whose values are all 1 is left alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.linear import scaling_kernels as kernels
from aangel.algos.linear.scaling_kernels import COUNT, NONZERO
from aangel.algos.linear.targets import Batch
from aangel.base.arrays import F64, Array
from aangel.base.keymap import ABSENT
from aangel.program import Part, SparseTable, Worker


class Scaling(NamedTuple):
    traits: SparseTable
    features: int
    squared_length: float
    """The mean of a standardised row's squared length, with its intercept."""
    centred_keys: Array
    """Ascending."""
    centres: F64


async def standardise(
    worker: Worker, rows: int, training: list[Batch], held_out: list[Batch]
) -> Scaling:
    """Learn from the `training` batches of all lanes, and standardise both lists in place."""
    valued = any(len(batch.block.values) for batch in (*training, *held_out))
    binary = not await worker.reduce(valued, "max")
    statistics = await worker.table("statistics", *((1, "float32") if binary else (4, "float64")))
    traits = statistics if binary else await worker.table("traits", 4)
    for batch in training:
        sums = await worker.compute(_add_up, batch, statistics, work=len(batch.block.columns))
        await statistics.push(batch.keys, sums, clock=True, copy=False)
    found = await _derive(statistics, traits, rows) if worker.rank == 0 else None
    scaling = Scaling(traits, *await worker.broadcast(found or ()))
    if binary:
        return scaling
    for batches in (training, held_out):
        for place, batch in enumerate(batches):
            own = await traits.pull(batch.keys)
            centred = np.flatnonzero(own[:, COUNT] == np.float32(rows))
            if len(centred) < len(scaling.centres):  # Most rows have it, but none of this block.
                keys = batch.keys.keys
                absent = np.setdiff1d(scaling.centred_keys, keys[centred])
                batch = batch._replace(keys=worker.index(np.concatenate([keys, absent])))
                centred = np.concatenate([centred, len(keys) + np.arange(len(absent))])
                own = await traits.pull(batch.keys)
            centred = centred[batch.keys.keys[centred].argsort()].astype(np.uint32)
            batches[place] = await worker.compute(
                _standardised, batch, own, centred, scaling.centres
            )
    return scaling


async def _derive(statistics: SparseTable, traits: SparseTable, rows: int) -> tuple[Any, ...]:
    features, entries, logs = np.sum(await statistics.run(summarise, rows), axis=0)
    if traits is statistics:
        return int(features), 1 + entries / rows, np.empty(0, np.uint64), np.empty(0)
    shared = math.exp(logs / entries) if entries else 1.0
    parts = await statistics.run(write_traits, traits, rows, shared)
    lengths, key_lists, centre_lists = zip(*parts, strict=True)
    keys = np.concatenate(key_lists).astype(np.uint64)
    order = keys.argsort()
    return int(features), 1 + sum(lengths), keys[order], np.concatenate(centre_lists)[order]


def summarise(statistics: Part, rows: int) -> list[float]:
    """On a server: its features, the entries of the sparse ones, and their sum of log scales."""
    counts, totals = statistics.values[:, NONZERO], np.zeros(2)
    if statistics.values.shape[1] == 1:
        totals[0] = counts.sum(dtype=np.float64)
    else:
        kernels.log_scales(statistics.values, rows, totals)
    return [int(np.count_nonzero(counts > 0)), *totals]


def write_traits(statistics: Part, traits: Part, rows: int, shared: float) -> list[Any]:
    """On a server: returns its part of a row's squared length, and its centred keys and centres."""
    centres = np.empty(len(statistics.keys))
    length = kernels.derive_traits(statistics.values, rows, shared, traits.values, centres)
    centred = ~np.isnan(centres)
    return [length, statistics.keys[centred], centres[centred]]


def _add_up(batch: Batch, table: SparseTable) -> Array:
    block, sums = batch.block, np.zeros((len(batch.keys), table.spec.width), table.spec.dtype)
    kernels.add_statistics(block.starts, block.columns, block.values, batch.weights, sums)
    return sums


def _standardised(batch: Batch, traits: Array, centred: Array, centres: F64) -> Batch:
    block, ranks = batch.block, np.full(len(traits), ABSENT, np.uint32)
    ranks[centred] = np.arange(len(centred))
    room = len(block.columns) + len(centred) * block.height
    starts = np.empty_like(block.starts)
    new = (starts, np.empty(room, np.uint32), np.empty(room, np.float32))
    kernels.standardise(
        block.starts, block.columns, block.values, traits, ranks, centred, centres, *new
    )
    for array in new[1:]:
        array.resize(starts[-1], refcheck=False)
    block = block._replace(starts=starts, columns=new[1], values=new[2])
    return batch._replace(block=block, traits=traits)
