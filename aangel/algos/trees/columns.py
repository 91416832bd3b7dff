"""Turns rows into binned columns, each sorted, on the lane that owns its feature."""

import functools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees.edges import cut_columns, sort_columns
from aangel.base.arrays import F32, I64, U16, U32, U64, Array, Ids
from aangel.base.hashing import mixed
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.data.rows import Rows, side_by_side
from aangel.program import Worker, regrouped


class Entries(NamedTuple):
    keys: Array
    rows: U32
    values: F32


class Columns(NamedTuple):
    keys: U64
    """Ascending."""
    starts: I64
    rows: U32
    bins: U16
    """Ascending within a column. Zeros have no entries."""
    edge_starts: I64
    edges: F32
    """Bin b has the values above edge b - 1, up to edge b."""

    def facts(self) -> list[Array]:
        """For `Bins.joined`."""
        return [self.keys, np.diff(self.starts), np.diff(self.edge_starts), self.edges]


def as_entries(rows: Rows, dense_keys: U64) -> Rows:
    """With the dense columns among the other entries."""
    if not rows.dense.size:
        return rows
    full = rows.sparse()
    return side_by_side(
        rows._replace(dense=full.dense), full._replace(ids=np.tile(dense_keys, rows.height))
    )


async def transposed(
    worker: Worker,
    parts: Iterable[Callable[[], tuple[Rows, int]]],
    groups: int,
    to_all: bool,
    cut: tuple[int, int, U64],
) -> AsyncIterator[Columns]:
    """A collective, with as many parts on each lane. Each gives rows and the number of its first.

    Each lane's columns come in so many `groups`. `cut` has the rows of all lanes, the most bins of
    a number, and the categorical features.
    """
    cutters = (functools.partial(_by_bucket, part) for part in parts)
    async for received in regrouped(worker, cutters, groups, to_all):
        yield await worker.compute(_columns, received, *cut)


@kernel
def _find_buckets(ids: Ids, values: F32, buckets: U32, counts: I64) -> None:
    """Zeros go in the last bucket."""
    last = np.uint64(len(counts) - 1)
    for entry in range(len(ids)):
        bucket = (mixed(np.uint64(ids[entry])) >> np.uint64(32)) * last >> np.uint64(32)
        bucket = last if len(values) and values[entry] == 0 else bucket
        buckets[entry] = bucket
        counts[bucket] += 1


@kernel
def _scatter(
    starts: I64,
    ids: Ids,
    values: F32,
    first: int,
    buckets: U32,
    places: I64,
    keys: Ids,
    rows: U32,
    copies: F32,
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(max(0, starts[row]), starts[row + 1]):
            place = np.uint64(places[buckets[entry]])
            places[buckets[entry]] += 1
            keys[place], rows[place] = ids[entry], first + row
            copies[place] = values[entry] if len(values) else 1


def _by_bucket(part: Callable[[], tuple[Rows, int]], count: int) -> list[Entries]:
    rows, first = part()
    size = len(rows.ids)
    buckets, counts = np.empty(size, np.uint32), np.zeros(count + 1, np.int64)
    _find_buckets(rows.ids, rows.values, buckets, counts)
    whole: Any
    ends = counts.cumsum()
    whole = (np.empty_like(rows.ids), np.empty(size, np.uint32), np.empty(size, np.float32))
    _scatter(rows.starts, rows.ids, rows.values, first, buckets, ends - counts, *whole)
    spans = map(slice, (ends - counts)[:-1].tolist(), ends[:-1].tolist(), strict=True)
    return [Entries(*(each[span].copy() for each in whole)) for span in spans]


def _columns(
    parts: Iterable[Sequence[Array]], height: int, max_bin: int, categorical: U64
) -> Columns:
    known = KeyMap()
    numbered = [(known.add(keys), *rest) for keys, *rest in parts]
    numbers, rows, values = map(np.concatenate, zip(*numbered, strict=True))
    order = known.keys.argsort()
    keys, counts = known.keys[order].astype(np.uint64), np.bincount(numbers, minlength=len(order))
    starts = np.concatenate([[0], counts[order].cumsum()])
    places = np.empty(len(order), np.int64)
    places[order] = starts[:-1]
    words = sort_columns(numbers, rows, values, places, starts)
    return Columns(
        keys, starts, *cut_columns(words, starts, height, max_bin, np.isin(keys, categorical))
    )
