"""The options of the linear models."""

import dataclasses
from typing import Any

from aangel.algos.supervised import SupervisedOptions, class_weight_option
from aangel.base.options import choice, integer, real
from aangel.program import optimizers

_METRIC = "Validation metric for early stopping"


@dataclasses.dataclass(frozen=True)
class LinearOptions(SupervisedOptions):
    loss: str = choice("Loss", "squared", "huber")
    epochs: int | None = integer(
        "Passes over the data",
        least=1,
        unset="1 for large data, 5 to 100 for small, and 100 with early stopping",
    )
    learning_rate: float | None = real(
        "First step size, on standardised features",
        positive=True,
        unset="about 1 over the length of a typical row",
    )
    l1: float = real("L1 penalty", default=0.0)
    l2: float | None = real(
        "L2 penalty", unset="0 with l1; otherwise a mild penalty that ignores the features' units"
    )
    optimizer: str = choice("Optimizer", *optimizers.OPTIMIZERS)
    metric: str = choice(_METRIC, "rmse", "r2")


@dataclasses.dataclass(frozen=True)
class RegressionOptions(LinearOptions):
    """Linear regression"""

    huber_delta: float | None = real(
        "Error from which the Huber loss is linear",
        positive=True,
        unset="half the labels' robust standard deviation",
    )


@dataclasses.dataclass(frozen=True)
class LogisticOptions(LinearOptions):
    """Logistic regression, binary or multinomial"""

    loss: str = choice("Loss", "log")
    metric: str = choice(_METRIC, "logloss", "auc", "accuracy")
    class_weight: Any = class_weight_option()


@dataclasses.dataclass(frozen=True)
class SvmOptions(LogisticOptions):
    """Linear support vector machine, one class against the rest"""

    loss: str = choice("Loss", "squared_hinge", "hinge")
    metric: str = choice(_METRIC, "accuracy", "auc")


OPTIONS: dict[str, type[LinearOptions]] = {
    "logistic": LogisticOptions,
    "svm": SvmOptions,
    "linear": RegressionOptions,
}
