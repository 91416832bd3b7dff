"""Boosted trees as XGBoost's JSON.

There a value goes left if it is below the threshold, a listed category goes right, and an absent
entry of a sparse row is missing.
"""

import itertools
import json
from typing import Any

import numpy as np

from aangel.algos.trees.ensemble import Ensemble, tree_by_tree
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.options import LINE_FORMATS
from aangel.exports.xgboost_columns import Columns, columns_of, offsets

_NO_PARENT = 2**31 - 1
_VERSION = [3, 5, 0]


def xgboost_json(model: Any, absent: str | None) -> bytes:
    if model.algorithm != "gbdt":
        raise InputError(f"xgboost is for gbdt models, not {model.algorithm}")
    trees, columns, outputs = tree_by_tree(model.trees_), columns_of(model), len(model.base_)
    values = trees.values[:, 0].astype(np.float64)
    stops = np.append(trees.roots[1:], len(values))
    for output, base in enumerate(model.base_):  # XGBoost would round it on the way through a link.
        first = np.argmax(trees.tree_outputs == output)
        values[trees.roots[first] : stops[first]] += base
    nodes = trees._replace(values=values, missing_left=_directions(model, trees, absent))
    ends = np.append(0, trees.category_counts.cumsum())
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(stops))},
        "iteration_indptr": list(range(0, len(stops) + 1, outputs)),
        "tree_info": trees.tree_outputs.tolist(),
        "trees": [
            _tree(nodes, slice(*span), ends, columns) | {"id": number}
            for number, span in enumerate(zip(trees.roots.tolist(), stops.tolist(), strict=True))
        ],
        **columns.recoding(),
    }
    objective, neutral = _objective(model)
    facts = {"classes": model.data.get("classes"), "categories": columns.categories}
    learner = {
        "attributes": {f"aangel_{name}": json.dumps(each) for name, each in facts.items() if each},
        "feature_names": columns.names,
        "feature_types": ["c" if name in columns.categories else "float" for name in columns.names],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": str(neutral),
            "boost_from_average": "0",
            "num_class": str(outputs * (outputs > 1)),
            "num_feature": str(columns.width),
            "num_target": "1",
        },
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": _VERSION}, ensure_ascii=False).encode()


def _directions(model: Any, trees: Ensemble, absent: str | None) -> Array:
    """Whether each split sends what XGBoost finds missing to our left."""
    with_zero: Array = (trees.thresholds >= 0) & (trees.category_counts == 0)
    with_nan: Array = trees.missing_left != 0
    if absent:
        return with_zero if absent == "zero" else with_nan
    if model.schema and model.schema.width:
        return with_nan
    if model.form not in LINE_FORMATS and (with_zero != with_nan)[trees.lefts > 0].any():
        raise InputError(
            "XGBoost cannot tell an absent entry from NaN, and this model can; give --absent "
            "zero if it will get sparse rows, or --absent missing for dense ones"
        )
    return with_zero


def _tree(trees: Ensemble, own: slice, category_ends: Array, columns: Columns) -> dict[str, Any]:
    is_split, is_listing = trees.lefts[own] > 0, trees.category_counts[own] > 0
    # XGBoost takes the right child to follow the left, so for categories the two change places.
    swapped, order = trees.lefts[own][is_listing] - own.start, np.arange(len(is_split))
    order[swapped], order[swapped + 1] = swapped + 1, swapped
    old, is_split, is_listing = order + own.start, is_split[order], is_listing[order]
    lefts = np.where(is_split, trees.lefts[old] - own.start, -1)
    parents = np.full(len(old), _NO_PARENT)
    parents[lefts[is_split]] = parents[lefts[is_split] + 1] = np.flatnonzero(is_split)
    with np.errstate(over="ignore"):
        above = np.nextafter(trees.thresholds[old], np.float32(np.inf))
    sets = []
    for node in old[is_listing]:
        keys = trees.categories[category_ends[node] : category_ends[node + 1]]
        sets.append(sorted(columns.codes[key] for key in keys.tolist()))
    fields = {
        "base_weights": trees.values[old],
        "default_left": 1 * (is_split & (is_listing | trees.missing_left[old])),
        "left_children": lefts,
        "right_children": lefts + is_split,
        "parents": parents,
        "loss_changes": trees.gains[old].astype(float),
        "sum_hessian": trees.covers[old].astype(float),
        "split_conditions": np.where(is_split, np.where(is_listing, 0, above), trees.values[old]),
        "split_indices": np.append(columns.places, 0)[trees.features[old]] * is_split,
        "split_type": 1 * is_listing,
        "categories_nodes": np.flatnonzero(is_listing),
    }
    sizes = {
        "num_deleted": 0,
        "num_feature": columns.width,
        "num_nodes": len(old),
        "size_leaf_vector": 1,
    }
    return {name: each.tolist() for name, each in fields.items()} | {
        "categories": [*itertools.chain(*sets)],
        "categories_sizes": [*map(len, sets)],
        "categories_segments": offsets(sets)[:-1],
        "tree_param": {name: str(size) for name, size in sizes.items()},
    }


def _objective(model: Any) -> tuple[dict[str, Any], float]:
    """The one with the model's link, and the base score that adds nothing."""
    if (outputs := len(model.base_)) > 1:
        classes = {"num_class": str(outputs)}
        return {"name": "multi:softprob", "softmax_multiclass_param": classes}, 0
    if model.loss_ == "poisson":
        return {"name": "count:poisson", "poisson_regression_param": {"max_delta_step": "0.7"}}, 1
    name, neutral = ("binary:logistic", 0.5) if model.loss_ == "log" else ("reg:squarederror", 0.0)
    return {"name": name, "reg_loss_param": {"scale_pos_weight": "1"}}, neutral
