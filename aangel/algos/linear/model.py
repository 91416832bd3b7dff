"""A fitted linear model."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from aangel.algos.algorithm import require_sound
from aangel.algos.linear.memory import recall
from aangel.algos.linear.options import BATCH_SOLVERS
from aangel.algos.linear.scoring import LookUp, Scorer
from aangel.algos.supervised_model import SupervisedModel
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.batches import Feed
from aangel.data.matrix import parts_of_mappings
from aangel.data.rows import Rows
from aangel.data.sources import is_mappings

_MOST_DENSE_COEFFICIENTS = 1 << 28


class LinearModel(SupervisedModel):
    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self.feature_ids_ = arrays["ids"]
        """The ids of the features that have a weight, ascending."""
        self.weights_ = arrays["weights"]
        """A row for each of `feature_ids_`, and a column for each output."""
        outputs = len(self._classes) if self._classes and len(self._classes) > 2 else 1
        shapes = [arrays[name].shape for name in ("weights", "intercepts", "fills")]
        require_sound(
            shapes == [(len(arrays["ids"]), outputs), (outputs,), arrays["fill_ids"].shape]
        )
        self.optimizer_: str = description["optimizer"]

    @property
    def intercept_(self) -> Any:
        intercepts = self._arrays["intercepts"]
        return intercepts if self._classes else float(intercepts[0])

    @functools.cached_property
    def coef_(self) -> Any:
        """The weights by column, shaped as in scikit-learn; sparse if the ids are very large.

        Where a table's columns were encoded, they are by `feature_names_` instead.
        """
        if self.schema and not self.schema.is_plain:
            weights = self.weights_.T.astype(np.float64)
            return weights if self._classes else weights[0]
        width, outputs = self.width or self._scorer.span, self.weights_.shape[1]
        if width * outputs <= _MOST_DENSE_COEFFICIENTS:
            dense = self._scorer.by_column(width, np.float64).T
            return dense if self._classes else dense[0]
        if width >= 2**63:
            raise AttributeError("ids this large fit no matrix; use feature_ids_ and weights_")
        from scipy.sparse import csr_array

        ids = np.tile(self.feature_ids_.astype(np.int64), outputs)
        starts = np.arange(outputs + 1) * len(self.feature_ids_)
        return csr_array((self.weights_.T.ravel(), ids, starts), shape=(outputs, width))

    @functools.cached_property
    def feature_names_(self) -> list[str]:
        """The name of each of `feature_ids_`."""
        return self.feature_names(self.feature_ids_)

    @property
    def span(self) -> int:
        """One more than the largest id in training."""
        return max(self._scorer.span, int(self._arrays["idle_ids"].max(initial=0)) + 1)

    def fills_of(self, ids: Array) -> Array:
        """What a missing value of each stands for."""
        return self._scorer.fills_of(ids)

    def look_weights_up(self, look_up: LookUp) -> None:
        """From now on, sparse rows get their weights from this."""
        self._scorer.look_up = look_up

    def recall(self) -> tuple[Any, list[Array]]:
        return recall(self._description, self._arrays)

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        options = super().inherited_options(given) | {"merge": None}
        # A batch solver would fit the new rows alone, and forget these. Nor do its settings carry.
        if self.optimizer_ in BATCH_SOLVERS or given.get("optimizer") in BATCH_SOLVERS:
            options |= dict.fromkeys(("optimizer", "epochs", "tol", "learning_rate"))
        if given.get("loss", "huber") != "huber":
            options.pop("huber_delta", None)
        return options

    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        if tree is not None:
            raise InputError(f"--tree is for tree models, not {self.algorithm}")
        yield f"weights: {len(self.feature_ids_):,} features have one, from {self.optimizer_}"
        names = self._classes.labels[-self.weights_.shape[1] :] if self._classes else [None]
        for name, intercept, weights in zip(
            names, self._arrays["intercepts"], self.weights_.T, strict=True
        ):
            yield ""
            if name is not None:
                yield f"class {name}"
            sizes = -np.abs(weights)
            largest = sizes.argpartition(top)[:top] if top < len(sizes) else np.arange(len(sizes))
            places = largest[np.lexsort((largest, sizes[largest]))]
            shown = ["intercept", *self.feature_names(self.feature_ids_[places])]
            width = min(max(20, *map(len, shown)), 60)
            for feature, weight in zip(shown, [intercept, *weights[places]], strict=True):
                yield f"{feature:>{width}}  {weight:+.6g}"

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._arrays, self.data.get("label_scale", 1))

    def _make_feed(self) -> Feed:
        return Feed(self.schema, self.width, self.span, self.form)

    def _all_scores(self, features: Any, reading: dict[str, Any]) -> Array:
        if self.schema is None and not reading and is_mappings(features):
            # For one row each call counts.
            return self._scorer.sparse(*parts_of_mappings(features))
        return super()._all_scores(features, reading)

    def _score_rows(self, rows: Rows) -> Array:
        if rows.dense.shape[1]:
            return self._scorer.dense(rows.dense)
        return self._scorer.sparse(rows.starts, rows.ids, rows.values)
