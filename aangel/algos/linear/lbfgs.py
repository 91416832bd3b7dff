"""L-BFGS (Liu and Nocedal, 1989), and under L1 OWL-QN (Andrew and Gao, 2007).

Every long vector stays on the servers. Lanes run the two-loop recursion on dot products alone
(Chen et al., 2014), so an iteration takes a few round trips however long the history is. The search
is over weights divided by `scales`, which even out the objective's curvature a little.
"""

from collections.abc import AsyncGenerator
from typing import Any

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.gradients import by_key, derivatives
from aangel.algos.linear.problem import Problem
from aangel.algos.linear.vectors import L1, L2, MASSES, WEIGHTS, Vectors
from aangel.base.arrays import Array
from aangel.program import Part, SparseTable, functions

_HISTORY = 8
_JUDGED_ROUNDS = 5
"""The search ends when this many rounds together gain less than the tolerance."""
_SUFFICIENT_DECREASE, _MOST_TRIALS = 1e-4, 20
_CURVATURE_SHARE = 0.01
"""Scaling by all of each feature's curvature suits text poorly (Hsia et al., 2018)."""

_SCALES, _ORIGIN, _TRIAL, _DIRECTION = MASSES, "origin", "trial", "direction"
_PUSHED, _GRADIENT, _STEEPEST = "pushed gradient", "gradient", "steepest"
_MOVES = [f"move {slot}" for slot in range(_HISTORY)]
_CHANGES = [f"gradient change {slot}" for slot in range(_HISTORY)]


class Lbfgs:
    state: SparseTable

    def __init__(self, problem: Problem) -> None:
        self._problem, self._vectors = problem, Vectors(problem)
        self._with_l1 = problem.objective.l1 > 0
        self._slots: list[int] = []
        """Those of the remembered moves and gradient changes, oldest first."""
        self._moves_by_changes, self._changes_by_changes = np.zeros((2, _HISTORY, _HISTORY))

    async def rounds(self) -> AsyncGenerator[float]:
        vectors, options = self._vectors, self._problem.options
        tolerance = options.tolerance("lbfgs")
        await vectors.open(
            [_ORIGIN, _TRIAL, _DIRECTION, _PUSHED, _GRADIENT, _STEEPEST, *_MOVES, *_CHANGES]
        )
        self.state = vectors.tables[WEIGHTS]
        floor = self._problem.scaling.squared_length / 30
        await vectors.run(rescale, [_SCALES, L1, L2, WEIGHTS, _ORIGIN], floor)
        self._loss, value, _ = await self._try(0, slot=0)
        self._products, self._values = await self._accept(0), [value]
        gram = ("_slots", "_moves_by_changes", "_changes_by_changes", "_products")
        self._problem.worker.keep("lbfgs", self, *gram, "_loss", "_values")
        async for _ in self._problem.worker.steps(options.most_rounds("lbfgs")):
            slot = await self._aim(self._products)
            moved = await self._search(slot)
            yield self._loss
            first, last = self._values[0], self._values[-1]
            slow = first - last <= tolerance * self._problem.yardstick(last)
            if not moved or (slow and len(self._values) > _JUDGED_ROUNDS):
                return
            self._products = await self._accept(slot)

    async def _search(self, slot: int) -> bool:
        """Backtrack until the objective falls enough. False if rounding hides any further gain."""
        step, start = 1.0, self._values[-1]
        for _ in range(_MOST_TRIALS):
            loss, value, slope = await self._try(step, slot)
            if slope < 0 and value <= start + _SUFFICIENT_DECREASE * slope:
                self._loss, self._values = loss, [*self._values[-_JUDGED_ROUNDS:], value]
                return True
            # The lowest point of the parabola through what is known, within reason.
            excess = value - start - slope
            step *= min(0.5, max(0.1, -slope / (2 * excess))) if excess > 0 else 0.1
        await self._try(0, slot)
        return False

    async def publish(self) -> Array:
        return self._vectors.final_intercepts()

    async def _try(self, step: float, slot: int) -> tuple[float, float, float]:
        """The loss and objective this far along the direction, and what the slope promised."""
        vectors, problem, loss = self._vectors, self._problem, 0.0
        names = [
            _ORIGIN,
            _DIRECTION,
            _STEEPEST,
            _SCALES,
            L1,
            L2,
            _TRIAL,
            _MOVES[slot],
            WEIGHTS,
            _PUSHED,
        ]
        penalty, slope = await vectors.run(move, names, step, self._with_l1)
        for batch in problem.batches:
            model, work = await vectors.pull(WEIGHTS, batch), len(batch.block.columns)
            own, gradient = await problem.worker.compute(self._gradient, batch, *model, work=work)
            await vectors.push(_PUSHED, batch, gradient)
            loss += own
        loss = await vectors.clock(_PUSHED, loss)
        return loss, loss + penalty, slope

    def _gradient(self, batch: Batch, weights: Array, intercepts: Array) -> tuple[float, Array]:
        loss, slopes, _ = derivatives(self._problem.objective, batch, weights, intercepts)
        return loss, by_key(batch, slopes)

    async def _accept(self, slot: int) -> Array:
        """Move to the trial point. Returns the slope's products with the history and itself."""
        slots = [*self._slots, slot]
        names = [_TRIAL, _PUSHED, _SCALES, L1, L2, _ORIGIN, _GRADIENT, _STEEPEST]
        found = await self._vectors.run(accept, [*names, *_history(slots)], self._with_l1)
        by_change, by_steepest = found[:-1].reshape(2, 2, len(slots))
        self._moves_by_changes[slots, slot] = by_change[0]
        self._changes_by_changes[slots, slot] = self._changes_by_changes[slot, slots] = by_change[1]
        if by_change[0, -1] > 1e-10 * by_change[1, -1]:
            self._slots = slots
        return np.append(by_steepest[:, : len(self._slots)], found[-1])

    async def _aim(self, products: Array) -> int:
        """Set the direction by the two-loop recursion, and return a slot for the coming move."""
        slots, (by_moves, by_changes) = self._slots, products[:-1].reshape(2, -1)
        crossed = self._moves_by_changes[np.ix_(slots, slots)]
        squared = self._changes_by_changes[np.ix_(slots, slots)]
        alphas, moves = np.zeros((2, len(slots)))
        for at in reversed(range(len(slots))):
            alphas[at] = (by_moves[at] - crossed[at, at + 1 :] @ alphas[at + 1 :]) / crossed[at, at]
        gamma = crossed[-1, -1] / squared[-1, -1] if slots else 1 / max(1, np.sqrt(products[-1]))
        for at in range(len(slots)):
            along = gamma * (by_changes[at] - squared[at] @ alphas) + crossed[:at, at] @ moves[:at]
            moves[at] = alphas[at] - along / crossed[at, at]
        factors = [-gamma, *-moves, *gamma * alphas]
        names = [_DIRECTION, _ORIGIN, L1, _STEEPEST, *_history(slots)]
        await self._vectors.run(aim, names, factors, self._with_l1)
        free = set(range(_HISTORY)) - set(slots)
        return min(free) if free else slots.pop(0)


