"""Scans sorted columns for the best split of all open nodes of a tree at once.

Most columns of wide data are short, and hopeless. One running sum for each node shows that without
a histogram. Only where some prefix could beat a node's best split is that node's histogram made.
"""

from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.gain import add_terms, node_score, row_terms, rules_of, split_score
from aangel.algos.trees.splits import (
    BIN,
    BINS,
    GAIN,
    IS_CATEGORY,
    RANK,
    ZERO_BIN,
    as_float,
    goes_left,
    search_feature,
)
from aangel.base.arrays import F64, I32, I64, U16, U32, Bytes, I32Matrix, I64Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel

_AHEAD = 32
_ENTRIES_PER_CELL = 2
"""From here a column's histograms cost less than its running sums."""
_SCREENED_BINS, _NEGATIVES = range(2)
STRETCH = 256
"""Entries whose running sums are judged together, several to an instruction."""


@helper
def _row_at(rows: U32, at: int, backwards: bool, tree: Any) -> Any:
    """Also starts to load the slot and the terms of a later row."""
    last, coming = len(rows) - 1, min(at + _AHEAD, len(rows) - 1)
    row = rows[np.uint64(last - coming if backwards else coming)]
    prefetch(tree[0], row)
    prefetch(tree[1], row)
    return rows[np.uint64(last - at if backwards else at)]


@helper
def _screen(rows: U32, backwards: bool, tree: Any, state: Any, count: int) -> int:
    """Add to `hopeful` the nodes in which some prefix of these rows passes the bar."""
    slots, words, totals, limits, width = tree
    running, bars, hopeful, homes, prefixes, own_totals, own_bars = state
    for first in range(0, len(rows), STRETCH):
        length, passed = min(STRETCH, len(rows) - first), 0
        for at in range(length):
            row = _row_at(rows, first + at, backwards, tree)
            slot = np.uint64(slots[row])
            add_terms(running, slot, row_terms(words, row, width, limits[4]), width)
            for word in range(width):
                own, copy = slot * np.uint64(width) + np.uint64(word), np.uint64(at * width + word)
                prefixes[copy], own_totals[copy] = running[own], totals[own]
            own_bars[at] = bars[slot]
        for at in range(length):
            own_bars[at] -= split_score(prefixes, at * width, own_totals, at * width, width, limits)
            passed += own_bars[at] <= 0
        for at in range(length if passed else 0):
            slot = slots[rows[len(rows) - 1 - first - at if backwards else first + at]]
            if own_bars[at] <= 0 and not homes[slot]:
                hopeful[count], count, homes[slot] = slot, count + 1, 1
    if len(bars) <= 8 * len(rows):
        for word in range(len(running)):
            running[word] = 0
    else:
        for row in rows:
            for word in range(width):
                running[slots[row] * width + word] = 0
    return count


@helper
def bar_of(parent: float, best: I64, rules: F64) -> float:
    least = rules[gain.LEAST_GAIN] + rules[gain.TOLERANCE] * abs(parent)
    wanted = as_float(best[RANK]) if best[GAIN] else least
    # A little low, since the sides may be summed the other way round.
    return float(parent + wanted - 1e-14 * (abs(parent) + abs(wanted)))


@helper
def _scan(
    columns: Any,
    wanted: tuple[I64, I64],
    tree: Any,
    rules: F64,
    state: Any,
    room: Any,
    found: I64Matrix,
) -> None:
    features, starts, rows, bins, outlines, traits = columns
    places, only = wanted
    slots, words, totals, limits, width = tree
    bars, hopeful, homes = state[1:4]
    parents, cells, most_bins, work = room
    for slot in range(len(found)):
        parents[slot] = node_score(totals[slot * width :], width, limits)
        bars[slot] = bar_of(parents[slot], found[slot], rules)
    at = 0
    while at < len(places):
        column, count = places[at], 0
        first, stop = starts[column], starts[column + 1]
        if len(only):
            while at < len(places) and places[at] == column:
                hopeful[count], count, at = only[at], count + 1, at + 1
        else:
            at += 1
            if stop - first > _ENTRIES_PER_CELL * len(found) * outlines[column, _SCREENED_BINS]:
                for count in range(len(found)):
                    hopeful[count] = count
                count = len(found)
            else:
                middle = first + outlines[column, _NEGATIVES]
                if middle > first:
                    count = _screen(rows[first:middle], False, tree, state, count)
                count = _screen(rows[middle:stop], True, tree, state, count)
        if not count:
            continue
        feature, own = features[column], traits[features[column]]
        # Rows of other nodes go to the first histogram, which nobody reads.
        for place in range(count):
            homes[hopeful[place]] = most_bins + place * own[BINS]
        own_rows, own_bins = rows[first:stop], bins[first:stop]
        for entry in range(len(own_rows)):
            row = _row_at(own_rows, entry, False, tree)
            terms = row_terms(words, row, width, limits[4])
            add_terms(cells, homes[slots[row]] + own_bins[entry], terms, width)
        for slot in hopeful[:count]:
            node = (totals[slot * width :], parents[slot], rules, width)
            search_feature(
                cells[homes[slot] * width :], feature, own, node, True, work, found[slot]
            )
            bars[slot], homes[slot] = bar_of(parents[slot], found[slot], rules), 0


