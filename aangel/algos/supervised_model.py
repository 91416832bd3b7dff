"""What classifiers and regressors of all kinds do with their scores."""

import functools
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aangel.algos import labels, metrics
from aangel.algos.algorithm import Model, wanted_of
from aangel.base.arrays import Array, F64Matrix
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.data.batches import Feed, Scored, Wanted
from aangel.data.rows import Rows
from aangel.data.schema import NUMBER
from aangel.data.sources import as_paths, is_frame, is_mappings


@kernel
def _softmax(scores: F64Matrix, probabilities: F64Matrix) -> None:
    """One column of scores is the log odds of the second of two classes."""
    for row in range(len(scores)):
        if scores.shape[1] == 1:
            odds = math.exp(-abs(scores[row, 0]))
            likelier, share = int(scores[row, 0] > 0), 1 / (1 + odds)
            probabilities[row, likelier], probabilities[row, 1 - likelier] = share, odds * share
            continue
        largest, total = -math.inf, 0.0
        for score in scores[row]:
            largest = max(largest, score)
        for output in range(scores.shape[1]):
            probabilities[row, output] = math.exp(scores[row, output] - largest)
            total += probabilities[row, output]
        for output in range(scores.shape[1]):
            probabilities[row, output] /= total


def probabilities(scores: Array) -> Array:
    result = np.empty((len(scores), max(2, scores.shape[1])))
    _softmax(scores, result)
    return result


class SupervisedModel(Model):
    """`features` is a matrix, a data frame, files, or a list with one dict for each row.

    `reading` has options such as `delimiter`, for files that need them.
    """

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self._classes = labels.Classes(self.data["classes"]) if "classes" in self.data else None
        self._gives_probabilities = bool(self._classes) and self.algorithm != "svm"
        if self._classes:
            self.classes_ = np.array(self._classes.labels)

    def decision_function(self, features: Any, **reading: Any) -> Array:
        """The scores before any link; for a forest, the trees' mean."""
        scores = self._all_scores(features, reading)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, features: Any, **reading: Any) -> Array:
        return self._predictions(self._all_scores(features, reading))

    def predict_proba(self, features: Any, **reading: Any) -> Array:
        """A column for each of `classes_`."""
        if not self._gives_probabilities:
            cause = "train logistic" if self._classes else "it is for regression"
            raise InputError(f"this {self.algorithm} model gives no probabilities; {cause}")
        return self._probabilities(self._all_scores(features, reading))

    def classify(self, features: Any, **reading: Any) -> list[Array]:
        """From one pass: the predictions, a row of scores for each, and any probabilities."""
        scores = self._all_scores(features, reading)
        chances = [self._probabilities(scores)] if self._gives_probabilities else []
        return [self._predictions(scores), scores, *chances]

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]:
        """Files bring their own labels, and a table may."""
        in_columns = is_frame(features) or (self.schema and is_mappings(features))
        if not in_columns and (as_paths(features) is None) == (labels is None):
            raise InputError("give labels with a matrix, and none with files")
        kind = None if labels is not None else self._classes.kind if self._classes else NUMBER
        parts, found, _ = zip(
            *self._score(features, wanted_of(reading)._replace(label_kind=kind)), strict=True
        )
        return self._measure(
            self._margins(np.concatenate(parts)),
            np.concatenate(found) if kind else labels,
            drop_missing_labels,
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
        sums = metrics.classification_sums(scores, classes, self._gives_probabilities)
        if scores.shape[1] == 1:
            sums["ranking"] = metrics.ranking(scores[:, 0], classes)
        return metrics.finish(sums)

    def prediction_columns(self) -> list[str]:
        if self._classes is None:
            return ["prediction"]
        if not self._gives_probabilities and len(self._classes) == 2:
            return ["prediction", "score"]
        prefix = "probability" if self._gives_probabilities else "score"
        return ["prediction", *(f"{prefix}_{label}" for label in self._classes.labels)]

    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        for scores, _, ids in self._score(features, wanted_of(reading)._replace(ids=True)):
            yield ids, self._table_columns(scores)

    @functools.cached_property
    def _feed(self) -> Feed:
        return self._make_feed()

    @abstractmethod
    def _make_feed(self) -> Feed:
        """Also builds whatever scoring needs, so that several threads do not."""

    @abstractmethod
    def _score_rows(self, rows: Rows) -> Array:
        """A row of scores for each."""

    def _margins(self, scores: Array) -> Array:
        """Predictions, or what `metrics` takes for classes."""
        return scores

    def _probabilities(self, scores: Array) -> Array:
        return probabilities(scores)

    def _predictions(self, scores: Array) -> Array:
        return (
            self.classes_[metrics.predicted_classes(scores)]
            if self._classes
            else self._margins(scores)[:, 0]
        )

    def _table_columns(self, scores: Array) -> list[Array]:
        details = self._probabilities(scores) if self._gives_probabilities else scores
        return [self._predictions(scores), *(details.T if self._classes else ())]

    def _all_scores(self, features: Any, reading: dict[str, Any]) -> Array:
        parts = list(self._score(features, wanted_of(reading)))
        return (
            parts[0].result if len(parts) == 1 else np.concatenate([part.result for part in parts])
        )

    def _score(self, features: Any, wanted: Wanted) -> Iterable[Scored[Array]]:
        return self._feed.map(self._score_rows, features, wanted)
