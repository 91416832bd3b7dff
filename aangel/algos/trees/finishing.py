"""From a grower's nodes, which speak of bins, to trees that speak of values."""

import math
from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.bins import Bins
from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.gain import output_of, weight_of
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.nodes import LEFT, TREE
from aangel.algos.trees.splits import (
    BIN,
    CATEGORIES,
    FEATURE,
    GAIN,
    LEFT_SUM,
    MISSING_LEFT,
    as_float,
)
from aangel.base.arrays import F32, I32, I64, Array, F32Matrix, F64Matrix, I64Matrix
from aangel.base.kernel import kernel

_LARGEST_GAIN = float(np.finfo(np.float32).max)


def finished(grower: Grower, bins: Bins, tree_outputs: Array) -> tuple[Ensemble, Array]:
    """The trees, and where among their nodes the rows of each of the grower's nodes end up."""
    stay, is_split, ends = grower.final_nodes()
    count, inner, terms = len(stay), np.flatnonzero(is_split), grower.terms
    values = np.empty((count, max(1, grower.width - 1)), np.float32)
    covers, (thresholds, gains) = np.empty(count, np.float32), np.zeros((2, count), np.float32)
    lefts, features, missing_left, category_counts = fields = np.zeros((4, count), np.int32)
    _weigh_nodes(stay, grower.nodes, grower.sums, terms.rules, terms.units, values, covers)
    table: Any = (stay, ends, grower.nodes, grower.splits, terms.units)
    room: Any = (bins.edge_starts, bins.edges, *fields, thresholds, gains)
    _describe_splits(inner, *table, *room)
    used = np.unique(chosen := features[inner])
    features[inner] = used.searchsorted(chosen)
    categories = np.empty(0, np.uint64)
    if len(by_sets := np.flatnonzero(category_counts != 0)):
        splits = grower.splits[stay[by_sets]]
        sets = splits[:, LEFT_SUM + grower.width :]
        owners, members = np.nonzero(np.arange(sets.shape[1]) < splits[:, CATEGORIES, None])
        categories = bins.category_keys(splits[owners, FEATURE], sets[owners, members])
    ensemble = Ensemble(
        ids=bins.keys[used],
        roots=np.arange(len(tree_outputs), dtype=np.int32),
        tree_outputs=tree_outputs.astype(np.int32),
        lefts=lefts,
        features=features,
        thresholds=thresholds,
        missing_left=missing_left,
        category_counts=category_counts,
        categories=categories,
        values=values,
        covers=covers,
        gains=gains,
    )
    return ensemble, ends


@kernel
def _weigh_nodes(
    stay: I64,
    nodes: I64Matrix,
    sums: I64Matrix,
    rules: F64Matrix,
    units: F64Matrix,
    values: F32Matrix,
    covers: F32,
) -> None:
    """A node's value is Newton's step, or the weighted mean of its outputs."""
    width = sums.shape[1]
    for at in range(len(stay)):
        total, tree = sums[stay[at]], nodes[stay[at], TREE]
        l1, output_unit, weight_unit = rules[tree, gain.L1], units[tree, 0], units[tree, 1]
        weight = weight_of(total[width - 1], width, int(rules[tree, gain.COUNT_BITS]))
        divisor = max(weight + rules[tree, gain.L2], 1.0) * weight_unit / output_unit
        covers[at] = weight * weight_unit
        for word in range(values.shape[1]):
            output = float(output_of(total[word], width))
            values[at, word] = (output - min(max(output, -l1), l1)) / divisor


@kernel
def _describe_splits(
    inner: I64,
    stay: I64,
    ends: I64,
    nodes: I64Matrix,
    splits: I64Matrix,
    units: F64Matrix,
    edge_starts: I64,
    edges: F32,
    lefts: I32,
    features: I32,
    missing_left: I32,
    category_counts: I32,
    thresholds: F32,
    gains: F32,
) -> None:
    """A split by categories has no edge, and nor has one with only missing values on its right."""
    for at in inner:
        node, split = nodes[stay[at]], splits[stay[at]]
        lefts[at], features[at] = ends[node[LEFT]], split[FEATURE]
        missing_left[at], category_counts[at] = split[MISSING_LEFT], split[CATEGORIES]
        edge = edge_starts[split[FEATURE]] + split[BIN]
        has_edge = split[BIN] >= 0 and edge < edge_starts[split[FEATURE] + 1]
        thresholds[at] = edges[edge] if has_edge else math.inf
        unit = units[node[TREE], 0] ** 2 / units[node[TREE], 1]
        gains[at] = min(as_float(split[GAIN]) * unit, _LARGEST_GAIN)
