"""Rules out short columns by a bound on their gain, which costs far less than a scan.

One side of any split has only rows with an entry in the column. Let a node have the weight H, with
L2 added, and the mean output μ. By Cauchy-Schwarz that side can gain a `margin` only if its rows'
prices add up to 1, where a row of output g and weight h costs (g - μh)² / (h × margin) + h / H.
So no split is lost. This holds for sums of one output, and not for those of classes.
"""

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


@kernel
def price_rows(
    slots: U16,
    words: I64Matrix,
    totals: I64,
    rules: F64,
    found: I64Matrix,
    rates: F64Matrix,
    tags: U32,
) -> int:
    """Tag each row with its slot above its price. Returns the fewest entries that could win.

    `rates` has three zeros for each slot.
    """
    width, limits = words.shape[1], rules_of(rules, 0.0)
    dearest, heaviest = 1, 1.0
    for slot in range(len(found)):
        total = totals[slot * width :]
        weight = weight_of(total[width - 1], width, limits[4]) + rules[gain.L2]
        mean = output_of(total[0], width) / weight
        bar = bar_of(node_score(total, width, limits), found[slot], rules)
        margin = bar - mean * mean * weight - _CAUTION * abs(bar)
        rates[slot, 0], rates[slot, 1] = mean, _WHOLE / max(margin, 1e-100)
        rates[slot, 2] = _WHOLE / weight if margin > 0 else _WHOLE
    for row in range(len(slots)):
        slot = slots[row]
        weight = float(weight_of(words[row, width - 1], width, limits[4]))
        rest = output_of(words[row, 0], width) - rates[slot, 0] * weight
        exact = rest * rest / max(weight, 1.0) * rates[slot, 1] + weight * rates[slot, 2]
        price = int(min(exact + (exact > 0), _WHOLE))
        tags[row] = np.int64(slot) << _PRICE_BITS | price
        dearest, heaviest = max(dearest, price), max(heaviest, weight)
    return max(-(-_WHOLE // dearest), int(rules[gain.LEAST_WEIGHT] / heaviest))


@kernel
def sift(
    starts: I64, rows: U32, tags: U32, shortest: int, longest: int, sums: I64, places: I64
) -> int:
    """Move the places of the columns of these lengths that might win to the front, and count them.

    `sums` has a zero for each slot. Each column counts on from the largest, so none is cleared.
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
