"""Scans sorted columns for the best split of all open nodes of a tree at once.

Most columns of wide data are short, and hopeless. One running sum for each node shows that without
a histogram. Only where some prefix could beat a node's best split is that node's histogram made.
"""

from typing import Any

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.gain import add_row, node_score, rules_of, split_score
from aangel.algos.trees.splits import (
    BIN,
    BINS,
    FEATURE,
    GAIN,
    IS_CATEGORY,
    RANK,
    ZERO_BIN,
    as_float,
    mark_left,
    search_feature,
)
from aangel.base.arrays import F64, I32, I64, U16, U32, Bytes, I32Matrix, I64Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel

_ENTRIES_PER_CELL = 2
"""From here a column's histograms cost less than its running sums."""
_AHEAD = 32


@helper
def _fetch_ahead(rows: U32, entry: int, slots: U16, words: I64Matrix) -> None:
    row = rows[np.uint64(min(max(entry, 0), len(rows) - 1))]
    prefetch(slots, row)
    prefetch(words, row)


@helper
def _screen(
    rows: U32, span: tuple[int, int, int], stamp: int, tree: Any, state: Any, count: int
) -> int:
    """Add to `hopeful` the nodes in which some prefix of the span passes the bar.

    A span is its first entry, its length and its direction.
    """
    slots, words, classes, totals, limits, width = tree
    running, stamps, bars, hopeful, homes = state
    for step in range(span[1]):
        row = rows[np.uint64(span[0] + step * span[2])]
        coming = step + _AHEAD  # Past the span's end come the next columns.
        ahead = (
            span[0] + coming * span[2]
            if coming < span[1]
            else max(span[0], span[0] + span[1] * span[2]) + coming - span[1]
        )
        _fetch_ahead(rows, ahead, slots, words)
        slot = slots[row]
        own, keep = np.int64(slot) * width, np.int64(stamps[slot] == stamp)
        stamps[slot] = stamp
        for word in range(width):
            running[np.uint64(own + word)] *= keep
        add_row(running, own, words, row, classes, width)
        if split_score(running, own, totals, own, width, limits) >= bars[slot] and not homes[slot]:
            hopeful[count], count, homes[slot] = slot, count + 1, 1
    return count


@helper
def _bar(parent: float, best: I64, rules: F64) -> float:
    least = rules[gain.LEAST_GAIN] + rules[gain.TOLERANCE] * abs(parent)
    # A little low, since the sides may be summed the other way round.
    return float(parent + (as_float(best[RANK]) if best[GAIN] else least) - 1e-14 * abs(parent))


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
    features, starts, rows, bins, traits = columns
    places, only = wanted
    slots, words, classes, totals, limits, width = tree
    _, _, bars, hopeful, homes = state
    parents, cells, most_bins, work = room
    for slot in range(len(found)):
        parents[slot] = node_score(totals[slot * width :], width, limits)
        bars[slot] = _bar(parents[slot], found[slot], rules)
    at = 0
    while at < len(places):
        column, count = places[at], 0
        feature, first, stop = features[column], starts[column], starts[column + 1]
        own = traits[feature]
        if len(only):
            while at < len(places) and places[at] == column:
                hopeful[count], count, at = only[at], count + 1, at + 1
        else:
            at += 1
            irregular = own[IS_CATEGORY] != 0 or bins[stop - 1] == own[BINS] - 1
            if irregular or stop - first > _ENTRIES_PER_CELL * len(found) * own[BINS]:
                for count in range(len(found)):
                    hopeful[count] = count
                count = len(found)
            else:
                middle = first
                while middle < stop and bins[middle] < own[ZERO_BIN]:
                    middle += 1
                for side in range(int(middle == first), 2):
                    span = (stop - 1, stop - middle, -1) if side else (first, middle - first, 1)
                    count = _screen(rows, span, 2 * column + side + 1, tree, state, count)
        if not count:
            continue
        # Rows of other nodes go to the first histogram, which nobody reads.
        for place in range(count):
            homes[hopeful[place]] = (most_bins + place * own[BINS]) * width
        for entry in range(first, stop):
            row = rows[np.uint64(entry)]
            _fetch_ahead(rows, entry + _AHEAD, slots, words)
            add_row(
                cells,
                homes[slots[row]] + np.int64(bins[np.uint64(entry)]) * width,
                words,
                row,
                classes,
                width,
            )
        for slot in hopeful[:count]:
            node = (totals[slot * width :], parents[slot], rules, width)
            search_feature(cells[homes[slot] :], feature, own, node, True, work, found[slot])
            bars[slot], homes[slot] = _bar(parents[slot], found[slot], rules), 0


@kernel
def scan(
    features: I64,
    starts: I64,
    rows: U32,
    bins: U16,
    traits: I32Matrix,
    places: I64,
    only: I64,
    slots: U16,
    words: I64Matrix,
    classes: I32,
    totals: I64,
    rules: F64,
    running: I64,
    stamps: I64,
    bars: F64,
    hopeful: I64,
    homes: I64,
    parents: F64,
    cells: I64,
    most_bins: int,
    work: I64,
    found: I64Matrix,
) -> None:
    """Of the columns at `places`, for all nodes, or else each for the node in `only`.

    `slots` has each row's node, or one past the last, whose bar is infinite.
    """
    columns, state = (features, starts, rows, bins, traits), (running, stamps, bars, hopeful, homes)
    room, limits, width = (
        (parents, cells, most_bins, work),
        rules_of(rules, 0.0),
        len(totals) // len(bars),
    )
    if width == 1:
        _scan(
            columns,
            (places, only),
            (slots, words, classes, totals, limits, 1),
            rules,
            state,
            room,
            found,
        )
    else:
        _scan(
            columns,
            (places, only),
            (slots, words, classes, totals, limits, width),
            rules,
            state,
            room,
            found,
        )


@helper
def _goes_left(split: I64, found: Any, marks: Bytes) -> Any:
    return (found <= split[BIN]) | (marks[found] != 0)


@kernel
def find_movers(
    parents: I64,
    trees: I64,
    places: I64,
    splits: I64Matrix,
    width: int,
    traits: I32Matrix,
    starts: I64,
    rows: U32,
    bins: U16,
    row_nodes: I32Matrix,
    marks: Bytes,
    movers: Bytes,
) -> None:
    """Set a bit for each row that does not go the way of its node's zeros."""
    for at in range(len(parents)):
        split, nodes = splits[parents[at]], row_nodes[trees[at]]
        own = traits[split[FEATURE]]
        mark_left(split, own, width, marks, 1)
        zeros_left = _goes_left(split, own[ZERO_BIN], marks)
        for entry in range(starts[places[at]], starts[places[at] + 1]):
            bit = trees[at] * len(nodes) + rows[entry]
            moves = (nodes[rows[entry]] == parents[at]) & (
                _goes_left(split, bins[entry], marks) != zeros_left
            )
            movers[bit >> 3] |= int(moves) << (bit & 7)
        mark_left(split, own, width, marks, 0)


@kernel
def move_rows(movers: Bytes, destinations: I32Matrix, row_nodes: I32) -> None:
    """`destinations` has, for each node, where its zeros go and where its movers go."""
    for row in range(len(row_nodes)):
        row_nodes[row] = destinations[np.uint64(row_nodes[row]), movers[row >> 3] >> (row & 7) & 1]
