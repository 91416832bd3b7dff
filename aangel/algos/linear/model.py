"""A fitted linear model."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from aangel.algos import labels, metrics
from aangel.algos.algorithm import Model
from aangel.algos.linear.memory import recall
from aangel.algos.linear.options import BATCH_SOLVERS
from aangel.algos.linear.scoring import Scorer, probabilities
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.batches import as_paths, is_mappings, map_csr, map_files
from aangel.data.matrix import as_matrix, is_sparse, parts_of_mappings
from aangel.data.rows import Rows

_MOST_DENSE_COEFFICIENTS = 1 << 28


class LinearModel(Model):
    """`features` is a matrix, LIBSVM files, or a list with one {id: value} for each row."""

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
        """The weights by column, shaped as in scikit-learn; sparse if the ids are very large."""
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

    def decision_function(self, features: Any) -> Array:
        scores = self._all_scores(features)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, features: Any) -> Array:
        return self._predictions(self._all_scores(features))

    def predict_proba(self, features: Any) -> Array:
        """A column for each of `classes_`."""
        if self.algorithm != "logistic":
            raise InputError(f"a {self.algorithm} model gives no probabilities; train logistic")
        return probabilities(self._all_scores(features))

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False
    ) -> dict[str, float]:
        """Files bring their own labels."""
        if (as_paths(features) is None) == (labels is None):
            raise InputError("give labels with a matrix, and none with files")
        parts, found = zip(*self._score(features), strict=True)
        scores = np.concatenate(parts)
        return self._measure(
            scores, np.concatenate(found) if labels is None else labels, drop_missing_labels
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

    def predict_table(self, features: Any) -> Iterator[list[Array]]:
        for scores, _ in self._score(features):
            details = probabilities(scores) if self.algorithm == "logistic" else scores
            yield [self._predictions(scores), *(details.T if self._classes else ())]

    def inspect(self, top: int) -> Iterator[str]:
        yield f"weights: {len(self.feature_ids_):,} features have one, from {self.optimizer_}"
        names = self._classes.labels[-self.weights_.shape[1] :] if self._classes else [None]
        for name, intercept, weights in zip(
            names, self._arrays["intercepts"], self.weights_.T, strict=True
        ):
            yield ""
            if name is not None:
                yield f"class {name}"
            yield f"{'intercept':>20}  {intercept:+.6g}"
            sizes = -np.abs(weights)
            largest = sizes.argpartition(top)[:top] if top < len(sizes) else np.arange(len(sizes))
            for place in largest[np.lexsort((largest, sizes[largest]))]:
                yield f"{self.feature_ids_[place]:>20}  {weights[place]:+.6g}"

    @functools.cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self._arrays, self.data.get("label_scale", 1))

    def _predictions(self, scores: Array) -> Array:
        return self.classes_[metrics.predicted_classes(scores)] if self._classes else scores[:, 0]

    def _all_scores(self, features: Any) -> Array:
        parts = list(self._score(features))
        return parts[0][0] if len(parts) == 1 else np.concatenate([scores for scores, _ in parts])

    def _score_rows(self, rows: Rows) -> tuple[Array, Array | None]:
        return self._scorer.sparse(rows.starts, rows.ids, rows.values), rows.labels.copy()

    def _score(self, features: Any) -> Iterable[tuple[Array, Array | None]]:
        """Scores batch by batch, with the labels that came with the rows."""
        scorer = self._scorer  # Built here, not by several threads at once.
        if is_mappings(features):
            return [(scorer.sparse(*parts_of_mappings(features)), None)]
        if paths := as_paths(features):
            return map_files(self._score_rows, paths)
        matrix = as_matrix(features, self.columns)
        if self.width not in (None, matrix.shape[1]):
            raise InputError(f"the model has {self.width} columns; got {matrix.shape[1]}")
        if is_sparse(matrix):
            return map_csr(self._score_rows, matrix)
        return [(scorer.dense(matrix), None)]
