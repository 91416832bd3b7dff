"""The options of the tree models."""

import math
import numbers
from typing import Any

from aangel.algos.supervised import (
    SupervisedOptions,
    class_weight_option,
    early_stopping_option,
    huber_delta_option,
)
from aangel.base.errors import InputError
from aangel.base.options import Option, choice, declare, fraction, integer, real, switch
from aangel.data.schema import VECTOR, Schema

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
MAX_BINS = 4095
_NARROW_COLUMNS = 500
_ONE_ROW = "1, or the rows' mean weight if that is less"
_TASK_OF = {
    **dict.fromkeys(("log", "gini", "entropy", "logloss", "auc", "accuracy"), CLASSIFICATION),
    **dict.fromkeys(
        ("squared", "huber", "quantile", "poisson", "variance", "rmse", "r2"), REGRESSION
    ),
}


def _max_features(unset: str) -> Any:
    def accept(value: Any) -> Any:
        if isinstance(value, str) and value in ("sqrt", "log2", "all"):
            return value
        if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1:
            return int(value)
        if isinstance(value, float | numbers.Real) and 0 < float(value) <= 1:
            return float(value)
        raise ValueError

    def from_text(text: str) -> Any:
        return text if text[:1].isalpha() else int(text) if text.isdigit() else float(text)

    allowed = "sqrt, log2, all, a count, or a share such as 0.3"
    return declare(Option("Features that each node tries", allowed, accept, from_text, unset=unset))


class TreeOptions(SupervisedOptions):
    task: str | None = choice(
        "Task", *TASKS, unset="classification for text labels or two numbers, else regression"
    )
    max_depth: int | None = integer("Splits from the root to a leaf", least=1, unset="no limit")
    max_leaves: int | None = integer(
        "Leaves in a tree, which then grows by the best gain first", least=2, unset="no limit"
    )
    max_bin: int = integer("Bins of a numeric feature", least=2, most=MAX_BINS, default=255)
    min_samples_leaf: int = integer("Least rows in a leaf", least=1, default=1)
    min_child_weight: float | None = real("Least weight of a leaf's rows", default=0.0)
    min_split_gain: float = real("Least gain of a split, summed over its rows", default=0.0)
    class_weight: Any = class_weight_option()

    def __post_init__(self) -> None:
        if len(implied := self._implied_tasks()) > 1:
            raise InputError(" but ".join(f"{why} is for {task}" for task, why in implied.items()))

    @property
    def classifies(self) -> bool | None:
        return next((task == CLASSIFICATION for task in self._implied_tasks()), None)

    def _implied_tasks(self) -> dict[str, str]:
        found = {self.task: "the task"} if self.task else {}
        for name in ("loss", "criterion", "metric"):
            if value := getattr(self, name, None):
                found.setdefault(_TASK_OF[value], f"the {name} {value}")
        if self.class_weight:
            found.setdefault(CLASSIFICATION, "class_weight")
        return found


class BoostingOptions(TreeOptions):
    """Gradient-boosted trees"""

    max_depth: int | None = integer(
        "Splits from the root to a leaf", least=1, unset="6, or no limit with max_leaves"
    )
    min_child_weight: float | None = real(
        "Least sum of second derivatives in a leaf", unset=_ONE_ROW
    )
    n_estimators: int = integer("Rounds of boosting", least=1, default=100)
    learning_rate: float = fraction("Share of each tree's values that counts", default=0.1)
    loss: str | None = choice(
        "Loss",
        "log",
        "squared",
        "huber",
        "quantile",
        "poisson",
        unset="log or squared, by the task",
    )
    quantile: float | None = fraction("What the quantile loss predicts", whole=False, unset="0.5")
    huber_delta: float | None = huber_delta_option()
    reg_lambda: float | None = real("L2 penalty on leaves' values", unset=_ONE_ROW)
    reg_alpha: float = real("L1 penalty on leaves' values", default=0.0)
    subsample: float = fraction("Share of the rows for each round", default=1.0)
    colsample_bytree: float = fraction("Share of the features for each tree", default=1.0)
    metric: str | None = choice(
        "Validation metric for early stopping",
        *("logloss", "auc", "accuracy", "rmse", "r2"),
        unset="the loss",
    )
    early_stopping_rounds: int | None = early_stopping_option()
    divide: str | None = choice(
        "How lanes divide the work", "rows", "features", unset="features for wide data, else rows"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, loss in (("quantile", "quantile"), ("huber_delta", "huber")):
            if getattr(self, name) and self.loss != loss:
                raise InputError(f"{name} needs the loss {loss}")


class DecisionTreeOptions(TreeOptions):
    """A single decision tree"""

    criterion: str | None = choice(
        "Impurity", "gini", "entropy", "variance", unset="gini or variance, by the task"
    )
    max_features: Any = _max_features("all")
    divide: str | None = choice(
        "How lanes divide the work",
        *("trees", "rows", "features"),
        unset="trees if the binned data fits a worker; else features for wide data, and else rows",
    )

    def features_per_node(self, features: int, usual: str) -> int:
        wanted = self.max_features or usual
        named = {"sqrt": math.sqrt, "log2": math.log2, "all": float}
        count = named[wanted](max(1, features)) if wanted in named else wanted
        return min(features, max(1, int(count * features if isinstance(wanted, float) else count)))


class ForestOptions(DecisionTreeOptions):
    """A random forest"""

    max_features: Any = _max_features("sqrt for classification, all for regression")
    n_estimators: int = integer("Trees", least=1, default=100)
    bootstrap: bool = switch("Draw each tree's rows with replacement", default=True)
    subsample: float = fraction("Share of the rows that each tree draws", default=1.0)
    oob_score: bool = switch("Measure the forest on the rows that each tree did not draw")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.oob_score and not self.bootstrap and self.subsample == 1:
            raise InputError("oob_score needs rows that trees leave out: bootstrap or subsample")


OPTIONS: dict[str, type[TreeOptions]] = {
    "gbdt": BoostingOptions,
    "forest": ForestOptions,
    "tree": DecisionTreeOptions,
}


def is_narrow(arguments: dict[str, Any]) -> bool:
    """Whether the client can tell that trees will grow from histograms of the rows."""
    schema = arguments["schema"] and Schema.of(arguments["schema"])
    has_vectors = schema and any(column.kind == VECTOR for column in schema.features)
    width = len(schema.features) if schema and not has_vectors else arguments["width"]
    return not arguments["options"]["divide"] and 0 < (width or 0) < _NARROW_COLUMNS
