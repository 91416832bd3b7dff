"""Trees as ONNX's TreeEnsembleRegressor. A set of categories becomes a chain of tests."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from aangel.algos.trees.ensemble import Ensemble, tree_by_tree
from aangel.algos.trees.features import Features
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.keymap import KeyMap
from aangel.exports.onnx_columns import Columns
from aangel.exports.onnx_graph import Graph

_MOST_CATEGORIES = 2**24
_MODES = np.array(["LEAF", "BRANCH_LEQ", "BRANCH_EQ"])


def tree_scores(graph: Graph, model: Any) -> str:
    trees, used = tree_by_tree(model.trees_), np.unique(model.trees_.categories)
    if len(used) >= _MOST_CATEGORIES:
        raise InputError(f"ONNX's trees tell apart fewer than {_MOST_CATEGORIES:,} categories")
    columns, known = Columns(graph, model, np.union1d(trees.ids, used)), KeyMap()
    blocks, choices = columns.numbers(with_dates=True), columns.categories()
    for keys in (*(block.keys for block in blocks), Features(model.schema).categorical):
        known.add(keys)
    codes = np.zeros(len(used))
    for _, keys in choices:
        codes[used.searchsorted(keys)] = np.arange(len(keys))
    numbered = (graph.column(graph.cast(place, np.float32)) for place, _ in choices)
    matrix = graph("Concat", *(block.value for block in blocks), *numbered, axis=1)
    matrix = graph.cast(matrix, float)  # So that the leaves are added up in float64.
    features = np.append(known.find(trees.ids), 0)[trees.features]
    fields = _fields(trees, features, codes[used.searchsorted(trees.categories)])
    sums = graph("TreeEnsembleRegressor", matrix, n_targets=len(model.base_), **fields)
    return graph("Add", graph("Mul", graph.cast(sums, float), float(model.tree_share)), model.base_)


def _fields(trees: Ensemble, features: Array, codes: Array) -> dict[str, Any]:
    """A node has a copy for each of its categories. One that does not match leads to the next."""
    copies = np.maximum(1, trees.category_counts)
    firsts, nodes = copies.cumsum() - copies, np.arange(len(copies)).repeat(copies)
    numbers, own_tree = np.arange(len(nodes)), trees.roots.searchsorted(nodes, "right") - 1
    is_split, is_listing = trees.lefts[nodes] > 0, trees.category_counts[nodes] > 0
    is_last = np.append(nodes[1:] != nodes[:-1], True)
    left, right = (firsts.take(trees.lefts[nodes] + side, mode="clip") for side in (0, 1))
    values = trees.thresholds[nodes].astype(float)
    values[values >= np.finfo(np.float32).max] = np.inf
    values[is_listing] = codes
    root = firsts[trees.roots][own_tree]
    leaves = np.flatnonzero(~is_split)
    width = trees.values.shape[1]
    lists = {
        "nodes_treeids": own_tree,
        "nodes_nodeids": numbers - root,
        "nodes_featureids": features[nodes] * is_split,
        "nodes_modes": _MODES[1 * is_split + is_listing],
        "nodes_truenodeids": (left - root) * is_split,
        "nodes_falsenodeids": (np.where(is_last, right, numbers + 1) - root) * is_split,
        "nodes_missing_value_tracks_true": trees.missing_left[nodes] * ~is_listing,
        "target_treeids": own_tree[leaves].repeat(width),
        "target_nodeids": (numbers - root)[leaves].repeat(width),
        "target_ids": (trees.tree_outputs[own_tree[leaves], None] + np.arange(width)).ravel(),
    }
    tensors = {
        "nodes_values": values,
        "target_weights": trees.values[nodes[leaves]].astype(float).ravel(),
    }
    return {name: each.tolist() for name, each in lists.items()} | {
        f"{name}_as_tensor": numpy_helper.from_array(each) for name, each in tensors.items()
    }
