"""The table of a grower's nodes, and the steps that change it."""

from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.chance import draw_features
from aangel.algos.trees.gain import weight_of
from aangel.algos.trees.splits import LEFT_SUM, RANK
from aangel.base.arrays import I64, U32, F64Matrix, I64Matrix
from aangel.base.hashing import random_word
from aangel.base.kernel import helper, kernel

TREE, PARENT, DEPTH, SEED, TRIED, TO_TRY, LEFT = range(7)
"""A node has tried `TRIED` features of its own shuffle, and goes on to `TO_TRY`. Its right child
follows `LEFT`, which is 0 in a leaf."""
NODE, FIRST, STOP = range(1, 4)
"""A job is a `TREE`, a node of it, and the span of a list that has the features which it tries."""


@helper
def _can_split(
    node: Any, nodes: I64Matrix, sums: I64Matrix, rules: F64Matrix, max_depth: int
) -> Any:
    own, width = rules[nodes[node, TREE]], sums.shape[1]
    count_bits = int(own[gain.COUNT_BITS])
    weight = weight_of(sums[node, width - 1], width, count_bits)
    can = nodes[node, DEPTH] < max_depth and weight >= 2 * own[gain.LEAST_WEIGHT]
    if width > 1:
        can &= sums[node, width - 1] & (1 << count_bits) - 1 >= 2 * own[gain.LEAST_ROWS]
    for word in range(width - 1 if width > 2 else 0):
        can &= sums[node, word] < weight
    return can


@kernel
def open_nodes(
    first: int,
    stop: int,
    nodes: I64Matrix,
    sums: I64Matrix,
    rules: F64Matrix,
    max_depth: int,
    opened: I64,
) -> int:
    """List those from `first` to `stop` that are large and mixed enough to split."""
    count = 0
    for node in range(first, stop):
        opened[count] = node
        count += _can_split(node, nodes, sums, rules, max_depth)
    return count


@kernel
def note_splits(
    searched: I64, found: I64Matrix, features: int, nodes: I64Matrix, splits: I64Matrix, again: I64
) -> int:
    """A node that found no split in its draw tries as many features again. Lists those."""
    count = 0
    for at in range(len(searched)):
        node = searched[at]
        for field in range(found.shape[1]):
            splits[node, field] = found[at, field]
        if not found[at, RANK] and nodes[node, TO_TRY] < features:
            nodes[node, TRIED], nodes[node, TO_TRY] = (
                nodes[node, TO_TRY],
                min(2 * nodes[node, TO_TRY], features),
            )
            again[count], count = node, count + 1
    return count


@kernel
def add_children(
    parents: I64, first: int, per_node: int, nodes: I64Matrix, sums: I64Matrix, splits: I64Matrix
) -> None:
    for at in range(len(parents)):
        parent, left = parents[at], first + 2 * at
        nodes[parent, LEFT] = left
        for side in range(2):
            own = nodes[left + side]
            own[TREE] = nodes[parent, TREE]
            own[PARENT] = parent
            own[DEPTH] = nodes[parent, DEPTH] + 1
            own[SEED] = np.int64(random_word(~nodes[parent, SEED], side))
            own[TRIED] = 0
            own[TO_TRY] = per_node
            own[LEFT] = splits[left + side, RANK] = 0
        for word in range(sums.shape[1]):
            sums[left, word] = splits[parent, LEFT_SUM + word]
            sums[left + 1, word] = sums[parent, word] - sums[left, word]


@kernel
def list_jobs(
    wanted: I64, nodes: I64Matrix, spans: I64Matrix, by_node: bool, jobs: I64Matrix
) -> None:
    """`spans` has one for each tree, or for each wanted node."""
    for at in range(len(wanted)):
        job, tree = jobs[at], nodes[wanted[at], TREE]
        span = spans[at if by_node else tree]
        job[TREE], job[NODE], job[FIRST], job[STOP] = tree, wanted[at], span[0], span[1]


@kernel
def most_to_try(wanted: I64, nodes: I64Matrix) -> int:
    most = 0
    for node in wanted:
        most = max(most, nodes[node, TO_TRY])
    return most


@kernel
def draw_lists(wanted: I64, nodes: I64Matrix, pool: U32, drawn: U32, spans: I64Matrix) -> int:
    """The features that each has yet to try. Returns how many they are in all."""
    count = 0
    for at in range(len(wanted)):
        node = nodes[wanted[at]]
        draw_features(node[SEED], node[TRIED], node[TO_TRY], pool, drawn[count:])
        spans[at, 0] = count
        spans[at, 1] = count = count + node[TO_TRY] - node[TRIED]
    return count
