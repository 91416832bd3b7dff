"""Standardised features, so that one learning rate suits any units. Models undo it when saved.

- A feature that most rows have is centred and scaled to unit variance.
- Sparser features share one scale, which keeps what their relative sizes say (as in TF-IDF),
  except that none stays more than a few times larger or smaller than the rest.
- Data whose values are all 1 is left alone.
- A feature that an initial model has scaled keeps its scale and centre.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.linear import scaling_kernels as kernels
from aangel.algos.linear.batch import Batch
from aangel.algos.linear.memory import Memory
from aangel.algos.linear.scaling_kernels import INVERSE_SCALE, NONZERO
from aangel.base.arrays import F64, Array
from aangel.base.errors import InputError
from aangel.base.keymap import ABSENT, KeyMap
from aangel.program import Part, SparseTable, Stored, Worker

_NO_KEYS, _NO_NUMBERS = np.empty(0, np.uint64), np.empty(0)


class Scaling(NamedTuple):
    traits: SparseTable
    features: int
    squared_length: float
    """The mean of a standardised row's squared length, with its intercept."""
    shared: float | None = None
    """The scale of the sparse features. None if all values are 1."""
    centred_keys: Array = _NO_KEYS
    """Ascending."""
    centres: F64 = _NO_NUMBERS


async def standardise(
    worker: Worker,
    rows: int,
    training: Stored[Batch],
    held_out: Stored[Batch],
    memory: Memory | None,
) -> Scaling:
    """Learn from the `training` batches of all lanes, and standardise both lists in place."""
    earlier = memory.facts if memory else {}
    has_values = any(len(batch.block.values) for batch in training.skim())
    valued = has_values or bool(earlier.get("shared"))
    binary = not await worker.reduce(valued, "max")
    shape = (1, "float32") if binary else (4, "float64")
    statistics = await worker.table("statistics", *shape, sync="bsp")
    traits = statistics if binary else await worker.table("traits", 4, sync="bsp")
    for batch in training:
        sums = await worker.compute(_add_up, batch, statistics, work=len(batch.block.columns))
        await statistics.push(batch.keys, sums, clock=True, copy=False)
    totals, *doubtful = zip(*await statistics.run(summarise, rows), strict=True)
    features, entries, logs = np.sum(totals, axis=0)
    if memory:
        await memory.restore_traits(traits)
    if binary:
        scaling = Scaling(traits, int(features), 1 + entries / rows)
        for place, batch in enumerate(held_out.skim()):
            filled = batch.block._replace(values=np.nan_to_num(batch.block.values))
            await held_out.replace(place, batch._replace(block=filled))
    else:
        shared = earlier.get("shared") or (_steady(math.exp(logs / entries)) if entries else 1.0)
        remeasured = await _remeasure(worker, training, *_by_key(*doubtful))
        frozen = [earlier.get("centred_keys", _NO_KEYS), earlier.get("centres", _NO_NUMBERS)]
        parts = await statistics.run(write_traits, traits, rows, shared, frozen, remeasured)
        lengths, *centred = zip(*parts, strict=True)
        scaling = Scaling(
            traits, int(features), _steady(1 + sum(lengths)), shared, *_by_key(*centred)
        )
        await _standardise_all(worker, scaling, training)
        await _standardise_all(worker, scaling, held_out)
    if not memory:
        return scaling
    lengths = (scaling.squared_length, earlier["squared_length"])
    return scaling._replace(squared_length=float(np.average(lengths, weights=(rows, memory.rows))))


