"""Going on from a model whose own ratings are gone.

An id with fewer ratings now than it had then moves only that share of the way to its new solution.
So a small batch adjusts the model, and data that includes the old is fitted freely.
"""

from collections.abc import Sequence

import numpy as np

from aangel.algos.algorithm import INITIAL_MODEL
from aangel.algos.als.objective import ITEMS, SIDE_NAMES, SIDES, USERS, Objective
from aangel.algos.als.ratings import Ratings
from aangel.base.arrays import Array
from aangel.program import SparseTable, Stored, Worker


class WarmStart:
    def __init__(self, worker: Worker, objective: Objective) -> None:
        self._worker, self._objective = worker, objective
        self._anchors: list[list[tuple[Array, Array, Array]]] = [[] for _ in SIDES]
        """For each block: the places of the rows that are held back, those rows, and their
        shares."""

    async def load(self, tables: Sequence[SparseTable], sides: Sequence[Stored[Ratings]]) -> None:
        worker, gram = self._worker, self._objective.gram
        tallies = [
            await worker.table(f"earlier {name}", keyspace=name, sync="bsp") for name in SIDE_NAMES
        ]
        absent = np.zeros((self._objective.width,) * 2)
        async for owners, keys, rows, counts in worker.slices(INITIAL_MODEL):
            for side in SIDES:
                own = owners == side
                await tables[side].push(keys[own], rows[own])
                await tallies[side].push(keys[own], counts[own])
            absent += await worker.compute(gram, rows[owners == ITEMS])
        for table in (*tables, *tallies):
            await table.clock()
        for side in SIDES:
            for own, block, _ in sides[side]:
                rows, before = await tables[side].pull(own), (await tallies[side].pull(own))[:, 0]
                now = np.diff(block.starts)
                held = np.flatnonzero(now < before)
                shares = (now[held] / before[held]).astype(np.float32)
                self._anchors[side].append((held, rows[held], shares[:, None]))
                if side == ITEMS:
                    absent -= await worker.compute(gram, rows[before > 0])
        self._absent: Array = await worker.reduce(absent)

    def whole_gram(self, side: int, gram: Array) -> Array:
        """Users have also passed over the items that the new data lacks."""
        return gram + self._absent if side == USERS else gram

    def hold_back(self, side: int, block: int, rows: Array) -> None:
        places, earlier, shares = self._anchors[side][block]
        rows[places] = earlier + shares * (rows[places] - earlier)
