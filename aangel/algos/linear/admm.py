"""Consensus ADMM for logistic regression (Boyd et al., 2011, sections 7.2 and 8.2).

Each batch is an agent with its own copy of the weights that it uses. It fits them to its rows,
tied to the consensus by a penalty `rho`, with passes of dual coordinate ascent that go on from
the last round's. The servers then average the copies and apply the L1 threshold.
"""

import dataclasses
import math
from collections.abc import AsyncGenerator

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.gradients import by_key, derivatives
from aangel.algos.linear.losses import GRADIENT, LOG, MARGIN, REACH, differentiate, log_curvature
from aangel.algos.linear.problem import Problem
from aangel.algos.linear.vectors import L1, L2, WEIGHTS, Vectors
from aangel.base.arrays import F32, F64, I64, U32, Array, F64Matrix
from aangel.base.kernel import kernel
from aangel.program import Part, SparseTable, optimizers

_RELAXATION = 1.6
_MOST_LOCAL_PASSES = 8
_FIRST_RHO = 0.1
_IMBALANCE, _ADAPT_EVERY, _ADAPTING_ROUNDS = 3, 5, 200
"""`rho` moves while one residual is this many times the other, but not for ever."""
_TIES, _VOTES = "ties", "votes"


@dataclasses.dataclass
class _Agent:
    """Arrays by key end with the intercept."""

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
        self._problem, self._vectors = problem, Vectors(problem)
        self._rho = self._next_rho = _FIRST_RHO
        self._residuals = [1.0, 1.0]
        """Primal and dual, both relative."""

    async def rounds(self) -> AsyncGenerator[float]:
        vectors, worker, options = self._vectors, self._problem.worker, self._problem.options
        await vectors.open([_TIES, _VOTES])
        self.state = vectors.tables[WEIGHTS]
        agents = [await worker.compute(self._agent, batch) for batch in self._problem.batches]
        for agent, batch in zip(agents, self._problem.batches.skim(), strict=True):
            ties = np.broadcast_to(agent.ties, agent.pull.shape).astype(np.float32)
            await vectors.push(_TIES, batch, ties)
        await vectors.clock(_TIES, 0)
        await self._vote(agents, 0)
        worker.keep("admm", self, "_rho", "_next_rho", "_residuals")
        for place, agent in enumerate(agents):
            worker.keep(
                f"agent {place}", agent, "duals", "pull", "multipliers", "weights", "relaxed"
            )
        async for step in worker.steps(options.most_rounds("admm")):
            done, self._rho = step + 1, self._next_rho
            names = [WEIGHTS, _VOTES, _TIES, L1, L2]
            moved, size = await vectors.run(agree, names, self._rho)
            if done % _ADAPT_EVERY == 0 and done < _ADAPTING_ROUNDS:
                self._balance()
            loss, apart, strain = await self._vote(agents, done)
            yield loss
            self._residuals = [
                math.sqrt(apart / max(size, 1e-30)),
                self._rho * math.sqrt(moved / max(strain, 1e-30)),
            ]
            if max(self._residuals) <= options.tolerance("admm"):
                return

    async def publish(self) -> Array:
        return self._vectors.final_intercepts()

    def _balance(self) -> None:
        primal, dual = self._residuals
        if max(primal, dual) > _IMBALANCE * min(primal, dual):
            self._next_rho *= 2 if primal > dual else 0.5

    async def _vote(self, agents: list[_Agent], done: int) -> Array:
        worker, sums = self._problem.worker, np.zeros(3)
        random = worker.random(done)
        for agent, batch in zip(agents, self._problem.batches, strict=True):
            model, work = await self._vectors.pull(WEIGHTS, batch), len(batch.block.columns)
            votes, own = await worker.compute(self._fit, agent, batch, *model, random, work=work)
            await self._vectors.push(_VOTES, batch, votes)
            sums += own
        return np.asarray(await self._vectors.clock(_VOTES, sums))

    def _agent(self, batch: Batch) -> _Agent:
        height, outputs = batch.block.height, self._problem.targets.outputs
        weights = (batch.weights if len(batch.weights) else np.ones(height)).astype(np.float64)
        ties = np.sqrt(by_key(batch, weights[:, None], np.float64, squared=True)) + 1e-6
        zeros = np.zeros((len(ties), outputs))
        return _Agent(ties, np.zeros((height, outputs)), zeros, zeros.copy())

    def _fit(
        self,
        agent: _Agent,
        batch: Batch,
        weights: Array,
        intercepts: Array,
        random: np.random.Generator,
    ) -> tuple[Array, Array]:
        """Votes, then the consensus's loss, its squared distance, and the multipliers' size."""
        consensus, apart = np.vstack([weights, intercepts]), 0.0
        if agent.weights is not None:
            agent.multipliers += self._rho * agent.ties * (agent.relaxed - consensus)
            apart = (agent.ties * (agent.weights - consensus) ** 2).sum()
        ties, block = self._next_rho * agent.ties, batch.block
        anchor = consensus - agent.multipliers / ties
        agent.weights, slack = anchor - agent.pull / ties, 1 / ties[:, 0]
        rows = (block.starts, block.columns, block.values, batch.targets, batch.weights)
        for _ in range(_MOST_LOCAL_PASSES):
            order, terms = random.permutation(block.height), np.zeros((len(intercepts), 4))
            gap = _ascend(*rows, order, slack, terms, agent.duals, agent.weights)
            if gap <= self._next_rho * apart:
                break
        # The copy may be this much further off than it seems, since its fit is not exact.
        apart += gap / self._next_rho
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
    order: I64,
    slack: F64,
    terms: F64Matrix,
    duals: F64Matrix,
    weights: F64Matrix,
) -> float:
    """Move each row's duals towards the slopes of its loss, and the weights with them.

    Returns about twice the duality gap that it met on the way.
    """
    outputs, last, gap = len(terms), len(slack) - 1, 0.0
    for row in order:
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
            error = max(abs(terms[output, GRADIENT]), abs(duals[row, output]) / (heft + 1e-300))
            curvature = max(curvature, log_curvature(error) * min(outputs, 2))
        for output in range(outputs):
            change = heft * terms[output, GRADIENT] - duals[row, output]
            gap += change * change / (heft * curvature + 1e-300)
            change /= 1 + terms[output, REACH] * heft * curvature
            duals[row, output] += change
            weights[last, output] -= change * slack[last]
            for entry in range(first, stop):
                value = values[entry] if len(values) else 1.0
                weights[columns[entry], output] -= change * slack[columns[entry]] * value
    return gap
