"""Gradient boosting (Friedman, 2001) with Newton steps (Chen and Guestrin, 2016)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.supervised import History
from aangel.algos.targets import MAD_TO_DEVIATION
from aangel.algos.trees import chance, losses
from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.finishing import finished
from aangel.algos.trees.gain import weight_of
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.job import TreeJob
from aangel.algos.trees.loading import load
from aangel.algos.trees.options import BoostingOptions
from aangel.algos.trees.preparation import Plan
from aangel.algos.trees.quantiles import quantiles
from aangel.algos.trees.terms import (
    ONE_WORD,
    Packing,
    Terms,
    coarse,
    exponent_counts,
    fit_half_a_word,
    quantise,
    rules_for,
)
from aangel.base.arrays import F32, I32, Array, F64Matrix
from aangel.base.errors import InputError, JobError
from aangel.base.kernel import kernel
from aangel.program import Worker

_USUAL_DEPTH = 6
_MAD_TO_DELTA = 0.5 * MAD_TO_DEVIATION
_NO_SPLITS = (
    "no tree found a split, so the model predicts one value: either the features tell nothing, "
    "or the rows are too few for min_child_weight, min_samples_leaf or categories of ten rows"
)
_EVERY_ROW, _UNWEIGHTED = np.empty(0, np.uint8), np.empty(0)
_ROWS_WORTH_A_THREAD = 20_000


class _Share(NamedTuple):
    """One thread's rows."""

    rows: slice
    steps: Array
    curvatures: Array


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    options = BoostingOptions(**arguments["options"])
    job = TreeJob(worker, arguments, await load(worker, options, arguments))
    booster = Booster(job, options)
    await booster.start()
    history = History(options.metric or "loss", options.early_stopping_rounds)
    worker.keep("history", history, "records", "best")
    worker.keep("scores", booster, "scores", "held_out_scores")
    worker.keep("trees", kept := {"rounds": list[Any]()})
    async for step in worker.steps(options.n_estimators):
        trees, record = await booster.round(step)
        history.add(record)
        if worker.rank == 0:
            kept["rounds"].append(tuple(trees))
            worker.report("round", record=record)
        worker.progress("training", step + 1, options.n_estimators)
        if history.exhausted:
            break
    best = {place: Ensemble(*each) for place, each in enumerate(kept["rounds"][: history.best + 1])}
    if best and not any(trees.lefts.any() for trees in best.values()):
        worker.report("warning", message=_NO_SPLITS)
    facts = {"base": booster.base.tolist(), "loss": booster.loss, "setting": booster.setting}
    return job.result(
        best, **facts, history=history.records, best_iteration=history.best, grown=len(best)
    )