def _history(slots: list[int]) -> list[str]:
    return [names[slot] for names in (_MOVES, _CHANGES) for slot in slots]


def rescale(masses: Part, l1: Part, l2: Part, weights: Part, origin: Part, floor: float) -> float:
    """Turn the masses into scales, and put the penalties and the start in the search's units."""
    scales = masses.values
    scales[:] = 1 / np.sqrt(np.maximum(l2.values, floor) + _CURVATURE_SHARE * scales)
    l1.values[:] *= scales
    l2.values[:] *= scales**2
    origin.values[:] = weights.values / scales
    return 0


def move(*arguments: Any) -> list[float]:
    """Set the trial point, and return its penalty and the steepest slope times the move."""
    origin, direction, steepest, scales, l1, l2, trial, moved, weights, pushed, step, with_l1 = (
        arguments
    )
    np.multiply(direction.values, np.float32(step), out=trial.values)
    trial.values[:] += origin.values
    penalty = 0.0
    if with_l1:
        trial.values[:] *= (trial.values * origin.values >= 0) | (l1.values == 0)  # Stop at zero.
        np.abs(trial.values, out=pushed.values)
        penalty = functions.dot(l1, pushed)
    np.subtract(trial.values, origin.values, out=moved.values)
    np.multiply(trial.values, scales.values, out=weights.values)
    np.multiply(trial.values, l2.values, out=pushed.values)
    penalty += functions.dot(trial, pushed) / 2
    pushed.values.fill(0)
    return [penalty, functions.dot(steepest, moved)]


def accept(*arguments: Any) -> list[float]:
    """Returns the history's products with the new gradient change, then with the steepest slope."""
    trial, pushed, scales, l1, l2, origin, gradient, steepest, *history, with_l1 = arguments
    change, fresh = history[-1], pushed.values
    fresh *= scales.values
    fresh += np.multiply(trial.values, l2.values, out=steepest.values)
    np.subtract(fresh, gradient.values, out=change.values)
    gradient.values[:] = steepest.values[:] = fresh
    if with_l1:
        # Weights that stay at zero say nothing of the curvature that matters.
        change.values[:] *= (trial.values != 0) | (origin.values != 0)
        at_zero = -fresh.clip(-l1.values, l1.values) * (trial.values == 0)
        steepest.values[:] += l1.values * np.sign(trial.values) + at_zero
    origin.values[:] = trial.values
    pairs = [(functions.dot(each, change), functions.dot(each, steepest)) for each in history]
    return [*np.ravel(pairs, "F"), functions.dot(steepest, steepest)]


def aim(direction: Part, origin: Part, l1: Part, *arguments: Any) -> float:
    *terms, factors, with_l1 = arguments
    direction.values.fill(0)
    for term, factor in zip(terms, factors, strict=True):
        functions.axpy(direction, term, factor)
    if with_l1:  # A weight leaves zero only downhill.
        downhill = direction.values * terms[0].values < 0
        direction.values[:] *= downhill | (origin.values != 0) | (l1.values == 0)
    return 0
