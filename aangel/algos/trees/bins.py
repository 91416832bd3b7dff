"""Every feature's bins, on which all lanes agree."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from aangel.algos.trees.edges import bin_of
from aangel.algos.trees.options import MAX_BINS
from aangel.algos.trees.splits import BINS, BYTE_BINS, COLUMN, IS_CATEGORY, OFFSET, ZERO_BIN
from aangel.base.arrays import F32, I32, I64, U64, Array
from aangel.base.kernel import kernel
from aangel.base.keymap import ABSENT, KeyMap
from aangel.base.scatter import copy_spans
from aangel.base.simd import WIDTH
from aangel.program import Worker

_DENSE_SHARE = 0.2
"""A feature that this share of the rows have takes less room with a place in every row."""


class Categories:
    """Each column's commonest categories, numbered from 1. All others are 0."""

    def __init__(self, by_column: Sequence[U64]) -> None:
        self.keys = np.concatenate([np.empty(0, np.uint64), *by_column])
        self.starts = np.cumsum([0, *map(len, by_column)])
        self._known = KeyMap(len(self.keys))
        self._known.add(self.keys)
        numbers = [np.arange(1, len(each) + 1, dtype=np.float32) for each in by_column]
        self._numbers = np.concatenate([*numbers, np.zeros(1, np.float32)])

    @classmethod
    async def of_sample(cls, worker: Worker, keys: Array) -> Self:
        """`keys` has a row for each of this lane's sampled rows. A collective."""

        def commonest(lanes: Sequence[Sequence[Array]]) -> U64:
            found, counts = map(np.concatenate, zip(*lanes, strict=True))
            distinct, places = np.unique(found, return_inverse=True)
            order = np.argsort(-np.bincount(places, counts), kind="stable")
            return np.asarray(distinct[order[: MAX_BINS - 1]], np.uint64)

        if not keys.shape[1]:
            return cls([])
        own = await worker.compute(lambda: [np.unique(each, return_counts=True) for each in keys.T])
        lanes = await worker.gather(own)
        return await worker.compute(lambda: cls([*map(commonest, zip(*lanes, strict=True))]))

    def number(self, keys: U64) -> F32:
        return np.asarray(self._numbers[self._known.find(keys).clip(max=len(self.keys))])


@dataclasses.dataclass
class Bins:
    keys: U64
    """Ascending. A feature's number is its place here."""
    edge_starts: I64
    edges: F32
    traits: Array
    """A row for each feature, as `splits` lays it out."""
    categories: Categories
    category_columns: U64
    span: int
    """The bins of each of the equal parts of a histogram, within one of which each feature lies."""
    parts: int

    @classmethod
    def joined(
        cls,
        groups: Sequence[Sequence[Array]],
        categories: Categories,
        category_columns: U64,
        height: int | None,
        parts: int,
    ) -> Self:
        """From groups' keys, entries, edge counts and edges. `height` is None if none is dense."""
        keys, entries, counts, found = map(np.concatenate, zip(*groups, strict=True))
        order, ends = keys.argsort(), counts.cumsum()
        edge_starts = np.concatenate([[0], counts[order].cumsum()])
        edges = np.zeros(len(found) + WIDTH, np.float32)
        copy_spans(found, (ends - counts)[order], ends[order], edge_starts, edges)
        traits = np.empty((len(keys), COLUMN + 1), np.int32)
        traits[:, BINS] = counts[order] + 2
        traits[:, IS_CATEGORY] = np.isin(keys[order], category_columns)
        is_dense = entries[order] >= _DENSE_SHARE * (height or np.inf)
        row_bytes = is_dense * (1 + (traits[:, BINS] > BYTE_BINS))
        traits[:, COLUMN] = np.where(is_dense, row_bytes.cumsum() - row_bytes, -1)
        zero_bins = np.empty(len(keys), np.int32)
        _find_zero_bins(edge_starts, edges, zero_bins)
        traits[:, ZERO_BIN], sizes = zero_bins, traits[:, BINS].astype(np.int64)
        offsets, share = sizes.cumsum() - sizes, max(1, -(-int(sizes.sum()) // parts))
        span = share + int(sizes.max(initial=0)) * (parts > 1)
        traits[:, OFFSET] = offsets // share * span + offsets % share
        return cls(
            keys[order], edge_starts, edges, traits, categories, category_columns, span, parts
        )

    @functools.cached_property
    def most_bins(self) -> int:
        return int(self.traits[:, BINS].max(initial=1))

    @functools.cached_property
    def row_of_zeros(self) -> Array:
        """The dense features' bytes in a row that has none of them."""
        dense = self.traits[self.traits[:, COLUMN] >= 0]
        pairs = np.stack(np.divmod(dense[:, ZERO_BIN], BYTE_BINS)[::-1], axis=1).astype(np.uint8)
        used = np.stack([dense[:, BINS] > 0, dense[:, BINS] > BYTE_BINS], axis=1)
        return np.asarray(pairs[used])

    @functools.cached_property
    def owners(self) -> Array:
        """For each bin of a histogram, its feature modulo 64."""
        lengths = np.diff(self.traits[:, OFFSET], append=self.span * self.parts)
        return (np.arange(len(lengths)) % 64).astype(np.uint8).repeat(lengths)

    @functools.cached_property
    def _known(self) -> KeyMap:
        known = KeyMap(len(self.keys))
        known.add(self.keys)
        return known

    def features_of(self, keys: Array) -> Array:
        """`ABSENT` for a key that the sample did not have."""
        return self._known.find(keys) if len(self.keys) else np.full(len(keys), ABSENT, np.uint32)

    def category_keys(self, features: Array, bins: Array) -> U64:
        order = self.category_columns.argsort()
        columns = order[self.category_columns.searchsorted(self.keys[features], sorter=order)]
        return np.asarray(self.categories.keys[self.categories.starts[columns] + bins - 1])


@kernel
def _find_zero_bins(edge_starts: I64, edges: F32, zero_bins: I32) -> None:
    for feature in range(len(zero_bins)):
        zero_bins[feature] = bin_of(
            edges, edge_starts[feature], edge_starts[feature + 1], np.float32(0)
        )
