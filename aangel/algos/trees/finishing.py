"""From a grower's nodes, which speak of bins, to trees that speak of values."""

import numpy as np

from aangel.algos.trees.bins import Bins
from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.nodes import LEFT, TREE
from aangel.algos.trees.splits import BIN, CATEGORIES, FEATURE, LEFT_SUM, MISSING_LEFT
from aangel.base.arrays import Array


def finished(grower: Grower, bins: Bins, tree_outputs: Array) -> tuple[Ensemble, Array]:
    """The trees, and where among their nodes the rows of each of the grower's nodes end up."""
    nodes, is_split, ends = grower.final_nodes()
    splits, inner = grower.splits[nodes[is_split]], np.flatnonzero(is_split)
    used, places = np.unique(splits[:, FEATURE], return_inverse=True)
    whole = np.zeros((4, len(nodes)), np.int32)
    lefts = ends[grower.nodes[nodes[is_split], LEFT]]
    whole[:, inner] = lefts, places, splits[:, MISSING_LEFT], splits[:, CATEGORIES]
    thresholds, gains = np.zeros((2, len(nodes)), np.float32)
    thresholds[inner] = bins.thresholds(splits[:, FEATURE], splits[:, BIN])
    gains[inner] = grower.gains(nodes[is_split]).clip(max=np.finfo(np.float32).max)
    sets, categories = splits[:, LEFT_SUM + grower.width :], np.empty(0, np.uint64)
    if splits[:, CATEGORIES].any():
        owners, members = np.nonzero(np.arange(sets.shape[1]) < splits[:, [CATEGORIES]])
        categories = bins.category_keys(splits[owners, FEATURE], sets[owners, members])
    covers = grower.weights(nodes) * grower.terms.units[grower.nodes[nodes, TREE], 1]
    ensemble = Ensemble(
        ids=bins.keys[used],
        roots=np.arange(len(tree_outputs), dtype=np.int32),
        tree_outputs=tree_outputs.astype(np.int32),
        lefts=whole[0],
        features=whole[1],
        thresholds=thresholds,
        missing_left=whole[2],
        category_counts=whole[3],
        categories=categories,
        values=grower.values(nodes).astype(np.float32),
        covers=covers.astype(np.float32),
        gains=gains,
    )
    return ensemble, ends
