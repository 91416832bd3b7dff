"""A fitted linear model."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aangel.algos import labels, metrics
from aangel.algos.algorithm import Model
from aangel.algos.linear.memory import recall
from aangel.algos.linear.options import BATCH_SOLVERS
from aangel.algos.linear.scoring import Scorer, probabilities
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.batches import Feed, Scored, Wanted
from aangel.data.matrix import parts_of_mappings
from aangel.data.options import ReadingOptions
from aangel.data.rows import Rows
from aangel.data.schema import NUMBER
from aangel.data.sources import as_paths, is_frame, is_mappings

_MOST_DENSE_COEFFICIENTS = 1 << 28
_NOTHING_ELSE = Wanted()


class LinearModel(Model):
    """`features` is a matrix, a data frame, files, or a list with one dict for each row.

    `reading` has options such as `delimiter`, for files that need them.
    """

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self.feature_ids_ = arrays["ids"]
        """The ids of the features that have a weight, ascending."""
        self.weights_ = arrays["weights"]
        """A row for each of `feature_ids_`, and a column for each output."""
        self._classes = labels.Classes(self.data["classes"]) if "classes" in self.data else None
        outputs = len(self._classes) if self._classes and len(self._classes) > 2 else 1
        shapes = [arrays[name].shape for name in ("weights", "intercepts", "fills")]
        if shapes != [(len(arrays["ids"]), outputs), (outputs,), arrays["fill_ids"].shape]:
            raise InputError("the model is damaged: its arrays do not fit each other")
        self.optimizer_: str = description["optimizer"]
        if self._classes:
            self.classes_ = np.array(self._classes.labels)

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

    def decision_function(self, features: Any, **reading: Any) -> Array:
        scores = self._all_scores(features, reading)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, features: Any, **reading: Any) -> Array:
        return self._predictions(self._all_scores(features, reading))

    def predict_proba(self, features: Any, **reading: Any) -> Array:
        """A column for each of `classes_`."""
        if self.algorithm != "logistic":
            raise InputError(f"a {self.algorithm} model gives no probabilities; train logistic")
        return probabilities(self._all_scores(features, reading))

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]:
        """Files bring their own labels, and a table may."""
        in_columns = is_frame(features) or (self.schema and is_mappings(features))
        if not in_columns and (as_paths(features) is None) == (labels is None):
            raise InputError("give labels with a matrix, and none with files")
        kind = None if labels is not None else self._classes.kind if self._classes else NUMBER
        parts, found, _ = zip(
            *self._score(features, _wanted(reading)._replace(label_kind=kind)), strict=True
        )
        return self._measure(
            np.concatenate(parts), np.concatenate(found) if kind else labels, drop_missing_labels
        )

    def _measure(self, scores: Array, found: Any, drop_missing: bool) -> dict[str, float]:
        truth = labels.as_vector(found, len(scores), "the labels")
        if (missing := labels.is_missing(truth)).any():
            labels.refuse_missing(0 if drop_missing else int(missing.sum()), "evaluation")
            scores, truth = scores[~missing], truth[~missing]
        if not len(truth):
            raise InputError("the evaluation data has no row with a label")
        if self._classes is None:
            truth = labels.as_numbers(truth, "the labels")
            return metrics.finish(metrics.regression_sums(scores[:, 0], truth, truth.mean()))
        classes = self._classes.numbers(truth, "the evaluation data")
        sums = metrics.classification_sums(scores, classes, self.algorithm == "logistic")
        if scores.shape[1] == 1:
            sums["ranking"] = metrics.ranking(scores[:, 0], classes)
        return metrics.finish(sums)

    def prediction_columns(self) -> list[str]:
        if self._classes is None:
            return ["prediction"]
        if self.algorithm == "svm" and len(self._classes) == 2:
            return ["prediction", "score"]
        prefix = "score" if self.algorithm == "svm" else "probability"
        return ["prediction", *(f"{prefix}_{label}" for label in self._classes.labels)]

    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        for scores, _, ids in self._score(features, _wanted(reading)._replace(ids=True)):
            details = probabilities(scores) if self.algorithm == "logistic" else scores
            yield ids, [self._predictions(scores), *(details.T if self._classes else ())]

    def inspect(self, top: int) -> Iterator[str]:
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

    @functools.cached_property
    def _feed(self) -> Feed:
        return Feed(self.schema, self.width, self._scorer.span, self.form)

    def _predictions(self, scores: Array) -> Array:
        return self.classes_[metrics.predicted_classes(scores)] if self._classes else scores[:, 0]

    def _all_scores(self, features: Any, reading: dict[str, Any]) -> Array:
        if self.schema is None and is_mappings(features):  # For one row, each call counts.
            return self._scorer.sparse(*parts_of_mappings(features))
        parts = list(self._score(features, _wanted(reading)))
        return (
            parts[0].result if len(parts) == 1 else np.concatenate([part.result for part in parts])
        )

    def _score_rows(self, rows: Rows) -> Array:
        if rows.dense.shape[1]:
            return self._scorer.dense(rows.dense)
        return self._scorer.sparse(rows.starts, rows.ids, rows.values)

    def _score(self, features: Any, wanted: Wanted) -> Iterable[Scored[Array]]:
        return self._feed.map(self._score_rows, features, wanted)


def _wanted(reading: dict[str, Any]) -> Wanted:
    return Wanted(ReadingOptions.checked(reading)) if reading else _NOTHING_ELSE
