"""What the estimators share. Their parameters are generated from the algorithms' options."""

import inspect
import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from aangel.algos import labels
from aangel.algos.catalogue import ALGORITHMS
from aangel.api import Training
from aangel.base.arrays import Array
from aangel.base.errors import InputError, suggestion
from aangel.data.matrix import is_sparse, with_gaps_as_nan
from aangel.data.options import DataOptions
from aangel.data.sources import as_paths, holds_text, is_frame, is_mappings

_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


class Estimator(BaseEstimator):
    _algorithm: ClassVar[str]
    _fixed: ClassVar[dict[str, str]]
    """The options that the class itself decides."""
    _supervised: ClassVar[bool] = True
    _column_options: ClassVar[tuple[str, ...]] = ()
    _given: frozenset[str]
    """The options that the user named, even at their defaults."""
    model_: Any

    def __init_subclass__(
        cls, algorithm: str | None = None, task: str | None = None, **rest: Any
    ) -> None:
        super().__init_subclass__(**rest)
        if algorithm is None:
            return
        cls._fixed = {"task": task} if task else {}
        declared = ALGORITHMS[algorithm].options.declared()
        declared = {name: option for name, option in declared.items() if name not in cls._fixed}
        defaults = {name: option.default for name, option in declared.items()} | {"cluster": None}

        def initialise(self: Estimator, **options: Any) -> None:
            for name in options.keys() - defaults.keys():
                raise InputError(f"unknown option {name}{suggestion(name, defaults)}")
            self.__dict__.update(defaults | options, _given=frozenset(options))

        parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
        ]
        vars(initialise)["__signature__"] = inspect.Signature(parameters)
        cls.__init__ = initialise  # type: ignore[assignment]
        cls._algorithm = algorithm
        lines = [f"{name}: {option.described()}" for name, option in declared.items()]
        cls.__doc__ = "\n".join([cls.__doc__ or "", "", *lines, "cluster: where to train"])

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        valid: Any = None,
        init_model: Any = None,
        **data_options: Any,
    ) -> Self:
        """Train on paths, a table, or X and y. `valid` takes the same forms, or (X, y).

        `data_options`, such as `label`, override those of the constructor.
        With `init_model`, go on from that, inheriting the options that were not given here.
        """
        initial = getattr(init_model, "model_", init_model)
        for stale in ("model_", *_INPUT_ATTRIBUTES):
            self.__dict__.pop(stale, None)
        declared = ALGORITHMS[self._algorithm].options.declared()
        options = {
            name: value
            for name, value in self._options().items()
            if name in self._given
            or name not in declared
            or not _is_default(value, declared[name].default)
        }
        options |= checked_names(data_options, self._column_options)
        return self._train(
            X, y, sample_weight=sample_weight, valid=valid, init_model=initial, **options
        )

    def set_params(self, **options: Any) -> Self:
        super().set_params(**options)
        self._given = self._given.union(options)
        return self

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        clone._given = self._given
        return clone

    def _options(self) -> dict[str, Any]:
        names = [*ALGORITHMS[self._algorithm].options.declared(), "cluster"]
        return {name: self._fixed.get(name) or getattr(self, name) for name in names}

    def _train(self, X: Any, y: Any, **arguments: Any) -> Self:
        by_columns = any(arguments.get(name) for name in ("categorical", "cross", "ignore", "id"))
        if not self._has_own_columns(X):
            if y is None and self._supervised:
                raise InputError("this estimator requires y to be passed, but the target y is None")
            if not by_columns and not holds_text(X):
                X = check_array(with_gaps_as_nan(X), "csr", ensure_all_finite=False, estimator=self)
        if y is not None and not as_paths(X) and not hasattr(y, "name") and self._supervised:
            y = column_or_1d(labels.as_array(y), warn=True)
        self.model_ = model = Training(self._algorithm, X, y, **arguments).wait()
        for stale in _INPUT_ATTRIBUTES:
            self.__dict__.pop(stale, None)
        if model.width is not None:
            self.n_features_in_ = model.width
        if model.width and model.schema and not model.schema.headless:
            self.feature_names_in_ = np.array([each.name for each in model.schema.features], object)
        return self

    def predict(self, X: Any, **reading: Any) -> Array:
        return self._fitted().predict(self._checked(X), **reading)

    def evaluate(self, X: Any, y: Any = None, **reading: Any) -> dict[str, float]:
        """The metrics of `aangel evaluate`."""
        return self._fitted().evaluate(self._checked(X), y, **reading)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, which `aangel.load` and the command line read."""
        self._fitted().save(path)

    @property
    def feature_names_(self) -> list[str]:
        return self._fitted().feature_names_

    @property
    def history_(self) -> list[dict[str, float]]:
        return self._fitted().history_

    @property
    def best_iteration_(self) -> int:
        return self._fitted().best_iteration_

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> Any:
        if "model_" not in vars(self):
            check_is_fitted(self)
        return self.model_

    def _has_own_columns(self, X: Any) -> bool:
        """Whether the model checks it, where scikit-learn would want a matrix of numbers."""
        schema = getattr(vars(self).get("model_"), "schema", None)
        return bool(
            is_mappings(X) or as_paths(X) or is_frame(X) or (schema and not schema.is_plain)
        )

    def _checked(self, X: Any) -> Any:
        if self._has_own_columns(X):
            return X
        # scikit-learn's checks take far longer than scoring a row, so plain matrices skip them.
        plain = (type(X) is np.ndarray or is_sparse(X)) and X.dtype.kind == "f" and X.ndim == 2
        if plain and "feature_names_in_" not in vars(self):
            if X.shape[1] == vars(self).get("n_features_in_", X.shape[1]):
                return X
        X = with_gaps_as_nan(X)
        return validate_data(self, X, reset=False, accept_sparse="csr", ensure_all_finite=False)


def fitted_attribute(name: str) -> Any:
    """The model's attribute of that name."""
    return property(lambda self: getattr(self._fitted(), name))


def checked_names(data_options: dict[str, Any], others: tuple[str, ...] = ()) -> dict[str, Any]:
    for name in data_options.keys() - (known := [*DataOptions.declared(), *others]):
        raise InputError(f"fit takes no {name}{suggestion(name, known)}")
    return data_options


def _is_default(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


class Classifier(ClassifierMixin, Estimator):
    @property
    def classes_(self) -> Array:
        return self._fitted().classes_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. As everywhere, -1 and 0 both mean the negative class."""
        y = labels.as_array(y)
        if negatives := labels.negative_spellings(self.classes_.tolist()):
            y = np.where(np.isin(y, negatives), self.classes_[0], y)
        return float(super().score(X, y, sample_weight))


class ProbabilityClassifier(Classifier):
    def predict_proba(self, X: Any, **reading: Any) -> Array:
        return self._fitted().predict_proba(self._checked(X), **reading)

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))


class ScoringClassifier(Classifier):
    def decision_function(self, X: Any, **reading: Any) -> Array:
        return self._fitted().decision_function(self._checked(X), **reading)
