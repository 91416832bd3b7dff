"""What a solver is given, in standardised units, and what it gives back."""

import math
from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol, Self

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.losses import LOG, LOSSES
from aangel.algos.linear.memory import Memory
from aangel.algos.linear.options import LinearOptions, RegressionOptions
from aangel.algos.linear.scaling import Scaling
from aangel.algos.targets import Targets
from aangel.base.arrays import F64, Array
from aangel.program import SparseTable, Stored, Worker

STATE_TABLE = "weights"
MAX_PENALTY = 1e30
_PRIOR_VARIANCE = {"log": 30, "hinge": 12, "squared_hinge": 6, "squared": 30, "huber": 30}
"""Of a typical row's margin, under the default L2 penalty."""
_HUBER_DELTA = 0.5


class Objective(NamedTuple):
    """Losses and penalties are summed over the rows."""

    loss: int
    delta: float
    l1: float
    l2: float
    l2_in_users_units: bool
    loss_unit: float
    """The user's loss, for each unit of the loss on standardised labels."""

    @classmethod
    def of(cls, options: LinearOptions, targets: Targets, scaling: Scaling, rows: int) -> Self:
        delta = math.inf
        if isinstance(options, RegressionOptions) and options.loss == "huber":
            delta = options.huber_delta / targets.scale if options.huber_delta else _HUBER_DELTA
        summed = rows / min(delta, 1)
        l2_given = options.l2 is not None or options.l1 > 0
        prior = scaling.squared_length / _PRIOR_VARIANCE[options.loss]
        return cls(
            loss=LOSSES.index(options.loss),
            delta=delta,
            l1=min(options.l1 * summed / targets.scale, MAX_PENALTY),
            l2=min((options.l2 or 0) * summed if l2_given else prior, MAX_PENALTY),
            l2_in_users_units=l2_given,
            loss_unit=targets.scale**2 * min(delta, 1),
        )

    def penalties(self, inverse_scales: Array) -> tuple[Array, Array]:
        """The L1 and L2 penalties of the standardised weights of features with these scales.

        `descent_kernels._open` follows the same rule in float32, for one use of a feature.
        """
        units = inverse_scales.astype(float)
        l2 = self.l2 * (units**2 if self.l2_in_users_units else np.ones_like(units))
        return (self.l1 * units).clip(max=MAX_PENALTY), l2.clip(max=MAX_PENALTY)


class Problem(NamedTuple):
    worker: Worker
    options: LinearOptions
    objective: Objective
    targets: Targets
    scaling: Scaling
    batches: Stored[Batch]
    memory: Memory | None

    def first_intercepts(self) -> F64:
        if self.memory:
            return self.memory.intercepts
        return self.targets.first_intercepts(log_odds=self.objective.loss == LOG)

    def yardstick(self, value: float) -> float:
        """What gains are measured against: the objective, unless outliers swell it or it is 0."""
        return min(max(value, 1e-9 * self.targets.rows), self.targets.rows)

    async def start(self, state: SparseTable, rate: float = 0) -> None:
        """Put the initial model, if there is one, in the state table. A collective."""
        if self.memory:
            await self.memory.restore_state(self.worker, state, rate * self.objective.l1)


class Solver(Protocol):
    state: SparseTable
    """For each key and output: the weight alone, or an online optimizer's state."""

    def rounds(self) -> AsyncGenerator[float]:
        """Improve the model, yielding each round's loss summed over all lanes' rows."""

    async def publish(self) -> Array:
        """Make `state` current, and return each output's intercept and its squared gradients."""
