"""Sums over rows, and the one formula for what a split gains.

Sums are integers, so they come out the same in any order and on any number of lanes. A sum has
`width` words: one for each output, and then one with the rows' weight above their count. Boosting
mostly does with a single word, which has the output above the weight, and no count.

For boosting the output is the negative gradient, and the weight is the second derivative. For a
forest the outputs are each class's weight, or the weighted label. Then Σ output² / weight gives
Newton's step, Gini impurity and variance alike.
"""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import F64, I64, I64Matrix
from aangel.base.intrinsics import multiply_add
from aangel.base.kernel import helper

L1, L2, LEAST_WEIGHT, LEAST_ROWS, COUNT_BITS, ENTROPY = range(6)
LEAST_GAIN, TOLERANCE, NOISE, CATEGORY_L2, CATEGORY_WEIGHT = range(6, 11)
RULES = 11
"""A tree's rules, in the units of its sums. A gain must pass `LEAST_GAIN` by `TOLERANCE` times the
node's score. `NOISE` is what a random split gains. A category is split off only from
`CATEGORY_WEIGHT`, which also smooths its mean."""
HALF_WORD, CLASS_BITS = 32, 14

Rules = tuple[float, float, int, int, int, bool]


@helper
def rules_of(rules: F64, more_l2: float) -> Rules:
    """Those that `split_score` needs, in a form that stays in registers."""
    limits = (int(rules[LEAST_WEIGHT]), int(rules[LEAST_ROWS]), int(rules[COUNT_BITS]))
    return (rules[L1], rules[L2] + more_l2, limits[0], limits[1], limits[2], rules[ENTROPY] != 0)


@helper
def weight_of(last_word: Any, width: int, count_bits: int) -> Any:
    return last_word & (1 << HALF_WORD) - 1 if width == 1 else last_word >> count_bits


@helper
def output_of(word: Any, width: int) -> Any:
    return word >> HALF_WORD if width == 1 else word


@helper
def row_terms(words: I64Matrix, row: Any, width: int, count_bits: int) -> tuple[Any, Any, Any]:
    """What a row adds to one word of a sum, which word that is, and what it adds to the last.

    A row of a class has one word: its weight above its class.
    """
    if width <= 2:
        return words[row, 0], np.uint64(0), words[row, width - 1]
    weight = words[row, 0] >> CLASS_BITS
    return (
        weight,
        np.uint64(words[row, 0] & (1 << CLASS_BITS) - 1),
        (weight << count_bits) + (weight > 0),
    )


@helper
def add_terms(sums: I64, place: Any, terms: tuple[Any, Any, Any], width: int) -> None:
    """To the sum at this place among `sums`."""
    first = np.uint64(place) * np.uint64(width)
    sums[first + terms[1]] += terms[0]
    if width > 1:
        sums[first + np.uint64(width - 1)] += terms[2]


@helper
def _shrunk(word: Any, width: int, l1: float) -> float:
    return max(abs(float(output_of(word, width))) - l1, 0.0)


@helper
def _times_log(amount: float) -> float:
    return amount * math.log2(max(amount, 1.0))


@helper
def node_score(sums: I64, width: int, rules: Rules) -> float:
    l1, l2, _, _, count_bits, entropy = rules
    weight, total = float(weight_of(sums[width - 1], width, count_bits)), 0.0
    for word in range(max(1, width - 1)):
        output = _shrunk(sums[word], width, l1)
        total += _times_log(output) if entropy else output * output
    return total - _times_log(weight) if entropy else total / max(weight + l2, 1.0)


@helper
def split_score(sums: I64, at: Any, total: I64, total_at: Any, width: int, rules: Rules) -> float:
    """The scores of one side's sum, at word `at`, and of the rest; -inf if a side is too small."""
    l1, l2, least_weight, least_rows, count_bits, entropy = rules
    left = sums[np.uint64(at + width - 1)]
    right = total[np.uint64(total_at + width - 1)] - left
    left_weight = weight_of(left, width, count_bits)
    right_weight = weight_of(right, width, count_bits)
    allowed = min(left_weight, right_weight) >= least_weight
    if width > 1:
        allowed &= min(left & (1 << count_bits) - 1, right & (1 << count_bits) - 1) >= least_rows
    lefts = rights = 0.0
    if width > 2 and entropy:
        for word in range(width - 1):
            own = sums[np.uint64(at + word)]
            lefts += _times_log(float(own))
            rights += _times_log(float(total[np.uint64(total_at + word)] - own))
        score = lefts - _times_log(float(left_weight)) + (rights - _times_log(float(right_weight)))
        return score if allowed else -math.inf
    for word in range(max(1, width - 1)):
        own = sums[np.uint64(at + word)]
        other = total[np.uint64(total_at + word)] - sums[np.uint64(at + word)]
        one, two = (
            (float(own), float(other))
            if width > 2
            else (_shrunk(own, width, l1), _shrunk(other, width, l1))
        )
        lefts, rights = lefts + one * one, rights + two * two
    one, two = left_weight + l2, right_weight + l2
    # One division, and a fused step that the compiler cannot arrange in two ways.
    return multiply_add(lefts, two, rights * one) / (one * two) if allowed else -math.inf
