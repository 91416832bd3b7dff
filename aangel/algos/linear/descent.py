"""One lane's steps: pull a block's weights, learn from its rows, push a share of the change."""

import dataclasses
import math
from typing import NamedTuple, Self

import numpy as np

from aangel.algos.linear import descent_kernels as kernels
from aangel.algos.linear.descent_kernels import SQUARES, STEP, TOTAL
from aangel.algos.linear.losses import LOG, LOSSES
from aangel.algos.linear.options import LinearOptions, RegressionOptions
from aangel.algos.linear.scaling import Scaling
from aangel.algos.linear.targets import Batch, Targets
from aangel.base.arrays import Array, Scratch
from aangel.program import DenseTable, SparseTable, Worker, optimizers

STATE_TABLE = "weights"

_RATE_TIMES_LENGTH = {"log": 1.2, "hinge": 0.8, "squared_hinge": 0.5, "squared": 1.2, "huber": 1.2}
_PRIOR_VARIANCE = {"log": 30, "hinge": 12, "squared_hinge": 6, "squared": 30, "huber": 30}
"""Of a typical row's margin, under the default L2 penalty."""
_FADING_PART = 0.3
"""Steps fade to zero over this last part of training, which averages their noise away."""
_SGD_HALVING_ROWS = 3000
_HUBER_DELTA = 0.5
_AVERAGING_BOOST = 0.35


class Settings(NamedTuple):
    """The user's options in standardised units. Penalties are summed over the rows."""

    loss: int
    delta: float
    optimizer: int
    rate: float
    l1: float
    l2: float
    l2_in_users_units: bool
    loss_unit: float
    """The user's loss, for each unit of the loss on standardised labels."""

    @classmethod
    def of(cls, options: LinearOptions, targets: Targets, scaling: Scaling, lanes: int) -> Self:
        delta = math.inf
        if isinstance(options, RegressionOptions) and options.loss == "huber":
            delta = options.huber_delta / targets.scale if options.huber_delta else _HUBER_DELTA
        summed = targets.rows / min(delta, 1)
        l2_given = options.l2 is not None or options.l1 > 0
        l2 = (
            (options.l2 or 0) * summed
            if l2_given
            else scaling.squared_length / _PRIOR_VARIANCE[options.loss]
        )
        rate = options.learning_rate or _RATE_TIMES_LENGTH[options.loss] / math.sqrt(
            scaling.squared_length
        )
        # Lanes average their changes to dense features, which leaves room for longer steps.
        dense_share = min(1, len(scaling.centres) / scaling.squared_length)
        return cls(
            LOSSES.index(options.loss),
            delta,
            optimizers.OPTIMIZERS.index(options.optimizer),
            rate * (1 + (lanes - 1) * dense_share**2) ** _AVERAGING_BOOST,
            min(options.l1 * summed / targets.scale, kernels.MAX_PENALTY),
            min(l2, kernels.MAX_PENALTY),
            l2_given,
            targets.scale**2 * min(delta, 1),
        )


