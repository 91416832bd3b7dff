"""The estimators of the linear models."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from aangel.algos.linear.options import BATCH_SOLVERS
from aangel.estimators.base import (
    Estimator,
    ProbabilityClassifier,
    ScoringClassifier,
    checked_names,
    fitted_attribute,
)


class _Linear(Estimator):
    coef_, intercept_ = map(fitted_attribute, ("coef_", "intercept_"))

    def _goes_on(self) -> bool:
        return self.optimizer not in BATCH_SOLVERS

    @available_if(_goes_on)
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        **data_options: Any,
    ) -> Self:
        """One more pass, over new rows. If the first batch lacks a class, give all `classes`."""
        options = self._options() | {"epochs": 1, "early_stopping_rounds": None, "tol": None}
        options |= checked_names(data_options)
        extras = {"classes": classes, "init_model": vars(self).get("model_")}
        if (width := vars(self).get("n_features_in_")) and not self._has_own_columns(X):
            if len(shape := np.shape(X)) != 2 or shape[1] < width:
                self._checked(X)  # Refuses it in scikit-learn's words.
        return self._train(X, y, sample_weight=sample_weight, **extras, **options)

    @property
    def n_iter_(self) -> int:
        return len(self.history_)


class LogisticRegression(ProbabilityClassifier, ScoringClassifier, _Linear, algorithm="logistic"):
    """Logistic regression, binary or multinomial."""


class LinearSVC(ScoringClassifier, _Linear, algorithm="svm"):
    """A linear support vector machine, one class against the rest."""


class LinearRegression(RegressorMixin, _Linear, algorithm="linear"):
    """Linear regression with the squared or the Huber loss."""
