"""Rules out short columns by a bound on their gain, which costs far less than a scan.

One side of any split has only rows with an entry in the column. Let a node have the weight H, with
L2 added, and the mean output μ. By Cauchy-Schwarz that side can gain a `margin` only if its rows'
prices add up to 1, where a row of output g and weight h costs (g - μh)² / (h × margin) + h / H.
L1 and a category's further L2 only lower a gain, so no split is lost. This holds for sums of one
output, and not for those of classes.
"""

from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.column_kernels import bar_of
from aangel.algos.trees.gain import node_score, output_of, rules_of, weight_of
from aangel.base.arrays import F64, I64, U16, U32, F64Matrix, I64Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import kernel

_PRICE_BITS = 16
_WHOLE = (1 << _PRICE_BITS) - 1
"""The price of 1. Prices are rounded up."""
_AHEAD = 256
_CAUTION = 1e-12
"""A margin is the difference of two scores, and so allows for their rounding."""
_MEAN, _PER_SQUARE, _PER_WEIGHT = _RATES = range(3)


class Sieve:
    def __init__(self, terms: Any, found: I64Matrix, longest: int) -> None:
        """For the nodes of `column_kernels.scan`, given the splits that it has `found` so far."""
        slots, words, totals, rules = terms
        self._tags, self._slots = np.empty(len(slots), np.uint32), len(found) + 1
        rates = np.zeros((self._slots, len(_RATES)))
        self._shortest = _price_rows(slots, words, totals, rules, found, rates, self._tags)
        self._longest = longest

    def hopeful(self, starts: I64, rows: U32, places: I64) -> I64:
        """Those of these columns that are short and might win. It spoils `places`."""
        sums = np.zeros(self._slots, np.int64)
        return places[
            : _sift(starts, rows, self._tags, self._shortest, self._longest, sums, places)
        ]


@kernel
def _price_rows(
    slots: U16,
    words: I64Matrix,
    totals: I64,
    rules: F64,
    found: I64Matrix,
    rates: F64Matrix,
    tags: U32,
) -> int:
    """Tag each row with its slot above its price. Returns the fewest entries that could win."""
    width, limits = words.shape[1], rules_of(rules, 0.0)
    dearest, heaviest = 1, 1.0
    for slot in range(len(found)):
        total = totals[slot * width :]
        weight = weight_of(total[width - 1], width, limits[4]) + rules[gain.L2]
        mean = output_of(total[0], width) / weight
        bar = bar_of(node_score(total, width, limits), found[slot], rules)
        margin = bar - mean * mean * weight - _CAUTION * abs(bar)
        rates[slot, _MEAN], rates[slot, _PER_SQUARE] = mean, _WHOLE / max(margin, 1e-100)
        rates[slot, _PER_WEIGHT] = _WHOLE / weight if margin > 0 else _WHOLE
    for row in range(len(slots)):
        slot = slots[row]
        weight = float(weight_of(words[row, width - 1], width, limits[4]))
        rest = output_of(words[row, 0], width) - rates[slot, _MEAN] * weight
        exact = (
            rest * rest / max(weight, 1.0) * rates[slot, _PER_SQUARE]
            + weight * rates[slot, _PER_WEIGHT]
        )
        price = int(min(exact + (exact > 0), _WHOLE))
        tags[row] = np.int64(slot) << _PRICE_BITS | price
        dearest, heaviest = max(dearest, price), max(heaviest, weight)
    return max(-(-_WHOLE // dearest), int(rules[gain.LEAST_WEIGHT] / heaviest))


@kernel
def _sift(
    starts: I64, rows: U32, tags: U32, shortest: int, longest: int, sums: I64, places: I64
) -> int:
    """Move the places of the columns of these lengths that might win to the front, and count them.

    `sums` has each slot's prices. A column starts them at the largest so far, and so clears none.
    """
    listed = count = largest = 0
    for column in places:
        length = starts[np.uint64(column + 1)] - starts[np.uint64(column)]
        places[np.uint64(listed)] = column
        listed += (shortest <= length) & (length <= longest)
    for column in places[:listed]:
        own, floor, total = rows[starts[column] : starts[column + 1]], largest, 0
        prefetch(rows, starts[column + 1] + _AHEAD)
        for at in range(len(own)):
            total += tags[own[at]] & _WHOLE
        for at in range(len(own) if total >= _WHOLE else 0):
            tag = np.int64(tags[own[at]])
            slot = np.uint64(tag >> _PRICE_BITS)
            sums[slot] = reached = int(max(sums[slot], floor) + (tag & _WHOLE))
            largest = max(largest, reached)
        places[np.uint64(count)] = column
        count += largest - floor >= _WHOLE
    return count
