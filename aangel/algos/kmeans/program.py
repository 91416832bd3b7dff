"""Lloyd's algorithm (1982) and its mini-batch form (Sculley, 2010)."""

import itertools
import math
from typing import Any

import numpy as np

from aangel.algos.algorithm import INITIAL_MODEL, description_of
from aangel.algos.kmeans import kernels
from aangel.algos.kmeans.centres import Centres
from aangel.algos.kmeans.options import GIVEN, PLUS_PLUS, KMeansOptions
from aangel.algos.kmeans.panels import Nearest, Panel
from aangel.algos.kmeans.points import Layout, Points, too_large
from aangel.algos.kmeans.seeding import Seeding
from aangel.base.arrays import F64, Array
from aangel.base.errors import InputError
from aangel.base.simd import WIDTH
from aangel.data.encoding import Encoding
from aangel.data.rows import Rows
from aangel.program import Stored, Worker

_MOST_BOUNDS_PER_ENTRY, _BOUNDS_ALWAYS_KEPT = 2, 64


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    options = KMeansOptions(**arguments["options"])
    job = Clustering(worker, options)
    await job.load(arguments)
    await job.seed(arguments["initial"])
    worker.keep("centres", job.centres, "norms")
    worker.keep("progress", job, "records", "sizes")
    async for step in worker.steps(options.max_iter):
        await (job.mini_batches(step) if options.batch_size else job.lloyd(step))
        worker.progress("training", step + 1, options.max_iter)
        if not await job.refill() and job.has_settled:
            break
    sizes = await job.assign(step + 1)
    own = {"vocabulary": job.vocabulary, "labels": job.labels() if arguments["in_memory"] else None}
    if worker.rank:
        return own
    if (found := np.count_nonzero(sizes)) < options.n_clusters:
        message = (
            f"only {found:,} of the {options.n_clusters:,} clusters have rows; the rows may "
            "repeat, or differ only past the seven digits of float32"
        )
        worker.report("warning", message=message)
    return own | {
        "description": description_of(worker, arguments, job.data, job.records),
        "firsts": [*job.centres.firsts],
        "arrays": {
            "dense_ids": job.layout.dense_ids,
            "means": job.layout.means,
            "sizes": sizes[: options.n_clusters] * arguments["weight_unit"],
        },
    }


def _farthest_unequal(distances: Array) -> Array:
    """Places, from the farthest. Equal distances may be copies of one row, so only one counts."""
    return np.unique(-distances, return_index=True)[1]


