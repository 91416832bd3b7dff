"""The options of the linear models."""

from typing import Any

from aangel.algos.supervised import (
    SupervisedOptions,
    class_weight_option,
    early_stopping_option,
    huber_delta_option,
)
from aangel.base.errors import InputError
from aangel.base.options import choice, integer, real
from aangel.program import optimizers

BATCH_SOLVERS = {"newton": (1e-5, 100), "lbfgs": (5e-5, 1000), "admm": (3e-4, 2000)}
"""The default tolerance of each, and its most rounds."""
MERGES = ("adaptive", "mean", "sum")
_METRIC = "Validation metric for early stopping"


class LinearOptions(SupervisedOptions):
    loss: str = choice("Loss", "squared", "huber")
    epochs: int | None = integer(
        "Passes over the data, or the most iterations of a batch solver",
        least=1,
        unset="1 for large data, 5 to 100 for small, 100 with early stopping; until converged",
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
    min_count: int = integer("Leave out features that fewer rows have", least=1, default=1)
    optimizer: str | None = choice(
        "Optimizer",
        *optimizers.OPTIMIZERS,
        *BATCH_SOLVERS,
        unset="newton or lbfgs for dense or few measured features, and otherwise adagrad",
    )
    tol: float | None = real(
        "Tolerance of a batch solver's stopping rule",
        unset="one that gets within about 0.1% of the optimum",
    )
    merge: str | None = choice(
        "How the lanes' changes to a weight combine", *MERGES, unset="adaptive"
    )
    metric: str = choice(_METRIC, "rmse", "r2")
    early_stopping_rounds: int | None = early_stopping_option()

    def __post_init__(self) -> None:
        if self.optimizer in BATCH_SOLVERS:
            self._check_batch_solver()
        elif self.tol is not None and self.wants_online:
            raise InputError(f"tol is for the batch solvers: optimizer {', '.join(BATCH_SOLVERS)}")
        if self.merge == "sum" and self.sync == "dynsgd":
            raise InputError("dynsgd averages the lanes' changes, so it cannot merge by sum")
        if self.merge == "mean" and self.sync in ("ssp", "asp"):
            raise InputError(
                f"{self.sync} applies each change alone; merge=mean needs bsp or dynsgd"
            )

    @property
    def wants_online(self) -> bool:
        """Whether the options name an online optimizer, or something that only those can do."""
        if self.optimizer:
            return self.optimizer not in BATCH_SOLVERS
        tuned = self.learning_rate or self.merge or (self.epochs and self.tol is None)
        return bool(tuned) or self.sync != "bsp" or self.loss == "hinge"

    def tolerance(self, solver: str) -> float:
        return BATCH_SOLVERS[solver][0] if self.tol is None else self.tol

    def most_rounds(self, solver: str) -> int:
        return self.epochs or BATCH_SOLVERS[solver][1]

    def _check_batch_solver(self) -> None:
        problems = {
            f"needs exact gradients, so it runs under bsp, not {self.sync}": self.sync != "bsp",
            "needs a smooth loss, not hinge; use squared_hinge": self.loss == "hinge",
            "is for logistic regression; use lbfgs": self.optimizer == "admm"
            and self.loss != "log",
            "takes no l1; use lbfgs": self.optimizer == "newton" and self.l1 > 0,
            "finds its own steps, so it takes no learning_rate": self.learning_rate is not None,
            "adds gradients up, so it takes no merge": self.merge is not None,
        }
        for problem, found in problems.items():
            if found:
                raise InputError(f"the optimizer {self.optimizer} {problem}")


class RegressionOptions(LinearOptions):
    """Linear regression"""

    huber_delta: float | None = huber_delta_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.huber_delta and self.loss != "huber":
            raise InputError(f"huber_delta needs the loss huber; got {self.loss}")


class LogisticOptions(LinearOptions):
    """Logistic regression, binary or multinomial"""

    loss: str = choice("Loss", "log")
    metric: str = choice(_METRIC, "logloss", "auc", "accuracy")
    class_weight: Any = class_weight_option()

    @property
    def classifies(self) -> bool:
        return True


class SvmOptions(LogisticOptions):
    """Linear support vector machine, one class against the rest"""

    loss: str = choice("Loss", "squared_hinge", "hinge")
    metric: str = choice(_METRIC, "accuracy", "auc")


OPTIONS: dict[str, type[LinearOptions]] = {
    "logistic": LogisticOptions,
    "svm": SvmOptions,
    "linear": RegressionOptions,
}
