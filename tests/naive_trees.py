"""Trees done the slow and obvious way, to compare with."""

import itertools
import math

import numpy as np


def best_gain(x, score, allowed=lambda side: side.any()):
    """The largest gain of any threshold, with the missing values on either side."""
    everything, best = np.ones(len(x), bool), 0.0
    for column in x.T:
        missing = np.isnan(column)
        for value, missing_left in itertools.product(np.unique(column[~missing]), (False, True)):
            left = (column <= value) | (missing & missing_left)
            if allowed(left) and allowed(~left):
                best = max(best, score(left) + score(~left) - score(everything))
    return best


def goes_left(trees, node, x):
    values = x[..., int(trees.ids[trees.features[node]])]
    return (
        np.where(np.isnan(values), trees.missing_left[node], values <= trees.thresholds[node]) > 0
    )


def rows_by_node(trees, tree, x):
    """Each node of a tree, its depth, and the rows that reach it."""
    pending = [(int(trees.roots[tree]), 0, np.arange(len(x)))]
    while pending:
        yield (last := pending.pop())
        node, depth, rows = last
        if child := int(trees.lefts[node]):
            left = goes_left(trees, node, x[rows])
            pending += [(child, depth + 1, rows[left]), (child + 1, depth + 1, rows[~left])]


def expected_value(trees, node, row, known):
    """Splits on features that are not `known` go both ways, by their covers."""
    if not (child := trees.lefts[node]):
        return trees.values[node].astype(float)
    if int(trees.ids[trees.features[node]]) in known:
        return expected_value(trees, child + (not goes_left(trees, node, row)), row, known)
    sides = [expected_value(trees, child + side, row, known) for side in (0, 1)]
    return np.average(sides, axis=0, weights=trees.covers[child : child + 2])


def shapley_values(trees, row):
    """Of the sum of all trees, by feature and output."""
    count = len(row)
    subsets = [
        each for size in range(count + 1) for each in itertools.combinations(range(count), size)
    ]
    worth = {
        frozenset(known): sum(expected_value(trees, root, row, known) for root in trees.roots)
        for known in subsets
    }
    return np.array(
        [
            sum(
                (worth[known | {feature}] - worth[known]) / count / math.comb(count - 1, len(known))
                for known in worth
                if feature not in known
            )
            for feature in range(count)
        ]
    )
