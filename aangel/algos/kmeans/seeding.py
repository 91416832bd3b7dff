"""k-means|| (Bahmani et al., 2012): rounds draw far rows, and k-means++ chooses among them."""

import numpy as np

from aangel.algos.kmeans.panels import Nearest, Panel, panel_width
from aangel.algos.kmeans.points import Layout, Points
from aangel.base.arrays import Array
from aangel.base.keymap import KeyMap
from aangel.base.simd import WIDTH
from aangel.program import Stored, Worker

_ROUNDS, _MOST_ROUNDS, _LEAST_DRAWS = 4, 30, 32
_STREAM = 1


class Seeding:
    def __init__(self, worker: Worker, layout: Layout, blocks: Stored[Points], count: int) -> None:
        self._worker, self._layout, self._blocks, self._count = worker, layout, blocks, count
        self._nearest = [Nearest(points.height) for points in blocks.skim()]
        self._random, self._draws = worker.random(_STREAM), max(count, _LEAST_DRAWS)

    async def choose(self, by_distance: bool) -> tuple[Points, Array]:
        """Those of the first centres that are this lane's rows, and their numbers. A collective."""
        worker, size = self._worker, 0
        own: list[Points] = []
        pool: list[Points] = []
        places = []
        for turn in range(_MOST_ROUNDS):
            chances = await worker.compute(self._chances, bool(size), by_distance)
            if not 0 < (total := await worker.reduce(sum(each.sum() for each in chances))) < np.inf:
                break
            own.append(await worker.compute(self._draw, chances, self._draws / total))
            keyed = own[-1]._replace(columns=self._layout.known.keys[own[-1].columns])
            lanes = [Points(*each) for each in await worker.gather(keyed)]
            places.append(
                size + sum(each.height for each in lanes[: worker.rank]) + np.arange(own[-1].height)
            )
            pool.append(Points.joined(lanes))
            await worker.compute(self._assign, pool[-1], size)
            size += pool[-1].height
            weights = await worker.reduce(await worker.compute(self._weights, size))
            if np.count_nonzero(weights) >= self._count and turn + 1 >= _ROUNDS * by_distance:
                break
        chosen = await worker.compute(self._among, Points.joined(pool), weights, by_distance)
        numbers = np.full(size, -1)
        numbers[chosen] = np.arange(len(chosen))
        numbers = numbers[np.concatenate(places)]
        return Points.joined(own).take(np.flatnonzero(numbers >= 0)), numbers[numbers >= 0]

    def _chances(self, measured: bool, by_distance: bool) -> list[Array]:
        distances = (each.distances.clip(min=0) for each in self._nearest)
        factors = (each if measured and by_distance else each > 0 for each in distances)
        return [
            points.weights * each for points, each in zip(self._blocks.skim(), factors, strict=True)
        ]

    def _draw(self, chances: list[Array], scale: float) -> Points:
        drawn = (np.flatnonzero(self._random.random(len(each)) < scale * each) for each in chances)
        return Points.joined(
            [points.take(rows) for points, rows in zip(self._blocks.skim(), drawn, strict=True)]
        )

    def _assign(self, keyed: Points, first: int) -> None:
        known = self._layout.known
        drawn = keyed._replace(columns=known.find(keyed.columns))
        room = Panel(panel_width(max(1, drawn.height), len(known)), len(known))
        for panel in room.holding_each(drawn, first):
            for points, nearest in zip(self._blocks, self._nearest, strict=True):
                panel.assign(points, nearest)

    def _weights(self, size: int) -> Array:
        pairs = zip(self._blocks.skim(), self._nearest, strict=True)
        return np.asarray(
            sum(np.bincount(own.centres, points.weights, size)[:size] for points, own in pairs)
        )

    def _among(self, keyed: Points, weights: Array, by_distance: bool) -> list[int]:
        """Each centre is the best of sixteen draws. Fewer are chosen if the rest repeat them."""
        random, known = np.random.default_rng([self._worker.seed, 0, _STREAM]), KeyMap()
        if not by_distance:
            return [*random.permutation(np.flatnonzero(weights))[: self._count]]
        known.add(self._layout.dense_ids)
        pool, chosen = keyed._replace(columns=known.add(keyed.columns)), list[int]()
        room, costs, chances = Panel(WIDTH, len(known)), np.full(pool.height, np.inf), weights
        while len(chosen) < self._count and 0 < chances.sum() < np.inf:
            trials = random.choice(pool.height, WIDTH if chosen else 1, p=chances / chances.sum())
            (distances,) = (panel.distances(pool) for panel in room.holding_each(pool.take(trials)))
            after = np.minimum(distances[:, : len(trials)], costs[:, None])
            best = np.einsum("r,rt->t", weights, after).argmin()
            chosen.append(trials[best])
            costs = after[:, best]
            costs[trials[best]] = 0
            chances = weights * costs
        return chosen
