"""What boosting and forests share: one lane's prepared rows, and its account of the result."""

import math
from typing import Any

import numpy as np

from aangel.algos import metrics
from aangel.algos.trees import chance
from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.features import Features
from aangel.algos.trees.grower import Grower, Shape
from aangel.algos.trees.loading import Labelled, Loaded
from aangel.algos.trees.options import CLASSIFICATION, REGRESSION
from aangel.algos.trees.predictor import Predictor
from aangel.algos.trees.preparation import Plan, Preparation
from aangel.algos.trees.splits import IS_CATEGORY
from aangel.algos.trees.terms import Terms
from aangel.base.arrays import I64, Array
from aangel.program import Worker


class TreeJob:
    def __init__(self, worker: Worker, arguments: dict[str, Any], loaded: Loaded) -> None:
        self.worker, self._arguments = worker, arguments
        self.targets, self.training, self.held_out, self._vocabulary = loaded
        self.earlier: dict[str, Any] = arguments["initial"] or {}
        self.features = Features(worker.schema)
        self._seed = chance.derived(worker.seed, chance.TREES)[0]

    async def prepare(self, plan: Plan) -> None:
        worker, own = self.worker, self.training
        preparation = Preparation(worker, own.blocks, self.targets.rows)
        self.team, self.bins, self.search = await preparation.prepare(plan)
        self.labels, self.weights, self.numbers = [
            await self.team.working_rows(each) for each in (own.labels, own.weights, own.numbers)
        ]
        """Of the rows that this lane works on."""
        self._width = plan.width
        task = CLASSIFICATION if self.targets.classes else REGRESSION
        self._data = {**self.targets.summary(), "features": len(self.bins.keys), "task": task}
        if worker.rank == 0:
            schema = worker.schema and worker.schema.stored()
            worker.report("data", **self._data, schema=schema, division=self.team.division)

    def forget_rows(self) -> None:
        """The bins are all that training needs."""
        self.training = self.training._replace(blocks=self.worker.stored())

    def shape(
        self, max_depth: int | None, max_leaves: int | None, per_tree: int, per_node: int
    ) -> None:
        has_categories = bool(self.bins.traits[:, IS_CATEGORY].any())
        shape = Shape(
            len(self.bins.keys), has_categories, max_depth, max_leaves, per_tree, per_node
        )
        self._grower = Grower(shape, self._width)

    def seeds(self, first: int, count: int = 1) -> I64:
        """For so many trees, counted from after those of an initial model."""
        return chance.derived(self._seed, first + self.earlier.get("trees", 0), count)

    async def grow(self, terms: Terms, seeds: I64, every_row: bool) -> Grower:
        self._grower.begin(terms, seeds)
        await self.team.grow(self._grower, self.search, every_row)
        return self._grower

    def steady_mean(self) -> float:
        """The labels' mean, rounded so that the order of their sum does not show."""
        unit = 2.0 ** (math.frexp(1.0001 * self.targets.scale)[1] - 24)
        return round(self.targets.centre / unit) * unit

    async def add_scores(self, trees: Ensemble, rows: Labelled, scores: Array) -> None:
        def add_all() -> None:
            predictor, blocks = Predictor(trees, self.features), rows.blocks
            firsts = np.cumsum([0, *(block.height for block, _ in blocks.skim())]).tolist()

            def add(share: slice) -> None:
                for place in range(share.start, share.stop):
                    blocks.read_ahead(min(place + 1, share.stop - 1))
                    predictor.add(blocks[place].rows, scores[firsts[place] : firsts[place + 1]])

            self.team.spread(add, self.team.shares(len(blocks)))

        await self.worker.compute(add_all)

    async def measure(self, margins: Array, labels: Array, prefix: str) -> dict[str, float]:
        """Over all lanes' rows. `margins` are predictions, or logarithms of odds or of chances."""
        origin, classifies = self.targets.centre, self.targets.classes is not None
        sums = await self.worker.compute(
            lambda: metrics.sums_of(margins, labels, origin, classifies, log_odds=True),
            work=10 * margins.size,
        )
        return metrics.for_history(await self.worker.reduce(sums), prefix)

    def result(self, trees: dict[int, Ensemble], **facts: Any) -> dict[str, Any]:
        """`trees` has this lane's part of the model, each by its place in the order."""
        result: dict[str, Any] = {"vocabulary": self._vocabulary, "trees": list(trees.items())}
        if self.worker.rank == 0:
            description = self.targets.description(self.worker, self._arguments, self._data)
            grown = self.earlier.get("trees", 0) + facts.pop("grown")
            description["memory"]["trees"] = grown
            span = max(int(self.bins.keys.max(initial=0)) + 1, self.earlier.get("span", 0))
            facts |= {"division": self.team.division, "span": min(span, 2**62)}
            result["description"] = description | facts
        return result
