"""Trees as a model stores them: the nodes of all trees in flat arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import F32, I32, U64, Array


class Ensemble(NamedTuple):
    ids: U64
    """The keys of the features that splits use, ascending."""
    roots: I32
    tree_outputs: I32
    """The first output that each tree adds its leaf's values to."""
    lefts: I32
    """Each node's left child, which the right one follows; 0 in a leaf."""
    features: I32
    """A place in `ids`."""
    thresholds: F32
    """A value goes left if it is at most this."""
    missing_left: I32
    category_counts: I32
    """Where this is not 0, a row goes left if it has one of so many categories."""
    categories: U64
    """Those of each such node in turn."""
    values: Array
    covers: F32
    """The weight of the training rows that reached each node."""
    gains: F32


def joined(parts: Sequence[Ensemble]) -> Ensemble:
    if len(parts) == 1:
        return parts[0]
    ids, first, shifted = np.unique(np.concatenate([part.ids for part in parts])), 0, []
    for part in parts:
        places = np.append(ids.searchsorted(part.ids), 0).astype(np.int32)
        is_split = part.lefts > 0
        lefts, features = (part.lefts + first) * is_split, places.take(part.features) * is_split
        shifted.append(part._replace(roots=part.roots + first, lefts=lefts, features=features))
        first += len(lefts)
    return Ensemble(*map(np.concatenate, zip(*shifted, strict=True)))._replace(ids=ids)


def in_place_order(lanes: Iterable[Iterable[tuple[int, Sequence[Array]]]]) -> list[Ensemble]:
    """Each lane has some parts of a model, with their places."""
    parts = dict(pair for lane in lanes for pair in lane)
    return [Ensemble(*parts[place]) for place in sorted(parts)]


def tree_by_tree(trees: Ensemble) -> Ensemble:
    """With each tree's nodes together. Those of trees that grew in one batch are interleaved."""
    owners, level = np.full(len(trees.lefts), len(trees.roots)), trees.roots
    owners[level] = np.arange(len(level))
    while len(level := level[trees.lefts[level] > 0]):
        children = np.append(trees.lefts[level], trees.lefts[level] + 1)
        owners[children], level = np.tile(owners[level], 2), children
    order = owners.argsort(kind="stable")[: np.count_nonzero(owners < len(trees.roots))]
    places = np.zeros(len(owners), np.int32)
    places[order] = np.arange(len(order))
    counts, ends = trees.category_counts[order], trees.category_counts.cumsum()[order]
    categories = trees.categories[np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)]
    by_node = ("features", "thresholds", "missing_left", "values", "covers", "gains")
    return trees._replace(
        roots=places[trees.roots],
        lefts=places[trees.lefts[order]] * (trees.lefts[order] > 0),
        category_counts=counts,
        categories=categories,
        **{name: getattr(trees, name)[order] for name in by_node},
    )
