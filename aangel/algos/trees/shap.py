"""Each feature's contribution to a row's score: its exact Shapley value, by the trees' covers.

A leaf is reached with the product, over the features on its path, of `follows` if a feature is
known and `share` if not. The Shapley value of such a product is an integral of a polynomial, which
Gauss-Legendre points give exactly. One walk of the tree then serves all leaves (after Yu et al.,
2022).
"""

from typing import Any

import numpy as np

from aangel.algos.trees.predictor import LEFT, PLACE, Predictor, child_of, load, unload
from aangel.base.arrays import (
    F32,
    F64,
    I32,
    I64,
    U32,
    Array,
    F32Matrix,
    F64Matrix,
    I32Matrix,
    I64Matrix,
)
from aangel.base.kernel import helper, kernel
from aangel.data.rows import Rows

_NODE, _NEXT_SIDE, _FEATURE, _EARLIER = range(4)
"""A step of the path. `_EARLIER` is the last step above it on the same feature, or 0."""
_FOLLOWS, _SHARE = range(2)


def depth_of(lefts: Array, roots: Array) -> int:
    depth, nodes = 0, roots
    while len(children := lefts[nodes][lefts[nodes] > 0]):
        depth, nodes = depth + 1, np.concatenate([children, children + 1])
    return depth


class Explainer:
    def __init__(self, predictor: Predictor, outputs: int) -> None:
        self._predictor, self._outputs, trees = predictor, outputs, predictor.trees
        self._depth = depth_of(trees.lefts, trees.roots)
        points, weights = np.polynomial.legendre.leggauss(min(self._depth, len(trees.ids)) // 2 + 1)
        self._points, self._weights = (points + 1) / 2, weights / 2
        self._shares = np.ones(len(trees.lefts))
        lefts = trees.lefts[trees.lefts > 0]
        pairs = np.maximum(trees.covers[[lefts, lefts + 1]].astype(np.float64), 1e-30)
        self._shares[[lefts, lefts + 1]] = pairs / pairs.sum(axis=0)

    def contributions(self, rows: Rows, height: int) -> Array:
        """By row, output and feature. After the features comes what is left: the expected value."""
        predictor, trees, points = self._predictor, self._predictor.trees, len(self._points)
        found = np.zeros((height, self._outputs, len(trees.ids) + 1))
        steps = self._depth + 2
        path = (np.zeros((steps, 4), np.int64), np.ones((steps, 2)), np.ones((steps, points)))
        room = (
            np.zeros((steps, trees.values.shape[1] * points)),
            np.zeros(len(trees.ids) + 1, np.int64),
        )
        arguments: Any = (
            *predictor.laid_out(rows),
            *(
                predictor.nodes,
                predictor.sets,
                trees.roots,
                trees.tree_outputs,
                trees.values,
                self._shares,
            ),
            *(self._points, self._weights, *path, *room, np.zeros(predictor.width, np.float32)),
            found.reshape(height, self._outputs * (len(trees.ids) + 1)),
        )
        _explain(*arguments)
        scores = np.zeros((height, self._outputs))
        predictor.add(rows, scores)
        found[..., -1] = scores - found.sum(axis=2)
        return found


@helper
def _factor(factors: F64Matrix, step: int, point: float) -> float:
    return float(factors[step, _SHARE] + (factors[step, _FOLLOWS] - factors[step, _SHARE]) * point)


@helper
def _slope(factors: F64Matrix, step: int, point: float) -> float:
    return float(
        (factors[step, _FOLLOWS] - factors[step, _SHARE])
        / max(_factor(factors, step, point), 1e-300)
    )


@kernel
def _explain(
    dense: F32Matrix,
    dense_features: U32,
    starts: I64,
    features: U32,
    entries: F32,
    nodes: I32Matrix,
    sets: I64,
    roots: I32,
    tree_outputs: I32,
    values: F32Matrix,
    shares: F64,
    points: F64,
    weights: F64,
    path: I64Matrix,
    factors: F64Matrix,
    products: F64Matrix,
    below: F64Matrix,
    last_steps: I64,
    row: F32,
    found: F64Matrix,
) -> None:
    """At each point, `products` has the path's product so far, and `below` the sum over the leaves
    under a step of their products times their values."""
    rows, count = (dense, dense_features, starts, features, entries), len(points)
    for number in range(len(found)):
        load(rows, number, row)
        for tree in range(len(roots)):
            step, path[0, _NODE], path[0, _NEXT_SIDE] = 0, roots[tree], 0
            while step >= 0:
                node = path[step, _NODE]
                is_leaf = nodes[node, LEFT] == node
                if path[step, _NEXT_SIDE] == 0:
                    for output in range(values.shape[1]):
                        value = values[node, output] if is_leaf else 0.0
                        for at in range(count):
                            below[step, output * count + at] = value * products[step, at]
                if not is_leaf and path[step, _NEXT_SIDE] < 2:
                    child = nodes[node, LEFT] + path[step, _NEXT_SIDE]
                    feature = nodes[node, PLACE] // 2
                    path[step, _NEXT_SIDE] = path[step, _NEXT_SIDE] + 1
                    earlier = last_steps[feature]
                    step = step + 1
                    path[step, _NODE], path[step, _NEXT_SIDE] = child, 0
                    path[step, _FEATURE] = feature
                    path[step, _EARLIER] = earlier
                    last_steps[feature] = step
                    follows = child_of(nodes, node, row, sets, True) == child
                    factors[step, _FOLLOWS] = factors[earlier, _FOLLOWS] if follows else 0.0
                    factors[step, _SHARE] = factors[earlier, _SHARE] * shares[child]
                    for at in range(count):
                        ratio = _factor(factors, step, points[at]) / max(
                            _factor(factors, earlier, points[at]), 1e-300
                        )
                        products[step, at] = products[step - 1, at] * ratio
                    continue
                if step:
                    feature, earlier = path[step, _FEATURE], path[step, _EARLIER]
                    for at in range(count):
                        slope = weights[at] * (
                            _slope(factors, step, points[at]) - _slope(factors, earlier, points[at])
                        )
                        for output in range(values.shape[1]):
                            own = below[step, output * count + at]
                            found[
                                number, (tree_outputs[tree] + output) * len(last_steps) + feature
                            ] += own * slope
                            below[step - 1, output * count + at] += own
                    last_steps[feature] = earlier
                step -= 1
        unload(rows, number, row)
