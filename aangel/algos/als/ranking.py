"""Each query's best items, and how good such lists are."""

from typing import NamedTuple

import numpy as np

from aangel.algos.als import kernels
from aangel.base.arrays import I64, U32, Array
from aangel.base.blas import one_blas_thread
from aangel.base.simd import WIDTH, aligned_zeros, padded
from aangel.data.batches import in_order

_SCORES_AT_ONCE, _LEAST_QUERIES = 1 << 21, 16


class Barred(NamedTuple):
    """For each query, a span of `items`."""

    firsts: I64
    stops: I64
    items: U32


class Catalogue:
    def __init__(self, rows: Array) -> None:
        self._count, self._columns = len(rows), aligned_zeros(rows.shape[1], padded(len(rows)))
        self._columns[:, : len(rows)] = rows.T

    def best(self, queries: Array, barred: Barred, count: int) -> tuple[Array, Array]:
        """Places and scores. A place that no item is left for has the score -inf."""
        shape = (len(queries), min(count, self._count))
        places, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
        step = max(_LEAST_QUERIES, _SCORES_AT_ONCE // self._columns.shape[1] // WIDTH * WIDTH)

        def rank(first: int) -> None:
            own = slice(first, first + step)
            spans = (barred.firsts[own], barred.stops[own], barred.items)
            kernels.best_items(
                queries[own] @ self._columns, self._count, *spans, scores[own], places[own]
            )

        if len(queries) <= step:
            rank(0)
        else:
            with one_blas_thread():
                list(in_order(rank, range(0, len(queries), step)))
        return places, scores


def ranking_metrics(owners: Array, wanted: Array, places: Array, scores: Array) -> dict[str, float]:
    """Means over the lists. Each wanted item is the number of its list in `owners`, and its
    place."""
    size = int(max(wanted.max(), places.max())) + 1
    pairs = np.unique(owners * size + wanted)
    hits = np.isin(np.arange(len(places))[:, None] * size + places, pairs) & np.isfinite(scores)
    counts, gains = np.bincount(pairs // size), 1 / np.log2(2 + np.arange(places.shape[1]))
    ideal = gains.cumsum()[counts.clip(max=len(gains)) - 1]
    return {
        "ndcg": float(np.mean(hits @ gains / ideal)),
        "recall": float(np.mean(hits.sum(axis=1) / counts)),
    }
