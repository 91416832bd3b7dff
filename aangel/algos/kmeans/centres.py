"""The centres on the servers: a table for each panel, with a row for each feature.

A lane pulls one panel at a time, and only the features that its own rows have.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import numpy as np

from aangel.algos.kmeans import kernels
from aangel.algos.kmeans.panels import Panel, panel_width
from aangel.algos.kmeans.points import Layout, Points
from aangel.base.arrays import F64, U64, Array
from aangel.base.keymap import ABSENT, KeyMap
from aangel.program import Part, Worker

Members = Callable[[], Iterable[tuple[Points, Array]]]
"""Gives points, and the centre of each."""
_SPARE_KEYS = 2000


def table_name(first: int) -> str:
    return f"centres from {first}"


def move_centres(centres: Part, shares: Part, dense_ids: U64, kept: Array) -> list[Any]:
    # Where most keys are absent, a roomy table shows that at once.
    dense, sums = KeyMap(len(dense_ids) + _SPARE_KEYS), np.zeros((2, len(kept)))
    dense.add(dense_ids)
    is_sparse = (dense.find(centres.keys) == ABSENT).view(np.uint8)
    kernels.move(centres.values, shares.values, is_sparse, kept, *sums)
    return [sums, len(centres.keys)]


def nonzero_cells(centres: Part) -> list[Array]:
    """The place in the panel, the feature and the value of each, in the order of the features."""
    order = centres.keys.argsort()
    ranks, places = np.divmod(np.flatnonzero((centres.values != 0)[order]), centres.values.shape[1])
    features = order[ranks]
    return [places.astype(np.int32), centres.keys[features], centres.values[features, places]]


class Centres:
    """Every coroutine is a collective."""

    def __init__(self, worker: Worker, layout: Layout, count: int) -> None:
        self._worker, self._layout, self.count, self.features = worker, layout, count, 0

    async def open(self) -> None:
        worker, features = self._worker, len(self._layout.known)
        self.width = panel_width(self.count, await worker.reduce(features, "max"))
        self.firsts = range(0, self.count, self.width)
        self.room = len(self.firsts) * self.width
        self.norms, self.drifts = np.zeros((2, self.room), np.float32)
        """The squares of their sparse features, and how far they moved since `drifts` was reset."""
        self._index = worker.index(self._layout.known.keys)
        self._index.register()
        self._shares, *self._tables = [
            await worker.table(name, self.width, sync="bsp")
            for name in ("shares", *map(table_name, self.firsts))
        ]
        self._panel, self._sums = Panel(self.width, features), np.zeros((features, self.width))
        await worker.barrier()  # Tables that know all their keys need not grow.

    async def panels(self) -> AsyncIterator[Panel]:
        for first, table in zip(self.firsts, self._tables, strict=True):
            norms = self.norms[first : min(first + self.width, self.count)]
            values = await table.pull(self._index)
            await self._worker.compute(self._panel.fill, first, values, norms, work=values.size)
            del values
            yield self._panel

    async def move(self, members: Members, scales: F64, kept: F64, work: float) -> None:
        """Each becomes `kept` times itself, plus `scales` times its members' weighted sum."""
        for first in self.firsts:
            own = scales[first : first + self.width]
            shares = await self._worker.compute(
                self._add_up, members, first, own, work=work + self._sums.size
            )
            await self._shares.push(self._index, shares, clock=True, copy=False)
            del shares
            await self._settle(first, kept)

    async def place(self, points: Points, centres: Array) -> None:
        """Put these centres on those of this lane's points."""
        placed = await self._worker.reduce(np.bincount(centres, minlength=self.room).astype(float))
        members = [(points._replace(weights=np.ones(points.height)), centres.astype(np.int32))]
        await self.move(lambda: members, placed, 1 - placed, points.dense.size + len(points.values))

    async def set_cells(self, centres: Array, keys: Array, values: Array) -> None:
        """From this lane's share of the cells of given centres."""
        for first in self.firsts:
            own, known = (centres >= first) & (centres < first + self.width), KeyMap()
            known.add(self._layout.dense_ids)
            features = known.add(keys[own])
            shares = np.zeros((len(known), self.width), np.float32)
            np.add.at(shares, (features, centres[own] - first), values[own])
            if self._worker.rank == 0:
                means = self._layout.means
                shares[: len(means), : self.count - first] -= means[:, None]
            await self._shares.push(known.keys, shares, clock=True, copy=False)
            await self._settle(first, np.zeros(self.room))

    def _add_up(self, members: Members, first: int, scales: F64) -> Array:
        dense_sums = np.zeros((self.width, len(self._layout.means)))
        for points, centres in members():
            kernels.add_up(*points[:4], points.weights, centres, first, dense_sums, self._sums)
        self._sums[: dense_sums.shape[1]] = dense_sums.T
        shares = np.empty(self._sums.shape, np.float32)
        kernels.take_shares(self._sums, scales, shares)
        return shares

    async def _settle(self, first: int, kept: F64) -> None:
        own, table = slice(first, first + self.width), self._tables[first // self.width]
        arguments = (self._layout.dense_ids, kept[own].astype(np.float32))
        sums, features = zip(*await table.run(move_centres, self._shares, *arguments), strict=True)
        moves, norms = np.sum(sums, axis=0)
        self.features, self.norms[own] = sum(features), norms.clip(max=np.finfo(np.float32).max)
        self.drifts[own] += np.sqrt(moves).astype(np.float32)
