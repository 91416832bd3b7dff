"""Grows several trees at once from the splits that a search finds. It never sees a row."""

from typing import NamedTuple

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.gain import weight_of
from aangel.algos.trees.nodes import (
    DEPTH,
    LEFT,
    PARENT,
    SEED,
    STOP,
    TO_TRY,
    TREE,
    add_children,
    draw_lists,
    list_jobs,
    most_to_try,
    note_splits,
    open_nodes,
)
from aangel.algos.trees.splits import LEFT_SUM, MOST_CATEGORIES, RANK
from aangel.algos.trees.terms import Terms
from aangel.base.arrays import I64, U32, Array, grown

_NO_LIMIT = 1 << 62


class Shape(NamedTuple):
    features: int
    has_categories: bool
    max_depth: int | None
    max_leaves: int | None
    per_tree: int
    per_node: int
    """How many features each draws. At most one of the two is below `features`."""


class Lists(NamedTuple):
    """The features that some nodes try. Several jobs may share a span."""

    jobs: Array
    features: U32


class Grower:
    """One set of trees after another, in the same memory."""

    def __init__(self, shape: Shape, width: int) -> None:
        self.shape, self.width = shape, width
        self.draws_by_node = shape.per_node < shape.features
        self._pool = np.arange(shape.features, dtype=np.uint32)
        fields = LEFT_SUM + width + MOST_CATEGORIES * shape.has_categories
        self.nodes, self.sums, self.splits = (
            np.zeros((0, each), np.int64) for each in (LEFT + 1, width, fields)
        )
        self._priorities = np.zeros(0)

    def begin(self, terms: Terms, seeds: I64) -> None:
        shape, self.terms, self.count = self.shape, terms, len(seeds)
        self.count_bits, roots = int(terms.rules[0, gain.COUNT_BITS]), slice(len(seeds))
        self._make_room()
        self.nodes[roots] = self.splits[roots] = 0
        self.nodes[roots, TREE] = self.nodes[roots, PARENT] = np.arange(self.count)
        self.nodes[roots, SEED] = seeds
        self.sums[roots], self._priorities[roots] = terms.totals, np.inf
        self._by_tree = (self._pool, np.array([(0, shape.features)] * self.count))
        if shape.per_tree < shape.features:
            self.nodes[roots, TO_TRY] = shape.per_tree
            self._by_tree = self._drawn(np.arange(self.count))
        self.nodes[roots, TO_TRY] = shape.per_node
        self.open = self._opened(0, self.count if shape.features else 0)
        """The nodes whose best split is wanted next."""

    def weights(self, nodes: Array) -> Array:
        return np.asarray(weight_of(self.sums[nodes, -1], self.width, self.count_bits))

    def longest_list(self) -> int:
        """Of the features that an open node tries."""
        return most_to_try(self.open, self.nodes)

    def lists(self, nodes: Array) -> Lists:
        (features, spans), jobs = self._by_tree, np.empty((len(nodes), STOP + 1), np.int64)
        if self.draws_by_node:
            features, spans = self._drawn(nodes)
        list_jobs(nodes, self.nodes, spans, self.draws_by_node, jobs)
        return Lists(jobs, features)

    def accept(self, found: Array) -> Array:
        """Take the best split of each open node. Returns the nodes that now get children."""
        again, has_split = np.empty_like(self.open), found[:, RANK] > 0
        count = note_splits(self.open, found, self.shape.features, self.nodes, self.splits, again)
        again = again[:count]
        parents = self.open[has_split]
        if self.shape.max_leaves:
            inherited = self._priorities[self.nodes[parents, PARENT]]
            self._priorities[parents] = np.minimum(
                inherited, found[has_split, RANK].view(np.float64)
            )
            parents = np.flatnonzero(
                self._within_leaf_limit() & (self.nodes[: self.count, LEFT] == 0)
            )
        first, self.count = self.count, self.count + 2 * len(parents)
        self._make_room()
        add_children(parents, first, self.shape.per_node, self.nodes, self.sums, self.splits)
        children = self._opened(first, self.count)
        self.open = np.concatenate([again, children]) if len(again) else children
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

    def _drawn(self, nodes: I64) -> tuple[U32, Array]:
        drawn = np.empty(len(nodes) * most_to_try(nodes, self.nodes), np.uint32)
        spans = np.empty((len(nodes), 2), np.int64)
        return drawn[: draw_lists(nodes, self.nodes, self._pool, drawn, spans)], spans

    def _within_leaf_limit(self) -> Array:
        """Growing by the best gain first makes those splits whose weakest ancestor is strongest."""
        found = np.flatnonzero(self.splits[: self.count, RANK])
        trees = self.nodes[found, TREE]
        order = np.lexsort((-self._priorities[found], trees))  # Among equals, parents come first.
        places = np.arange(len(found)) - trees[order].searchsorted(trees[order])
        within = np.zeros(self.count, bool)
        within[found[order[places + 1 < (self.shape.max_leaves or 0)]]] = True
        return within

    def _make_room(self) -> None:
        if self.count > len(self.nodes):
            tables = (self.nodes, self.sums, self.splits, self._priorities)
            self.nodes, self.sums, self.splits, self._priorities = (
                grown(each, self.count) for each in tables
            )

    def _opened(self, first: int, stop: int) -> I64:
        opened, depth = np.empty(stop - first, np.int64), self.shape.max_depth or _NO_LIMIT
        count = open_nodes(first, stop, self.nodes, self.sums, self.terms.rules, depth, opened)
        return opened[:count]
