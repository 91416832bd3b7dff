"""Sends rows down trees, several at a time so that the CPU overlaps their steps.

Rows are first laid out over the features in use. Each feature has two places: in the first a
missing value stays NaN and so goes left, and in the second it is infinite and so goes right.
"""

import math
from typing import Any

import numpy as np

from aangel.algos.trees.ensemble import Ensemble
from aangel.algos.trees.features import Features
from aangel.base.arrays import F32, I32, I64, U32, U64, Array, F32Matrix, F64Matrix, I32Matrix
from aangel.base.kernel import helper, kernel
from aangel.base.keymap import KeyMap
from aangel.data.matrix import narrowed
from aangel.data.rows import Rows

PLACE, THRESHOLD, LEFT, SET = range(4)
"""A node's fields. A leaf is its own left child. `SET` is where its categories are, or 0."""
_LARGEST = float(np.finfo(np.float32).max)
_BLOCK_CELLS, _CELLS_PER_NODE, _GROUP = 1 << 14, 16, 16


class Predictor:
    def __init__(self, trees: Ensemble, features: Features) -> None:
        self.trees, self._features = trees, features
        self._used, self._categories = KeyMap(len(trees.ids)), KeyMap(len(trees.categories))
        self._used.add(trees.ids)
        is_leaf, counts = trees.lefts == 0, trees.category_counts
        self.nodes = nodes = np.zeros((len(is_leaf), 4), np.int32)
        goes_right = ~is_leaf & (trees.missing_left == 0)
        nodes[:, PLACE] = 2 * trees.features + goes_right
        nodes[:, LEFT] = np.where(is_leaf, np.arange(len(is_leaf), dtype=np.int32), trees.lefts)
        nodes.view(np.float32)[:, THRESHOLD] = np.where(
            is_leaf, np.inf, trees.thresholds.clip(-np.inf, _LARGEST)
        )
        self.sets = np.zeros(1, np.int64)
        """For each set: a mask of its members modulo 64, their count, and the members."""
        if len(trees.categories):
            self._pack_sets(np.flatnonzero(counts))
        self.width = 2 * len(trees.ids) + 2
        self._dense: tuple[int, U32] = (0, np.empty(0, np.uint32))

    def laid_out(self, rows: Rows) -> tuple[Array, ...]:
        """The arguments of `load`."""
        rows = self._features.numbered(rows, self._category_numbers)
        if (dense := self._dense)[0] != rows.dense.shape[1]:
            keys = self._features.dense_keys(rows.dense.shape[1])
            dense = self._dense = (len(keys), self._used.find(keys))
        own = slice(rows.starts[0], rows.starts[-1])
        entries = (
            rows.starts - own.start,
            self._used.find(rows.ids[own]),
            narrowed(rows.values[own], False),
        )
        return (np.ascontiguousarray(narrowed(rows.dense, False)), dense[1], *entries)

    def add(self, rows: Rows, scores: Array) -> None:
        """Add to each row's `scores` the values of its leaves."""
        self.add_laid_out(self.laid_out(rows), scores, slice(None))

    def add_laid_out(self, rows: tuple[Array, ...], scores: Array, trees: slice) -> None:
        # Large trees are worth keeping in the cache for more rows than would stay there themselves.
        cells = max(
            _BLOCK_CELLS, min(_CELLS_PER_NODE * len(self.nodes) // len(self.trees.roots), 1 << 21)
        )
        height = min(len(scores), max(_GROUP, cells // self.width))
        block, at = np.zeros((max(1, height), self.width), np.float32), np.empty(_GROUP, np.int32)
        chosen = (self.trees.roots[trees], self.trees.tree_outputs[trees], self.trees.values)
        arguments: Any = (*rows, self.nodes, self.sets, *chosen, block, at, scores)
        _add_values(*arguments)

    def _category_numbers(self, keys: U64) -> Array:
        return self._categories.find(keys) + np.uint32(1)  # An absent one wraps round to 0.

    def _pack_sets(self, nodes: Array) -> None:
        counts = self.trees.category_counts[nodes].astype(np.int64)
        members = self._categories.add(self.trees.categories).astype(np.int64) + 1
        firsts = counts.cumsum() - counts
        masks = np.bitwise_or.reduceat(1 << (members & 63), firsts)
        heads = np.stack([masks, counts], axis=1).ravel()
        self.sets = np.append(0, np.insert(members, firsts.repeat(2), heads))
        self.nodes[nodes, SET] = 1 + firsts + 2 * np.arange(len(nodes))


@helper
def _put(row: F32, feature: Any, value: Any) -> None:
    # The last pair is a dump.
    place = np.uint64(2 * min(int(np.int64(feature)), len(row) // 2 - 1))
    value = np.float32(_LARGEST) if value > _LARGEST else value
    row[place] = value
    row[place + np.uint64(1)] = np.float32(math.inf) if math.isnan(value) else value


@helper
def load(rows: tuple[F32Matrix, U32, I64, U32, F32], number: int, row: F32) -> None:
    dense, dense_features, starts, features, values = rows
    for slot in range(len(dense_features)):
        _put(row, dense_features[slot], dense[number, slot])
    for entry in range(starts[number], starts[number + 1]):
        if features[entry] < len(row) // 2 - 1:
            value = values[entry] if len(values) else np.float32(1)
            _put(row, features[entry], row[2 * features[entry]] + value)


@helper
def unload(rows: tuple[F32Matrix, U32, I64, U32, F32], number: int, row: F32) -> None:
    for entry in range(rows[2][number], rows[2][number + 1]):
        _put(row, rows[3][entry], np.float32(0))


@helper
def _is_member(sets: I64, at: Any, member: int) -> bool:
    found = False
    if sets[at] >> (member & 63) & 1:
        for place in range(sets[at + 1]):
            found |= sets[at + 2 + place] == member
    return found


@helper
def child_of(nodes: I32Matrix, node: Any, row: F32, sets: I64, has_sets: bool) -> Any:
    value = row[np.uint32(nodes[node, PLACE])]
    if has_sets and nodes[node, SET]:
        return nodes[node, LEFT] + np.int32(not _is_member(sets, nodes[node, SET], int(value)))
    return nodes[node, LEFT] + np.int32(value > np.int32(nodes[node, THRESHOLD]).view(np.float32))


@helper
def _descend(
    nodes: I32Matrix, sets: I64, has_sets: bool, block: F32Matrix, count: int, at: I32
) -> None:
    moved = True
    while moved:
        moved = False
        for row in range(count):
            node = np.uint32(at[row])
            at[row] = child_of(nodes, node, block[row], sets, has_sets)
            moved |= np.uint32(at[row]) != node


@kernel
def _add_values(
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
    block: F32Matrix,
    at: I32,
    scores: F64Matrix,
) -> None:
    rows = (dense, dense_features, starts, features, entries)
    for turn in range((len(scores) + len(block) - 1) // len(block)):
        first = turn * len(block)
        height = min(len(block), len(scores) - first)
        for row in range(height):
            load(rows, first + row, block[row])
        for tree in range(len(roots)):
            for group in range(0, height, _GROUP):
                count = min(_GROUP, height - group)
                for row in range(_GROUP):
                    at[row] = roots[tree]
                if count == _GROUP and len(sets) == 1:
                    _descend(nodes, sets, False, block[group:], _GROUP, at)
                else:
                    _descend(nodes, sets, True, block[group:], count, at)
                for output in range(values.shape[1]):
                    for row in range(count):
                        own = np.uint64(tree_outputs[tree] + output)
                        scores[np.uint64(first + group + row), own] += values[
                            np.uint32(at[row]), output
                        ]
        for row in range(height):
            unload(rows, first + row, block[row])
