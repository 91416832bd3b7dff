"""From a lane's rows to a search over their bins, divided as suits the data's shape."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.trees import chance
from aangel.algos.trees.bins import Bins, Categories
from aangel.algos.trees.column_scan import ColumnSearch, Group
from aangel.algos.trees.columns import as_entries, transposed
from aangel.algos.trees.features import Features
from aangel.algos.trees.histograms import HistogramSearch
from aangel.algos.trees.shards import Shard, binned, shard_of
from aangel.algos.trees.team import FEATURES, ROWS, TREES, Search, Team
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.keymap import KeyMap
from aangel.data.picking import chosen_rows, joined
from aangel.data.rows import Rows
from aangel.program import NumberedRows, Stored, Worker

_SAMPLED_ROWS, _SAMPLED_ENTRIES = 1 << 17, 1 << 23
_GLIMPSED_ENTRIES, _LEAST_ROWS = 1 << 18, 256
_WIDE = 2000
"""Distinct features in a glimpse of the data, from which columns are scanned."""
_ENTRIES_PER_GROUP = 1 << 21
"""Features are sorted a group at a time, which bounds the memory and suits the cache."""
_SHARD_BYTES = 1 << 27
_BYTES_PER_ENTRY = 8
_MOST_SHARED_ROWS = 2**31


class Plan(NamedTuple):
    """What the searches must allow for."""

    division: str | None
    by_trees_if_it_fits: bool
    max_bin: int
    width: int
    most_nodes: int
    rows_needed_later: bool


class Prepared(NamedTuple):
    team: Team
    bins: Bins
    search: Search


class Preparation:
    def __init__(self, worker: Worker, blocks: Stored[NumberedRows], rows: int) -> None:
        self._worker, self._blocks, self._rows = worker, blocks, rows
        self._features = Features(worker.schema)

    async def prepare(self, plan: Plan) -> Prepared:
        worker = self._worker
        entries = await worker.reduce(
            sum(len(rows.ids) + rows.dense.size for rows, _ in self._blocks.skim())
        )
        per_row = max(1, entries / self._rows)
        glimpse = await self._sample(max(_LEAST_ROWS, _GLIMPSED_ENTRIES / per_row))
        is_wide = await self._is_wide(glimpse)
        del glimpse
        division = plan.division or (FEATURES if is_wide else ROWS)
        if plan.by_trees_if_it_fits and not plan.division:
            fits = self._blocks.could_hold(
                _BYTES_PER_ENTRY * entries * min(worker.lanes, worker.compute.threads)
            )
            division = TREES if await worker.reduce(fits, "min") else division
        if division != ROWS and self._rows >= _MOST_SHARED_ROWS:
            raise InputError(
                f"dividing by {division} takes fewer than 2^31 rows; give --divide rows"
            )
        team = Team(worker, division)
        by_columns = division == FEATURES or (is_wide and division == TREES)
        # The size is a power of two, so that stored zeros do not change which rows it has.
        size = min(_SAMPLED_ROWS, 2 ** int(np.log2(max(_LEAST_ROWS, _SAMPLED_ENTRIES / per_row))))
        sample = await self._sample(
            size if len(self._features.categorical) or not by_columns else 0
        )
        self._categories = await Categories.of_sample(worker, self._features.category_keys(sample))
        if by_columns:
            bins, search = await self._columns(team, plan, entries)
        else:
            bins, search = await self._histograms(team, plan, sample)
        await search.open()
        return Prepared(team, bins, search)

    async def _sample(self, size: float) -> Rows:
        """This lane's part of about so many rows, chosen by their numbers alone."""
        seed = chance.derived(self._worker.seed, chance.SAMPLE)[0]
        limits = chance.draw_limits(size / self._rows, False)

        def choose() -> Rows:
            blocks = self._blocks.skim() if size else ()
            if size >= self._rows:
                return joined([rows for rows, _ in blocks])
            return joined(
                [
                    chosen_rows(rows, chance.drawn_rows(seed, numbers, limits) > 0)
                    for rows, numbers in blocks
                ]
            )

        return await self._worker.compute(choose)

    async def _is_wide(self, glimpse: Rows) -> bool:
        def distinct() -> Array:
            rows = self._features.numbered(glimpse, np.ones_like)
            present = KeyMap()
            present.add(rows.ids[rows.values != 0] if len(rows.values) else rows.ids)
            dense = self._features.dense_keys(rows.dense.shape[1])[rows.dense.any(axis=0)]
            return np.union1d(present.keys[:_WIDE].astype(np.uint64), dense)

        lanes = await self._worker.gather(await self._worker.compute(distinct))
        return len(np.unique(np.concatenate(lanes))) >= _WIDE

    def _entries(self, rows: Callable[[], Rows], first: int) -> tuple[Rows, int]:
        numbered = self._features.numbered(rows(), self._categories.number)
        return as_entries(numbered, self._features.dense_keys(numbered.dense.shape[1])), first

    async def _bins(
        self, groups: list[list[Array]], to_all: bool, height: int | None, parts: int
    ) -> Bins:
        lanes = [groups] if to_all else await self._worker.gather(groups)
        everyone = [group for own in lanes for group in own]
        return await self._worker.compute(
            Bins.joined, everyone, self._categories, self._features.categorical, height, parts
        )

    async def _columns(self, team: Team, plan: Plan, entries: int) -> tuple[Bins, Search]:
        worker, blocks, to_all = self._worker, self._blocks, team.division == TREES
        heights = [rows.height for rows, _ in blocks.skim()]
        first = sum((await worker.gather(sum(heights)))[: worker.rank])

        def rows_of(place: int) -> Rows:
            rows = blocks[place].rows
            if not plan.rows_needed_later and not worker.keeps_blocks:
                blocks.forget(place)
            return rows

        parts = (
            functools.partial(
                self._entries, functools.partial(rows_of, place), first + sum(heights[:place])
            )
            for place in range(len(blocks))
        )
        groups: Stored[Any] = worker.stored()
        facts, cut = [], (self._rows, plan.max_bin, self._features.categorical)
        count = 1 + entries // ((1 if to_all else worker.lanes) * _ENTRIES_PER_GROUP)
        async for columns in transposed(worker, parts, count, to_all, cut):
            facts.append(columns.facts())
            await groups.append(columns[:4])
        bins = await self._bins(facts, to_all, height=None, parts=1)
        for place, group in enumerate(groups.skim()):
            await groups.replace(
                place, await worker.compute(functools.partial(Group.of, *group), bins)
            )
        return bins, await worker.compute(ColumnSearch, team, bins, groups, plan.width, self._rows)

    async def _histograms(self, team: Team, plan: Plan, sample: Rows) -> tuple[Bins, Search]:
        worker = self._worker
        height, entries = await worker.reduce([sample.height, len(sample.ids) + sample.dense.size])
        # In pieces that stay in the cache, and whose memory serves again.
        count = 1 + entries // (worker.lanes * _GLIMPSED_ENTRIES)
        cuts = [sample.height * at // count for at in range(count + 1)]
        parts = [
            functools.partial(self._entries, functools.partial(sample.between, first, stop), first)
            for first, stop in itertools.pairwise(cuts)
        ]
        cut = (height, plan.max_bin, self._features.categorical)
        facts = [columns.facts() async for columns in transposed(worker, parts, count, False, cut)]
        bins = await self._bins(facts, False, height, 1 if team.alone else worker.servers)

        def part_of(rows: Rows) -> list[Array]:
            numbered = self._features.numbered(rows, self._categories.number)
            return binned(numbered, self._features.dense_keys(rows.dense.shape[1]), bins)

        shards: Stored[Shard] = worker.stored()
        pending: list[Any] = []
        blocks = iter(self._blocks)
        for first in range(0, len(self._blocks), team.threads):
            some = [rows for rows, _ in itertools.islice(blocks, team.threads)]
            pending += await worker.compute(team.spread, part_of, some)
            is_last = first + team.threads >= len(self._blocks)
            if is_last and team.has_all_rows and worker.lanes > 1:
                pending = [part for own in await worker.gather(pending) for part in own]
            is_full = (
                team.division == ROWS
                and sum(array.nbytes for part in pending for array in part) > _SHARD_BYTES
            )
            if is_last or is_full:
                groups = [pending[share] for share in team.shares(len(pending))]
                for shard in await worker.compute(team.spread, shard_of, groups):
                    await shards.append(shard)
                pending = []
        return bins, HistogramSearch(team, bins, shards, plan.width, plan.most_nodes)
