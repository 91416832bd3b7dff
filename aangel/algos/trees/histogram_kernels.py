"""Fills nodes' histograms from a shard, and scans them for splits.

A histogram has a sum for each bin of each feature, side by side. `nodes` says what a job is.
"""

from typing import Any

import numpy as np

from aangel.algos.trees.gain import add_terms, row_terms
from aangel.algos.trees.nodes import FIRST, NODE, STOP, TREE
from aangel.algos.trees.shards import PRESENCE, bit_of
from aangel.algos.trees.splits import BINS, BYTE_BINS, COLUMN, OFFSET, node_of, search_feature
from aangel.base.arrays import (
    I64,
    U32,
    U64,
    ByteMatrix,
    Bytes,
    F64Matrix,
    I32Matrix,
    I64Cube,
    I64Matrix,
)
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel

_AHEAD = 40
_ANY = ~np.uint64(0)
_FEW_COLUMNS, _COLUMNS_AT_ONCE, ROWS_AT_ONCE = 2, 17, 1024


RowWords = tuple[I64Matrix, int, int]
"""The rows' words, the width, and the bits of a count."""


@helper
def _terms_of(terms: RowWords, row: Any) -> tuple[Any, Any, Any]:
    return row_terms(terms[0], row, terms[1], terms[2])


@helper
def _fill_by_row(
    cells: I64,
    rows: U32,
    span: tuple[int, int],
    by_row: ByteMatrix,
    columns: U32,
    offsets: U32,
    terms: RowWords,
    in_order: bool,
) -> None:
    """Four rows at a time, which share the look-up of each column. Those `in_order` need none."""
    width, first_column = terms[1], np.uint64(columns[0])
    for first in range(span[0], span[1], 4):
        for place in range(4):
            coming = rows[np.uint64(min(first + _AHEAD, len(rows) - 4) + place)]
            prefetch(by_row, coming)
            prefetch(terms[0], coming)
        a, b = rows[np.uint64(first)], rows[np.uint64(first + 1)]
        c, d = rows[np.uint64(first + 2)], rows[np.uint64(first + 3)]
        of_a = _terms_of(terms, a)
        of_b = _terms_of(terms, b)
        of_c = _terms_of(terms, c)
        of_d = _terms_of(terms, d)
        for place in range(len(columns)):
            column = first_column + np.uint64(place) if in_order else columns[place]
            offset = np.uint64(offsets[place])
            add_terms(cells, offset + by_row[a, column], of_a, width)
            add_terms(cells, offset + by_row[b, column], of_b, width)
            add_terms(cells, offset + by_row[c, column], of_c, width)
            add_terms(cells, offset + by_row[d, column], of_d, width)


