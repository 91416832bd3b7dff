"""What the client needs to know of an algorithm, and what every fitted model can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Self

from aangel.algos import model_file
from aangel.base.arrays import Array
from aangel.base.version import __version__
from aangel.program import JobOptions, Outcome, Worker

INITIAL_MODEL = "initial model"
"""The input that has the arrays of `Model.recall`."""


class Model(ABC):
    """A fitted model. It needs no cluster, and may be used from many threads at once."""

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        self._description, self._arrays = description, arrays
        self.algorithm: str = description["algorithm"]
        self.options: dict[str, Any] = description["options"]
        self.data: dict[str, Any] = description["data"]
        """What it was trained on: rows, features, and the labels' counts or range."""
        self.history_: list[dict[str, float]] = description["history"]
        """One record of losses and validation metrics for each round of training."""
        self.best_iteration_: int = description["best_iteration"]
        """The place in `history_` of the round that the model is from."""
        self.width: int | None = description["width"]
        """The columns of the matrix that it was trained on, if it was."""
        self.columns: list[str] | None = description["columns"]
        """Their names, if it was a data frame."""

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.write(path, {**self._description, "written_by": __version__}, self._arrays)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._description, self._arrays)

    @abstractmethod
    def recall(self) -> tuple[Any, list[Array]]:
        """To train on from here: facts for every lane, and arrays for the lanes to share out."""

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """What further training keeps beside the `given` options: all but how the job runs."""
        own = ("threads", "sync", "staleness")
        return {name: value for name, value in self.options.items() if name not in own}

    @abstractmethod
    def predict(self, features: Any) -> Array: ...

    @abstractmethod
    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False
    ) -> dict[str, float]: ...

    @abstractmethod
    def prediction_columns(self) -> list[str]:
        """The header of `aangel predict`."""

    @abstractmethod
    def predict_table(self, features: Any) -> Iterator[list[Array]]:
        """The columns of `aangel predict`, batch by batch."""

    @abstractmethod
    def inspect(self, top: int) -> Iterator[str]:
        """The lines of `aangel inspect`."""


class Algorithm(NamedTuple):
    name: str
    summary: str
    options: type[JobOptions]
    classifies: bool
    program: Callable[[Worker, Any], Awaitable[Any]]
    """Its arguments are the algorithm's name, the options, and the client's facts on the data."""
    collect: Callable[[Outcome], Awaitable[Model]]
    model: type[Model]
