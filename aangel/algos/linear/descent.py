"""One lane's steps: pull a block's weights, learn from its rows, push a share of the change."""

import asyncio
import dataclasses
import functools
import math
from collections.abc import AsyncGenerator
from typing import NamedTuple

import numpy as np

from aangel.algos.linear import descent_kernels as kernels
from aangel.algos.linear.batch import Batch
from aangel.algos.linear.descent_kernels import SQUARES, STEP, TOTAL
from aangel.algos.linear.problem import STATE_TABLE, Problem
from aangel.base.arrays import Array, Scratch
from aangel.program import DenseTable, Mean, Pending, Pull, SparseTable, Sum, optimizers

INTERCEPT_TABLE = "intercepts"

_RATE_TIMES_LENGTH = {"log": 1.2, "hinge": 0.8, "squared_hinge": 0.5, "squared": 1.2, "huber": 1.2}
_FADING_PART = 0.3
"""Steps fade to zero over this last part of training, which averages their noise away."""
_SGD_HALVING_ROWS = 3000
_AVERAGING_BOOST = 0.35
_TIMER_STEP_S = 0.001
_WAIT_WORTH_HIDING = 0.5
"""A prefetched pull is staler, so it is for links on which waiting takes this share of learning."""


class _Fetch(NamedTuple):
    """The pulls for one clock."""

    place: int
    batch: Batch
    traits: Pull | None
    state: Pull
    intercepts: Pending[Array]
    ahead: bool


def _is_known(loss: Pending[float] | float) -> bool:
    return not isinstance(loss, Pending) or loss.done()


