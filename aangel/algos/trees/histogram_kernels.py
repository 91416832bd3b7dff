"""Fills nodes' histograms from a shard, and scans them for splits.

A histogram has a sum for each bin of each feature, side by side. A job is a node, its tree, and the
span of `lists` that has the features it tries.
"""

from typing import Any

import numpy as np

from aangel.algos.trees.gain import add_row
from aangel.algos.trees.splits import BINS, COLUMN, OFFSET, node_of, search_feature
from aangel.base.arrays import (
    I32,
    I64,
    U32,
    ByteMatrix,
    Bytes,
    F64Matrix,
    I32Matrix,
    I64Cube,
    I64Matrix,
)
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel

NODE, TREE, FIRST, STOP = range(4)
_AHEAD = 24
_FEW_COLUMNS = 8


@helper
def _fill_by_row(
    cells: I64,
    rows: U32,
    by_row: ByteMatrix,
    columns: U32,
    offsets: U32,
    terms: tuple[I64Matrix, I32, int],
    whole: bool,
) -> None:
    words, classes, width = terms
    for at in range(len(rows)):
        coming = rows[np.uint64(min(at + _AHEAD, len(rows) - 1))]
        prefetch(by_row, coming)
        prefetch(words, coming)
        row = rows[np.uint64(at)]
        bins, first, last = by_row[row], words[row, 0], words[row, min(width, 2) - 1]
        own = np.uint64(classes[row] if width > 2 else 0)
        for place in range(len(columns)):
            found = bins[np.uint64(place if whole else columns[np.uint64(place)])]
            cell = np.uint64(offsets[np.uint64(place)] + found) * np.uint64(width)
            cells[cell + own] += first
            if width > 1:
                cells[cell + np.uint64(width - 1)] += last


@helper
def _fill(
    cells: I64, rows: U32, features: U32, shard: Any, terms: tuple[I64Matrix, I32, int], room: Any
) -> None:
    by_row, by_column, starts, entries, traits = shard
    words, classes, width = terms
    columns, offsets, wanted = room
    dense, whole = 0, True
    for feature in features:
        if traits[feature, COLUMN] >= 0:
            columns[dense], offsets[dense] = traits[feature, COLUMN], traits[feature, OFFSET]
            whole, dense = whole and columns[dense] == dense, dense + 1
    if dense < min(_FEW_COLUMNS, by_row.shape[1]):
        for place in range(dense):
            bins, offset = by_column[columns[place]], np.int64(offsets[place])
            for row in rows:
                add_row(cells, (offset + bins[row]) * width, words, row, classes, width)
    elif whole and dense:
        _fill_by_row(cells, rows, by_row, columns[:dense], offsets, terms, True)
    elif dense:
        _fill_by_row(cells, rows, by_row, columns[:dense], offsets, terms, False)
    if dense < len(features) and len(entries):
        some = len(features) < len(traits)
        _mark(wanted, features[: len(features) * int(some)], traits, 1)
        for row in rows:
            for entry in range(starts[row], starts[row + 1]):
                cell = entries[np.uint64(entry)]
                if not some or wanted[cell]:
                    add_row(cells, np.int64(cell) * width, words, row, classes, width)
        _mark(wanted, features[: len(features) * int(some)], traits, 0)


@helper
def _mark(wanted: Bytes, features: U32, traits: I32Matrix, mark: int) -> None:
    for feature in features:
        if traits[feature, COLUMN] < 0:
            own = wanted[traits[feature, OFFSET] :]
            for at in range(traits[feature, BINS]):
                own[at] = mark


@helper
def _scan(
    cells: I64,
    first_bin: int,
    features: U32,
    traits: I32Matrix,
    node: Any,
    clear: bool,
    work: I64,
    best: I64,
) -> None:
    for feature in features:
        at = (traits[feature, OFFSET] - first_bin) * node[3]
        if 0 <= at < len(cells):
            search_feature(cells[at:], feature, traits[feature], node, clear, work, best)


@kernel
def fill(
    jobs: I64Matrix,
    lists: U32,
    spans: I64Matrix,
    order: U32,
    by_row: ByteMatrix,
    by_column: ByteMatrix,
    starts: I64,
    entries: U32,
    traits: I32Matrix,
    words: I64Cube,
    classes: I32,
    first_row: int,
    width: int,
    columns: U32,
    offsets: U32,
    wanted: Bytes,
    histograms: I64Matrix,
) -> None:
    """Job j adds to histogram j."""
    shard, room = (by_row, by_column, starts, entries, traits), (columns, offsets, wanted)
    for at in range(len(jobs)):
        job = jobs[at]
        rows, features = (
            order[spans[job[NODE], 0] : spans[job[NODE], 1]],
            lists[job[FIRST] : job[STOP]],
        )
        own = words[job[TREE]][first_row:]
        # A constant width gives the commonest case loops of its own.
        if width == 1:
            _fill(histograms[at], rows, features, shard, (own, classes, 1), room)
        else:
            _fill(histograms[at], rows, features, shard, (own, classes[first_row:], width), room)


@kernel
def scan(
    histograms: I64Matrix,
    first_bin: int,
    places: I64,
    clear: bool,
    jobs: I64Matrix,
    lists: U32,
    totals: I64Matrix,
    rules: F64Matrix,
    traits: I32Matrix,
    work: I64,
    found: I64Matrix,
) -> None:
    """Job j reads histogram `places[j]`, which may have only the bins from `first_bin`."""
    for at in range(len(jobs)):
        cells, features = histograms[places[at]], lists[jobs[at, FIRST] : jobs[at, STOP]]
        own = rules[jobs[at, TREE]]
        if totals.shape[1] == 1:
            _scan(
                cells,
                first_bin,
                features,
                traits,
                node_of(totals[at], own, 1),
                clear,
                work,
                found[at],
            )
        else:
            node = node_of(totals[at], own, totals.shape[1])
            _scan(cells, first_bin, features, traits, node, clear, work, found[at])


@kernel
def fill_and_scan(
    jobs: I64Matrix,
    lists: U32,
    spans: I64Matrix,
    order: U32,
    by_row: ByteMatrix,
    by_column: ByteMatrix,
    starts: I64,
    entries: U32,
    traits: I32Matrix,
    words: I64Cube,
    classes: I32,
    columns: U32,
    offsets: U32,
    wanted: Bytes,
    cells: I64,
    totals: I64Matrix,
    rules: F64Matrix,
    work: I64,
    found: I64Matrix,
) -> None:
    """One node after another in one histogram, which stays in the cache however many they are."""
    shard, room = (by_row, by_column, starts, entries, traits), (columns, offsets, wanted)
    for at in range(len(jobs)):
        job, width = jobs[at], totals.shape[1]
        rows, features = (
            order[spans[job[NODE], 0] : spans[job[NODE], 1]],
            lists[job[FIRST] : job[STOP]],
        )
        _fill(cells, rows, features, shard, (words[job[TREE]], classes, width), room)
        _scan(
            cells,
            0,
            features,
            traits,
            node_of(totals[at], rules[job[TREE]], width),
            True,
            work,
            found[at],
        )


@kernel
def settle(histograms: I64Matrix, moves: I64Matrix) -> None:
    """Move histogram j to `moves[j, 0]`, and take it from its parent's, `moves[j, 1]`, if any."""
    for at in range(len(moves)):
        new, kept, parent = histograms[at], histograms[moves[at, 0]], histograms[moves[at, 1]]
        if moves[at, 1]:
            for cell in range(len(new)):
                parent[cell] -= new[cell]
        for cell in range(len(new)):
            kept[cell], new[cell] = new[cell], 0
