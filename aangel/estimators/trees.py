"""The estimators of the tree models."""

from typing import Any

from sklearn.base import RegressorMixin

from aangel.algos.trees.options import CLASSIFICATION, REGRESSION
from aangel.base.arrays import Array
from aangel.estimators.base import (
    Estimator,
    ProbabilityClassifier,
    ScoringClassifier,
    fitted_attribute,
)


class _Trees(Estimator):
    feature_importances_ = fitted_attribute("feature_importances_")

    def explain(self, X: Any, **reading: Any) -> Array:
        """SHAP values by row, any class and `feature_names_`, and then the expected value."""
        return self._fitted().explain(self._checked(X), **reading)


class _Forest(_Trees):
    @property
    def oob_score_(self) -> float:
        """Accuracy or R²."""
        for name in ("oob_accuracy", "oob_r2"):
            if name in self.history_[-1]:
                return self.history_[-1][name]
        raise AttributeError("oob_score_ needs oob_score=True, and rows that some tree left out")


class GBDTClassifier(
    ProbabilityClassifier, ScoringClassifier, _Trees, algorithm="gbdt", task=CLASSIFICATION
):
    """Gradient-boosted trees for two or more classes."""


class GBDTRegressor(RegressorMixin, _Trees, algorithm="gbdt", task=REGRESSION):
    """Gradient-boosted trees with the squared, Huber, quantile or Poisson loss."""


class RandomForestClassifier(
    ProbabilityClassifier, _Forest, algorithm="forest", task=CLASSIFICATION
):
    """A random forest for two or more classes."""


class RandomForestRegressor(RegressorMixin, _Forest, algorithm="forest", task=REGRESSION):
    """A random forest for numbers."""


class DecisionTreeClassifier(ProbabilityClassifier, _Trees, algorithm="tree", task=CLASSIFICATION):
    """One tree for two or more classes."""


class DecisionTreeRegressor(RegressorMixin, _Trees, algorithm="tree", task=REGRESSION):
    """One tree for numbers."""