def _steady(value: float) -> float:
    """Rounded, as a server adds its keys up in the order in which lanes brought them."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(float(np.float32(fraction)), exponent)


def _by_key(key_lists: Any, value_lists: Any) -> tuple[Array, Array]:
    keys = np.concatenate(key_lists).astype(np.uint64)
    order = keys.argsort()
    return keys[order], np.concatenate(value_lists)[order]


def _places(keys: Array, among: Array) -> Array:
    """The place of each key `among` a few others, or `ABSENT`."""
    if not len(among):
        return np.full(len(keys), ABSENT, np.uint32)
    known = KeyMap(len(among))
    known.add(among)
    return known.find(keys)


def summarise(statistics: Part, rows: int) -> list[Any]:
    """On a server: its features, the entries of the sparse ones, and their sum of log scales.

    Then the keys and means of features, such as dates, whose spread is lost in the sums' rounding.
    """
    counts, totals = statistics.values[:, NONZERO], np.zeros(2)
    features = np.count_nonzero(counts > 0)
    if statistics.values.shape[1] == 1:
        return [[features, counts.sum(dtype=np.float64), 0], _NO_KEYS, _NO_NUMBERS]
    doubtful = np.zeros(len(counts), np.uint8)
    kernels.log_scales(statistics.values, rows, totals, doubtful)
    if not math.isfinite(totals[1]):
        raise InputError("a row repeats an id whose values add up to more than 3.4e38")
    places = np.flatnonzero(doubtful.view(bool))
    means = statistics.values[places, kernels.SUM] / counts[places]
    return [[features, *totals], statistics.keys[places], means]


async def _remeasure(
    worker: Worker, batches: Stored[Batch], keys: Array, means: F64
) -> list[Array]:
    """The keys that vary after all, with their centres and scales, from offsets to `means`."""

    def add_up(batch: Batch) -> Array:
        block, sums = batch.block, np.zeros((len(keys) + 1, 4))
        places = _places(batch.keys.keys, keys).clip(max=len(keys))[block.columns]
        values = block.values if len(block.values) else np.float32(1)
        offsets = values - np.append(pivots, np.float32(0))[places]
        kernels.add_statistics(block.starts, places, offsets, batch.weights, True, sums)
        return sums[:-1]

    if not len(keys):
        return [keys, means, means]
    pivots = means.astype(np.float32)
    sums = await worker.reduce(
        await worker.compute(lambda: np.sum([*map(add_up, batches)], axis=0))
    )
    offsets, squares = (sums[:, [kernels.SUM, kernels.SUM_OF_SQUARES]] / sums[:, [NONZERO]]).T
    varies = squares - offsets**2 > 1e-9 * squares
    return [keys[varies], (pivots + offsets)[varies], np.sqrt((squares - offsets**2)[varies])]


def write_traits(
    statistics: Part, traits: Part, rows: int, shared: float, frozen: Any, remeasured: Any
) -> list[Any]:
    """On a server: returns its part of a row's squared length, and its centred keys and centres.

    `frozen` has the initial model's centred keys and their centres.
    """
    centres, inverses = np.full(len(statistics.keys), np.nan), traits.values[:, INVERSE_SCALE]
    for keys, values, *scales in (frozen, remeasured):
        places = _places(statistics.keys, keys)
        own = np.flatnonzero(places != ABSENT)
        own = own[inverses[own] == 0] if scales else own
        centres[own] = values[places[own]]
        if scales:
            inverses[own] = 1 / scales[0][places[own]].clip(min=kernels.SMALLEST_SCALE)
    length = kernels.derive_traits(statistics.values, rows, shared, traits.values, centres)
    centred = ~np.isnan(centres)
    return [length, statistics.keys[centred], centres[centred]]


def _add_up(batch: Batch, table: SparseTable) -> Array:
    block, sums = batch.block, np.zeros((len(batch.keys), table.spec.width), table.spec.dtype)
    if block.is_full(len(sums)):
        by_statistic = np.zeros(sums.shape[::-1])
        kernels.add_full_statistics(
            block.values.reshape(-1, len(sums)), batch.weights, by_statistic
        )
        return by_statistic.T.copy()
    kernels.add_statistics(block.starts, block.columns, block.values, batch.weights, False, sums)
    return sums


async def _standardise_all(worker: Worker, scaling: Scaling, batches: Stored[Batch]) -> None:
    for place, batch in enumerate(batches):
        keys = batch.keys.keys
        ranks = await worker.compute(_places, keys, scaling.centred_keys, work=len(keys))
        present = ranks[ranks != ABSENT]
        if len(present) < len(scaling.centres):  # Most rows have it, but none of this block.
            absent = np.setdiff1d(np.arange(len(scaling.centres), dtype=np.uint32), present)
            keys = np.concatenate([keys, scaling.centred_keys[absent]])
            batch, ranks = batch._replace(keys=worker.index(keys)), np.concatenate([ranks, absent])
        traits = await scaling.traits.pull(batch.keys)
        expendable = batches.in_memory(place) and not worker.keeps_blocks
        await batches.replace(
            place,
            await worker.compute(_standardised, batch, traits, ranks, scaling.centres, expendable),
        )


def _standardised(
    batch: Batch, traits: Array, ranks: Array, centres: F64, expendable: bool
) -> Batch:
    block, centred = batch.block, np.flatnonzero(ranks != ABSENT).astype(np.uint32)
    if len(centred) == len(ranks) and block.is_full(len(ranks)):
        values = block.values if expendable else block.values.copy()
        inverses = traits[:, INVERSE_SCALE].astype(np.float64)
        kernels.standardise_full(values.reshape(-1, len(ranks)), centres[ranks], inverses)
        return batch._replace(block=block._replace(values=values), traits=traits)
    centred = centred[ranks[centred].argsort()]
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


def inverse_scales(traits: Array) -> Array:
    return traits[:, INVERSE_SCALE] if traits.shape[1] > 1 else np.ones(len(traits), np.float32)


def masses(traits: Array, rows: int) -> Array:
    """Each feature's standardised mean square per row."""
    return traits[:, kernels.MASS] if traits.shape[1] > 1 else traits[:, kernels.COUNT] / rows