@helper
def _fill(
    cells: I64, rows: U32, features: U32, shard: Any, terms: RowWords, room: Any, possible: Any
) -> Any:
    """`possible` has at least the bits of these rows' `presence`. Returns it with perhaps fewer."""
    by_row, by_column, starts, entries, presence, traits = shard
    columns, offsets, wanted = room
    dense, sought, width, in_order = 0, np.uint64(0), terms[1], True
    for feature in features:
        column, offset = traits[feature, COLUMN], traits[feature, OFFSET]
        columns[dense], offsets[dense] = column, offset
        in_order &= (column == dense) | (column < 0)
        dense += (column >= 0) & (traits[feature, BINS] <= BYTE_BINS)
        sought |= np.uint64(column < 0) * bit_of(feature)
        if traits[feature, BINS] > BYTE_BINS and column >= 0:
            low, high = by_column[column], by_column[column + 1]
            for row in rows:
                found = np.uint64(low[row]) | np.uint64(high[row]) << np.uint64(8)
                add_terms(cells, np.uint64(offset) + found, _terms_of(terms, row), width)
    done = 0 if dense < _FEW_COLUMNS else len(rows) // 4 * 4
    # Some rows go through a few columns at a time, whose histograms fit the nearest cache.
    turns = 1 + min(dense * width // _COLUMNS_AT_ONCE, dense // (_COLUMNS_AT_ONCE // 2))
    for first in range(0, done, ROWS_AT_ONCE):
        for turn in range(turns):
            own = slice(dense * turn // turns, dense * (turn + 1) // turns)
            span = (first, min(first + ROWS_AT_ONCE, done))
            task = (cells, rows, span, by_row, columns[own], offsets[own], terms)
            if in_order:  # Constants give each a loop of its own.
                _fill_by_row(*task, True)
            else:
                _fill_by_row(*task, False)
    for place in range(dense):
        bins, offset = by_column[columns[place]], np.uint64(offsets[place])
        for row in rows[done:]:
            add_terms(cells, offset + bins[row], _terms_of(terms, row), width)
    present = possible
    if sought & possible and len(entries):
        present = np.uint64(0)
        some = features[: len(features) * int(len(features) < len(traits))]
        _mark(wanted, some, traits, 1)
        for first in range(0, len(rows), ROWS_AT_ONCE):
            # Listing the rows first leaves no branch to guess among their reads from memory.
            listed, count = columns, 0
            for row in rows[first : first + ROWS_AT_ONCE]:
                listed[np.uint64(count)] = row
                count += presence[row] & sought != 0
                present |= presence[row]
            for row in listed[:count]:
                prefetch(entries, starts[row])
            for row in listed[:count]:
                for entry in range(max(0, starts[row]), starts[row + 1]):
                    if not len(some) or wanted[entries[entry]]:
                        add_terms(cells, entries[entry], _terms_of(terms, row), width)
        _mark(wanted, some, traits, 0)
    return present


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
    present: Any,
) -> None:
    for feature in features:
        at = (traits[feature, OFFSET] - first_bin) * node[3]
        may_vary = (traits[feature, COLUMN] >= 0) | (present & bit_of(feature) != 0)
        if may_vary and 0 <= at < len(cells):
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
    presence: U64,
    traits: I32Matrix,
    words: I64Cube,
    count_bits: int,
    first_row: int,
    width: int,
    columns: U32,
    offsets: U32,
    wanted: Bytes,
    histograms: I64Matrix,
) -> None:
    """Job j adds to histogram j."""
    shard, room = (by_row, by_column, starts, entries, presence, traits), (columns, offsets, wanted)
    for at in range(len(jobs)):
        job = jobs[at]
        rows = order[spans[job[NODE], 0] : spans[job[NODE], 1]]
        features = lists[job[FIRST] : job[STOP]]
        own = words[job[TREE]][first_row:]
        # A constant width gives the commonest case loops of its own.
        if width == 1:
            _fill(histograms[at], rows, features, shard, (own, 1, 0), room, _ANY)
        else:
            _fill(histograms[at], rows, features, shard, (own, width, count_bits), room, _ANY)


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
                _ANY,
            )
        else:
            node = node_of(totals[at], own, totals.shape[1])
            _scan(cells, first_bin, features, traits, node, clear, work, found[at], _ANY)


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
    presence: U64,
    traits: I32Matrix,
    words: I64Cube,
    count_bits: int,
    columns: U32,
    offsets: U32,
    wanted: Bytes,
    cells: I64,
    totals: I64Matrix,
    rules: F64Matrix,
    work: I64,
    found: I64Matrix,
) -> None:
    """One node after another in one histogram, which stays in the cache however many they are.

    The shard has all of a node's rows, so a sparse feature that none of them has needs no scan.
    """
    shard, room = (by_row, by_column, starts, entries, presence, traits), (columns, offsets, wanted)
    for at in range(len(jobs)):
        job, width = jobs[at], totals.shape[1]
        rows = order[spans[job[NODE], 0] : spans[job[NODE], 1]]
        features = lists[job[FIRST] : job[STOP]]
        terms, span = (words[job[TREE]], width, count_bits), spans[job[NODE]]
        present = _fill(cells, rows, features, shard, terms, room, np.uint64(span[PRESENCE]))
        span[PRESENCE] = present
        _scan(
            cells,
            0,
            features,
            traits,
            node_of(totals[at], rules[job[TREE]], width),
            True,
            work,
            found[at],
            present,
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


@kernel
def take_over(histograms: I64Matrix, others: I64Matrix) -> None:
    """Add the `others` to these, and leave them at zero."""
    for at in range(len(histograms)):
        own, other = histograms[at], others[at]
        for cell in range(len(own)):
            own[cell], other[cell] = own[cell] + other[cell], 0
