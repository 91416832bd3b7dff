"""Fitted trees: boosted, a forest, or one."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from aangel.algos.algorithm import Model, merged_vocabulary, require_sound, wanted_of
from aangel.algos.supervised_model import SupervisedModel, probabilities
from aangel.algos.trees.ensemble import Ensemble, in_place_order, joined
from aangel.algos.trees.features import Features
from aangel.algos.trees.listing import tree_lines
from aangel.algos.trees.losses import linked
from aangel.algos.trees.predictor import Predictor
from aangel.algos.trees.shap import Explainer
from aangel.base.arrays import Array
from aangel.base.errors import InputError, JobError
from aangel.data import vocabulary
from aangel.data.batches import Feed
from aangel.data.rows import Rows
from aangel.program import Outcome

_LEAST_CHANCE = 1e-15
_STEPS_PER_BATCH, _CELLS_PER_EXPLANATION = 1 << 18, 1 << 21


def log_chances(chances: Array) -> Array:
    """As boosting's scores would be: for two classes, one column of log odds."""
    logs = np.log(np.maximum(chances, _LEAST_CHANCE))
    return np.asarray(np.diff(logs) if logs.shape[1] == 2 else logs)


class TreeModel(SupervisedModel):
    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self.trees_ = trees = Ensemble(*(arrays[name] for name in Ensemble._fields))
        self.base_, self.loss_ = np.array(description["base"]), description["loss"]
        self.span: int = description["span"]
        """One more than the largest id in training."""
        require_sound(_is_sound(trees, len(self.base_)))
        self.tree_share = 1 if self.loss_ else 1 / len(trees.roots)
        """Of each tree's values. A forest, which has no loss, takes their mean."""

    @functools.cached_property
    def feature_names_(self) -> list[str]:
        """What `feature_importances_` and `explain` go by: the columns, or else the ids in use."""
        return list(self._columns[0])

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        splits = self.trees_.lefts > 0
        columns = self._columns[1][self.trees_.features[splits]]
        gains = np.bincount(columns, self.trees_.gains[splits], len(self.feature_names_))
        return np.asarray(gains / (gains.sum() or 1))

    def explain(self, features: Any, **reading: Any) -> Array:
        """SHAP values, which add up to `decision_function`: one for each of `feature_names_`, and
        then the expected value. With several outputs, they come for each."""
        parts = self._feed_of(self._explained_rows).map(
            self._explain_rows, features, wanted_of(reading)
        )
        found = np.concatenate([part.result for part in parts])
        return found[:, 0] if found.shape[1] == 1 else found

    def explanation_columns(self) -> list[str]:
        return [*(f"contribution_{name}" for name in self.feature_names_), "expected_value"]

    def explain_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        """Like `predict_table`, for the positive of two classes, or the predicted one."""
        feed, wanted = self._feed_of(self._explained_rows), wanted_of(reading)._replace(ids=True)
        for (scores, found), _, ids in feed.map(
            lambda rows: (self._score_rows(rows), self._explain_rows(rows)), features, wanted
        ):
            chosen = scores.argmax(axis=1) if scores.shape[1] > 2 else np.full(len(scores), -1)
            yield ids, [*self._table_columns(scores), *found[np.arange(len(found)), chosen].T]

    def recall(self) -> tuple[Any, list[Array]]:
        facts = {name: self._description.get(name) for name in ("base", "setting", "span")}
        return self._description["memory"] | facts | {"ensemble": self.trees_}, []

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        if self.algorithm == "tree":
            raise InputError("a single tree cannot be trained further; train a forest or gbdt")
        if given.get("loss") not in (None, self.loss_):
            raise InputError(f"the initial model has the loss {self.loss_}, which cannot change")
        return super().inherited_options(given) | {"divide": None}

    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        trees, importances = self.trees_, self.feature_importances_
        yield f"trees: {len(trees.roots):,}, with {np.count_nonzero(trees.lefts == 0):,} leaves"
        yield from ("", "share of the gain")
        shown = min(top, np.count_nonzero(importances))
        for place in np.argsort(-importances, kind="stable")[:shown]:
            yield f"{importances[place]:>8.4f}  {self.feature_names_[place]}"
        number, whole = tree or 0, tree is not None
        if not 0 <= number < len(trees.roots):
            raise InputError(f"--tree must be from 0 to {len(trees.roots) - 1}; got {tree}")
        yield from ("", f"tree {number}")
        leaf_text = self._leaf_text(number)
        yield from tree_lines(trees, number, whole, self._features, self._category_cells, leaf_text)

    def _category_cells(self, keys: Array) -> list[str]:
        assert self.schema
        return vocabulary.category_cells(self.schema, self._arrays, keys)

    def _leaf_text(self, tree: int) -> Any:
        labels = self._classes.labels if self._classes else []
        if self.loss_:
            owner = f" for {labels[self.trees_.tree_outputs[tree]]}" if len(labels) > 2 else ""
            return lambda values: f"{values[0]:+.6g}{owner}"
        if labels:
            return lambda values: f"{labels[values.argmax()]} ({values.max():.0%})"
        return lambda values: f"{self.base_[0] + values[0]:.6g}"

    @functools.cached_property
    def _features(self) -> Features:
        return Features(self.schema)

    @functools.cached_property
    def _columns(self) -> tuple[dict[str, int], Array]:
        """The places of the user's columns by name, and that of each feature in use."""
        if self.width and self.schema:
            own = [column.name for column in self.schema.features]
        else:
            own = [str(place) for place in range(self.width or 0)]
        places = {name: place for place, name in enumerate(own)}
        used = [
            places.setdefault(self._features.column_of(key), len(places))
            for key in self.trees_.ids.tolist()
        ]
        return places, np.array(used, np.intp)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.trees_, self._features)

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._predictor, len(self.base_))

    def _make_feed(self) -> Feed:
        return self._feed_of(
            max(1024, (_STEPS_PER_BATCH + len(self.trees_.lefts) // 6) // len(self.trees_.roots))
        )

    @property
    def _explained_rows(self) -> int:
        return min(
            256, 1 + _CELLS_PER_EXPLANATION // ((len(self.feature_names_) + 1) * len(self.base_))
        )

    def _feed_of(self, batch_rows: int) -> Feed:
        self._predictor  # noqa: B018  # Built here, not by several threads at once.
        return Feed(self.schema, self.width, self.span, self.form, batch_rows)

    def _score_rows(self, rows: Rows) -> Array:
        if self.tree_share == 1:
            self._predictor.add(rows, scores := np.tile(self.base_, (rows.height, 1)))
            return scores
        self._predictor.add(rows, totals := np.zeros((rows.height, len(self.base_))))
        return np.asarray(totals * self.tree_share + self.base_)

    def _explain_rows(self, rows: Rows) -> Array:
        by_feature = self._explainer.contributions(rows, rows.height) * self.tree_share
        found = np.zeros((*by_feature.shape[:2], len(self.feature_names_) + 1))
        np.add.at(found.T, np.append(self._columns[1], -1), by_feature.T)
        found[..., -1] += self.base_
        return found

    def _margins(self, scores: Array) -> Array:
        are_votes = self._classes and not self.loss_
        return log_chances(scores) if are_votes else linked(self.loss_, scores)

    def _probabilities(self, scores: Array) -> Array:
        return probabilities(scores) if self.loss_ else scores / scores.sum(axis=1, keepdims=True)


def _is_sound(trees: Ensemble, outputs: int) -> bool:
    """Kernels check no bounds."""
    count, splits = len(trees.lefts), np.flatnonzero(trees.lefts != 0)
    by_node = (
        trees.features,
        trees.thresholds,
        trees.missing_left,
        trees.category_counts,
        trees.values,
        trees.covers,
    )
    if (
        not count
        or not len(trees.roots)
        or any(len(each) != count for each in by_node)
        or len(trees.tree_outputs) != len(trees.roots)
    ):
        return False
    bounded = [
        (trees.roots, count),
        (trees.features, max(1, len(trees.ids))),
        (trees.lefts, max(1, count - 1)),
        (trees.tree_outputs, outputs - trees.values.shape[1] + 1),
        (trees.category_counts, 2**16),
    ]
    inside = all(0 <= each.min() <= each.max() < stop for each, stop in bounded)
    return bool(
        inside
        and not ((trees.category_counts > 0) & (trees.lefts == 0)).any()
        and (trees.lefts[splits] > splits).all()
        and trees.category_counts.sum() == len(trees.categories)
    )


async def collect(outcome: Outcome, initial: Model | None) -> TreeModel:
    def assemble() -> TreeModel:
        parts = in_place_order(result["trees"] for result in outcome.results)
        earlier = [initial.trees_] if isinstance(initial, TreeModel) else []
        trees = joined([*earlier, *parts])
        if not np.isfinite(trees.values).all():
            raise JobError("training gave leaves that are not finite; try a lower learning_rate")
        description, arrays = outcome.results[0]["description"], trees._asdict()
        if description["schema"]:
            arrays |= merged_vocabulary(outcome, initial, np.unique(trees.categories))
        return TreeModel(description, arrays)

    return await outcome.compute(assemble)
