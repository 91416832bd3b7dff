"""Grows several trees at once from the splits that a search finds. It never sees a row."""

from typing import NamedTuple

import numpy as np

from aangel.algos.trees import chance, gain
from aangel.algos.trees.gain import output_of, weight_of
from aangel.algos.trees.splits import GAIN, LEFT_SUM, MOST_CATEGORIES, RANK
from aangel.algos.trees.terms import Terms
from aangel.base.arrays import I64, U32, Array, grown

TREE, PARENT, DEPTH, SEED, TRIED, LEFT = range(6)
"""A node's fields. `TRIED` counts the features that it has drawn. Its right child follows `LEFT`,
which is 0 in a leaf."""


class Shape(NamedTuple):
    features: int
    has_categories: bool
    max_depth: int | None
    max_leaves: int | None
    per_tree: int
    per_node: int
    """How many features each draws. At most one of the two is below `features`."""


class Lists(NamedTuple):
    """The features that some nodes try. Several may share a span."""

    features: U32
    spans: Array


class Grower:
    def __init__(self, shape: Shape, terms: Terms, seeds: I64, pool: U32) -> None:
        """`pool` has the numbers of all features, for this grower alone while it works."""
        self.shape, self.terms, self._pool = shape, terms, pool
        self.count, self.width = len(seeds), terms.totals.shape[1]
        self.nodes = np.zeros((self.count, LEFT + 1), np.int64)
        self.nodes[:, TREE] = self.nodes[:, PARENT] = np.arange(self.count)
        self.nodes[:, SEED], self.sums = seeds, terms.totals.copy()
        fields = LEFT_SUM + self.width + MOST_CATEGORIES * shape.has_categories
        self.splits = np.zeros((self.count, fields), np.int64)
        self._count_bits = int(terms.rules[0, gain.COUNT_BITS])
        self._priorities = np.full(self.count, np.inf)
        self._by_tree = Lists(pool, np.tile([0, len(pool)], (self.count, 1)))
        if shape.per_tree < shape.features:
            self._by_tree = self._drawn(
                chance.derived(seeds, 2), np.zeros_like(seeds), shape.per_tree
            )
        self.open = self._splittable(np.arange(self.count if shape.features else 0))
        """The nodes whose best split is wanted next."""

    @property
    def draws_by_node(self) -> bool:
        return self.shape.per_node < self.shape.features

    def weights(self, nodes: Array) -> Array:
        return np.asarray(weight_of(self.sums[nodes, -1], self.width, self._count_bits))

    def list_lengths(self, nodes: Array) -> Array:
        """A node that finds no split in its draw tries as many features again."""
        tried = self.nodes[nodes, TRIED]
        return np.asarray(
            np.minimum(np.maximum(tried, self.shape.per_node), self.shape.features - tried)
        )

    def lists(self, nodes: Array) -> Lists:
        if not self.draws_by_node:
            return Lists(self._by_tree.features, self._by_tree.spans[self.nodes[nodes, TREE]])
        return self._drawn(
            self.nodes[nodes, SEED], self.nodes[nodes, TRIED], self.list_lengths(nodes)
        )

    def accept(self, found: Array) -> Array:
        """Take the best split of each open node. Returns the nodes that now get children."""
        nodes, has_split = self.open, found[:, RANK] > 0
        self.splits[nodes], again = found, nodes[:0]
        if self.draws_by_node:
            again = nodes[~has_split]
            self.nodes[again, TRIED] += self.list_lengths(again)
            again = again[self.nodes[again, TRIED] < self.shape.features]
        parents = nodes[has_split]
        if self.shape.max_leaves:
            inherited = self._priorities[self.nodes[parents, PARENT]]
            self._priorities[parents] = np.minimum(
                inherited, found[has_split, RANK].view(np.float64)
            )
            parents = np.flatnonzero(
                self._within_leaf_limit() & (self.nodes[: self.count, LEFT] == 0)
            )
        self.open = np.concatenate([again, self._splittable(self._add_children(parents))])
        return parents

    def final_nodes(self) -> tuple[Array, Array, Array]:
        """The nodes that stay, which of those split, and where among them each node's rows end."""
        nodes, everything = self.nodes[: self.count], np.arange(self.count)
        if not self.shape.max_leaves:
            return everything, nodes[:, LEFT] > 0, everything
        splits = self._within_leaf_limit()
        stays = splits[nodes[:, PARENT]] | (nodes[:, DEPTH] == 0)
        ends = everything
        while not stays[ends].all():
            ends = np.where(stays[ends], ends, nodes[ends, PARENT])
        return everything[stays], splits[stays], (stays.cumsum() - 1)[ends]

    def values(self, nodes: Array) -> Array:
        """A row for each node: Newton's step, or the weighted mean of its outputs."""
        trees = self.nodes[nodes, TREE]
        rules, (output_units, weight_units) = self.terms.rules[trees], self.terms.units[trees].T
        outputs = output_of(self.sums[nodes, : max(1, self.width - 1)], self.width)
        shrunk = outputs - outputs.clip(-rules[:, [gain.L1]], rules[:, [gain.L1]])
        divisors = (
            np.maximum(self.weights(nodes) + rules[:, gain.L2], 1) * weight_units / output_units
        )
        return np.asarray(shrunk / divisors[:, None])

    def gains(self, nodes: Array) -> Array:
        output_units, weight_units = self.terms.units[self.nodes[nodes, TREE]].T
        return np.asarray(
            self.splits[nodes, GAIN].view(np.float64) * output_units**2 / weight_units
        )

    def _drawn(self, seeds: I64, firsts: I64, lengths: Array | int) -> Lists:
        stops = firsts + lengths
        ends = (stops - firsts).cumsum()
        drawn = np.empty(ends[-1], np.uint32)
        chance.draw_features(seeds, firsts, stops, self._pool, drawn)
        return Lists(drawn, np.stack([ends - (stops - firsts), ends], axis=1))

    def _within_leaf_limit(self) -> Array:
        """Growing by the best gain first makes those splits whose weakest ancestor is strongest."""
        found = np.flatnonzero(self.splits[: self.count, RANK])
        trees = self.nodes[found, TREE]
        order = np.lexsort((-self._priorities[found], trees))  # Among equals, parents come first.
        places = np.arange(len(found)) - trees[order].searchsorted(trees[order])
        within = np.zeros(self.count, bool)
        within[found[order[places + 1 < (self.shape.max_leaves or 0)]]] = True
        return within

    def _add_children(self, parents: Array) -> Array:
        first, self.count = self.count, self.count + 2 * len(parents)
        if self.count > len(self.nodes):
            self.nodes, self.sums, self.splits, self._priorities = (
                grown(each, max(self.count, 256))
                for each in (self.nodes, self.sums, self.splits, self._priorities)
            )
        children, both = np.arange(first, self.count), parents.repeat(2)
        fields = self.nodes[first : self.count]
        fields[:] = self.nodes[both]
        fields[:, PARENT], fields[:, TRIED] = both, 0
        fields[:, DEPTH] += 1
        if self.draws_by_node:
            fields[:, SEED] = chance.derived(fields[:, SEED], (children - first) % 2)
        self.nodes[parents, LEFT] = children[::2]
        lefts = self.sums[first : self.count : 2] = self.splits[
            parents, LEFT_SUM : LEFT_SUM + self.width
        ]
        self.sums[first + 1 : self.count : 2] = self.sums[parents] - lefts
        return children

    def _splittable(self, nodes: Array) -> Array:
        weights, rules = self.weights(nodes), self.terms.rules
        can = weights >= 2 * rules[self.nodes[nodes, TREE], gain.LEAST_WEIGHT]
        if self.shape.max_depth:
            can &= self.nodes[nodes, DEPTH] < self.shape.max_depth
        if self.width > 1:
            can &= self.sums[nodes, -1] % (1 << self._count_bits) >= 2 * rules[0, gain.LEAST_ROWS]
        if self.width > 2:
            can &= self.sums[nodes, :-1].max(axis=1) < weights
        return np.asarray(nodes[can])
