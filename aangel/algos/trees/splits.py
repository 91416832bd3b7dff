"""The best split of one node on one feature, from its histogram. Both searches end here.

A split is a row of integers: the fields below, the sum of its left side, and then any categories
that go left. A feature's last bin has its missing values.
"""

import math
from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.gain import Rules, node_score, output_of, rules_of, split_score, weight_of
from aangel.base.arrays import F64, I32, I64, Array, Bytes
from aangel.base.kernel import helper

RANK, GAIN, FEATURE, BIN, MISSING_LEFT, CATEGORIES, LEFT_SUM = range(7)
"""`RANK` is what splits compete by, and 0 if there is none. It and `GAIN` are the bits of floats.
Bins up to `BIN` go left."""
MOST_CATEGORIES = 32

OFFSET, BINS, ZERO_BIN, IS_CATEGORY, COLUMN = range(5)
"""A feature's traits. `COLUMN` is its place among a row's bytes, or -1 if its zeros are absent."""
BYTE_BINS = 256
"""A dense feature with more bins has its high byte in the next column."""

_TINY, _LOWEST, _MAGNITUDE = 1e-300, -(1 << 63), (1 << 63) - 1


def work_room(most_bins: int, width: int) -> I64:
    return np.zeros(most_bins * (width + 2) + width + 2 * MOST_CATEGORIES + 2, np.int64)


def best_of(candidates: list[Array]) -> Array:
    """For each node, the split of the highest rank, and among those of the first feature."""
    best = candidates[0]
    for other in candidates[1:]:
        tied = (other[:, RANK] == best[:, RANK]) & (other[:, FEATURE] < best[:, FEATURE])
        best = np.where(((other[:, RANK] > best[:, RANK]) | tied)[:, None], other, best)
    return best


@helper
def as_bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@helper
def as_float(bits: Any) -> Any:
    return np.int64(bits).view(np.float64)


@helper
def _flipped(bits: Any) -> Any:
    """From a float's bits to an integer that sorts as it does, and back."""
    return bits ^ (bits >> 63 & _MAGNITUDE)


@helper
def goes_left(split: I64, traits: I32, width: int, found: Any) -> Any:
    left = (found <= split[BIN]) | (found == traits[BINS] - 1) & (split[MISSING_LEFT] != 0)
    for place in range(split[CATEGORIES]):
        left |= found == split[LEFT_SUM + width + place]
    return left


@helper
def mark_left(split: I64, traits: I32, width: int, marks: Bytes, mark: int) -> None:
    """For many rows of one node: set the marks of the bins past `BIN` that go left."""
    marks[traits[BINS] - 1] = mark * split[MISSING_LEFT]
    for place in range(split[CATEGORIES]):
        marks[split[LEFT_SUM + width + place]] = mark


@helper
def _add(sums: I64, cells: I64, at: Any, width: int) -> None:
    for word in range(width):
        sums[word] += cells[np.uint64(at * width + word)]


@helper
def _clear(sums: I64, at: Any, width: int) -> None:
    for word in range(width):
        sums[np.uint64(at * width + word)] = 0


@helper
def _filled_bins(cells: I64, traits: I32, total: I64, width: int, filled: I64, rest: I64) -> int:
    """List the bins that have rows, but for the missing one. Absent zeros get what is left over."""
    count, missing, zero = 0, traits[BINS] - 1, traits[ZERO_BIN]
    if traits[COLUMN] < 0:
        _clear(cells, zero, width)
    for at in range(missing):
        filled[np.uint64(count)] = at
        count += cells[np.uint64(at * width + width - 1)] != 0
    if traits[COLUMN] < 0:
        _clear(rest, 0, width)
        _add(rest, cells, missing, width)
        for place in range(count):
            _add(rest, cells, filled[place], width)
        if rest[width - 1] != total[width - 1]:
            for word in range(width):
                cells[zero * width + word] = total[word] - rest[word]
            place, count = count, count + 1
            while place and filled[place - 1] > zero:
                filled[place], place = filled[place - 1], place - 1
            filled[place] = zero
    return count


@helper
def _may_win(best: I64, raw: float) -> Any:
    """A quick test, before the work that `_claim` needs."""
    return raw >= as_float(best[RANK]) or not best[GAIN]


@helper
def _claim(best: I64, feature: int, raw: float, penalty: float, parent: float, rules: F64) -> bool:
    """Start to write a split into `best`, if it beats the one there."""
    slack = rules[gain.TOLERANCE] * abs(parent)
    if not raw > rules[gain.LEAST_GAIN] + slack:
        return False
    raw = raw if raw > abs(slack) else 0.0
    rank = as_bits(max(raw - penalty, raw * 1e-6, _TINY))
    if rank < best[RANK] or (rank == best[RANK] and feature >= best[FEATURE]):
        return False
    best[RANK], best[GAIN], best[FEATURE] = rank, as_bits(raw), feature
    return True


@helper
def _best_score(prefixes: I64, total: I64, width: int, limits: Rules, scores: I64) -> float:
    """Leaves all in `scores`, `_flipped`. This loop takes several to an instruction."""
    highest = _LOWEST
    for place in range(len(scores)):
        scores[place] = _flipped(
            as_bits(split_score(prefixes, place * width, total, 0, width, limits))
        )
        highest = max(highest, scores[place])
    return float(as_float(_flipped(highest)))


