"""Which lane read which stretch of a data set's rows."""

import numpy as np

from aangel.base.arrays import I64, Array


class Stretches:
    def __init__(self, lanes: Array, lengths: Array) -> None:
        self._lanes, self._lengths = lanes, lengths
        self._edges = np.append(0, lengths.cumsum())

    def rows_before(self, rows: I64, lane: int) -> I64:
        """For each of these row numbers, how many earlier rows the lane has."""
        is_own = np.append(self._lanes == lane, False)
        totals = np.append(0, (self._lengths * is_own[:-1]).cumsum())
        stretches = self._edges.searchsorted(rows, "right") - 1
        return np.asarray(totals[stretches] + (rows - self._edges[stretches]) * is_own[stretches])

    def places_by_lane(self, spans: I64) -> I64:
        """Were the rows of these ascending spans sorted by lane: the spans that put them back."""
        cuts = np.union1d(spans, self._edges)
        inside = spans.ravel().searchsorted(cuts[:-1], "right") % 2 == 1
        starts, lengths = cuts[:-1][inside], np.diff(cuts)[inside]
        order = self._lanes[self._edges.searchsorted(starts, "right") - 1].argsort(kind="stable")
        stops = np.empty_like(lengths)
        stops[order] = lengths[order].cumsum()
        return np.stack([stops - lengths, stops], axis=1)
