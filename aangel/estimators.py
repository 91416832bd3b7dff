"""The scikit-learn estimators. Their parameters are generated from the algorithms' options."""

import inspect
import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from aangel.algos.catalogue import ALGORITHMS
from aangel.algos.linear.model import LinearModel
from aangel.api import Training
from aangel.base.arrays import Array
from aangel.base.errors import InputError, suggestion
from aangel.data.batches import as_paths, is_mappings
from aangel.data.matrix import is_sparse


class _Estimator(BaseEstimator):
    _algorithm: ClassVar[str]
    model_: LinearModel

    def __init_subclass__(cls, algorithm: str | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if algorithm is None:
            return
        declared = ALGORITHMS[algorithm].options.declared()
        defaults = {name: option.default for name, option in declared.items()} | {"cluster": None}

        def initialise(self: _Estimator, **options: Any) -> None:
            for name in options.keys() - defaults.keys():
                raise InputError(f"unknown option {name}{suggestion(name, defaults)}")
            self.__dict__.update(defaults | options)

        parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
        ]
        vars(initialise)["__signature__"] = inspect.Signature(parameters)
        cls.__init__ = initialise  # type: ignore[assignment]
        cls._algorithm = algorithm
        lines = [f"{name}: {option.described()}" for name, option in declared.items()]
        cls.__doc__ = "\n".join([cls.__doc__ or "", "", *lines, "cluster: where to train"])

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, valid: Any = None) -> Self:
        """Train on a matrix and labels, or on LIBSVM paths. `valid` is (X, y) or paths."""
        for stale in ("model_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if not as_paths(X):
            if y is None:
                raise InputError("this estimator requires y to be passed, but the target y is None")
            X, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        if isinstance(valid, tuple | list) and len(valid) == 2 and not as_paths(valid):
            valid = (self._checked(valid[0]), valid[1])
        extras = {"sample_weight": sample_weight, "valid": valid}
        names = [*ALGORITHMS[self._algorithm].options.declared(), "cluster"]
        options = {name: getattr(self, name) for name in names}
        model = Training(self._algorithm, X, y, **extras, **options).wait()
        assert isinstance(model, LinearModel)
        self.model_ = model
        return self

    def predict(self, X: Any) -> Array:
        return self._fitted().predict(self._checked(X))

    def evaluate(self, X: Any, y: Any = None) -> dict[str, float]:
        """The metrics of `aangel evaluate`."""
        return self._fitted().evaluate(self._checked(X), y)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, which `aangel.load` and the command line read."""
        self._fitted().save(path)

    @property
    def coef_(self) -> Any:
        return self._fitted().coef_

    @property
    def intercept_(self) -> Any:
        return self._fitted().intercept_

    @property
    def history_(self) -> list[dict[str, float]]:
        return self._fitted().history_

    @property
    def best_iteration_(self) -> int:
        return self._fitted().best_iteration_

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> LinearModel:
        if "model_" not in vars(self):
            check_is_fitted(self)
        return self.model_

    def _checked(self, X: Any, reset: bool = False) -> Any:
        if is_mappings(X) or as_paths(X):
            return X
        # scikit-learn's checks take far longer than scoring a row, so plain matrices skip them.
        plain = (type(X) is np.ndarray or is_sparse(X)) and X.dtype.kind == "f" and X.ndim == 2
        if plain and not reset and "feature_names_in_" not in vars(self):
            if X.shape[1] == vars(self).get("n_features_in_", X.shape[1]):
                return X
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)


class _Classifier(ClassifierMixin, _Estimator):
    @property
    def classes_(self) -> Array:
        return self._fitted().classes_

    def decision_function(self, X: Any) -> Array:
        return self._fitted().decision_function(self._checked(X))


class LogisticRegression(_Classifier, algorithm="logistic"):
    """Logistic regression, binary or multinomial."""

    def predict_proba(self, X: Any) -> Array:
        return self._fitted().predict_proba(self._checked(X))

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))


class LinearSVC(_Classifier, algorithm="svm"):
    """A linear support vector machine, one class against the rest."""


class LinearRegression(RegressorMixin, _Estimator, algorithm="linear"):
    """Linear regression with the squared or the Huber loss."""
