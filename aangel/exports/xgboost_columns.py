"""A model's features as XGBoost's numbered columns, with their lists of categories."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees.features import Features
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.kinds import vector_size
from aangel.data.schema import CATEGORY, DATE, VECTOR
from aangel.exports.features import known_categories

_MOST_FEATURES, _MOST_CATEGORIES = 2**31 - 1, 2**24


class Columns(NamedTuple):
    width: int
    names: list[str]
    places: Array
    """Of each of the trees' `ids`."""
    categories: dict[str, list[str]]
    codes: dict[int, int]
    """The place of each category's key in its column's list."""

    def recoding(self) -> dict[str, Any]:
        """With this XGBoost checks a frame's categories itself."""
        if not self.categories:
            return {}
        lists = [[*map(str.encode, self.categories.get(name, ()))] for name in self.names]
        encodings = [
            {"offsets": offsets(own) if own else [], "utf8_bytes": [*b"".join(own)]}
            for own in lists
        ]
        order = [code for own in lists for code in sorted(range(len(own)), key=own.__getitem__)]
        return {"cats": {"enc": encodings, "feature_segments": offsets(lists), "sorted_idx": order}}


def offsets(parts: list[Any]) -> list[int]:
    """Where each starts when they are joined, and where the last ends."""
    return [0, *itertools.accumulate(map(len, parts))]


def columns_of(model: Any) -> Columns:
    return _of_table(model) if model.schema and not model.schema.is_plain else _of_matrix(model)


def _of_matrix(model: Any) -> Columns:
    schema, width, names = model.schema, model.width, []
    if schema and not schema.width:
        width = vector_size(schema, schema.features[0].name)
    elif schema and not schema.headless:
        names = _names(model)
    if (width := width or model.span) > _MOST_FEATURES:
        raise InputError(f"XGBoost has no feature ids as large as {width - 1:,}")
    return Columns(width, names, model.trees_.ids.astype(np.int64), categories={}, codes={})


def _of_table(model: Any) -> Columns:
    schema, trees = model.schema, model.trees_
    odd = [column.name for column in schema.features if column.kind in (DATE, VECTOR)]
    if schema.transforms or odd:
        raise InputError(
            "XGBoost has no dates, crosses or vectors beside columns; export to onnx, or train "
            + (f"with --ignore {','.join(odd)}" if odd else "without --cross")
        )
    names, features = _names(model), Features(schema)
    known = known_categories(model, np.unique(trees.categories))
    owned = {
        each.name: known[(each.name, ""),] for each in schema.features if each.kind == CATEGORY
    }
    if any(len(own) >= _MOST_CATEGORIES for own in owned.values()):
        raise InputError(f"XGBoost takes fewer than {_MOST_CATEGORIES:,} categories in a column")
    places = {name: place for place, name in enumerate(names)}
    return Columns(
        width=len(names),
        names=names,
        places=np.array([places[features.column_of(key)] for key in trees.ids.tolist()], np.int64),
        # XGBoost refuses a column with no categories.
        categories={
            name: [cell for (cell,) in own.values()] or [""] for name, own in owned.items()
        },
        codes={key: code for own in owned.values() for code, key in enumerate(own)},
    )


def _names(model: Any) -> list[str]:
    names = [column.name for column in model.schema.features]
    for name in names:
        if {*name} & {*"[]<"}:
            raise InputError(f"XGBoost allows no [, ] or < in a column's name, as in {name!r}")
    return names
