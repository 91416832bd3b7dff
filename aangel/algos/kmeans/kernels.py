"""Distances from points to centres, and the sums that move the centres.

Centres go in groups of sixteen. A panel has some groups, each as one vector for each feature.
"""

import math
from typing import Any

import numpy as np

from aangel.algos.kmeans.sketches import TOGETHER, prefetch_ahead, sketch, tighten
from aangel.base import simd
from aangel.base.arrays import F32, F64, I32, I64, U32, Bytes, F32Matrix, F64Matrix, I16Matrix
from aangel.base.intrinsics import prefetch, trailing_zeros
from aangel.base.kernel import helper, kernel
from aangel.base.simd import WIDTH, Vector

CHUNK = 512
"""Rows that stay in the cache while each group goes by."""
_AHEAD = 24
ROUNDING = 1e-5
"""Bounds allow this much, relative to the terms of a distance, so that they change no result."""


@helper
def _add_square(centre: Vector, value: Any, total: Vector) -> Vector:
    difference = centre - simd.splat(value)
    return simd.fused(difference, difference, total)


@helper
def _add_product(group: F32, columns: U32, values: F32, entry: Any, total: Vector) -> Vector:
    prefetch(group, WIDTH * columns[np.uint64(min(entry + _AHEAD, len(columns) - 1))])
    centre = simd.load(group, WIDTH * columns[np.uint64(entry)])
    return simd.fused(centre, simd.splat(values[np.uint64(entry)]), total)


@helper
def _store_four(found: F32, a: Vector, b: Vector, c: Vector, d: Vector) -> None:
    simd.store(found, 0, a)
    simd.store(found, WIDTH, b)
    simd.store(found, 2 * WIDTH, c)
    simd.store(found, 3 * WIDTH, d)


@helper
def _pad(listed: U32, count: int) -> None:
    for at in range(count, count + TOGETHER if count else 0):
        listed[at] = listed[0]


@helper
def _measure(points: Any, listed: U32, count: int, group: F32, norms: Vector, found: F32) -> None:
    """Leaves a vector of squared distances in `found` for each listed row."""
    dense, starts, columns, values, squares = points
    _pad(listed, count)
    for first in range(0, count, TOGETHER):
        rows = listed[first:]
        one, two, three, four = dense[rows[0]], dense[rows[1]], dense[rows[2]], dense[rows[3]]
        five, six, seven, eight = dense[rows[4]], dense[rows[5]], dense[rows[6]], dense[rows[7]]
        a = b = c = d = e = f = g = h = norms
        for feature in range(dense.shape[1]):
            centre = simd.load(group, WIDTH * feature)
            a, b = _add_square(centre, one[feature], a), _add_square(centre, two[feature], b)
            c, d = _add_square(centre, three[feature], c), _add_square(centre, four[feature], d)
            e, f = _add_square(centre, five[feature], e), _add_square(centre, six[feature], f)
            g, h = _add_square(centre, seven[feature], g), _add_square(centre, eight[feature], h)
        _store_four(found[WIDTH * first :], a, b, c, d)
        _store_four(found[WIDTH * (first + 4) :], e, f, g, h)
    for at in range(count):
        row = listed[at]
        if squares[row]:
            even = odd = simd.splat(0)
            for entry in range(starts[row], starts[row + 1]):
                even, odd = odd, _add_product(group, columns, values, entry, even)
            others = simd.load(found, WIDTH * at) + simd.splat(squares[row])
            simd.store(found, WIDTH * at, simd.fused(even + odd, simd.splat(-2), others))


@kernel
def distances(
    dense: F32Matrix,
    starts: I64,
    columns: U32,
    values: F32,
    squares: F32,
    panel: F32Matrix,
    norms: F32,
    listed: U32,
    found: F32,
    result: F32Matrix,
) -> None:
    """Squared, from every row to every centre of the panel."""
    points = (dense, starts, columns, values, squares)
    for first in range(0, len(squares), CHUNK):
        count = min(CHUNK, len(squares) - first)
        for at in range(count):
            listed[at] = first + at
        for group in range(len(panel)):
            _measure(points, listed, count, panel[group], simd.load(norms, WIDTH * group), found)
            for at in range(count):
                simd.store(result[first + at], WIDTH * group, simd.load(found, WIDTH * at))


@helper
def _root(distance: Any, sparse_square: Any, side: int) -> Any:
    """A bound from above or below. A centre's own square is within twice each of these two."""
    slack = np.float32(ROUNDING * side) * (abs(distance) + sparse_square)
    return np.float32(math.sqrt(max(distance + slack, np.float32(0))))


@helper
def _list_near(
    bounds: F32, bounded: bool, drift: float, reach: F32, first: int, listed: U32
) -> int:
    """Lower a chunk's bounds for one group, and list the rows that have it within reach."""
    count = 0
    for some in range(0, len(reach), WIDTH):
        wanted = np.uint64((1 << min(WIDTH, len(reach) - some)) - 1)
        if bounded:
            lowered = simd.load(bounds, some) - simd.splat(drift)
            simd.store(bounds, some, lowered)
            wanted &= simd.at_most(lowered, simd.load(reach, some))
        while wanted:
            listed[np.uint64(count)], count = first + some + trailing_zeros(wanted), count + 1
            wanted &= wanted - np.uint64(1)
    return count