@helper
def _by_threshold(
    cells: I64,
    filled: I64,
    missing: int,
    node: tuple[I64, float, F64, int],
    feature: int,
    work: I64,
    best: I64,
) -> None:
    total, parent, rules, width = node
    limits, has_missing = rules_of(rules, 0.0), cells[missing * width + width - 1] != 0
    count = len(filled) - int(not has_missing)
    prefixes, scores = work[: count * width], work[count * width :]
    for word in range(width):
        running = 0
        for place in range(count):
            running += cells[np.uint64(filled[place] * width + word)]
            prefixes[np.uint64(place * width + word)] = running
    top, top_place, missing_left = -math.inf, 0, False
    for side in range(int(count > 0) * (1 + int(has_missing))):
        if side:
            for place in range(count):
                _add(prefixes[place * width :], cells, missing, width)
        score = _best_score(prefixes, total, width, limits, scores[:count])
        if score > top and _may_win(best, score - parent):
            top, top_place, missing_left = score, 0, side == 1
            while scores[top_place] != _flipped(as_bits(score)):
                top_place += 1
    if _claim(best, feature, top - parent, 0.0, parent, rules):
        sums = best[LEFT_SUM:]
        _clear(sums, 0, width)
        for place in range(top_place + 1):
            _add(sums, cells, filled[place], width)
        if missing_left:
            _add(sums, cells, missing, width)
        if not has_missing:  # Missing values that come later go with most of the rows.
            weight = weight_of(sums[width - 1], width, limits[4])
            missing_left = 2 * weight > weight_of(total[width - 1], width, limits[4])
        # Across empty bins the cut is in the middle.
        is_last = top_place + 1 == len(filled)
        best[BIN] = missing - 1 if is_last else (filled[top_place] + filled[top_place + 1] - 1) // 2
        best[MISSING_LEFT], best[CATEGORIES] = missing_left, 0


@helper
def _extreme_categories(
    cells: I64, filled: I64, node: tuple[I64, float, F64, int], sign: int, chosen: I64, keys: I64
) -> tuple[int, int]:
    """Order those that lean most one way from the node's mean, for its largest output.

    Returns how many were chosen, and from how many.
    """
    total, _, rules, width = node
    count_bits, output, count, eligible = int(rules[gain.COUNT_BITS]), 0, 0, 0
    for word in range(1, width - 1):
        output = word if total[word] > total[output] else output
    mean = output_of(total[output], width) / weight_of(total[width - 1], width, count_bits)
    for at in filled:
        weight = weight_of(cells[at * width + width - 1], width, count_bits)
        if at == 0 or weight < rules[gain.CATEGORY_WEIGHT]:  # Bin 0 has the rare and the unseen.
            continue
        lean = output_of(cells[at * width + output], width) - mean * weight
        key, place = sign * lean / (weight + rules[gain.CATEGORY_WEIGHT]), count
        eligible, count = eligible + 1, min(count + 1, MOST_CATEGORIES)
        while place and as_float(keys[place - 1]) < key:
            chosen[place], keys[place], place = chosen[place - 1], keys[place - 1], place - 1
        chosen[place], keys[place] = at, as_bits(key)
    return count, eligible


@helper
def _by_categories(
    cells: I64, filled: I64, node: tuple[I64, float, F64, int], feature: int, work: I64, best: I64
) -> None:
    """Sorted by their mean, the best set is at one end (Fisher, 1958). But the best of many sets
    gains much by chance, so each pays for the information in its choice."""
    total, parent, rules, width = node
    left, chosen, keys = work[:width], work[width:], work[width + MOST_CATEGORIES + 1 :]
    limits = rules_of(rules, rules[gain.CATEGORY_L2])
    for sign in range(-1, 2, 2):
        count, eligible = _extreme_categories(cells, filled, node, sign, chosen, keys)
        choices = 1.0
        _clear(left, 0, width)
        for place in range(count):
            _add(left, cells, chosen[place], width)
            choices *= (eligible - place) / (place + 1)
            raw = split_score(left, 0, total, 0, width, limits) - parent
            if not _may_win(best, raw):
                continue
            # Of a set and its complement the lighter wins, so unseen values go with most rows.
            heavier = 2 * weight_of(left[width - 1], width, limits[4]) > weight_of(
                total[width - 1], width, limits[4]
            )
            penalty = rules[gain.NOISE] * math.log(choices) + 1e-9 * raw * heavier
            if _claim(best, feature, raw, penalty, parent, rules):
                best[BIN], best[MISSING_LEFT], best[CATEGORIES] = -1, 0, place + 1
                for word in range(width):
                    best[LEFT_SUM + word] = left[word]
                for at in range(place + 1):
                    best[LEFT_SUM + width + at] = chosen[at]


@helper
def search_feature(
    cells: I64,
    feature: int,
    traits: I32,
    node: tuple[I64, float, F64, int],
    clear: bool,
    work: I64,
    best: I64,
) -> None:
    """`node` has its sum, its score, its tree's rules and the width. `cells` starts at bin 0."""
    width, missing = node[3], traits[BINS] - 1
    filled, rest = work[: traits[BINS]], work[traits[BINS] :]
    filled = filled[: _filled_bins(cells, traits, node[0], width, filled, rest)]
    if traits[IS_CATEGORY]:
        _by_categories(cells, filled, node, feature, rest, best)
    elif len(filled):
        _by_threshold(cells, filled, missing, node, feature, rest, best)
    if clear:
        _clear(cells, missing, width)
        for at in filled:
            _clear(cells, at, width)


@helper
def node_of(total: I64, rules: F64, width: int) -> tuple[I64, float, F64, int]:
    return total, node_score(total, width, rules_of(rules, 0.0)), rules, width
