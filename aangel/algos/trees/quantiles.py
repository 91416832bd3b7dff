"""Exact weighted quantiles of groups of rows on all lanes, found a byte at a time."""

import numpy as np

from aangel.algos.trees.edges import ordered_bits, value_of
from aangel.algos.trees.team import Team
from aangel.base.arrays import F32, I32, I64, Array, I64Matrix
from aangel.base.kernel import kernel


@kernel
def _count(
    values: F32, groups: I32, weights: I64, known: I64, shift: int, counts: I64Matrix
) -> None:
    for row in range(len(values)):
        bits = ordered_bits(values[row]) >> shift
        if bits >> 8 == known[groups[row]]:
            counts[groups[row], bits & 255] += weights[row]


@kernel
def _decode(known: I64, values: F32) -> None:
    for group in range(len(known)):
        values[group] = value_of(known[group])


async def quantiles(
    team: Team, values: Array, groups: Array, weights: I64, count: int, share: float
) -> F32:
    """Each group's least value with `share` of its weight at or below it; 0 if it is empty."""
    rows = (values.astype(np.float32), groups.astype(np.int32, copy=False), weights)
    known, wanted, every = np.zeros(count, np.int64), None, np.arange(count)
    for shift in (24, 16, 8, 0):
        counts = np.zeros((count, 256), np.int64)
        await team.worker.compute(_count, *rows, known, shift, counts, work=len(values))
        counts = await team.total(counts)
        reached = counts.cumsum(axis=1)
        if wanted is None:
            wanted = np.ceil(share * reached[:, -1]).astype(np.int64).clip(max=reached[:, -1])
            is_empty = wanted == 0
        digits = (reached >= wanted[:, None]).argmax(axis=1)
        known, wanted = known << 8 | digits, wanted - (reached - counts)[every, digits]
    found = np.empty(count, np.float32)
    _decode(known, found)
    return np.where(is_empty, np.float32(0), found)
