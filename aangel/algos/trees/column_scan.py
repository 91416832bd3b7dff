"""The search by column scans, for lanes that each have some features, or one that has them all."""

from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees import column_kernels as kernels
from aangel.algos.trees.bins import Bins
from aangel.algos.trees.column_sieve import Sieve
from aangel.algos.trees.grower import Grower, Lists
from aangel.algos.trees.nodes import FIRST, LEFT, STOP, TREE
from aangel.algos.trees.splits import BIN, FEATURE, ZERO_BIN, best_of, work_room
from aangel.algos.trees.team import Team, batches_of
from aangel.base.arrays import I64, U16, U32, U64, Array
from aangel.program import Stored

_BUDGET_BYTES = 1 << 26
_RARE_ONE_IN, _LEAST_RARE_SHARE = 100, 0.25
_MOST_SLOTS = (1 << 16) - 1
_ALL_NODES: I64 = np.empty(0, np.int64)


class Group(NamedTuple):
    """Some columns. Their rows count through those of all lanes."""

    features: I64
    """Ascending."""
    starts: I64
    rows: U32
    bins: U16
    outlines: Array

    @classmethod
    def of(cls, keys: U64, starts: I64, rows: U32, column_bins: U16, bins: Bins) -> Group:
        features, outlines = bins.keys.searchsorted(keys), np.empty((len(keys), 2), np.int32)
        kernels.outline(features, starts, column_bins, bins.traits, outlines)
        return cls(features, starts, rows, column_bins, outlines)

    def places(self, features: Array) -> tuple[Array, Array]:
        """Which of these features are here, and where."""
        if not len(self.features):
            return np.zeros(len(features), bool), _ALL_NODES
        places = self.features.searchsorted(features).clip(max=len(self.features) - 1)
        here = self.features[places] == features
        return here, places[here]

    def chosen(self, features: Array | None) -> Array:
        """The places of those that are here. None stands for all."""
        return np.arange(len(self.features)) if features is None else self.places(features)[1]


class _Level:
    """Some open nodes of one tree, each in a slot. One more slot has the rows of other nodes."""

    def __init__(self, grower: Grower, tree: int, nodes: Array, row_nodes: Array) -> None:
        slots = np.full(grower.count, len(nodes), np.uint16)
        slots[nodes] = np.arange(len(nodes))
        self._width, self._slots = grower.width, len(nodes) + 1
        totals = np.append(grower.sums[nodes], np.zeros(grower.width, np.int64))
        words, rules = grower.terms.words[tree], grower.terms.rules[tree]
        self.terms: Any = (slots.take(row_nodes), words, totals, rules)
        self.found: Array = np.zeros((len(nodes), grower.splits.shape[1]), np.int64)

    def room(self) -> tuple[Array, ...]:
        """The arguments of `kernels.scan` from `running` to `parents`."""
        running, bars = np.zeros(self._slots * self._width, np.int64), np.full(self._slots, np.inf)
        by_slot = np.zeros((2, self._slots), np.int64)
        stretches = np.empty((2, kernels.STRETCH * self._width), np.int64)
        return running, bars, *by_slot, *stretches, np.empty(kernels.STRETCH), np.zeros(self._slots)


