"""Update rules that take pushes as gradients. The penalties are paid on each step of a row."""

import dataclasses
from typing import ClassVar

import numpy as np

from aangel.base.arrays import Array, FloatMatrix
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.base.options import Declared, real
from aangel.ps.rules import Rule
from aangel.sync import optimizers
from aangel.sync.optimizers import adam, descend, rescale_shrinkage, shrink

Cells = FloatMatrix
"""A row for each value of the table."""


@kernel
def _descend(
    optimizer: int, rate: float, l1: float, l2: float, values: Cells, gradients: Cells, state: Cells
) -> None:
    """The state is the squared gradients and, under L1, the threshold and what it holds back."""
    for at in range(len(values)):
        weight, old = values[at, 0], state[at, 0]
        move, squares, step = descend(
            optimizer, rate, 1, 1, gradients[at, 0], weight, np.float64(old), l2
        )
        state[at, 0], values[at, 0] = squares, weight + move
        if l1:
            total, threshold = np.float64(weight + state[at, 2]), np.float64(state[at, 1])
            total, threshold = rescale_shrinkage(optimizer, total, threshold, old, squares)
            total, threshold = total + move, threshold + step * l1
            values[at, 0] = shrink(total, threshold)
            state[at, 1], state[at, 2] = threshold, total - values[at, 0]


@kernel
def _adam(
    rate: float,
    first: float,
    second: float,
    l2: float,
    values: Cells,
    gradients: Cells,
    state: Cells,
) -> None:
    for at in range(len(values)):
        state[at, 2] += 1
        gradient, mean, squares = gradients[at, 0] + l2 * values[at, 0], state[at, 0], state[at, 1]
        move, state[at, 0], state[at, 1] = adam(
            rate, (first, second), gradient, np.float64(mean), np.float64(squares), state[at, 2]
        )
        values[at, 0] += move


def _cells(values: Array, change: Array, state: Array) -> tuple[Array, Array, Array]:
    return values.reshape(-1, 1), change.reshape(-1, 1), state.reshape(-1, state.shape[2])


@dataclasses.dataclass(frozen=True)
class _GradientRule(Rule, Declared):
    depth = 3
    integers = False
    learning_rate: float = real("Step size", positive=True, default=0.1)
    l2: float = real("L2 penalty", default=0.0)

    def __post_init__(self) -> None:
        for name, option in self.declared().items():
            object.__setattr__(self, name, option.check(name, getattr(self, name)))


@dataclasses.dataclass(frozen=True)
class _Descent(_GradientRule):
    optimizer: ClassVar[int]
    l1: float = real("L1 penalty", default=0.0)

    @property
    def depth(self) -> int:  # type: ignore[override]
        return 3 if self.l1 else 1

    def step(self, values: Array, state: Array, change: Array) -> None:
        settings = (self.optimizer, self.learning_rate, self.l1, self.l2)
        _descend(*settings, *_cells(values, change, state))


class SGD(_Descent):
    """Steps by the learning rate."""

    optimizer = optimizers.SGD


class AdaGrad(_Descent):
    """Steps by the learning rate over the root of one plus the squared gradients so far."""

    optimizer = optimizers.ADAGRAD


class FTRL(_Descent):
    """FTRL-Proximal with beta = 1."""

    optimizer = optimizers.FTRL


@dataclasses.dataclass(frozen=True)
class Adam(_GradientRule):
    """Each row counts its own steps, so one that is rarely pushed to does not drift."""

    learning_rate: float = real("Step size", positive=True, default=0.001)
    beta1: float = real("Decay of the mean gradient", default=0.9)
    beta2: float = real("Decay of the mean squared gradient", default=0.999)

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(self.beta1, self.beta2) >= 1:
            raise InputError(f"beta1 and beta2 must be below 1; got {self.beta1} and {self.beta2}")

    def step(self, values: Array, state: Array, change: Array) -> None:
        settings = (self.learning_rate, self.beta1, self.beta2, self.l2)
        _adam(*settings, *_cells(values, change, state))
