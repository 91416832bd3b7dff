"""Solves rows' least squares by conjugate gradients (Takács et al., 2011), and finds best items.

A row x minimises x·Gx + Σ ridge x² + Σ (w (x·y)² - 2 t x·y) over the other side's rows y that it
has a value for. For ratings w is 1, t is the value and there is no G. For implicit values w is the
confidence less 1, t is the confidence, and G sums y yᵀ over all rows (Hu et al., 2008).
"""

import math
from typing import Any

import numpy as np

from aangel.base import simd
from aangel.base.arrays import F32, I64, U32, F32Matrix, F64Matrix, I32Matrix
from aangel.base.intrinsics import prefetch, trailing_zeros
from aangel.base.kernel import helper, kernel
from aangel.base.simd import WIDTH

_AHEAD, _GRAM_ROWS = 12, 64


@helper
def _dot(one: F32, other: F32) -> Any:
    total = simd.splat(0)
    for at in range(0, len(one), WIDTH):
        total = simd.fused(simd.load(one, at), simd.load(other, at), total)
    return simd.total(total)


@helper
def _combine(result: F32, factor: Any, one: F32, other: F32) -> None:
    """`factor * one + other`."""
    for at in range(0, len(one), WIDTH):
        simd.store(
            result, at, simd.fused(simd.splat(factor), simd.load(one, at), simd.load(other, at))
        )


@helper
def _penalise(vector: F32, gram: F32Matrix, ridge: F32, result: F32) -> None:
    for at in range(0, len(vector), WIDTH):
        a, b = simd.load(ridge, at) * simd.load(vector, at), simd.splat(0)
        c = d = b
        for row in range(len(gram)):
            a, b, c, d = b, c, d, simd.fused(simd.splat(vector[row]), simd.load(gram[row], at), a)
        simd.store(result, at, (a + b) + (c + d))


@helper
def _pull(product: Any, values: F32, entry: int, implicit: bool, first: bool) -> tuple[Any, Any]:
    """What an entry's row counts for in the product, and on the `first` pass its loss."""
    zero, one = np.float32(0), np.float32(1)
    value, present = values[np.uint64(min(entry, len(values) - 1))], entry < len(values)
    weight = (value if implicit else one) if present else zero
    if not first:
        return simd.splat(weight * product), zero
    target = (value + np.float32(value > 0) if implicit else value) if present else zero
    whole = target if implicit else target * target
    return simd.splat(weight * product - target), whole + product * (
        weight * product - target - target
    )


@helper
def _multiply(
    vector: F32, entries: Any, others: F32Matrix, implicit: bool, first: bool, result: F32
) -> float:
    """Add Σ w (vector·y) y, four entries at a time. The `first` pass also takes off Σ t y."""
    columns, values = entries
    loss, last = 0.0, len(values) - 1
    for entry in range(0, len(values), 4):
        if first or len(values) > 2048:
            for coming in columns[entry + _AHEAD : entry + _AHEAD + 4]:
                for at in range(0, len(vector), WIDTH):
                    prefetch(others[coming], at)
        one = others[columns[np.uint64(entry)]]
        two = others[columns[np.uint64(min(entry + 1, last))]]
        three = others[columns[np.uint64(min(entry + 2, last))]]
        four = others[columns[np.uint64(min(entry + 3, last))]]
        a = b = c = d = simd.splat(0)
        for at in range(0, len(vector), WIDTH):
            own = simd.load(vector, at)
            a, b = simd.fused(own, simd.load(one, at), a), simd.fused(own, simd.load(two, at), b)
            c, d = simd.fused(own, simd.load(three, at), c), simd.fused(own, simd.load(four, at), d)
        a, loss_a = _pull(simd.total(a), values, entry, implicit, first)
        b, loss_b = _pull(simd.total(b), values, entry + 1, implicit, first)
        c, loss_c = _pull(simd.total(c), values, entry + 2, implicit, first)
        d, loss_d = _pull(simd.total(d), values, entry + 3, implicit, first)
        loss += (loss_a + loss_b) + (loss_c + loss_d)
        for at in range(0, len(vector), WIDTH):
            added = simd.fused(a, simd.load(one, at), b * simd.load(two, at))
            added = simd.fused(c, simd.load(three, at), simd.fused(d, simd.load(four, at), added))
            simd.store(result, at, simd.load(result, at) + added)
    return loss