class ColumnSearch:
    _grower: Grower

    def __init__(
        self, team: Team, bins: Bins, groups: Stored[Group], width: int, height: int
    ) -> None:
        self._team, self._bins, self._groups = team, bins, groups
        self._most_slots = min(_MOST_SLOTS, max(1, _BUDGET_BYTES // (8 * bins.most_bins * width)))
        self._cells = np.zeros((self._most_slots + 1) * bins.most_bins * width, np.int64)
        self._work, self._longest_rare = work_room(bins.most_bins, width), height // _RARE_ONE_IN
        parts = [(np.array(group.features), np.diff(group.starts)) for group in groups.skim()]
        features, lengths = map(np.concatenate, zip(*parts, strict=True))
        is_common = lengths > self._longest_rare
        self._common = np.sort(features[is_common])
        # The sieve knows no classes, and is not worth a second pass for few entries.
        self._sifts = width <= 2 and lengths[~is_common].sum() > _LEAST_RARE_SHARE * lengths.sum()

    async def open(self) -> None:
        pass

    def begin(self, grower: Grower, every_row: bool) -> None:
        self._grower, self._row_nodes = grower, np.empty(grower.terms.words.shape[:2], np.int32)
        self._row_nodes[:] = np.arange(grower.count)[:, None]

    async def find(self) -> Array:
        found = await self._team.compute(self._find_own)
        return found if self._team.alone else best_of(await self._team.worker.gather(found))

    async def place(self, parents: I64) -> None:
        """The lane that has a split's feature tells the others which rows it moves, a bit each."""
        if len(parents):
            movers = await self._team.compute(self._find_movers, parents)
            movers = movers if self._team.alone else await self._team.worker.reduce(movers)
            await self._team.compute(self._move, parents, movers)

    def leaves(self) -> Array:
        return self._row_nodes

    def _find_own(self) -> Array:
        grower = self._grower
        found = np.zeros((len(grower.open), grower.splits.shape[1]), np.int64)
        first = 0
        for batch in batches_of(grower, self._most_slots):
            trees = grower.nodes[batch, TREE]
            for tree in np.unique(trees).tolist():
                places = np.flatnonzero(trees == tree)
                found[first + places] = self._scan(tree, batch[places])
            first += len(batch)
        return found

    def _scan(self, tree: int, nodes: Array) -> Array:
        level = _Level(self._grower, tree, nodes, self._row_nodes[tree])
        room: Any = (*level.room(), self._cells, self._bins.most_bins, self._work, level.found)

        def scan(group: Group, places: Array, only: Array = _ALL_NODES) -> None:
            columns: Any = (*group, self._bins.traits, places, only)
            kernels.scan(*columns, *level.terms, *room)

        features, only = self._wanted(self._grower.lists(nodes))
        if features is not None and len(only):
            for group in self._groups:
                here, places = group.places(features)
                scan(group, places, only[here])
        elif not self._sifts:
            for group in self._groups:
                scan(group, group.chosen(features))
        else:
            # The best splits are mostly on common features, and then rule out most of the others.
            common = self._common if features is None else np.intersect1d(self._common, features)
            for group in self._groups.skim():
                scan(group, group.chosen(common))
            sieve = Sieve(level.terms, level.found, self._longest_rare)
            for group in self._groups:
                scan(group, sieve.hopeful(group.starts, group.rows, group.chosen(features)))
        return level.found

    def _wanted(self, lists: Lists) -> tuple[Array | None, Array]:
        """The features to scan in order, or None for all, and the node of each if they differ."""
        if not self._grower.draws_by_node:
            start, stop = lists.jobs[0, FIRST:]
            everything = stop - start == len(self._bins.keys)
            return None if everything else np.sort(lists.features[start:stop]), _ALL_NODES
        slots = np.arange(len(lists.jobs)).repeat(lists.jobs[:, STOP] - lists.jobs[:, FIRST])
        pairs = np.sort(lists.features.astype(np.int64) << 16 | slots)
        return pairs >> 16, pairs & _MOST_SLOTS

    def _find_movers(self, parents: I64) -> Array:
        grower, movers = self._grower, np.zeros(self._row_nodes.size // 8 + 1, np.uint8)
        chosen, trees = np.full(grower.count, -1), len(self._row_nodes)
        chosen[parents] = grower.splits[parents, FEATURE]
        pairs = np.unique(chosen[parents] * trees + grower.nodes[parents, TREE])
        splits: Any = (chosen, grower.splits, grower.width, self._bins.traits)
        for group in self._groups.skim():
            here, places = group.places(pairs // trees)
            rest: Any = (*splits, *group[:4], self._row_nodes, movers)
            kernels.find_movers(pairs[here] % trees, places, *rest)
        return movers

    def _move(self, parents: I64, movers: Array) -> None:
        grower = self._grower
        splits, lefts = grower.splits[parents], grower.nodes[parents, LEFT]
        zeros_left = self._bins.traits[splits[:, FEATURE], ZERO_BIN] <= splits[:, BIN]
        destinations = np.arange(grower.count, dtype=np.int32).repeat(2).reshape(-1, 2)
        destinations[parents, 0], destinations[parents, 1] = lefts + ~zeros_left, lefts + zeros_left
        kernels.move_rows(movers, destinations, self._row_nodes.ravel())
