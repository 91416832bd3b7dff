"""Consensus ADMM for logistic regression (Boyd et al., 2011, sections 7.2 and 8.2).

Each batch is an agent with its own copy of the weights that it uses. It fits them to its rows,
tied to the consensus by a penalty `rho`, with passes of dual coordinate ascent that go on from
the last round's. The servers then average the copies and apply the L1 threshold.
"""

import dataclasses
from collections.abc import AsyncIterator

import numpy as np

from aangel.algos.linear.gradients import by_key, derivatives
from aangel.algos.linear.losses import GRADIENT, LOG, MARGIN, REACH, differentiate
from aangel.algos.linear.problem import Problem
from aangel.algos.linear.targets import Batch
from aangel.algos.linear.vectors import L1, L2, WEIGHTS, Vectors
from aangel.base.arrays import F32, F64, I64, U32, Array, F64Matrix
from aangel.base.kernel import kernel
from aangel.program import Part, SparseTable, optimizers

_TOLERANCE, _MOST_ROUNDS = 3e-4, 2000
_RELAXATION = 1.6
_LOCAL_PASSES = 2
_FIRST_RHO, _POWER = 0.1, 0.5
_IMBALANCE, _ADAPTING_ROUNDS = 3, 200
"""`rho` moves while one residual is this many times the other, but not for ever."""
_TIES, _VOTES = "ties", "votes"


@dataclasses.dataclass
class _Agent:
    """Arrays by key end with the intercept."""

    batch: Batch
    ties: Array
    """Each key's share of `rho`, which grows with the batch's use of it."""
    duals: Array
    """For each row, the slope of its loss as far as the local fit has come."""
    pull: Array
    """The duals by key."""
    multipliers: Array
    weights: Array | None = None
    relaxed: Array | None = None


class Admm:
    state: SparseTable

    def __init__(self, problem: Problem) -> None:
        self._problem, self._vectors, self._rho = problem, Vectors(problem), _FIRST_RHO

    async def rounds(self) -> AsyncIterator[float]:
        vectors, worker, options = self._vectors, self._problem.worker, self._problem.options
        tolerance = _TOLERANCE if options.tol is None else options.tol
        await vectors.open([_TIES, _VOTES])
        self.state = vectors.tables[WEIGHTS]
        agents = [await worker.compute(self._agent, batch) for batch in self._problem.batches]
        for agent in agents:
            await vectors.push(_TIES, agent.batch, (agent.ties + 0 * agent.pull).astype(np.float32))
        await vectors.clock(_TIES, 0)
        moved = size = 0.0
        next_rho = self._rho
        for done in range((options.epochs or _MOST_ROUNDS) + 1):
            sums = np.zeros(3)
            for agent in agents:
                model = await vectors.pull(WEIGHTS, agent.batch)
                work = len(agent.batch.block.columns)
                votes, own = await worker.compute(self._fit, agent, *model, next_rho, work=work)
                await vectors.push(_VOTES, agent.batch, votes)
                sums += own
            loss, apart, strain = await vectors.clock(_VOTES, sums)
            if done:
                yield loss
                primal = np.sqrt(apart / max(size, 1e-30))
                dual = self._rho * np.sqrt(moved / max(strain, 1e-30))
                if max(primal, dual) <= tolerance or done == (options.epochs or _MOST_ROUNDS):
                    return
            self._rho = next_rho
            moved, size = await vectors.run(agree, [WEIGHTS, _VOTES, _TIES, L1, L2], self._rho)
            if (
                0 < done < _ADAPTING_ROUNDS
                and done % 5 == 0
                and max(primal, dual) > _IMBALANCE * min(primal, dual)
            ):
                next_rho *= 2 if primal > dual else 0.5

    async def publish(self) -> Array:
        return self._vectors.final_intercepts()

    def _agent(self, batch: Batch) -> _Agent:
        height, outputs = batch.block.height, self._problem.targets.outputs
        weights = (batch.weights if len(batch.weights) else np.ones(height)).astype(np.float64)
        ties = by_key(batch, weights[:, None], np.float64, squared=True) ** _POWER + 1e-6
        zeros = np.zeros((len(ties), outputs))
        return _Agent(batch, ties, np.zeros((height, outputs)), zeros, zeros.copy())

    def _fit(
        self, agent: _Agent, weights: Array, intercepts: Array, rho: float
    ) -> tuple[Array, Array]:
        """Votes, then the consensus's loss, its squared distance, and the multipliers' size."""
        batch, consensus, apart = agent.batch, np.vstack([weights, intercepts]), 0.0
        if agent.weights is not None:
            agent.multipliers += self._rho * agent.ties * (agent.relaxed - consensus)
            apart = (agent.ties * (agent.weights - consensus) ** 2).sum()
        ties, block = rho * agent.ties, batch.block
        anchor = consensus - agent.multipliers / ties
        agent.weights, slack = anchor - agent.pull / ties, 1 / ties[:, 0]
        terms = np.zeros((len(intercepts), 4))
        for _ in range(_LOCAL_PASSES):
            rows = (block.starts, block.columns, block.values, batch.targets, batch.weights)
            _ascend(*rows, slack, terms, agent.duals, agent.weights)
        agent.pull = ties * (anchor - agent.weights)
        agent.relaxed = consensus + _RELAXATION * (agent.weights - consensus)
        loss = derivatives(self._problem.objective, batch, weights, intercepts).loss
        sums = np.array([loss, apart, (agent.multipliers**2 / agent.ties).sum()])
        return (ties * agent.relaxed + agent.multipliers).astype(np.float32), sums


