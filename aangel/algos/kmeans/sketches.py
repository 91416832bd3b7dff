"""Lower bounds on distances, from dense features that are rounded to 16 bits.

A sketch is a row or a centre, scaled to one length and rounded. Products of sketches take a quarter
of the instructions of squared differences, and rule out most groups before those are measured.

Rounding moves a sketch by at most half a unit in each feature. So |x|² + |c|² - 2 x·c is off by at
most a known share of |x|² + |c|², and each square is lowered by that share.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.kmeans.points import Points
from aangel.base import simd
from aangel.base.arrays import F32, U32, Array, F32Matrix, I16Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel
from aangel.base.simd import WIDTH, Vector, Wholes, aligned_zeros

TOGETHER = 8
_SQUARE, _SCALE = range(2)
_FEATURES, _LEAST_ROWS, _LEAST_GROUPS = range(32, 1 << 16), 256, 8
_ROWS_AHEAD = 8
_LENGTH = 32_000.0
"""Each feature then fits 16 bits, and a product 31."""
_FLOAT_ROUNDING, _TINY = 5e-5, 1e-30


class Sketches(NamedTuple):
    cells: I16Matrix
    terms: F32Matrix
    """The lowered squares, and the scales."""

    @classmethod
    def room(cls, count: int, features: int) -> Sketches:
        cells = aligned_zeros(count, features + features % 2, dtype=np.int16)
        return cls(cells, np.empty((2, count), np.float32))

    @classmethod
    def of_groups(cls, groups: Array, norms: F32) -> Sketches:
        """From a vector for each group and feature. A group gets one row, of pairs of features."""
        centres = np.ascontiguousarray(groups.swapaxes(1, 2)).reshape(len(norms), -1)
        each = cls.room(*centres.shape)
        _sketch_all(centres, norms, *each)
        cells = aligned_zeros(len(groups), WIDTH * each.cells.shape[1], dtype=np.int16)
        pairs = each.cells.reshape(len(groups), WIDTH, -1, 2).swapaxes(1, 2)
        cells.reshape(pairs.shape)[:] = pairs
        return cls(cells, each.terms)


NO_SKETCHES = Sketches.room(0, 0)


def sketches_pay(points: Points, groups: int) -> bool:
    """They know no sparse features, and with few features or groups measuring is as quick."""
    height, features = points.dense.shape
    is_large = height >= _LEAST_ROWS and groups >= _LEAST_GROUPS and features in _FEATURES
    return is_large and not len(points.columns)


@helper
def prefetch_ahead(dense: F32Matrix, row: int) -> None:
    for first in range(0, dense.shape[1], WIDTH):
        prefetch(dense[row + _ROWS_AHEAD], first)


@helper
def _share(features: int) -> Any:
    return np.float32(1.01 * math.sqrt(features) / _LENGTH + _FLOAT_ROUNDING)


@helper
def _square(row: F32) -> Any:
    whole, total = len(row) // WIDTH * WIDTH, simd.splat(0)
    for first in range(0, whole, WIDTH):
        total = simd.fused(simd.load(row, first), simd.load(row, first), total)
    square = simd.total(total)
    for value in row[whole:]:
        square += value * value
    return square


@helper
def sketch(dense: F32Matrix, squares: F32, cells: I16Matrix, terms: F32Matrix) -> None:
    """`squares` are of the sparse features, which a row and a centre must not both have."""
    share = _share(cells.shape[1])
    for at in range(len(dense)):
        prefetch_ahead(dense, at)
        row, own, square = dense[at], cells[at], _square(dense[at])
        # Squares that underflow or overflow must not make a sketch too long, or a bound NaN.
        length: Any = min(np.sqrt(square + np.float32(_TINY)), np.float32(1e20))
        scale = length / np.float32(_LENGTH)
        factor = np.float32(1) / scale
        for feature in range(len(row)):
            own[feature] = np.int32(np.rint(row[feature] * factor))
        terms[_SQUARE, at] = (square + squares[at]) * (np.float32(1) - share) - np.float32(_TINY)
        terms[_SCALE, at] = scale


@kernel
def _sketch_all(dense: F32Matrix, squares: F32, cells: I16Matrix, terms: F32Matrix) -> None:
    sketch(dense, squares, cells, terms)


@helper
def _less_square(products: Wholes, scale: Any, group: tuple[Vector, Vector]) -> Vector:
    """The squared distances, less the row's own square."""
    return simd.fused(simd.as_floats(products) * group[1], simd.splat(scale), group[0])


@helper
def _least_squares(rows: Any, listed: U32, centres: Any, group: int, found: F32) -> None:
    """For each listed row, its least `_less_square` in the group. They come in eights."""
    (cells, terms), pairs, first_centre = rows, centres[0][group], WIDTH * group
    own = (
        simd.load(centres[1][_SQUARE], first_centre),
        simd.load(centres[1][_SCALE], first_centre) * simd.splat(-2),
    )
    for first in range(0, len(listed), TOGETHER):
        some, scales = listed[first:], terms[_SCALE]
        one, two, three, four = cells[some[0]], cells[some[1]], cells[some[2]], cells[some[3]]
        five, six, seven, eight = cells[some[4]], cells[some[5]], cells[some[6]], cells[some[7]]
        a = b = c = d = e = f = g = h = simd.no_products()
        for at in range(0, cells.shape[1], 2):
            a = simd.add_pair_products(a, pairs, WIDTH * at, one, at)
            b = simd.add_pair_products(b, pairs, WIDTH * at, two, at)
            c = simd.add_pair_products(c, pairs, WIDTH * at, three, at)
            d = simd.add_pair_products(d, pairs, WIDTH * at, four, at)
            e = simd.add_pair_products(e, pairs, WIDTH * at, five, at)
            f = simd.add_pair_products(f, pairs, WIDTH * at, six, at)
            g = simd.add_pair_products(g, pairs, WIDTH * at, seven, at)
            h = simd.add_pair_products(h, pairs, WIDTH * at, eight, at)
        squares = (
            _less_square(a, scales[some[0]], own),
            _less_square(b, scales[some[1]], own),
            _less_square(c, scales[some[2]], own),
            _less_square(d, scales[some[3]], own),
            _less_square(e, scales[some[4]], own),
            _less_square(f, scales[some[5]], own),
            _less_square(g, scales[some[6]], own),
            _less_square(h, scales[some[7]], own),
        )
        simd.store(found, first, simd.least_of_each(squares))


@helper
def tighten(sketches: Any, group: int, listed: U32, found: F32, bounds: F32, reach: F32) -> None:
    """Replace the listed rows' bounds for this group, and shorten their reach.

    The reach needs a bound from above. As |c|² ≤ 2 |x|² + 2 d², the error in d² is at most
    the share of 6 |x|² + 4 d².
    """
    rows, centres = sketches
    _least_squares(rows, listed, centres, group, found)
    share, squares, above = _share(rows[0].shape[1]), rows[1][_SQUARE], found[len(listed) :]
    for at in range(len(listed)):
        above[at] = squares[listed[at]]
    for at in range(len(listed)):
        below = max(found[at] + above[at], np.float32(0))
        loose = below + np.float32(7) * share * above[at] + np.float32(5 * _TINY)
        found[at], above[at] = (
            np.sqrt(below),
            np.sqrt(loose * (np.float32(1) + np.float32(5) * share)),
        )
    for at in range(len(listed)):
        row = listed[at]
        bounds[row], reach[row] = found[at], min(reach[row], above[at])