@kernel
def assign(
    dense: F32Matrix,
    starts: I64,
    columns: U32,
    values: F32,
    squares: F32,
    panel: F32Matrix,
    norms: F32,
    listed: U32,
    found: F32,
    first_centre: int,
    drifts: F32,
    bounds: F32Matrix,
    reach: F32,
    nearest: I32,
    best: F32,
    row_cells: I16Matrix,
    row_terms: F32Matrix,
    group_cells: I16Matrix,
    group_terms: F32Matrix,
) -> None:
    """Improve each row's `nearest` centre and `best` squared distance.

    `bounds` are below a row's distances to each group before it drifted, and `reach` is above its
    distance to some centre. A group out of reach is skipped (Ding et al., 2015). With no `drifts`,
    any `bounds` are only room for those of a chunk.

    The last four are room for a chunk's `Sketches`, and those of the groups, if there are any.
    """
    points = (dense, starts, columns, values, squares)
    kept, sketched = len(drifts) > 0, len(group_cells) > 0
    sketches = (row_cells, row_terms), (group_cells, group_terms)
    for first in range(0, len(squares), CHUNK):
        rows = slice(first, min(first + CHUNK, len(squares)))
        own_reach, start = reach[rows], first if kept else 0
        if sketched:
            sketch(dense[rows], squares[rows], row_cells, row_terms)
            for group in range(len(panel)):
                own_bounds, drift = bounds[group][start:], drifts[group] if kept else 0.0
                count = _list_near(own_bounds, kept, drift, own_reach, 0, listed)
                _pad(listed, count)
                tighten(sketches, group, listed[:count], found, own_bounds, own_reach)
        for group in range(len(panel)):
            drift = drifts[group] if kept and not sketched else 0.0
            count = _list_near(
                bounds[group][start:], kept or sketched, drift, own_reach, first, listed
            )
            _measure(points, listed, count, panel[group], simd.load(norms, WIDTH * group), found)
            # Listing the rows that improve leaves no branch to guess behind a long computation.
            better, improved = 0, listed[CHUNK + WIDTH :]
            for at in range(count):
                own, least = listed[at], simd.least(simd.load(found, WIDTH * at))
                if kept:
                    bounds[group, own] = _root(least, squares[own], -1)
                improved[np.uint64(better)] = at
                better += least < best[own]
            for chosen in improved[:better]:
                own, vector = listed[chosen], simd.load(found, WIDTH * chosen)
                least = simd.least(vector)
                place = trailing_zeros(simd.at_most(vector, simd.splat(least)))
                nearest[own], best[own] = first_centre + WIDTH * group + place, least
                reach[own] = min(reach[own], _root(least, squares[own], 1))


@kernel
def begin_pass(squares: F32, drifts: F32, nearest: I32, best: F32, reach: F32) -> None:
    for row in range(len(best)):
        reach[row] = _root(best[row], squares[row], 1) + drifts[np.uint32(nearest[row])]
        best[row] = math.inf


@kernel
def add_up(
    dense: F32Matrix,
    starts: I64,
    columns: U32,
    values: F32,
    weights: F64,
    nearest: I32,
    first_centre: int,
    dense_sums: F64Matrix,
    sparse_sums: F64Matrix,
) -> None:
    """For the centres of one panel. Dense sums are by centre, and sparse ones by feature."""
    for row in range(len(nearest)):
        prefetch_ahead(dense, row)
        centre, weight = np.uint64(nearest[row] - first_centre), weights[row]
        if centre < np.uint64(len(dense_sums)):
            sums, own = dense_sums[centre], dense[row]
            for feature in range(len(own)):
                sums[feature] += weight * own[feature]
            for entry in range(max(0, starts[row]), starts[row + 1]):
                coming = columns[np.uint64(min(entry + _AHEAD, len(columns) - 1))]
                prefetch(sparse_sums[coming], centre)
                sparse_sums[columns[entry], centre] += weight * values[entry]


@kernel
def take_shares(sums: F64Matrix, scales: F64, shares: F32Matrix) -> None:
    """Leaves the sums at zero."""
    for feature in range(len(sums)):
        for centre in range(len(scales)):
            shares[feature, centre] = sums[feature, centre] * scales[centre]
            sums[feature, centre] = 0


@kernel
def move(
    centres: F32Matrix, shares: F32Matrix, is_sparse: Bytes, kept: F32, moves: F64, norms: F64
) -> None:
    """Adds up each centre's squared moves, and the squares of its sparse features."""
    for feature in range(len(centres)):
        old, added, counted = centres[feature], shares[feature], np.float64(is_sparse[feature])
        for centre in range(len(kept)):
            new = kept[centre] * old[centre] + added[centre]
            moves[centre] += np.float64(new - old[centre]) ** 2
            norms[centre] += counted * np.float64(new) ** 2
            old[centre], added[centre] = new, 0
