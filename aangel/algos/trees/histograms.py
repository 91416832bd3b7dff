"""The search by histograms, for lanes that each have some rows, or for one that has them all.

New histograms add up in the first rows of a table. While there is room they then move to rows of
their own, so that of two children only the lighter is filled: the other is its parent less that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees import histogram_kernels as kernels
from aangel.algos.trees.bins import Bins
from aangel.algos.trees.gain import weight_of
from aangel.algos.trees.grower import Grower
from aangel.algos.trees.nodes import LEFT, PARENT
from aangel.algos.trees.shards import Placement, Shard
from aangel.algos.trees.splits import best_of, work_room
from aangel.algos.trees.team import Team, batches_of
from aangel.base.arrays import I64, Array, I64Matrix, Scratch, grown
from aangel.base.kernel import kernel
from aangel.program import DenseTable, Part, Stored

_BUDGET_BYTES, _THREADS_BUDGET_BYTES = 1 << 26, 1 << 28
_CELLS_WORTH_A_THREAD = 1 << 19
_NO_MOVES = np.empty((0, 2), np.int64)


class _Request(NamedTuple):
    """To settle new histograms, and scan some."""

    moves: Array
    places: I64
    jobs: Array
    lists: Array
    totals: Array
    rules: Array
    fields: int
    most_bins: int


def find_splits(part: Part, traits: Array, *fields: Any) -> Array:
    """On a server, or on a lane that works alone: the best splits among this part's features."""
    moves, places, jobs, lists, totals, rules, size, most_bins = _Request(*fields)
    width, found = totals.shape[1], np.zeros((len(jobs), size), np.int64)
    kernels.settle(part.values, moves)
    work, first_bin = work_room(most_bins, width), part.first_column // width
    kernels.scan(
        part.values,
        first_bin,
        places,
        not len(moves),
        jobs,
        lists,
        totals,
        rules,
        traits,
        work,
        found,
    )
    return found


@kernel
def _plan_moves(
    wanted: I64,
    nodes: I64Matrix,
    sums: I64Matrix,
    count_bits: int,
    room: int,
    first_home: int,
    homes: I64,
    filled: I64,
    moves: I64Matrix,
) -> int:
    """Returns how many nodes to fill, or -1 if more than `room`. Siblings come together."""
    count, last_parent, width = 0, -1, sums.shape[1]
    for node in wanted:
        parent = nodes[node, PARENT]
        if not homes[parent]:
            filled[count], moves[count, 1], count = node, 0, count + 1
        elif parent != last_parent:
            left, last_parent = nodes[parent, LEFT], parent
            lighter = weight_of(sums[left + 1, width - 1], width, count_bits) < weight_of(
                sums[left, width - 1], width, count_bits
            )
            filled[count], moves[count, 1], count = left + lighter, homes[parent], count + 1
    if count > room:
        return -1
    for at in range(count):
        homes[filled[at]] = moves[at, 0] = first_home + at
        if moves[at, 1]:
            homes[2 * nodes[nodes[filled[at], PARENT], LEFT] + 1 - filled[at]] = moves[at, 1]
    return count


