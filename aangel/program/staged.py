"""Input that lanes cannot read at random: tables, packed files and URLs.

Each lane first reads one share, and so learns how many rows it has and what its cells are like.
When all agree on the schema, they hand each other the runs of rows that make up their blocks. So
the same rows give the same blocks as from a plain file or a matrix.
"""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import I64, Array
from aangel.base.errors import InputError
from aangel.data import kinds
from aangel.data.deal import Deal
from aangel.data.kinds import Evidence
from aangel.data.options import ReadingOptions
from aangel.data.picking import picked
from aangel.data.rows import NO_ROWS, Rows
from aangel.data.schema import BOOLEAN, LABEL, Schema
from aangel.data.stretches import Stretches
from aangel.program.dataset import Dataset, Readers, spans_of
from aangel.program.staging import Staging, add_label_names

_ENTRIES_PER_EXCHANGE, _MOST_BLOCKS_PER_EXCHANGE = 1 << 21, 16
_FACTS = ("rows", "entries", "schema", "classes", "vocabulary")


class Staged(Dataset):
    _staging: Staging | None = None

    async def survey(self, described: dict[str, Any]) -> None:
        self._described, self._options = described, ReadingOptions(**described["reading"])
        self._draft = described["schema"] and Schema.of(described["schema"])
        if self._draft and described["follows"] and (training := self._worker.schema):
            label = next(iter(self._draft.having(LABEL)), None)
            kind = label.kind if label and label.fixed else None
            self._draft = training.with_label(label.name if label else None, kind)
        facts = self._shelf.get(("facts", self._name)) if self._shelf else None
        if self._shelf is None or await self._worker.reduce(facts is None, "max"):
            await self._stage()
        else:
            vars(self).update(facts or {})

    @abstractmethod
    async def _read(self, schema: Schema | None) -> Staging:
        """This lane's share. A collective."""

    def _stretches(self, heights: Sequence[int]) -> tuple[Array, Array]:
        """The lane that read each stretch of the rows, and its length, given each lane's rows."""
        return np.arange(len(heights)), np.array(heights)

    def _new_staging(self, schema: Schema | None) -> Staging:
        return Staging(self._worker, schema, self._described.get("words in"))

    def _progress(self, rows: int) -> None:
        self._worker.progress(f"reading {self._name}", rows, None)

    async def _stage(self) -> None:
        worker, staging = self._worker, await self._read(self._draft)
        if self._draft and not self._described.get("words in"):
            self.schema, staging = await self._settle(self._draft, staging)
        if staging.converter:
            self.vocabulary = staging.converter.vocabulary.arrays()
        label_names = list(staging.label_names.items())
        own = [staging.first_rows[-1], staging.entries, label_names, list(staging.widths)]
        heights, entries, names, widths = zip(*await worker.gather(own), strict=True)
        if len(set().union(*widths)) > 1:
            await staging.make_sparse()
        self.rows, self.entries, self._staging = sum(heights), sum(entries), staging
        if not self.rows:
            raise InputError(f"{self._described['name']}: no rows found")
        self._shares = Stretches(*self._stretches(heights))
        self._name_classes(names)
        if self._shelf is not None:
            self._shelf["facts", self._name] = {name: getattr(self, name) for name in _FACTS}

    async def _settle(self, guess: Schema, staging: Staging) -> tuple[Schema, Staging]:
        worker, evidence = self._worker, await self._all_evidence(staging)
        schema = kinds.judged(guess, evidence, fixed=True)
        if worker.rank == 0:
            for message in kinds.surprises(guess, schema, evidence):
                worker.report("warning", message=message)
        if evidence.misfits.any() or not kinds.reads_alike(guess, schema):
            staging.pieces = worker.stored()
            staging = await self._read(schema)
            evidence = await self._all_evidence(staging)
        return kinds.with_derived(schema, evidence), staging

    async def _all_evidence(self, staging: Staging) -> Evidence:
        assert staging.evidence
        largest = await self._worker.reduce(staging.evidence.largest, "max")
        sums = Evidence(*await self._worker.reduce(list(staging.evidence)))
        return sums._replace(largest=largest)

    def _name_classes(self, lanes_names: Any) -> None:
        names: dict[float, str] = {}
        for pairs in lanes_names:
            add_label_names(names, dict(pairs), self.schema)
        if self.schema and [column.kind for column in self.schema.having(LABEL)] == [BOOLEAN]:
            self.classes = [False, True]
            self._label_keys = np.arange(2.0)
            self._label_places = [0, 1]
        elif names:
            self.classes, self._label_keys = sorted(names.values()), np.array(sorted(names))
            places = {name: place for place, name in enumerate(self.classes)}
            self._label_places = [places[names[key]] for key in self._label_keys.tolist()]

    async def _readers(self, deal: Deal, wanted: bool) -> Readers:
        worker = self._worker
        receivers = [lane for lane, wants in enumerate(await worker.gather(wanted)) if wants]
        if receivers and not self._staging:  # After a restart, for a lane that lost its blocks.
            await self._stage()
        if not receivers:
            return
        assert self._staging
        first_rows = np.array(self._staging.first_rows)
        bounds = self._shares.rows_before(deal.run_starts, worker.rank)
        entries_per_block = self.entries / (worker.lanes * deal.blocks_per_lane)
        step = int(
            min(_MOST_BLOCKS_PER_EXCHANGE, 1 + _ENTRIES_PER_EXCHANGE / (1 + entries_per_block))
        )
        for first in range(0, deal.blocks_per_lane, step):
            blocks = range(first, min(first + step, deal.blocks_per_lane))
            outgoing = await worker.compute(self._cut, deal, blocks, receivers, first_rows, bounds)
            by_sender = {worker.rank: outgoing.pop(worker.rank, [NO_ROWS] * len(blocks))}
            if worker.lanes > 1:
                async for sender, parts in worker.exchange(outgoing.items(), copy=False):
                    by_sender[sender] = [Rows(*part) for part in parts]
            for place in range(len(blocks) if wanted else 0):
                parts = [by_sender[sender][place] for sender in sorted(by_sender)]
                spans = spans_of(deal, worker.rank, blocks[place], deal.run_starts)
                yield functools.partial(self._assembled, parts, spans)

    def _cut(
        self, deal: Deal, blocks: range, receivers: list[int], first_rows: I64, bounds: I64
    ) -> dict[int, list[Rows]]:
        """For each lane that gets rows from this one: its part of each block."""
        assert self._staging
        spans = [spans_of(deal, lane, block, bounds) for lane in receivers for block in blocks]
        rows = picked(self._staging.pieces, first_rows, np.concatenate(spans))
        cuts = np.cumsum([0, *(np.diff(each).sum() for each in spans)]).tolist()
        parts = iter([rows.between(*pair) for pair in itertools.pairwise(cuts)])
        cut = {lane: [next(parts) for _ in blocks] for lane in receivers}
        return {lane: own for lane, own in cut.items() if any(part.height for part in own)}

    def _assembled(self, parts: list[Rows], spans: I64) -> Rows:
        rows, first_rows = parts[0], np.cumsum([0, *(part.height for part in parts)])
        if len(parts) > 1:
            rows = picked(parts, first_rows, self._shares.places_by_lane(spans))
        if self.classes:
            numbers = (
                np.arange(len(self.classes)) if self.class_numbers is None else self.class_numbers
            )
            # NaN sorts after every key.
            by_key = np.append(numbers[self._label_places], np.nan)
            rows = rows._replace(labels=by_key[self._label_keys.searchsorted(rows.labels)])
        return rows