class Descent:
    """The online optimizers. With `in_step`, lanes end each epoch together in any mode."""

    state: SparseTable
    _intercepts: DenseTable

    def __init__(self, problem: Problem, epochs: int, in_step: bool) -> None:
        worker, options, objective, targets, scaling, batches, memory = self._problem = problem
        self._worker, self._objective, self._batches = worker, objective, batches
        self._optimizer = optimizers.OPTIMIZERS.index(options.optimizer or "adagrad")
        self._outputs, self._in_step = targets.outputs, in_step
        self._earlier_rows = memory.rows if memory else 0
        self._averaged = options.merge == "mean" or worker.sync == "dynsgd"
        self._adaptive = options.merge in (None, "adaptive")
        rate = _RATE_TIMES_LENGTH[options.loss] / math.sqrt(scaling.squared_length)
        # Lanes average their changes to dense features, which leaves room for longer steps.
        dense_share = min(1, len(scaling.centres) / scaling.squared_length)
        boost = (1 + (worker.lanes - 1) * dense_share**2) ** _AVERAGING_BOOST
        self._rate = (options.learning_rate or rate) * boost
        self._state_width, self._local_width = (3, 6) if objective.l1 else (2, 4)
        self._clock, self._clocks, self._rows_seen = 0, epochs * len(batches), 0
        self._least_wait, self._timed_steps = math.inf, 0
        self._scratch = Scratch()
        self._terms = np.zeros((self._outputs, 4))
        self._first = np.zeros((self._outputs, 2))
        self._first[:, 0] = problem.first_intercepts()
        self._first[:, 1] = memory.intercept_squares() if memory else 0

    async def rounds(self) -> AsyncGenerator[float]:
        """An epoch is one clock for each batch. Each row's loss is from before its step."""
        worker, count = self._worker, len(self._batches)
        rule = Mean() if self._averaged else Sum()
        self.state = await worker.table(STATE_TABLE, self._outputs * self._state_width, rule=rule)
        shape = (self._outputs, 2)
        self._intercepts = await worker.dense_table(INTERCEPT_TABLE, shape, np.float64, rule=rule)
        await self._problem.start(self.state, self._rate)
        self._loss, fetch = 0.0, None
        self._losses: list[Pending[float] | float] = []
        """Of the epochs that this lane has ended and not yet yielded."""
        worker.keep("descent", self, "_rows_seen", "_loss", "_losses")
        order = functools.lru_cache(2)(
            lambda epoch: worker.random(epoch).permutation(count).tolist()
        )
        async for clock in worker.steps(self._clocks):
            self._clock = clock
            done = self._clock + 1
            places = [order(at // count)[at % count] for at in (self._clock, self._clock + 1)]
            current, fetch = fetch or self._fetch(places[0], ahead=False), None
            if done < self._clocks and self._prefetching:
                fetch = self._fetch(places[1], ahead=True)
            self._batches.read_ahead(places[1])
            self._loss += await self._step(current)
            worker.progress("training", done, self._clocks)
            if done % count == 0:
                self._losses.append(worker.reduce_later(self._loss))
                self._loss = 0.0
            # A lane that ran many epochs ahead, or behind, would fit its own rows alone.
            allowed = 0 if self._in_step or done == self._clocks else 1
            while self._losses and (len(self._losses) > allowed or _is_known(self._losses[0])):
                loss = self._losses.pop(0)
                yield await loss if isinstance(loss, Pending) else loss

    async def publish(self) -> Array:
        await self._worker.barrier()
        return self._first + await self._intercepts.pull()

    @property
    def _prefetching(self) -> bool:
        return (
            self.state.prefetches
            and self._timed_steps > 2
            and self._least_wait > _WAIT_WORTH_HIDING
        )

    def _fetch(self, place: int, ahead: bool) -> _Fetch:
        batch, traits = self._batches[place], self._problem.scaling.traits
        # The traits arrive while the servers still merge the last clock.
        missing = traits.stream(batch.keys) if batch.traits is None else None
        intercepts = self._intercepts.stream(ahead=ahead)
        return _Fetch(
            place, batch, missing, self.state.stream(batch.keys, ahead), intercepts, ahead
        )

    async def _step(self, fetch: _Fetch) -> float:
        batch, compute, pull = fetch.batch, self._worker.compute, fetch.state
        now = asyncio.get_running_loop().time
        started, traits = now(), await fetch.traits if fetch.traits else batch.traits
        assert traits is not None
        if fetch.traits and self._clock + len(self._batches) < self._clocks:
            await self._batches.replace(fetch.place, batch._replace(traits=traits))
        work = (len(batch.block.columns) + 10 * batch.block.height) * self._outputs
        visit = self._begin(batch, traits, self._first + await fetch.intercepts)
        # A prefetched pull misses one more clock of every lane.
        visit.lanes, learning_s = self._worker.lanes * (1 + fetch.ahead), 0.0
        async for ready in pull:
            if ready < len(batch.keys):
                learning_s -= now()
                await compute(self._learn, visit, pull.values, ready, work=work)
                learning_s += now()
        waited_s = now() - started - learning_s
        intercept_change = await compute(self._finish, visit, pull.values, work=work)
        if not fetch.ahead:
            # The shortest wait is the link's doing; longer ones are for other lanes.
            learning_s = max(now() - started - waited_s, _TIMER_STEP_S)
            self._least_wait = min(self._least_wait, waited_s / learning_s)
            self._timed_steps += 1
        await self.state.push(batch.keys, pull.values, clock=True, copy=False)
        await self._intercepts.push(intercept_change, clock=True, copy=False)
        self._rows_seen += batch.block.height
        return float(visit.losses[0])

    def _begin(self, batch: Batch, traits: Array, intercepts: Array) -> _Visit:
        keys, outputs, rate = len(batch.keys), self._outputs, self._rate
        if self._optimizer == optimizers.SGD:
            seen = self._earlier_rows / self._worker.lanes + self._rows_seen
            rate /= math.sqrt(1 + 3 * (seen + batch.block.height / 2) / _SGD_HALVING_ROWS)
        cells = (keys + 1) * outputs * self._local_width
        local = self._scratch("local", cells, np.float32).reshape(-1, self._local_width)
        local[-outputs:] = 0
        local[-outputs:, TOTAL : SQUARES + 1] = intercepts
        local[-outputs:, STEP] = optimizers.step_size(rate, intercepts[:, 1], 0)
        first = local[-outputs:, TOTAL : SQUARES + 1].astype(np.float64)
        return _Visit(batch, traits, rate, local, first, np.zeros(outputs), np.zeros(1))

    def _learn(self, visit: _Visit, pulled: Array, ready: int) -> None:
        """Learn from the further rows that the first `ready` keys allow."""
        objective, outputs = self._objective, self._outputs
        block, keys, targets, weights, _ = visit.batch
        if ready > visit.keys_done:
            new = slice(visit.keys_done, ready)
            state = pulled[new].reshape(-1, self._state_width)
            local = visit.local[new.start * outputs :]
            penalties = (objective.l1, objective.l2, objective.l2_in_users_units)
            kernels.open_rows(state, visit.traits[new], visit.rate, *penalties, local)
        stop = block.height if ready == len(keys) else block.rows_within(ready, visit.rows_done)
        fading_clocks = _FADING_PART * self._clocks
        fade = (self._clocks - self._clock) / fading_clocks
        kernels.train_rows(
            *(block.starts, block.columns, block.values, targets, weights, visit.rows_done, stop),
            *(objective.loss, objective.delta, self._optimizer, visit.rate),
            *(fade, 1 / (fading_clocks * max(1, block.height))),
            *(visit.local, self._terms, visit.curvatures, visit.losses),
        )
        visit.keys_done, visit.rows_done = ready, stop

    def _finish(self, visit: _Visit, pulled: Array) -> Array:
        """Turn `pulled` into the change to push, and return the intercepts' change."""
        self._learn(visit, pulled, len(pulled))
        outputs, state = self._outputs, pulled.reshape(-1, self._state_width)
        lanes = visit.lanes if self._adaptive else 1
        averaged = self._worker.lanes if self._adaptive and self._averaged else 1
        rows = self._problem.targets.rows + self._earlier_rows
        merge = (rows, visit.batch.block.height / rows, lanes, averaged)
        drifts = self._scratch("drifts", len(state), np.float32)
        curvatures = visit.curvatures.astype(np.float32)
        kernels.close_rows(state, visit.traits, *merge, curvatures, visit.local, drifts)
        change: Array = (visit.local[-outputs:, : SQUARES + 1] - visit.intercepts) / lanes
        # Rounding a finer sum hides the order of the keys, which depends on the input's form.
        change[:, 0] += drifts.reshape(-1, outputs).sum(axis=0, dtype=float).astype(np.float32)
        return change * averaged


@dataclasses.dataclass
class _Visit:
    """One clock's work on one batch."""

    batch: Batch
    traits: Array
    rate: float
    local: Array
    intercepts: Array
    curvatures: Array
    losses: Array
    lanes: int = 1
    keys_done: int = 0
    rows_done: int = 0