@kernel
def solve(
    starts: I64,
    columns: U32,
    values: F32,
    others: F32Matrix,
    gram: F32Matrix,
    ridge: F32,
    fixed: int,
    steps: int,
    room: F32Matrix,
    rows: F32Matrix,
) -> float:
    """Improve `rows`, but for their column `fixed` if that is not -1. Returns the sum of their
    losses."""
    slope, direction, product = room[0], room[1], room[2]
    total, implicit = 0.0, len(gram) > 0
    for row in range(len(rows)):
        own, entries = rows[row], (columns[starts[row] :], values[starts[row] : starts[row + 1]])
        _penalise(own, gram, ridge, slope)
        total += _dot(own, slope) + _multiply(own, entries, others, implicit, True, slope)
        if fixed >= 0:
            slope[fixed] = 0
        size = first_size = _dot(slope, slope)
        _combine(direction, 0, slope, slope)
        for _ in range(steps):
            _penalise(direction, gram, ridge, product)
            _multiply(direction, entries, others, implicit, False, product)
            if fixed >= 0:
                product[fixed] = 0
            curvature = _dot(direction, product)
            if not (curvature > 1e-30 and size > 1e-12 * first_size):
                break
            _combine(own, -size / curvature, direction, own)
            _combine(slope, -size / curvature, product, slope)
            total -= size / curvature * size
            before, size = size, _dot(slope, slope)
            _combine(direction, size / before, direction, slope)
    return total


@kernel
def add_gram(rows: F32Matrix, part: F32, gram: F64Matrix) -> None:
    """Not by BLAS, whose sums depend on how many threads it happens to have."""
    for first in range(0, len(rows), _GRAM_ROWS):
        some = rows[first : first + _GRAM_ROWS]
        for column in range(len(part)):
            for at in range(0, len(part), WIDTH):
                a = b = c = d = simd.splat(0)
                for row in range(len(some)):
                    a, b, c, d = (
                        b,
                        c,
                        d,
                        simd.fused(simd.splat(some[row, column]), simd.load(some[row], at), a),
                    )
                simd.store(part, at, (a + b) + (c + d))
            for at in range(len(part)):
                gram[column, at] += part[at]


@helper
def _sink(scores: F32, items: Any, size: int, score: Any, item: Any) -> None:
    """Put this in place of the top of a heap that has its worst there. Later items lose ties."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += (scores[child + 1], -items[child + 1]) < (scores[child], -items[child])
        if not (scores[child], -np.int64(items[child])) < (score, -item):
            break
        scores[at], items[at], at = scores[child], items[child], child
    scores[at], items[at] = score, item


@kernel
def best_items(
    scores: F32Matrix,
    count: int,
    firsts: I64,
    stops: I64,
    barred: U32,
    best: F32Matrix,
    items: I32Matrix,
) -> None:
    """Each row's best among its first `count` scores and without its `barred` ones, in order.

    Rows are whole vectors. Places that no item fills get -inf.
    """
    for row in range(len(scores)):
        own, heap, chosen, size = scores[row], best[row], items[row], best.shape[1]
        for item in barred[firsts[row] : stops[row]]:
            own[item] = -math.inf
        for at in range(count, len(own)):
            own[at] = -math.inf
        for at in range(size):
            heap[at], chosen[at] = -math.inf, 0
        for first in range(0, len(own), WIDTH):
            better = simd.at_most(simd.load(own, first), simd.splat(heap[0])) ^ np.uint64(0xFFFF)
            while better:
                place, better = first + trailing_zeros(better), better & better - np.uint64(1)
                if own[place] > heap[0]:
                    _sink(heap, chosen, size, own[place], place)
        for last in range(size - 1, 0, -1):
            worst, worst_item = heap[0], chosen[0]
            _sink(heap, chosen, last, heap[last], np.int64(chosen[last]))
            heap[last], chosen[last] = worst, worst_item