class Descent:
    state: SparseTable
    _intercepts: DenseTable

    def __init__(
        self, worker: Worker, settings: Settings, targets: Targets, traits: SparseTable, clocks: int
    ) -> None:
        self._worker, self._settings, self._traits = worker, settings, traits
        self._rows, self._outputs = targets.rows, targets.outputs
        self._first_intercepts = targets.first_intercepts(log_odds=settings.loss == LOG)
        self._state_width, self._local_width = (3, 6) if settings.l1 else (2, 4)
        self._clock, self._clocks, self._rows_seen = 0, clocks, 0
        self._scratch = Scratch()
        self._terms = np.zeros((self._outputs, 4))

    async def open_tables(self) -> None:
        worker, outputs = self._worker, self._outputs
        self.state = await worker.table(STATE_TABLE, outputs * self._state_width)
        self._intercepts = await worker.dense_table("intercepts", (outputs, 2), np.float64)

    async def intercepts(self) -> Array:
        """For each output, the intercept and its squared gradients."""
        state = await self._intercepts.pull()
        state[:, 0] += self._first_intercepts
        return state

    async def epoch(self, batches: list[Batch], order: list[int]) -> float:
        """One clock for each batch. Returns the weighted loss, each row's from before its step."""
        loss = 0.0
        for place in order:
            batch = batches[place]
            # These arrive while the servers still merge the last clock.
            if (traits := batch.traits) is None:
                traits = await self._traits.pull(batch.keys)
                if self._clock + len(order) < self._clocks:
                    batches[place] = batch._replace(traits=traits)
            loss += await self._step(batch, traits)
            self._worker.progress("training", self._clock, self._clocks)
        return loss

    async def _step(self, batch: Batch, traits: Array) -> float:
        compute, pull = self._worker.compute, self.state.stream(batch.keys)
        work = (len(batch.block.columns) + 10 * batch.block.height) * self._outputs
        visit = self._begin(batch, traits, await self.intercepts())
        async for ready in pull:
            if ready < len(batch.keys):
                await compute(self._learn, visit, pull.values, ready, work=work)
        intercept_change = await compute(self._finish, visit, pull.values, work=work)
        await self.state.push(batch.keys, pull.values, clock=True, copy=False)
        await self._intercepts.push(intercept_change, clock=True, copy=False)
        self._clock += 1
        self._rows_seen += batch.block.height
        return float(visit.losses[0])

    def _begin(self, batch: Batch, traits: Array, intercepts: Array) -> "_Visit":
        keys, outputs, rate = len(batch.keys), self._outputs, self._settings.rate
        if self._settings.optimizer == optimizers.SGD:
            rate /= math.sqrt(
                1 + 3 * (self._rows_seen + batch.block.height / 2) / _SGD_HALVING_ROWS
            )
        cells = (keys + 1) * outputs * self._local_width
        local = self._scratch("local", cells, np.float32).reshape(-1, self._local_width)
        local[-outputs:] = 0
        local[-outputs:, TOTAL : SQUARES + 1] = intercepts
        local[-outputs:, STEP] = optimizers.step_size(rate, intercepts[:, 1], 0)
        first = local[-outputs:, TOTAL : SQUARES + 1].astype(np.float64)
        return _Visit(batch, traits, rate, local, first, np.zeros(outputs), np.zeros(1))

    def _learn(self, visit: "_Visit", pulled: Array, ready: int) -> None:
        """Learn from the further rows that the first `ready` keys allow."""
        settings, outputs = self._settings, self._outputs
        block, keys, targets, weights, _ = visit.batch
        if ready > visit.keys_done:
            new = slice(visit.keys_done, ready)
            state, local = (
                pulled[new].reshape(-1, self._state_width),
                visit.local[new.start * outputs :],
            )
            penalties = (settings.l1, settings.l2, settings.l2_in_users_units)
            kernels.open_rows(state, visit.traits[new], visit.rate, *penalties, local)
        stop = block.height if ready == len(keys) else block.rows_within(ready, visit.rows_done)
        fading_clocks = _FADING_PART * self._clocks
        fade = (self._clocks - self._clock) / fading_clocks
        kernels.train_rows(
            *(block.starts, block.columns, block.values, targets, weights, visit.rows_done, stop),
            *(settings.loss, settings.delta, settings.optimizer, visit.rate),
            *(fade, 1 / (fading_clocks * max(1, block.height))),
            *(visit.local, self._terms, visit.curvatures, visit.losses),
        )
        visit.keys_done, visit.rows_done = ready, stop

    def _finish(self, visit: "_Visit", pulled: Array) -> Array:
        """Turn `pulled` into the change to push, and return the intercepts' change."""
        self._learn(visit, pulled, len(pulled))
        lanes, outputs, state = (
            self._worker.lanes,
            self._outputs,
            pulled.reshape(-1, self._state_width),
        )
        drifts = self._scratch("drifts", len(state), np.float32)
        curvatures = visit.curvatures.astype(np.float32)
        kernels.close_rows(state, visit.traits, self._rows, lanes, curvatures, visit.local, drifts)
        change: Array = (visit.local[-outputs:, : SQUARES + 1] - visit.intercepts) / lanes
        change[:, 0] += drifts.reshape(-1, outputs).sum(axis=0)
        return change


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
    keys_done: int = 0
    rows_done: int = 0


def weights_of(state: Array, outputs: int) -> Array:
    """Standardised weights, a row for each key, from rows of the state table."""
    cells = state.reshape(len(state), outputs, state.shape[1] // outputs)
    totals = cells[:, :, kernels.STATE_TOTAL]
    if cells.shape[2] <= kernels.STATE_THRESHOLD:
        return totals
    return np.asarray(optimizers.shrink(totals, cells[:, :, kernels.STATE_THRESHOLD]))
