"""Each lane's users with their ratings, and its items with theirs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aangel.algos.als.objective import SIDE_NAMES, Objective
from aangel.base.arrays import F32, I64, U32, Array
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.data.block import sum_repeats
from aangel.data.rows import NO_WEIGHTS
from aangel.program import Block, Index, NumberedRows, Stored, Worker, by_key, regrouped

_ENTRIES_PER_PART, _ENTRIES_PER_GROUP = 1 << 20, 5 << 20


class Ratings(NamedTuple):
    """For some rows of one side."""

    own: Index
    block: Block
    others: Index
    """The other side's rows that the block's columns are."""


def triples(read: NumberedRows, from_table: bool) -> tuple[Array, Array, Array]:
    """Users, items and values. A matrix has a user in each row, and a table one rating."""
    rows, numbers = read
    if from_table:
        return rows.ids[::2], rows.ids[1::2], rows.labels
    users = numbers.astype(np.uint32 if numbers.max(initial=0) < 2**32 else np.uint64)
    values = rows.values if len(rows.values) else np.ones(len(rows.ids), np.float32)
    return users.repeat(np.diff(rows.starts)), rows.ids, values


class Rearrangement:
    def __init__(
        self,
        worker: Worker,
        read: Stored[NumberedRows],
        entries: int,
        valued: bool,
        order: Sequence[int],
    ) -> None:
        """`order` has the places of the user and the item in a table's rows."""
        self._order = order
        self._worker, self._read, self._entries, self._valued = worker, read, entries, valued

    async def by(self, side: int, objective: Objective) -> Stored[Ratings]:
        """A collective."""
        worker, count = self._worker, len(self._read)
        step = max(1, count * worker.lanes * _ENTRIES_PER_PART // self._entries)
        parts = (
            functools.partial(self._cut, side, slice(at, at + step)) for at in range(0, count, step)
        )
        blocks: Stored[Ratings] = worker.stored()
        groups = 1 + self._entries // (worker.lanes * _ENTRIES_PER_GROUP)
        async for received in regrouped(worker, parts, groups):
            await blocks.append(await worker.compute(self._ratings, side, objective, received))
        return blocks

    def _cut(self, side: int, blocks: slice, buckets: int) -> list[list[Array]]:
        parts = (triples(each, bool(self._worker.schema)) for each in self._read[blocks])
        *keys, values = map(np.concatenate, zip(*parts, strict=True))
        values = (
            values.astype(np.float32, copy=False)
            if self._valued
            else np.ones(len(keys[0]), np.float32)
        )
        return by_key((keys[self._order[side]], keys[self._order[1 - side]], values), buckets)

    def _ratings(
        self, side: int, objective: Objective, parts: Sequence[Sequence[Array]]
    ) -> Ratings:
        own, others = KeyMap(), KeyMap()
        numbered = [(own.add(each[0]), *each[1:]) for each in parts]
        starts, (keys, values) = grouped(numbered, len(own))
        columns = others.add(keys)
        starts, columns, values = _merged(
            starts, columns, values, len(others), averaged=not objective.implicit
        )
        block = Block(starts, columns, objective.terms(values), NO_WEIGHTS, NO_WEIGHTS)
        if not np.isfinite(block.values).all():
            raise InputError("the values are too large: a sum or confidence passes 3.4e38")
        index = self._worker.index
        return Ratings(
            index(own.keys, SIDE_NAMES[side]), block, index(others.keys, SIDE_NAMES[1 - side])
        )


def _merged(starts: I64, columns: U32, values: F32, width: int, averaged: bool) -> list[Array]:
    before = (starts.copy(), columns.copy()) if averaged else None
    sum_repeats(starts, columns, values, np.full(width, -1))
    if before and starts[-1] < len(columns):
        counts = np.ones_like(values)
        sum_repeats(*before, counts, np.full(width, -1))
        values /= counts
    return [starts, columns[: starts[-1]], values[: starts[-1]]]


def grouped(parts: Sequence[Sequence[Array]], rows: int) -> tuple[I64, list[Array]]:
    """Each part has row numbers, and then arrays to sort by them. Returns where each row starts
    too."""
    starts = np.zeros(rows + 1, np.int64)
    for numbers, *_ in parts:
        _count(numbers, starts[1:])
    free = starts.cumsum(out=starts)[:-1].copy()
    columns = list(zip(*parts, strict=True))[1:]
    results = [
        np.empty(starts[-1], np.result_type(*{each.dtype for each in own})) for own in columns
    ]
    for numbers, *arrays in parts:
        places = np.empty(len(numbers), np.int64)
        _find_places(numbers, free, places)
        for result, array in zip(results, arrays, strict=True):
            result[places] = array
    return starts, results


@kernel
def _count(numbers: U32, counts: I64) -> None:
    for number in numbers:
        counts[number] += 1


@kernel
def _find_places(numbers: U32, free: I64, places: I64) -> None:
    for at in range(len(numbers)):
        places[at] = free[numbers[at]]
        free[numbers[at]] += 1
