"""What every fitted model can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from aangel.algos import model_file
from aangel.base.arrays import Array
from aangel.base.csv_text import body_lines, header_line
from aangel.base.errors import InputError
from aangel.base.version import __version__
from aangel.data import vocabulary
from aangel.data.batches import Wanted
from aangel.data.encoding import Encoding
from aangel.data.options import ReadingOptions
from aangel.data.schema import Schema
from aangel.program import Outcome, Worker

INITIAL_MODEL = "initial model"
"""The input that has the arrays of `Model.recall`."""
_NOTHING_ELSE = Wanted()
_RECORDED = ("algorithm", "options", "width", "format", "schema", "columns", "shape", "text", "ids")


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
        """The feature columns of the matrix or table that it was trained on, if it was."""
        self.schema = Schema.of(description["schema"]) if description["schema"] else None
        self.form: str | None = description["format"]
        """Settles how to read lines of whole numbers."""

    @property
    def arrays(self) -> Mapping[str, Array]:
        """As docs/formats.md lists them."""
        return self._arrays

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.write(path, {**self._description, "written_by": __version__}, self._arrays)

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._description, self._arrays)

    def feature_names(self, keys: Array) -> list[str]:
        """In the user's words, such as `age`, `city=Lima` or `time.hour=7`."""
        if not self.schema:
            return [str(key) for key in keys.tolist()]
        encoding = Encoding(self.schema)
        categories = vocabulary.category_names(self.schema, self._arrays, keys.astype(np.uint64))
        return [categories.get(key) or encoding.name_of(key) or str(key) for key in keys.tolist()]

    @abstractmethod
    def recall(self) -> tuple[Any, list[Array]]:
        """To train on from here: facts for every lane, and arrays for the lanes to share out."""

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """What further training keeps beside the `given` options: all but how the job runs."""
        own = ("threads", "sync", "staleness")
        return {name: value for name, value in self.options.items() if name not in own}

    @abstractmethod
    def predict(self, features: Any, **reading: Any) -> Array: ...

    @abstractmethod
    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]: ...

    @abstractmethod
    def prediction_columns(self) -> list[str]:
        """The header of `aangel predict`."""

    @abstractmethod
    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        """The id columns and then the columns of `aangel predict`, batch by batch."""

    def csv_lines(
        self, features: Any, explain: bool, ids: list[str] | None = None, **reading: Any
    ) -> Iterator[tuple[bytes, int]]:
        """What `aangel predict` writes, with the rows in each piece. The first has the header.

        `ids` names the id columns. By default they are those that the first rows have.
        """
        names = self.prediction_columns() + (self.explanation_columns() if explain else [])
        batches = (self.explain_table if explain else self.predict_table)(features, **reading)
        for place, (found, columns) in enumerate(batches):
            ids, rows = list(found) if ids is None else ids, len(columns[0])
            lines = body_lines([found.get(name, [""] * rows) for name in ids], columns)
            yield lines if place else header_line([*ids, *names]) + lines, rows

    def explanation_columns(self) -> list[str]:
        """What `--explain` adds to the header."""
        raise InputError(f"--explain is for tree models, not {self.algorithm}")

    def explain_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        raise NotImplementedError

    def recommend_table(
        self, users: Any, n: int, exclude_seen: bool, **reading: Any
    ) -> Iterator[list[Array]]:
        raise InputError(f"recommend is for als models, not {self.algorithm}")

    @abstractmethod
    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        """The lines of `aangel inspect`."""


def require_sound(fits: Any, starts: Array | None = None) -> None:
    """For a model's arrays, before a kernel sees them. `starts` must ascend from 0."""
    if not fits or (starts is not None and (np.diff(starts, prepend=0) < 0).any()):
        raise InputError("the model is damaged: its arrays do not fit each other")


def merged_vocabulary(outcome: Outcome, initial: Model | None, keys: Array) -> dict[str, Array]:
    """A model's arrays that spell those of its ascending `keys` that are categories."""
    parts = [each["vocabulary"] for each in outcome.results if each["vocabulary"]]
    earlier = [vocabulary.of_model(initial._arrays)] if initial and initial.schema else []
    return vocabulary.merged([*parts, *earlier], keys)


def wanted_of(reading: dict[str, Any]) -> Wanted:
    return Wanted(ReadingOptions.checked(reading)) if reading else _NOTHING_ELSE


def description_of(
    worker: Worker, arguments: dict[str, Any], data: dict[str, Any], history: list[Any]
) -> dict[str, Any]:
    """What every model's file says."""
    found = {name: arguments[name] for name in _RECORDED if name in arguments}
    found["schema"] = worker.schema.stored() if worker.schema else found["schema"]
    return found | {"data": data, "history": history, "best_iteration": len(history) - 1}
