"""Random forests (Breiman, 2001). A single tree is a forest of one, on all the rows."""

from typing import Any

import numpy as np

from aangel.algos.trees import chance, gain
from aangel.algos.trees.ensemble import Ensemble, in_place_order, joined
from aangel.algos.trees.finishing import finished
from aangel.algos.trees.gain import CLASS_BITS, add_terms, row_terms
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.job import TreeJob
from aangel.algos.trees.loading import Labelled, load
from aangel.algos.trees.model import log_chances
from aangel.algos.trees.options import OPTIONS, DecisionTreeOptions, ForestOptions
from aangel.algos.trees.predictor import Predictor
from aangel.algos.trees.preparation import Plan
from aangel.algos.trees.team import TREES
from aangel.algos.trees.terms import Packing, Terms, rules_for
from aangel.base.arrays import I64, Array, Bytes, I64Matrix
from aangel.base.errors import JobError
from aangel.base.kernel import kernel
from aangel.program import Worker

_TERMS_BUDGET_ROWS, _MOST_TREES_TOGETHER = 1 << 24, 32
_SMALL_TREE_ROWS = 1 << 18
_MOST_NODES = 1 << 30
_MEMORY_CHANGED = (
    "the checkpoint divides the work by {division}, which does not suit these workers' memory; "
    "start again with --fresh"
)


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    options = OPTIONS[arguments["algorithm"]](**arguments["options"])
    assert isinstance(options, DecisionTreeOptions)
    job = TreeJob(worker, arguments, await load(worker, options, arguments))
    forest = Forest(job, options)
    await forest.start()
    by_trees = job.team.division == TREES
    firsts = range(0, forest.count, forest.together)
    steps, own = -(-len(firsts) // (worker.lanes if by_trees else 1)), dict[int, Any]()
    worker.keep("trees", own)
    worker.keep("plan", plan := {"division": job.team.division})
    async for step in worker.steps(steps):
        if plan["division"] != job.team.division:
            raise JobError(_MEMORY_CHANGED.format(**plan))
        place = step * worker.lanes + worker.rank if by_trees else step
        if place < len(firsts):
            first = firsts[place]
            trees = await job.team.run(
                forest.grow, range(first, min(first + forest.together, forest.count))
            )
            if by_trees or worker.rank == 0:
                own[place] = tuple(trees)
        worker.progress("training", step + 1, steps)
    record = {"trees": forest.count, **await forest.measure(own)}
    parts = {place: Ensemble(*trees) for place, trees in own.items()}
    return job.result(
        parts,
        base=forest.base.tolist(),
        loss=None,
        history=[record],
        best_iteration=0,
        grown=forest.count,
    )


class Forest:
    def __init__(self, job: TreeJob, options: DecisionTreeOptions) -> None:
        self._job, self._options = job, options
        self._packing = Packing.counted(job.targets.rows)
        self._classes = len(job.targets.classes or ())
        self.count, self._limits, self._out_of_bag = 1, chance.draw_limits(1, False), False
        if isinstance(options, ForestOptions):
            self.count, self._out_of_bag = options.n_estimators, options.oob_score
            self._limits = chance.draw_limits(options.subsample, options.bootstrap)

    async def start(self) -> None:
        job, options, rows = self._job, self._options, self._job.targets.rows
        plan = Plan(
            division=options.divide,
            by_trees_if_it_fits=True,
            max_bin=options.max_bin,
            width=max(1, self._classes) + 1,
            most_nodes=_MOST_NODES,
            rows_needed_later=self._out_of_bag,
        )
        await job.prepare(plan)
        # Together, trees share round trips, or alone the cost of steering small ones.
        budget = _SMALL_TREE_ROWS if job.team.division == TREES else _TERMS_BUDGET_ROWS
        self.together = min(max(1, budget // rows), _MOST_TREES_TOGETHER)
        features, is_forest = len(job.bins.keys), isinstance(options, ForestOptions)
        per_node = options.features_per_node(
            features, "sqrt" if is_forest and self._classes else "all"
        )
        job.shape(options.max_depth, options.max_leaves, features, per_node)
        self.base = np.zeros(self._classes) if self._classes else await self._origin()
        await self._quantise_rows()
        if not self._out_of_bag:
            job.forget_rows()

    async def _origin(self) -> Array:
        """The point of the labels' range that is nearest to 0. Measured from there, no label loses
        digits, as small ones would beside a mean that an outlier has raised."""
        job, labels = self._job, self._job.training.labels
        if job.earlier:
            return np.array(job.earlier["base"])
        ends = np.array([labels.min(initial=np.inf), -labels.max(initial=-np.inf)])
        least, most = await job.worker.reduce(ends, "min") * [1, -1]
        return np.zeros(1).clip(least, most)

    async def _quantise_rows(self) -> None:
        job, options, packing = self._job, self._options, self._packing
        draws, weights = len(self._limits), job.weights
        total = await job.team.total(float(weights.sum()))
        weight_unit = packing.units(0, draws * total)[1]
        whole_weights = np.ceil(weights / weight_unit).astype(np.int64)
        if self._classes:
            self._once = np.stack([job.labels.astype(np.int64), whole_weights], axis=1)
            assert job.targets.class_totals is not None and job.targets.class_weights is not None
            shares = job.targets.class_totals * job.targets.class_weights
            self._prior = (shares / shares.sum()).round(6)
            self._units = (weight_unit, weight_unit)
            impurity = float(1 - (self._prior**2).sum())
            squares = await job.team.total(float(weights @ weights)) * impurity
        else:
            outputs = (job.labels - self.base[0]) * whole_weights * weight_unit
            sums = [
                np.abs(outputs).sum(),
                ((weights * (job.labels - job.steady_mean())) ** 2).sum(),
            ]
            sizes, squares = await job.team.total([*map(float, sums)])
            self._units = packing.units(draws * sizes, draws * total)
            whole_outputs = np.rint(outputs / self._units[0]).astype(np.int64)
            self._once = np.stack([whole_outputs, whole_weights], axis=1)
        self._rules = rules_for(
            options, packing, self._units, total / job.targets.rows, squares / total
        )
        self._rules[gain.ENTROPY] = options.criterion == "entropy"
        if self._classes and not options.min_split_gain:
            # A split that gains nothing may still lead to some that do.
            self._rules[gain.TOLERANCE] *= -1

    async def grow(self, numbers: range) -> Ensemble:
        job, seeds = self._job, self._job.seeds(numbers.start, len(numbers))
        terms = await job.team.compute(self._terms, seeds)
        terms = terms._replace(totals=await job.team.total(terms.totals))
        return await job.team.compute(self._finish, await job.grow(terms, seeds, every_row=False))

    def _drawn(self, seed: int, numbers: I64) -> Array:
        return chance.drawn_rows(~seed, numbers, self._limits)

    def _terms(self, seeds: I64) -> Terms:
        words = np.empty((len(seeds), len(self._once), 1 if self._classes else 2), np.int64)
        totals = np.zeros((len(seeds), max(1, self._classes) + 1), np.int64)
        for tree, seed in enumerate(seeds.tolist()):
            times = self._drawn(seed, self._job.numbers)
            _repeat_rows(self._once, times, self._packing.count_bits, words[tree], totals[tree])
        by_tree = (np.tile(each, (len(seeds), 1)) for each in (self._units, self._rules))
        return Terms(words, totals, *by_tree)

    def _finish(self, grower: Grower) -> Ensemble:
        trees, _ = finished(grower, self._job.bins, np.zeros(len(grower.terms.words)))
        if self._classes:  # Of very few rows, a tree may draw none.
            trees.values[trees.roots[grower.weights(trees.roots) == 0]] = self._prior
        return trees

    async def measure(self, own: dict[int, Any]) -> dict[str, float]:
        job, found = self._job, dict[str, float]()
        if not job.held_out and not self._out_of_bag:
            return {}
        parts = in_place_order(await job.worker.gather(list(own.items())))
        trees = await job.worker.compute(joined, parts)
        if self._out_of_bag:
            totals, votes = await job.worker.compute(self._out_of_bag_totals, trees, job.training)
            margins = self._margins(totals[votes > 0] / votes[votes > 0, None])
            found |= await job.measure(margins, job.training.labels[votes > 0], "oob")
        if job.held_out:
            totals = np.zeros((len(job.held_out.labels), len(self.base)))
            for each in (trees, *([Ensemble(*job.earlier["ensemble"])] if job.earlier else ())):
                await job.add_scores(each, job.held_out, totals)
            margins = self._margins(totals / (self.count + job.earlier.get("trees", 0)))
            found |= await job.measure(margins, job.held_out.labels, "valid")
        return found

    def _margins(self, means: Array) -> Array:
        return log_chances(means) if self._classes else means + self.base

    def _out_of_bag_totals(self, trees: Ensemble, rows: Labelled) -> tuple[Array, Array]:
        predictor = Predictor(trees, self._job.features)
        seeds = self._job.seeds(0, self.count).tolist()
        totals, votes = [], []
        for block, numbers in rows.blocks:
            totals.append(np.zeros((block.height, len(self.base))))
            votes.append(np.zeros(block.height))
            laid_out = predictor.laid_out(block)
            for tree, seed in enumerate(seeds):
                left_out, own = self._drawn(seed, numbers) == 0, np.zeros_like(totals[-1])
                predictor.add_laid_out(laid_out, own, slice(tree, tree + 1))
                totals[-1] += own * left_out[:, None]
                votes[-1] += left_out
        return np.concatenate(totals), np.concatenate(votes)


@kernel
def _repeat_rows(
    once: I64Matrix, times: Bytes, count_bits: int, words: I64Matrix, total: I64
) -> None:
    """`once` has each row's class or output, and its weight. It counts once however often drawn."""
    for row in range(len(times)):
        weight = once[row, 1] * times[row]
        if len(total) > 2:
            words[row, 0] = (weight << CLASS_BITS) + once[row, 0] * (weight > 0)
        else:
            words[row, 0] = once[row, 0] * times[row]
            words[row, 1] = (weight << count_bits) + (weight > 0)
        add_terms(total, 0, row_terms(words, row, len(total), count_bits), len(total))
