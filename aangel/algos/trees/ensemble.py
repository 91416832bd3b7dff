"""Trees as a model stores them: the nodes of all trees in flat arrays."""

from collections.abc import Sequence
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