class Clustering:
    def __init__(self, worker: Worker, options: KMeansOptions) -> None:
        self._worker, self._options, self._compute = worker, options, worker.compute
        self.records: list[dict[str, float]] = []
        self._numbers: list[Array] = []

    async def load(self, arguments: dict[str, Any]) -> None:
        worker, count = self._worker, self._options.n_clusters
        data = await worker.open("train")
        read, self.vocabulary = await data.load_rows(), data.vocabulary
        encoding, self._unit = data.schema and Encoding(data.schema), arguments["weight_unit"]

        def rows_of(place: int) -> Rows:
            return encoding.encode(read[place].rows) if encoding else read[place].rows

        def points_of(place: int) -> Points:
            points = self.layout.points(rows_of(place), learn=True)
            numbers = read[place].numbers
            if self._options.batch_size:  # So that any run of rows is a fair sample.
                order = worker.random(0, place).permutation(points.height)
                points, numbers = points.take(order), numbers[order]
            if arguments["in_memory"]:
                self._numbers.append(np.array(numbers))
            return points

        self.layout = await Layout.of_sample(worker, await self._compute(rows_of, 0))
        self._blocks: Stored[Points] = worker.stored()
        for place in range(len(read)):
            await self._blocks.append(await self._compute(points_of, place))
            if not worker.keeps_blocks:
                read.forget(place)
        rows, weight, squares = await worker.reduce(await self._compute(self._totals))
        if rows < count:
            raise InputError(f"{count:,} clusters need as many rows with a weight; got {rows:,.0f}")
        if not squares < np.inf:
            raise too_large("features")
        self.data, self._variance = {"rows": int(rows)}, squares / weight
        self._work = data.entries / worker.lanes
        self.centres = Centres(worker, self.layout, count)
        await self.centres.open()
        groups = self.centres.room // WIDTH
        bounded = groups <= max(_BOUNDS_ALWAYS_KEPT, _MOST_BOUNDS_PER_ENTRY * data.entries / rows)
        self._bounded = bounded and groups > 1 and not self._options.batch_size
        self._nearest = [
            Nearest(each.height, groups * self._bounded) for each in self._blocks.skim()
        ]

    async def seed(self, earlier: dict[str, Any] | None) -> None:
        worker, options = self._worker, self._options
        if options.init == GIVEN:
            parts = [each async for each in worker.slices(INITIAL_MODEL)]
            nothing = (np.empty(0, np.int32), np.empty(0, np.uint64), np.empty(0, np.float32))
            await self.centres.set_cells(*map(np.concatenate, zip(nothing, *parts, strict=True)))
        else:
            seeding = Seeding(worker, self.layout, self._blocks, options.n_clusters)
            await self.centres.place(*await seeding.choose(options.init == PLUS_PLUS))
        self.sizes = np.zeros(self.centres.room)
        """The weight that mini-batches have given each centre."""
        self.sizes[: options.n_clusters] = earlier["sizes"] / self._unit if earlier else 0
        self.data["features"] = self.centres.features
        if worker.rank == 0:
            worker.report("data", **self.data, schema=worker.schema and worker.schema.stored())

    @property
    def has_settled(self) -> bool:
        if self._options.batch_size and len(self.records) > 1:
            before, now = (each["inertia"] for each in self.records[-2:])
            return now > before * (1 - self._options.tol)
        moved = float((self.centres.drifts.astype(np.float64) ** 2).sum())
        return bool(moved <= self._options.tol * self._variance / max(1, self.centres.features))

    async def lloyd(self, step: int) -> None:
        self._found = await self.assign(step)

        def members() -> Any:
            return zip(self._blocks, (each.centres for each in self._nearest), strict=True)

        scales = 1 / np.where(self._found > 0, self._found, np.inf)
        await self.centres.move(members, scales, 1.0 * (self._found == 0), self._work)

    async def mini_batches(self, step: int) -> None:
        """Each centre is the mean of all the rows that it was ever given."""
        worker, centres = self._worker, self.centres
        per_block = math.ceil(
            self.data["rows"] / len(self._blocks) / (self._options.batch_size or 1)
        )
        centres.drifts[:], self._found, inertia = 0, np.zeros(centres.room), 0.0
        for place in worker.random(2, step).permutation(len(self._blocks)).tolist():
            block, whole = self._blocks[place], self._nearest[place]
            cuts = np.arange(per_block + 1) * block.height // per_block
            for start, stop in itertools.pairwise(cuts.tolist()):
                batch, nearest = block.between(start, stop), Nearest(stop - start)
                work = self._work / len(self._blocks) / per_block
                async for panel in centres.panels():
                    await self._compute(
                        panel.assign, batch, nearest, work=work * panel.width / WIDTH
                    )
                whole.centres[start:stop] = nearest.centres
                whole.distances[start:stop] = nearest.distances
                added, cost = await worker.reduce(self._measure(batch, nearest))
                self.sizes = self.sizes + added
                self._found = self._found + added
                inertia = inertia + cost
                scales = 1 / np.where(self.sizes > 0, self.sizes, np.inf)
                members = [(batch, nearest.centres)]
                await centres.move(members.copy, scales, 1 - added * scales, work)
        self._note(step, inertia)

    async def assign(self, step: int) -> F64:
        """Returns each centre's weight."""
        drifts = self.centres.drifts

        def assign_all(panel: Panel) -> Any:
            sums = []
            for points, nearest in zip(self._blocks, self._nearest, strict=True):
                if not panel.first:
                    kernels.begin_pass(
                        points.squares, drifts, nearest.centres, nearest.distances, nearest.reach
                    )
                panel.assign(points, nearest, drifts if self._bounded else None)
                if panel.first == self.centres.firsts[-1]:
                    sums.append(self._measure(points, nearest))
            return [sum(each) for each in zip(*sums, strict=True)]

        async for panel in self.centres.panels():
            own = await self._compute(assign_all, panel, work=self._work * panel.width / WIDTH)
        sizes, inertia = await self._worker.reduce(own)
        drifts[:] = 0
        self._note(step, inertia)
        return np.asarray(sizes)

    async def refill(self) -> bool:
        """Centres that got no row move to the rows that are farthest from theirs."""
        worker = self._worker
        if not len(empty := np.flatnonzero(self._found[: self.centres.count] == 0)):
            return False
        points, distances = await self._compute(self._farthest, len(empty))
        lanes = await worker.gather(distances)
        everyone = np.concatenate(lanes)
        ranks, distinct = np.full(len(everyone), len(empty)), _farthest_unequal(everyone)
        ranks[distinct] = np.arange(len(distinct))
        own = ranks[sum(map(len, lanes[: worker.rank])) :][: len(distances)]
        chosen = np.flatnonzero(own < len(empty))
        await self.centres.place(points.take(chosen), empty[own[chosen]])
        self.sizes[empty] = 0
        return len(everyone) > 0

    def labels(self) -> list[Array]:
        """The numbers of this lane's rows, and their centres."""
        return [
            np.concatenate(self._numbers),
            np.concatenate([each.centres for each in self._nearest]),
        ]

    def _farthest(self, count: int) -> tuple[Points, Array]:
        parts, distances = [], []
        for points, nearest in zip(self._blocks.skim(), self._nearest, strict=True):
            # A row that is alone with its centre, or on it but for rounding, would gain nothing.
            least = kernels.ROUNDING * points.squares + kernels.ROUNDING**2 * self._variance
            rows = np.flatnonzero(
                (nearest.distances > least) & (self._found[nearest.centres] > points.weights)
            )
            rows = rows[_farthest_unequal(nearest.distances[rows])[:count]]
            parts.append(points.take(rows))
            distances.append(nearest.distances[rows])
        return Points.joined(parts), np.concatenate(distances)

    def _totals(self) -> Array:
        """The rows, their weight, and their weighted squares."""
        totals = np.zeros(3)
        for points in self._blocks:
            with np.errstate(over="ignore"):
                squares = 16 * (np.einsum("rf,rf->r", points.dense, points.dense) + points.squares)
            totals += points.height, points.weights.sum(), (points.weights * squares).sum() / 16
        return totals

    def _measure(self, points: Points, nearest: Nearest) -> tuple[Array, float]:
        sizes = np.bincount(nearest.centres, points.weights, self.centres.room)
        return sizes, float((points.weights * nearest.distances.clip(min=0)).sum())

    def _note(self, step: int, inertia: float) -> None:
        """A pass measures the centres that the one before it left."""
        if not math.isfinite(inertia):
            raise too_large("given centres")
        if step:
            self.records.append({"iteration": step, "inertia": inertia * self._unit})
            if self._worker.rank == 0:
                self._worker.report("round", record=self.records[-1])