def agree(weights: Part, votes: Part, ties: Part, l1: Part, l2: Part, rho: float) -> list[float]:
    """On a server: the new consensus. Returns how far it moved and its size, both squared."""
    stiffness = np.maximum(np.float32(rho) * ties.values + l2.values, np.float32(1e-30))
    agreed = optimizers.shrink(votes.values, l1.values) / stiffness
    sizes = [
        (ties.values * each**2).sum(dtype=np.float64) for each in (agreed - weights.values, agreed)
    ]
    weights.values[:], votes.values[:] = agreed, 0
    return sizes


@kernel
def _ascend(
    starts: I64,
    columns: U32,
    values: F32,
    targets: F32,
    row_weights: F32,
    slack: F64,
    terms: F64Matrix,
    duals: F64Matrix,
    weights: F64Matrix,
) -> None:
    """Move each row's duals towards the slopes of its loss, and the weights with them."""
    outputs, last = len(terms), len(slack) - 1
    for row in range(len(targets)):
        first, stop = max(0, starts[row]), starts[row + 1]
        heft = row_weights[row] if len(row_weights) else 1.0
        for output in range(outputs):
            margin, reach = weights[last, output], slack[last]
            for entry in range(first, stop):
                value = values[entry] if len(values) else 1.0
                margin += weights[columns[entry], output] * value
                reach += slack[columns[entry]] * value * value
            terms[output, MARGIN], terms[output, REACH] = margin, reach
        differentiate(LOG, terms, targets[row], 0.0)
        # The most curvature between the old slopes and the new, so that no step overshoots.
        curvature = 0.0
        for output in range(outputs):
            error = min(
                0.5, max(abs(terms[output, GRADIENT]), abs(duals[row, output]) / (heft + 1e-300))
            )
            curvature = max(curvature, error * (1 - error) * min(outputs, 2))
        for output in range(outputs):
            change = heft * terms[output, GRADIENT] - duals[row, output]
            change /= 1 + terms[output, REACH] * heft * curvature
            duals[row, output] += change
            weights[last, output] -= change * slack[last]
            for entry in range(first, stop):
                value = values[entry] if len(values) else 1.0
                weights[columns[entry], output] -= change * slack[columns[entry]] * value
