"""Linear models, KMeans and trees as ONNX graphs."""

import functools
import json
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.exports.onnx_columns import Columns
from aangel.exports.onnx_graph import Graph
from aangel.exports.onnx_trees import tree_scores


def onnx_file(model: Any) -> bytes:
    graph = Graph()
    if model.algorithm == "kmeans":
        _nearest_centre(graph, model)
    else:
        scores = tree_scores(graph, model) if hasattr(model, "trees_") else _margins(graph, model)
        (_classes if hasattr(model, "classes_") else _numbers)(graph, model, scores)
    has_columns = model.schema and model.schema.width
    names = [each.name for each in model.schema.features] if has_columns else None
    facts = {"classes": model.data.get("classes"), "columns": names}
    return graph.serialised({name: json.dumps(each) for name, each in facts.items() if each})


def _rows_of(keys: Array, known: Array, rows: Array) -> Array:
    """For each key its row, or zeros if it is not among the ascending `known`."""
    known = known.astype(np.uint64)
    places, found = known.searchsorted(keys), np.zeros((len(keys), *rows.shape[1:]), rows.dtype)
    present = np.isin(keys, known)
    found[present] = rows[places[present]]
    return found


def _filled(graph: Graph, value: str, fills: Array) -> str:
    """In float64, as terms may nearly cancel."""
    return graph.cast(graph.filled(value, fills.astype(np.float32)), float)


def _sum(graph: Graph, terms: list[Any]) -> str:
    return str(functools.reduce(functools.partial(graph, "Add"), terms))


def _margins(graph: Graph, model: Any) -> str:
    ids, weights = model.feature_ids_, model.weights_
    columns, terms = Columns(graph, model, ids), []
    for block in columns.numbers(with_dates=False):
        own = graph.cast(_rows_of(block.keys, ids, weights), float)
        rows = _filled(graph, block.value, model.fills_of(block.keys))
        terms.append(graph("MatMul", rows, own))
    for place, keys in (*columns.dates(), *columns.categories()):
        table = np.pad(_rows_of(keys, ids, weights), ((0, 2), (0, 0)))
        terms.append(graph.cast(graph("Gather", table, place), float))
    return _sum(graph, [*terms, model.arrays["intercepts"]])


def _nearest_centre(graph: Graph, model: Any) -> None:
    """By |x|² - 2 x·c + |c|², with x and c measured from the means."""
    clusters, ids, values = model.cells()
    known, places = np.unique(ids, return_inverse=True)
    centres = np.zeros((len(known), len(model.sizes_)), np.float32)
    centres[places, clusters] = values
    columns, terms, squares = Columns(graph, model, known), [], np.zeros(centres.shape[1])
    for block in columns.numbers(with_dates=False):
        means = _rows_of(block.keys, model.arrays["dense_ids"], model.arrays["means"])
        own = _rows_of(block.keys, known, centres) - means[:, None].astype(float)
        rows = graph("Sub", _filled(graph, block.value, means), means.astype(float))
        terms += [graph("MatMul", rows, -2 * own), graph("ReduceSumSquare", rows, [1])]
        if block.surplus:
            terms.append(graph("ReduceSumSquare", _filled(graph, block.surplus, np.zeros(1)), [1]))
        squares += (own**2).sum(axis=0)
    for place, keys in (*columns.dates(), *columns.categories()):
        own = _rows_of(keys, known, centres).astype(float)
        table = np.vstack([1 - 2 * own, np.ones_like(squares), np.zeros_like(squares)])
        terms.append(graph("Gather", table, place))
        squares += (own**2).sum(axis=0)
    distances = _sum(graph, [*terms, squares])
    graph.output("cluster", graph("ArgMin", distances, axis=1, keepdims=0), np.int64)
    least = graph("Max", graph("ReduceMin", distances, [1], keepdims=0), 0.0)
    graph.output("distance", graph("Sqrt", least), float)


def _numbers(graph: Graph, model: Any, scores: str) -> None:
    if getattr(model, "loss_", None) == "poisson":
        scores = graph("Exp", scores)
    graph.output("prediction", graph("Squeeze", scores, [1]), float)


def _classes(graph: Graph, model: Any, scores: str) -> None:
    labels = model.classes_.astype(object) if model.classes_.dtype.kind == "U" else model.classes_
    are_votes = model.algorithm in ("forest", "tree")
    # Of two classes only the second has a score, unless they are voted for. The first gets 0.
    has_one_score = len(labels) == 2 and not are_votes
    by_class = graph("Pad", scores, [0, 1, 0, 0]) if has_one_score else scores
    best = graph("ArgMax", by_class, axis=1, keepdims=0)
    graph.output("prediction", graph("Gather", labels, best), labels.dtype)
    if model.algorithm == "svm":
        graph.output("scores", scores, float, 1 if has_one_score else len(labels))
    elif are_votes:
        shares = graph("Div", scores, graph("ReduceSum", scores, [1]))
        graph.output("probabilities", shares, float, len(labels))
    else:
        graph.output("probabilities", graph("Softmax", by_class), float, len(labels))
