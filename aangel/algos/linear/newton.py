"""Newton's method for narrow data, where it is exact in a few passes however features correlate.

The model is small, so every lane holds it and sums are reduced. The default L2 penalty is tuned on
the way, by the evidence (MacKay, 1992).
"""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.linear.gradients import by_key, derivatives
from aangel.algos.linear.hessian import Hessian, guarded, leverages_of
from aangel.algos.linear.losses import LOG, SQUARED
from aangel.algos.linear.problem import STATE_TABLE, Problem
from aangel.algos.linear.scaling import inverse_scales, masses
from aangel.algos.linear.scaling_kernels import COUNT
from aangel.base import scatter
from aangel.base.arrays import Array
from aangel.base.blas import one_blas_thread
from aangel.program import Part, SparseTable, Stored

_STEPS = [4.0**-shortening for shortening in range(10)]
_EVIDENCE_STEPS = 10
_SUFFICIENT_DECREASE = 1e-4
_WEAKEST_PRIOR = 1e-12
"""As a share of the default penalty."""


class _Point(NamedTuple):
    weights: Array
    """A row for each feature, and then the intercepts."""
    loss: float
    gradient: Array
    hessian: Array


class Newton:
    state: SparseTable

    def __init__(self, problem: Problem) -> None:
        self._problem, self._worker = problem, problem.worker
        self._outputs, self._entries = problem.targets.outputs, 0

    async def rounds(self) -> AsyncGenerator[float]:
        options, worker = self._problem.options, self._worker
        tolerance = options.tolerance("newton")
        self._point: Sequence[Any] = tuple(await self._evaluate(await self._prepare()))
        self._step = 1.0
        worker.keep("newton", self, "_point", "_step", "_l2")
        async for done in worker.steps(options.most_rounds("newton")):
            point = _Point(*self._point)
            plan = (
                await worker.compute(self._plan, point, self._step == 1) if worker.rank == 0 else []
            )
            l2, direction, slope = await worker.broadcast(plan)
            value = point.loss + _penalty(l2, point.weights)
            if done and -slope / 2 <= tolerance * self._problem.yardstick(value):
                return
            for self._step in _STEPS:
                trial = await self._evaluate(point.weights + self._step * direction)
                gain = value - trial.loss - _penalty(l2, trial.weights)
                if gain >= -_SUFFICIENT_DECREASE * self._step * slope:
                    self._point, point = tuple(trial), trial
                    break
            yield point.loss
            if point is not trial:
                return

    async def publish(self) -> Array:
        weights = _Point(*self._point).weights
        await self.state.scale(0)
        if self._worker.rank == 0:
            await self.state.push(self._keys, weights[:-1])
        await self.state.clock()
        return np.column_stack([weights[-1], np.zeros(self._outputs)])

    async def _prepare(self) -> Array:
        """Number the features alike on all lanes, and return the first weights."""
        worker, _, objective, targets, scaling, batches, _ = problem = self._problem
        self.state = await worker.table(STATE_TABLE, self._outputs)
        await problem.start(self.state)
        held = await scaling.traits.run(features_in_use, self.state)
        keys, traits, weights = map(np.concatenate, zip(*held, strict=True))
        order = keys.argsort()
        self._keys, traits = keys[order], traits[order]
        self._l2 = np.append(objective.penalties(inverse_scales(traits))[1], 0)[:, None]
        rarity = np.append(1 / np.maximum(masses(traits, targets.rows), 1e-30), 0)
        self._aids: Stored[tuple[Array, Array]] = worker.stored()
        """For each batch, the places of its keys and the leverages of its rows."""
        for batch in batches:
            # A key whose values were all missing has no entries, so any place will do for it.
            known = self._keys.searchsorted(batch.keys.keys)
            places, work = np.append(known, len(keys)).astype(np.uint32), len(batch.block.columns)
            leverages = await worker.compute(leverages_of, batch, rarity[known], work=work)
            await self._aids.append((places, leverages))
            self._entries += work
        return np.vstack([weights[order], problem.first_intercepts()])

    async def _evaluate(self, weights: Array) -> _Point:
        weights = weights.astype(np.float32)  # As the model will hold them.
        work = self._entries + weights.size**2
        sums = await self._worker.compute(self._add_up, weights, work=work)
        loss, gradient, *hessian = await self._worker.reduce(sums)
        return _Point(weights.astype(np.float64), loss, gradient, guarded(*hessian))

    @one_blas_thread()
    def _add_up(self, weights: Array) -> list[Any]:
        problem, loss, gradient = self._problem, 0.0, np.zeros(weights.shape)
        hessian = Hessian(
            len(weights), self._outputs, problem.targets.rows, problem.objective.loss == LOG
        )
        for batch, (places, leverages) in zip(problem.batches, self._aids, strict=True):
            found = derivatives(problem.objective, batch, weights[places[:-1]], weights[-1])
            loss += found.loss
            scatter.add(gradient, places, by_key(batch, found.slopes, np.float64))
            hessian.add(batch, found, places, leverages)
        return [loss, gradient, hessian.total(), hessian.diagonal]

    @one_blas_thread()
    def _plan(self, point: _Point, trusted: bool) -> list[Any]:
        """The penalties, the Newton step under them, and the objective's slope along it.

        The penalty is tuned only while the quadratic model is `trusted`, as full steps show.
        """
        if trusted and not self._problem.objective.l2_in_users_units and len(self._keys):
            self._l2[:-1] = self._likeliest_l2(point)
        gradient = (point.gradient + self._l2 * point.weights).T.ravel()
        hessian = point.hessian + np.diag(np.tile(self._l2[:, 0], self._outputs))
        step = -_solve(hessian, gradient[:, None])[:, 0]
        return [self._l2, step.reshape(self._outputs, -1).T, float(gradient @ step)]

    def _likeliest_l2(self, point: _Point) -> float:
        """The penalty under which the rows are likeliest, by the loss's quadratic model here."""
        objective, rows = self._problem.objective, self._problem.targets.effective_rows
        weights, gradient = point.weights.T.ravel(), point.gradient.T.ravel()
        free = np.arange(weights.size) % len(point.weights) == len(point.weights) - 1
        across = point.hessian[free][:, ~free]
        # The intercepts have no prior, so they follow the other weights.
        following = _solve(point.hessian[free][:, free], np.column_stack([across, gradient[free]]))
        curvatures, axes = np.linalg.eigh(
            point.hessian[~free][:, ~free] - across.T @ following[:, :-1]
        )
        curvatures = np.where(curvatures > 1e-13 * curvatures[-1], curvatures, 0)
        slopes = (gradient[~free] - across.T @ following[:, -1]) @ axes * (curvatures > 0)
        here, l2 = weights[~free] @ axes, float(self._l2[0, 0])
        # Only the squared loss is its own quadratic model.
        weakest = max(_WEAKEST_PRIOR * objective.l2, l2 / 10 if objective.loss < SQUARED else 0)
        for _ in range(_EVIDENCE_STEPS):
            there = (curvatures * here - slopes) / (curvatures + l2)
            determined, noise = (curvatures / (curvatures + l2)).sum(), 1.0
            if objective.loss >= SQUARED:
                loss = point.loss + (slopes + curvatures * (there - here) / 2) @ (there - here)
                noise = 2 * max(loss, 1e-3 * point.loss) / max(rows - determined - 1, 1)
                noise = min(noise, 1)  # Outliers can swell the Huber loss without limit.
            # One imagined weight from the default prior steadies this on tiny data.
            wanted = noise * (determined + 1) / (there @ there + 1 / objective.l2)
            l2 = max(wanted, weakest)
        return l2


def features_in_use(traits: Part, state: Part) -> list[Array]:
    used = traits.values[:, COUNT] > 0
    return [traits.keys[used].astype(np.uint64), traits.values[used], state.values[used]]


def _penalty(l2: Array, weights: Array) -> float:
    return float((l2 * weights**2).sum() / 2)


def _solve(matrix: Array, columns: Array) -> Array:
    """Columns that repeat each other or are constant make the matrix singular, which is fine."""
    roots = np.sqrt(np.maximum(matrix.diagonal(), 1e-12))[:, None]
    balanced = matrix / roots / roots.T + 1e-12 * np.eye(len(matrix))
    return np.asarray(np.linalg.solve(balanced, columns / roots) / roots)