class Booster:
    def __init__(self, job: TreeJob, options: BoostingOptions) -> None:
        self._job, self._options, self._compute = job, options, job.worker.compute
        self.loss = options.loss or ("log" if job.targets.classes else "squared")
        self.setting = (
            (options.quantile or 0.5) if self.loss == "quantile" else options.huber_delta or 0.0
        )
        self._outputs = job.targets.outputs
        self._sums: Array | None = None
        """Of the coming round's steps, once they are known."""
        self._limits = (
            chance.draw_limits(options.subsample, False) if options.subsample < 1 else None
        )

    async def start(self) -> None:
        job, options, outputs = self._job, self._options, self._outputs
        self._packing = await self._choose_packing()
        depth = options.max_depth or (None if options.max_leaves else _USUAL_DEPTH)
        most_nodes = outputs * min(
            2 ** min(depth or 30, 30) // 2, 4 * (options.max_leaves or 2**30)
        )
        plan = Plan(
            division=options.divide,
            by_trees_if_it_fits=False,
            max_bin=options.max_bin,
            width=self._packing.words,
            most_nodes=most_nodes,
            rows_needed_later=bool(job.earlier),
        )
        await job.prepare(plan)
        features = len(job.bins.keys)
        per_tree = min(features, max(1, round(options.colsample_bytree * features)))
        job.shape(depth, options.max_leaves, per_tree, features)
        self._weights = _UNWEIGHTED if (job.weights == 1).all() else job.weights
        self._total_weight = await job.team.total(float(job.weights.sum()))
        # Weights that are shares of 1 would otherwise leave no leaf heavy enough.
        usual = min(1.0, coarse(self._total_weight / job.targets.rows))
        unset = [
            name for name in ("min_child_weight", "reg_lambda") if getattr(options, name) is None
        ]
        self._options = BoostingOptions.checked(options.as_dict() | dict.fromkeys(unset, usual))
        self.base = await self._base()
        own, self.held_out_scores = (
            np.tile(self.base, (len(rows.labels) if rows else 0, 1))
            for rows in (job.training, job.held_out)
        )
        if job.earlier:
            earlier = Ensemble(*job.earlier["ensemble"])
            await job.add_scores(earlier, job.training, own)
            if job.held_out:
                await job.add_scores(earlier, job.held_out, self.held_out_scores)
        self.scores = await job.team.working_rows(own)
        self._shares = [
            _Share(rows, *np.empty((2, outputs, rows.stop - rows.start), np.float32))
            for rows in job.team.shares(len(self.scores), len(self.scores) / _ROWS_WORTH_A_THREAD)
        ]
        self._words = np.empty((outputs, len(self.scores), self._packing.words), np.int64)
        job.forget_rows()

    async def round(self, step: int) -> tuple[Ensemble, dict[str, float]]:
        job = self._job
        if self.loss == "quantile":
            trees, ends, leaves = await self._compute(
                self._finish, await job.team.run(self._grow, step)
            )
            trees = await self._with_quantiles(trees, ends, leaves)
            own = await self._compute(self._advance, step, trees, ends, leaves)
        else:
            trees, own = await job.team.run(self._grow_and_advance, step)
        loss, self._sums = await job.team.total(own)
        if not math.isfinite(loss):
            raise JobError(f"training diverged in round {step + 1}; try a lower learning_rate")
        return trees, {
            "round": step + 1,
            "loss": loss / self._total_weight,
            **await self._validate(trees),
        }

    async def _grow(self, step: int) -> Grower:
        job, team = self._job, self._job.team
        if self._sums is None:
            self._sums = (await team.total(await team.compute(self._differentiate, step)))[1]
        terms = await team.compute(self._terms, self._sums)
        terms = terms._replace(totals=await team.total(terms.totals))
        seeds = chance.derived(job.seeds(step)[0], 0, self._outputs)
        return await job.grow(terms, seeds, every_row=True)

    async def _grow_and_advance(self, step: int) -> tuple[Ensemble, tuple[float, Array]]:
        return await self._job.team.compute(self._finish_and_advance, step, await self._grow(step))

    async def _choose_packing(self) -> Packing:
        job, rows = self._job, self._job.training

        def count() -> Array:
            amounts = [rows.weights]
            if not job.targets.classes:
                amounts.append(rows.weights * (rows.labels - job.steady_mean()))
            return np.array([*map(exponent_counts, amounts)])

        counts = await job.worker.reduce(await self._compute(count, work=4 * len(rows.labels)))
        fits = self._options.min_samples_leaf == 1 and all(map(fit_half_a_word, counts))
        return ONE_WORD if fits else Packing.counted(job.targets.rows)

    async def _base(self) -> Array:
        job = self._job
        if self.loss == "poisson" and await job.team.total(int((job.labels < 0).sum())) > 0:
            raise InputError("the Poisson loss needs labels of at least 0")
        if self.loss in ("huber", "quantile"):
            centre = await self._robust_centre()
            self.setting = self.setting or job.earlier.get("setting") or await self._delta(centre)
        if job.earlier:
            return np.array(job.earlier["base"])
        if self.loss == "log":
            return job.targets.first_intercepts(log_odds=True).round(6)
        if self.loss == "poisson":
            return np.array([round(math.log(max(job.targets.centre, 1e-9)), 6)])
        return np.array([job.steady_mean() if self.loss == "squared" else centre])

    async def _robust_centre(self) -> float:
        """The labels' median, or the loss's quantile."""
        centre, share = self._job.steady_mean(), self.setting if self.loss == "quantile" else 0.5
        for _ in range(2):  # The second pass finds the digits that float32 lost in the first.
            centre += await self._quantile(self._job.labels - centre, share)
        return centre

    async def _delta(self, centre: float) -> float:
        """The default of the Huber loss."""
        distances = np.abs(self._job.labels - centre)
        middle, upper = [await self._quantile(distances, share) for share in (0.5, 0.75)]
        return _MAD_TO_DELTA * max(middle, upper / 6) or float(np.float32(self._job.targets.scale))

    async def _quantile(self, values: Array, share: float) -> float:
        job, (_, weight_unit) = self._job, self._packing.units(0, self._total_weight)
        weights = np.ceil(job.weights / weight_unit).astype(np.int64)
        one_group = np.zeros(len(values), np.int32)
        (found,) = await quantiles(job.team, values, one_group, weights, count=1, share=share)
        return float(found)

    def _differentiate(
        self, step: int, before: Callable[[slice], None] = lambda _: None
    ) -> tuple[float, Array]:
        """For that round. Returns the sum of the rows' losses, and the sums of `losses.add_up`."""
        job, kind = self._job, losses.LOSSES.index(self.loss)

        def differentiate(share: _Share) -> tuple[float, Array]:
            (rows, steps, curvatures), sums, drawn = share, np.zeros((self._outputs, 4)), _EVERY_ROW
            before(rows)
            if self._limits is not None:
                drawn = chance.drawn_rows(~job.seeds(step)[0], job.numbers[rows], self._limits)
            own = (self.scores[rows], job.labels[rows], self._weights[rows], drawn)
            loss = losses.differentiate(kind, self.setting, *own, steps, curvatures)
            for output in range(self._outputs):
                losses.add_up(steps[output], curvatures[output], sums[output])
            return loss, sums

        each_loss, each_sums = zip(*job.team.spread(differentiate, self._shares), strict=True)
        return sum(each_loss), functools.reduce(np.add, each_sums)

    def _terms(self, sums: Array) -> Terms:
        packing, units, rules = self._packing, [], []
        if not np.isfinite(sums).all():
            raise JobError("the labels or weights are too large: their products pass 3.4e38")
        for sizes, weights, squares, rows in sums.tolist():
            units.append(packing.units(sizes, weights))
            row_weight, noise = weights / max(rows, 1), squares / max(weights, 1e-100)
            rules.append(rules_for(self._options, packing, units[-1], row_weight, noise))

        def quantised(share: _Share) -> Array:
            totals = np.zeros((self._outputs, packing.words), np.int64)
            for output, own in enumerate(units):
                amounts = (share.steps[output], share.curvatures[output], *own)
                words = self._words[output, share.rows]
                quantise(*amounts, packing.count_bits, words, totals[output])
            return totals

        totals = functools.reduce(np.add, self._job.team.spread(quantised, self._shares))
        return Terms(self._words, totals, np.array(units), np.array(rules))

    def _finish(self, grower: Grower) -> tuple[Ensemble, Array, Array]:
        trees, ends = finished(grower, self._job.bins, np.arange(self._outputs))
        trees.values[:] *= np.float32(self._options.learning_rate)
        return trees, ends, self._job.search.leaves()

    def _finish_and_advance(
        self, step: int, grower: Grower
    ) -> tuple[Ensemble, tuple[float, Array]]:
        trees, *placed = self._finish(grower)
        return trees, self._advance(step, trees, *placed)

    def _advance(
        self, step: int, trees: Ensemble, ends: Array, leaves: Array
    ) -> tuple[float, Array]:
        values = trees.values[ends, 0]

        def add_leaves(rows: slice) -> None:
            for output, own in enumerate(leaves):
                _add_leaves(own[rows], values, output, self.scores[rows])

        return self._differentiate(step + 1, add_leaves)

    async def _with_quantiles(self, trees: Ensemble, ends: Array, leaves: Array) -> Ensemble:
        """The slopes of this loss say which way to go but not how far."""
        job = self._job
        weights = weight_of(self._words[0, :, -1], self._packing.words, self._packing.count_bits)
        errors = job.labels - self.scores[:, 0]
        found = await quantiles(
            job.team, errors, ends[leaves[0]], weights, len(trees.lefts), self.setting
        )
        return trees._replace(values=found[:, None] * np.float32(self._options.learning_rate))

    async def _validate(self, trees: Ensemble) -> dict[str, float]:
        job, scores = self._job, self.held_out_scores
        if not job.held_out:
            return {}
        await job.add_scores(trees, job.held_out, scores)
        labels, spare = job.held_out.labels, np.empty((2, *scores.shape[::-1]), np.float32)
        rows: Any = (scores, labels, _UNWEIGHTED, _EVERY_ROW, *spare)
        loss = await self._compute(
            losses.differentiate,
            losses.LOSSES.index(self.loss),
            self.setting,
            *rows,
            work=8 * scores.size,
        )
        loss, count = await job.worker.reduce([loss, len(labels)])
        margins = losses.linked(self.loss, scores)
        return {"valid_loss": loss / count, **await job.measure(margins, labels, "valid")}


@kernel
def _add_leaves(leaves: I32, values: F32, output: int, scores: F64Matrix) -> None:
    for row in range(len(leaves)):
        scores[row, output] += values[np.uint32(leaves[row])]
