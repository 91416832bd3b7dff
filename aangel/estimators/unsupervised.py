"""The estimators of KMeans, ALS and LDA."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin, TransformerMixin

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.estimators.base import Estimator, fitted_attribute


class KMeans(ClusterMixin, TransformerMixin, Estimator, algorithm="kmeans"):
    """KMeans by Lloyd's algorithm or by mini-batches."""

    _supervised = False
    cluster_centers_, inertia_ = map(fitted_attribute, ("cluster_centers_", "inertia_"))

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *more: Any, **options: Any
    ) -> Self:
        """`y` is ignored. `labels_` is set if `X` is in this process."""
        self.__dict__.pop("labels_", None)
        super().fit(X, None, sample_weight, *more, **options)
        if (found := vars(self.model_).pop("training_labels", None)) is not None:
            weighted = sample_weight is not None or self.weight or options.get("weight")
            self.labels_ = self.predict(X) if weighted else found  # Weight 0 leaves a row out.
        return self

    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Array:
        self.fit(X, **options)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def transform(self, X: Any, **reading: Any) -> Array:
        """The distance from each row to each centre."""
        return self._fitted().transform(self._checked(X), **reading)

    def score(self, X: Any, y: Any = None) -> float:
        """The negative of the inertia."""
        return -self.evaluate(X)["inertia"]

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(
            [f"kmeans{cluster}" for cluster in range(len(self._fitted().sizes_))], object
        )

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class _ChecksItsOwnInput(Estimator):
    _supervised = False

    def _has_own_columns(self, X: Any) -> bool:
        return True


class ALS(_ChecksItsOwnInput, algorithm="als"):
    """Factors of users and items, from a table or sparse matrix of ratings or implicit feedback."""

    _column_options = ("user", "item", "value")
    user_factors_, item_factors_ = map(fitted_attribute, ("user_factors_", "item_factors_"))
    user_ids_, item_ids_ = map(fitted_attribute, ("user_ids_", "item_ids_"))

    def recommend(self, users: Any, n: int = 10, exclude_seen: bool = True) -> tuple[Array, Array]:
        """The best items and their scores: for one user, or a row for each of several."""
        return self._fitted().recommend(users, n, exclude_seen)

    def similar_items(self, items: Any, n: int = 10) -> tuple[Array, Array]:
        """Other items, and the cosines between their factors."""
        return self._fitted().similar_items(items, n)

    def fold_in(self, items: Any, values: Any = None) -> Array:
        """The factors of a new user who has these items."""
        return self._fitted().fold_in(items, values)

    def recommend_new(self, items: Any, values: Any = None, n: int = 10) -> tuple[Array, Array]:
        """`recommend` for a new user who has these items."""
        return self._fitted().recommend_new(items, values, n)

    def score(self, X: Any, y: Any = None) -> float:
        """R² for ratings, and otherwise the NDCG of the top ten."""
        found = self.evaluate(X, y)
        if not found.keys() & {"r2", "ndcg"}:
            raise InputError(
                "the model knows none of these users; shuffle the pairs before a split"
            )
        return found["r2"] if "r2" in found else found["ndcg"]


class LDA(TransformerMixin, _ChecksItsOwnInput, algorithm="lda"):
    """Topics of documents, which are strings or counts."""

    _column_options = ("text", "vocabulary")
    components_, vocabulary_ = map(fitted_attribute, ("components_", "vocabulary_"))
    log_likelihood_ = fitted_attribute("log_likelihood_")

    def transform(self, X: Any, **reading: Any) -> Array:
        """Each document's shares of the topics."""
        return self._fitted().transform(X, **reading)

    def top_words(self, n: int = 10) -> list[list[Any]]:
        return self._fitted().top_words(n)

    def perplexity(self, X: Any, **reading: Any) -> float:
        """That of every second token of a document, given the others."""
        return self.evaluate(X, **reading)["perplexity"]

    def score(self, X: Any, y: Any = None) -> float:
        """The negative logarithm of the perplexity."""
        return -float(np.log(self.perplexity(X)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(self._fitted().prediction_columns(), object)
