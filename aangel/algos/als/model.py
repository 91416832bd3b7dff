"""Fitted factors, with the user's ids and what each user has seen."""

import functools
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aangel.algos import metrics
from aangel.algos.algorithm import Model, require_sound, wanted_of
from aangel.algos.als.ids import Ids
from aangel.algos.als.objective import ITEMS, SIDE_NAMES, SIDES, USERS, Objective
from aangel.algos.als.pairs import Pairs, read_pairs, read_users
from aangel.algos.als.ranking import Barred, Catalogue, ranking_metrics
from aangel.algos.labels import as_array, as_numbers
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.options import integer
from aangel.data.matrix import is_sparse
from aangel.data.schema import Schema

_RANKED, _PAIRS_AT_ONCE, _USERS_AT_ONCE = 10, 1 << 13, 1 << 14
_LIST_LENGTH = integer("Items", least=1).metadata["option"]


class AlsModel(Model):
    """`pairs` is a table or files of users and items, a list of pairs, or a sparse matrix.

    An unknown user or item has no factors and no bias. For implicit feedback an unknown user is
    the mean user, who likes what is popular.
    """

    def __init__(self, description: dict[str, Any], arrays: dict[str, Array]) -> None:
        super().__init__(description, arrays)
        self._objective = Objective(**description["objective"])
        self._ids = [Ids.of_model(arrays, name) for name in SIDE_NAMES]
        self._rows = [arrays[f"{name}_rows"] for name in SIDE_NAMES]
        """With one more, for an unknown id."""
        self.user_ids_, self.item_ids_ = (each.values for each in self._ids)
        self._seen_starts, self._seen = starts, seen = arrays["seen_starts"], arrays["seen"]
        shapes = [(len(each) + 1, self._objective.width) for each in self._ids]
        fits = [each.shape for each in self._rows] == shapes and len(starts) == shapes[USERS][0] + 1
        require_sound(fits and starts[-1] == len(seen) and seen.dtype == np.uint32, starts)
        require_sound(seen.max(initial=0) < len(self.item_ids_))

    @property
    def user_factors_(self) -> Array:
        return self._factors(USERS)

    @property
    def item_factors_(self) -> Array:
        return self._factors(ITEMS)

    def terms(self) -> tuple[Array, Array]:
        """Biases and factors of the users and then the items. A user's bias has the mean in it."""
        objective, rows = self._objective, [each[:-1] for each in self._rows]
        factors = self._factors_in(np.concatenate(rows))
        if objective.implicit:
            return np.zeros(len(factors), np.float32), factors
        users, items = (each[:, objective.factors + side] for side, each in enumerate(rows))
        return np.append(self._scaled(users), objective.scale * items), factors

    def predict(self, features: Any, **reading: Any) -> Array:
        """Ratings, within the range of those in training, or implicit preferences."""
        return np.concatenate([self._predictions(each) for each in self._pairs(features, reading)])

    def recommend(self, users: Any, n: int = 10, exclude_seen: bool = True) -> tuple[Array, Array]:
        """The best `n` items and their scores: for one user, or a row for each of several.

        Where too few items are left, the rest are None with the score -inf.
        """
        places = self._ids[USERS].places(_listed(users))
        return self._named(users, *self._best(places, n, exclude_seen))

    def similar_items(self, items: Any, n: int = 10) -> tuple[Array, Array]:
        """Like `recommend`: other items, by the cosine between their factors."""
        places, (directions, catalogue) = self._ids[ITEMS].places(_listed(items)), self._directions
        if (unknown := places == len(self.item_ids_)).any():
            best = self._best(np.full(len(places), len(self.user_ids_)), n, False)[0]
        own = np.arange(len(places))
        barred = Barred(own, own + ~unknown, places.astype(np.uint32))
        found, scores = catalogue.best(directions[places], barred, _LIST_LENGTH.check("n", n))
        if unknown.any():
            found[unknown] = best[unknown]
        return self._named(items, found, scores)

    def fold_in(self, items: Any, values: Any = None) -> Array:
        """The factors of a new user who has these items; for ratings, with their `values`.

        A mapping, or a sparse matrix's row, has both.
        """
        row, _ = self._folded(items, values)
        return self._factors_in(row[0])

    def recommend_new(self, items: Any, values: Any = None, n: int = 10) -> tuple[Array, Array]:
        """`recommend` for a user who is folded in."""
        row, seen = self._folded(items, values)
        barred = Barred(np.zeros(1, np.int64), np.array([len(seen)]), seen)
        places, scores = self._catalogue.best(row, barred, _LIST_LENGTH.check("n", n))
        return self._named(0, places, self._scaled(scores))

    def evaluate(
        self, features: Any, labels: Any = None, drop_missing_labels: bool = False, **reading: Any
    ) -> dict[str, float]:
        """For the top ten, the wanted items are those with a value above 0, or the mean rating."""
        parts = [each[:3] for each in self._pairs(features, reading, valued=labels is None)]
        pairs = Pairs._make([*map(np.concatenate, zip(*parts, strict=True)), {}])
        values = pairs.values if labels is None else as_numbers(as_array(labels), "y")
        if values.shape != pairs.users.shape or not len(values):
            raise InputError(
                f"expected pairs and their values; got {len(pairs.users):,} and {len(values):,}"
            )
        if self._objective.implicit and np.isnan(values).all():
            values = np.ones(len(values))
        if (missing := np.isnan(values)).all() or (missing.any() and not drop_missing_labels):
            raise InputError(
                f"{missing.sum():,} of the pairs have no value; --drop-missing-labels skips them"
            )
        found: dict[str, float] = {"rows": int((~missing).sum())}
        if not self._objective.implicit:
            truth = values[~missing]
            found = metrics.finish(
                metrics.regression_sums(self._predictions(pairs)[~missing], truth, truth.mean())
            )
        wanted = (values > self._objective.mean) & (pairs.users < len(self.user_ids_))
        if wanted.any():
            users, owners = np.unique(pairs.users[wanted], return_inverse=True)
            unknown = (items := pairs.items[wanted]) == len(self.item_ids_)
            items[unknown] += np.arange(unknown.sum())  # Each is a miss of its own.
            found |= ranking_metrics(owners, items, *self._best(users, _RANKED, True))
        return found

    def prediction_columns(self) -> list[str]:
        return ["prediction"]

    def predict_table(
        self, features: Any, **reading: Any
    ) -> Iterator[tuple[Mapping[str, list[str]], list[Array]]]:
        for pairs in self._pairs(features, reading):
            yield pairs.ids, [self._predictions(pairs)]

    def recommend_table(
        self, users: Any, n: int, exclude_seen: bool, **reading: Any
    ) -> Iterator[list[Array]]:
        """The columns of `aangel recommend`, for the users in some files or else for all."""
        batches: Iterable[tuple[Array, Array]] = [(self.user_ids_, np.arange(len(self.user_ids_)))]
        if users:
            batches = read_users(
                users, wanted_of(reading).options, self._description["columns"], self._ids[USERS]
            )
        for names, places in batches:
            for first in range(0, len(places), _USERS_AT_ONCE):
                items, scores = self._best(places[first : first + _USERS_AT_ONCE], n, exclude_seen)
                owners, ranks = np.nonzero(filled := np.isfinite(scores))
                yield [
                    names[first + owners],
                    ranks + 1,
                    self.item_ids_[items[filled]],
                    scores[filled],
                ]

    def recall(self) -> tuple[Any, list[Array]]:
        return self._description["objective"], []

    def keyed_rows(self, schema: Schema | None, order: Sequence[int]) -> list[Array]:
        """The side, key, row and number of ratings of each id, for training on a table with this
        schema or a matrix."""
        if not schema and any(
            each.values.dtype == object or each.values[0] < 0 for each in self._ids
        ):
            raise InputError("the initial model's ids are not a matrix's row and column numbers")
        keys = [
            each.keys(schema, order[side]).keys if schema else each.values
            for side, each in enumerate(self._ids)
        ]
        sides = np.array(SIDES, np.int32).repeat([*map(len, keys)])
        rows = np.concatenate([each[:-1] for each in self._rows])
        counts = (
            np.diff(self._seen_starts[:-1]),
            np.bincount(self._seen, minlength=len(keys[ITEMS])),
        )
        all_keys = np.concatenate([each.astype(np.uint64) for each in keys])
        return [sides, all_keys, rows, np.concatenate(counts).astype(np.float32)]

    def inherited_options(self, given: dict[str, Any]) -> dict[str, Any]:
        fixed = {name: getattr(self._objective, name) for name in ("implicit", "factors")}
        for name, value in fixed.items():
            if given.get(name) not in (None, value):
                raise InputError(f"the initial model has {name}={value}, which cannot change")
        return super().inherited_options(given) | fixed

    def inspect(self, top: int, tree: int | None = None) -> Iterator[str]:
        yield from ("", "best items for an unknown user")
        if top:
            (places,), (scores,) = self._best(np.array([len(self.user_ids_)]), top, False)
            yield from (
                f"{score:>10.4g}  {item}"
                for item, score in zip(self.item_ids_[places], scores, strict=True)
            )

    @functools.cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self._rows[ITEMS][:-1])

    @functools.cached_property
    def _directions(self) -> tuple[Array, Catalogue]:
        factors = self._rows[ITEMS][:, : self._objective.factors].astype(np.float64)
        lengths = np.linalg.norm(factors, axis=1, keepdims=True)
        directions = (factors / np.where(lengths > 0, lengths, 1)).astype(np.float32)
        return directions, Catalogue(directions[:-1])

    @functools.cached_property
    def _gram(self) -> Array:
        return self._objective.gram(self._rows[ITEMS])

    def _factors_in(self, rows: Array) -> Array:
        """In the units of the ratings."""
        objective = self._objective
        return np.asarray(rows[..., : objective.factors] * np.float32(objective.scale**0.5))

    def _factors(self, side: int) -> Array:
        factors = self._factors_in(self._rows[side][:-1])
        if not (shape := self._description["shape"]):
            return factors
        whole = np.zeros((shape[side], factors.shape[1]), np.float32)
        whole[self._ids[side].values] = factors
        return whole

    def _pairs(self, data: Any, reading: dict[str, Any], valued: bool = False) -> Iterable[Pairs]:
        return read_pairs(
            data, wanted_of(reading).options, self._description["columns"], self._ids, valued
        )

    def _scaled(self, scores: Array) -> Array:
        return np.asarray(self._objective.mean + self._objective.scale * scores)

    def _predictions(self, pairs: Pairs) -> Array:
        (users, items), scores = self._rows, np.empty(len(pairs.users))
        for first in range(0, len(scores), _PAIRS_AT_ONCE):
            own = slice(first, first + _PAIRS_AT_ONCE)
            scores[own] = np.einsum(
                "pf,pf->p", users.take(pairs.users[own], 0), items.take(pairs.items[own], 0)
            )
        if self._objective.implicit:
            return scores
        return np.asarray(self._scaled(scores).clip(*self._description["range"]))

    def _best(self, users: Array, n: int, exclude_seen: bool) -> tuple[Array, Array]:
        barred = Barred(
            self._seen_starts[users], self._seen_starts[users + bool(exclude_seen)], self._seen
        )
        places, scores = self._catalogue.best(
            self._rows[USERS][users], barred, _LIST_LENGTH.check("n", n)
        )
        return places, self._scaled(scores)

    def _named(self, asked: Any, places: Array, scores: Array) -> tuple[Array, Array]:
        items = self.item_ids_[places]
        if (unfilled := np.isinf(scores)).any():
            items = np.where(unfilled, np.array(None), items.astype(object))
        return (items[0], scores[0]) if _is_one(asked) else (items, scores)

    def _folded(self, items: Any, values: Any) -> tuple[Array, Array]:
        if values is None and isinstance(items, Mapping):
            items, values = list(items), list(items.values())
        elif values is None and is_sparse(items) and items.shape[:-1] in ((), (1,)):
            cells = items.tocsr(copy=True)
            cells.sum_duplicates()
            items, values = cells.indices, cells.data
        objective, places = self._objective, self._ids[ITEMS].places(_listed(items))
        given = (
            np.ones(len(places)) if values is None else as_numbers(np.atleast_1d(values), "values")
        )
        if (
            given.shape != places.shape
            or not np.isfinite(given).all()
            or (values is None and not objective.implicit)
        ):
            raise InputError(
                f"values must have a finite number for each of the {len(places):,} items"
            )
        known = places < len(self.item_ids_)
        seen, repeats = np.unique(places[known].astype(np.uint32), return_inverse=True)
        if not len(seen):
            return self._rows[USERS][-1:], seen
        merged: Array = np.bincount(repeats, given[known])
        if not objective.implicit:  # Repeated ratings average.
            merged = merged / np.bincount(repeats)
        entries = (np.array([0, len(seen)]), seen, objective.terms(merged))
        row = objective.blank_rows(USERS, 1)
        steps = 2 * objective.width
        loss = objective.solve(USERS, entries, self._rows[ITEMS], self._gram, steps, row)
        if not math.isfinite(loss):
            raise InputError(f"the values are too large: they reach {np.abs(given).max():g}")
        return row, seen


def _is_one(ids: Any) -> bool:
    return isinstance(ids, str | bytes) or not isinstance(ids, Iterable)


def _listed(ids: Any) -> Any:
    if ids is not None and not is_sparse(ids) and getattr(ids, "ndim", 1) <= 1:
        if _is_one(ids):
            return [ids]
        if (each := _with_all_digits(ids)).ndim <= 1:
            return np.atleast_1d(each)
    raise InputError(f"expected an id or a list of ids; got {reprlib.repr(ids)}")


def _with_all_digits(ids: Any) -> Array:
    """A column's own array would make floats of integers that are beside a null."""
    if hasattr(ids, "__array__"):
        array = np.asarray(ids)
        if array is ids or array.dtype.kind != "f":
            return array
    return np.array(ids.to_pylist() if hasattr(ids, "to_pylist") else list(ids), object)