@kernel
def outline(features: I64, starts: I64, bins: U16, traits: I32Matrix, outlines: I32Matrix) -> None:
    """What a scan must know of each column, side by side. Running sums cannot judge categories or
    missing values, so such a column has no screened bins."""
    for column in range(len(features)):
        own, entries = traits[features[column]], bins[starts[column] : starts[column + 1]]
        is_plain = not own[IS_CATEGORY] and entries[len(entries) - 1] < own[BINS] - 1
        negatives = 0
        while negatives < len(entries) and entries[negatives] < own[ZERO_BIN]:
            negatives += 1
        outlines[column, _SCREENED_BINS] = own[BINS] * is_plain
        outlines[column, _NEGATIVES] = negatives


@kernel
def scan(
    features: I64,
    starts: I64,
    rows: U32,
    bins: U16,
    outlines: I32Matrix,
    traits: I32Matrix,
    places: I64,
    only: I64,
    slots: U16,
    words: I64Matrix,
    totals: I64,
    rules: F64,
    running: I64,
    bars: F64,
    hopeful: I64,
    homes: I64,
    prefixes: I64,
    own_totals: I64,
    own_bars: F64,
    parents: F64,
    cells: I64,
    most_bins: int,
    work: I64,
    found: I64Matrix,
) -> None:
    """Of the columns at `places`, for all nodes, or else each for the node in `only`.

    `slots` has each row's node, or one past the last, whose bar is infinite.
    """
    columns = (features, starts, rows, bins, outlines, traits)
    state = (running, bars, hopeful, homes, prefixes, own_totals, own_bars)
    room = (parents, cells, most_bins, work)
    limits = rules_of(rules, 0.0)
    width = len(totals) // len(bars)
    if width == 1:
        _scan(
            columns,
            (places, only),
            (slots, words, totals, limits, 1),
            rules,
            state,
            room,
            found,
        )
    else:
        _scan(
            columns,
            (places, only),
            (slots, words, totals, limits, width),
            rules,
            state,
            room,
            found,
        )


@kernel
def find_movers(
    trees: I64,
    places: I64,
    chosen: I64,
    splits: I64Matrix,
    width: int,
    traits: I32Matrix,
    features: I64,
    starts: I64,
    rows: U32,
    bins: U16,
    row_nodes: I32Matrix,
    movers: Bytes,
) -> None:
    """Set a bit for each row that does not go the way of its node's zeros.

    Each column is read once for each tree. `chosen` has the feature that a node splits on, or -1.
    """
    for at in range(len(places)):
        nodes, feature = row_nodes[trees[at]], features[places[at]]
        own = traits[feature]
        for entry in range(starts[places[at]], starts[places[at] + 1]):
            node, bit = nodes[rows[entry]], trees[at] * len(nodes) + rows[entry]
            if chosen[node] == feature:
                zeros_left = own[ZERO_BIN] <= splits[node, BIN]
                moves = goes_left(splits[node], own, width, bins[entry]) != zeros_left
                movers[bit >> 3] |= int(moves) << (bit & 7)


@kernel
def move_rows(movers: Bytes, destinations: I32Matrix, row_nodes: I32) -> None:
    """`destinations` has, for each node, where its zeros go and where its movers go."""
    for row in range(len(row_nodes)):
        row_nodes[row] = destinations[np.uint64(row_nodes[row]), movers[row >> 3] >> (row & 7) & 1]