class HistogramSearch:
    _table: DenseTable
    _grower: Grower

    def __init__(
        self, team: Team, bins: Bins, shards: Stored[Shard], width: int, most_nodes: int
    ) -> None:
        """`most_nodes` bounds those that are searched while some trees grow together."""
        self._team, self._bins, self._shards, self._width = team, bins, shards, width
        heights = [len(shard.by_row) for shard in shards.skim()]
        firsts = np.cumsum([0, *heights]).tolist()
        self._placements = [
            Placement(*pair, bins.most_bins) for pair in zip(firsts, heights, strict=False)
        ]
        self._height, self._cells = firsts[-1], bins.span * bins.parts * width
        fitting = max(3, _BUDGET_BYTES // (8 * self._cells))
        self._new_rows = min(fitting // 3, most_nodes)
        self._kept_rows = min(2 * fitting // 3, most_nodes)
        own_bytes = max(1, 8 * self._new_rows * self._cells)
        self._shares = team.shares(len(shards), 1 + _THREADS_BUDGET_BYTES // own_bytes)
        """Of the shards, for each thread."""
        listed = max(len(bins.keys), kernels.ROWS_AT_ONCE) + 1
        self._rooms: list[Any] = [
            (*np.empty((2, listed), np.uint32), np.zeros(bins.span * bins.parts, np.uint8))
            for _ in self._shares
        ]
        self._others = np.zeros((len(self._shares) - 1, self._new_rows, self._cells), np.int64)
        """What each further thread fills."""
        self._work, self._scratch = work_room(bins.most_bins, width), Scratch()

    async def open(self) -> None:
        shape = (self._new_rows + self._kept_rows, self._cells)
        if self._team.alone:
            self._own = Part(np.arange(shape[0]), np.zeros(shape, np.int64))
        else:
            self._outgoing = np.empty((self._new_rows, self._cells), np.int64)
            tile = (shape[0], self._bins.span * self._width)
            self._table = await self._team.worker.dense_table(
                "histograms", shape, np.int64, tile, sync="bsp"
            )

    def begin(self, grower: Grower, every_row: bool) -> None:
        self._grower, self._unplaced = grower, np.empty(0, np.int64)
        self._homes, self._next_home = np.zeros(len(grower.nodes), np.int64), self._new_rows
        """The row that keeps each node's histogram, or 0."""
        for placement in self._placements:
            placement.begin(grower.terms.words, every_row)

    async def find(self) -> Array:
        grower = self._grower
        self._homes = grown(self._homes, grower.count)
        if not grower.draws_by_node and (plan := self._plan()):
            return await self._search(*plan, grower.open)
        fused = self._team.alone and len(self._shards) == 1
        batches = batches_of(grower, len(grower.open) if fused else self._new_rows)
        found = [
            self._search_in_turn(nodes) if fused else await self._search(nodes, _NO_MOVES, nodes)
            for nodes in batches
        ]
        return found[0] if len(found) == 1 else np.concatenate(found)

    async def place(self, parents: I64) -> None:
        """The rows move when they are next needed, which saves a trip to a thread."""
        self._unplaced = parents

    def leaves(self) -> Array:
        """For each tree, the node that each row ended in."""
        trees = len(self._grower.terms.words)
        leaves = self._scratch("leaves", trees * self._height, np.int32).reshape(
            trees, self._height
        )
        self._visit(lambda _, __, placement: placement.note_leaves(self._grower, leaves))
        return leaves

    def _plan(self) -> tuple[Array, Array] | None:
        """The nodes to fill and their moves, if there is room to keep them."""
        grower = self._grower
        room = min(self._new_rows, self._new_rows + self._kept_rows - self._next_home)
        if len(grower.open) > 2 * room:
            return None
        filled = np.empty(len(grower.open), np.int64)
        moves = np.empty((len(grower.open), 2), np.int64)
        tree = (grower.open, grower.nodes, grower.sums, grower.count_bits)
        if (count := _plan_moves(*tree, room, self._next_home, self._homes, filled, moves)) < 0:
            return None
        self._next_home += count
        return filled[:count], moves[:count]

    async def _search(self, filled: Array, moves: Array, nodes: Array) -> Array:
        grower, traits, jobs = self._grower, self._bins.traits, self._grower.lists(nodes)
        places = self._homes[nodes] if len(moves) else np.arange(len(nodes))
        sizes = (grower.splits.shape[1], self._bins.most_bins)
        request = _Request(
            moves, places, *jobs, grower.sums.take(nodes, 0), grower.terms.rules, *sizes
        )
        filling = jobs if filled is nodes else grower.lists(filled)
        if self._team.alone:
            self._fill(*filling, self._own.values)
            return find_splits(self._own, traits, *request)
        histograms = self._outgoing[: len(filled)]  # The last push was applied before its search.
        await self._team.worker.compute(self._fill, *filling, histograms)
        await self._table.push(histograms, clock=True, copy=False)
        return best_of(await self._table.run(find_splits, traits, *request))

    def _visit(self, function: Callable[[int, Shard, Placement], None]) -> None:
        """Call it with a thread's number for each shard, once its rows are in their nodes."""
        parents, self._unplaced = self._unplaced, self._unplaced[:0]

        def visit(thread: int) -> None:
            share = self._shares[thread]
            for place in range(share.start, share.stop):
                if place + 1 < share.stop:
                    self._shards.read_ahead(place + 1)
                shard, placement = self._shards[place], self._placements[place]
                if len(parents):
                    placement.split(shard, self._bins.traits, self._grower, parents)
                function(thread, shard, placement)

        self._team.spread(visit, range(len(self._shares)))

    def _rows(self, shard: Shard, placement: Placement) -> Any:
        terms = (self._grower.terms.words, self._grower.count_bits)
        return placement.spans, placement.order, *shard, self._bins.traits, *terms

    def _fill(self, jobs: Array, lists: Array, histograms: Array) -> None:
        if not self._team.alone:
            histograms.fill(0)

        def fill(thread: int, shard: Shard, placement: Placement) -> None:
            own = self._others[thread - 1] if thread else histograms
            room: Any = (placement.rows.start, self._width, *self._rooms[thread], own)
            kernels.fill(jobs, lists, *self._rows(shard, placement), *room)

        def add_up(some: slice) -> None:
            for other in self._others:
                kernels.take_over(histograms[some], other[some])

        self._visit(fill)
        if cells := len(self._others) * len(jobs) * self._cells:
            self._team.spread(add_up, self._team.shares(len(jobs), cells / _CELLS_WORTH_A_THREAD))

    def _search_in_turn(self, nodes: Array) -> Array:
        grower, terms = self._grower, self._grower.terms
        found = np.zeros((len(nodes), grower.splits.shape[1]), np.int64)
        rest: Any = (
            self._own.values[0],
            grower.sums.take(nodes, 0),
            terms.rules,
            self._work,
            found,
        )
        self._visit(
            lambda _, *placed: kernels.fill_and_scan(
                *grower.lists(nodes), *self._rows(*placed), *self._rooms[0], *rest
            )
        )
        return found
