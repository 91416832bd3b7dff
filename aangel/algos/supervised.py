"""Options and the stopping rule that supervised algorithms share."""

import math
from collections.abc import Mapping
from typing import Any

from aangel.algos.labels import plain
from aangel.algos.metrics import LOWER_IS_BETTER
from aangel.base.errors import InputError
from aangel.base.options import Option, declare, integer, real, switch
from aangel.program import JobOptions


class SupervisedOptions(JobOptions):
    drop_missing_labels: bool = switch("Skip rows whose label is missing")

    @property
    def classifies(self) -> bool | None:
        """None leaves it to the labels."""
        return False


def early_stopping_option() -> Any:
    return integer(
        "Stop after this many rounds without a better validation metric, and keep the best",
        least=1,
        unset="never stop early",
    )


def huber_delta_option() -> Any:
    return real(
        "Error from which the Huber loss is linear",
        positive=True,
        unset="half the labels' robust standard deviation",
    )


def class_weight_option() -> Any:
    def accept(value: Any) -> Any:
        if isinstance(value, str) and value == "balanced":
            return value
        pairs = value.items() if isinstance(value, Mapping) else value
        weights = [[plain(label), float(weight)] for label, weight in pairs]
        if not all(0 <= weight < math.inf for _, weight in weights):
            raise ValueError
        return weights

    def from_text(text: str) -> Any:
        return text if text == "balanced" else [pair.rsplit(":", 1) for pair in text.split(",")]

    allowed = "balanced, or weights of at least 0 by label, such as 0:1,1:5 or {0: 1, 1: 5}"
    meaning = "Weight of each class's rows"
    return declare(Option(meaning, allowed, accept, from_text, unset="1 for every class"))


class History:
    """The record of each round, and which was best."""

    def __init__(self, metric: str, patience: int | None) -> None:
        self.records: list[dict[str, float]] = []
        self.best = 0
        self._metric, self._patience = metric, patience

    def add(self, record: dict[str, float]) -> bool:
        """Whether this round is now the one to keep."""
        self.records.append(record)
        if not self._patience or self._cost(record) < self._cost(self.records[self.best]):
            self.best = len(self.records) - 1
        return self.best == len(self.records) - 1

    @property
    def exhausted(self) -> bool:
        return len(self.records) - 1 - self.best >= (self._patience or math.inf)

    def _cost(self, record: dict[str, float]) -> float:
        if (value := record.get(f"valid_{self._metric}")) is None:
            raise InputError(
                f"the validation data gives no {self._metric}: AUC needs exactly two classes, "
                "both present, and R² needs labels that vary; choose another metric"
            )
        return value if LOWER_IS_BETTER[self._metric] else -value
