"""Plain LIBSVM and dummy files, from which each lane reads exactly the lines of its blocks."""

import functools
import itertools
from typing import Any

import numpy as np

from aangel.base.arrays import I64
from aangel.base.errors import InputError
from aangel.data.deal import Deal
from aangel.data.libsvm import LibsvmReader
from aangel.data.rows import Rows
from aangel.program.dataset import Dataset, Readers, spans_of
from aangel.program.job_files import ClientsText
from aangel.program.store import Stored

_SURELY_CACHED_BYTES = 1 << 30
_SURVEYED_BYTES = 1 << 28
"""At once. The starts of their rows are stored as one array."""


class PlainLines(Dataset):
    async def survey(self, described: dict[str, Any]) -> None:
        """Each lane finds the rows in its stretch of the bytes, far quicker than parsing."""
        worker, self._form = self._worker, described["format"]
        text = self._text = await worker.text(self._name)
        shelf, label = {} if self._shelf is None else self._shelf, ("survey", self._name)
        if label not in shelf:
            shelf[label] = await self._find_rows()
        self._row_starts, entries = shelf[label]
        counts = np.array(await worker.gather([sum(map(len, self._row_starts.skim())), entries]))
        if not counts[:, 0].any():
            # What looks like one long comment may be lines that end in CR, which this names.
            await worker.compute(LibsvmReader(text, self._form).check)
            raise InputError(f"{text}: no rows found")
        self.rows, self.entries = counts.sum(axis=0).tolist()
        self._first_row = int(counts[: worker.rank, 0].sum())

    async def _find_rows(self) -> tuple[Stored[I64], int]:
        worker, text, entries = self._worker, self._text, 0
        row_starts: Stored[I64] = worker.stored()
        parts = -(-text.size // (worker.lanes * _SURVEYED_BYTES))
        for part in range(parts):
            stretch = (worker.rank * parts + part, worker.lanes * parts)
            starts, count = await (
                self._ask_client("files", self._name, "survey", *stretch)
                if isinstance(text, ClientsText)
                else worker.compute(LibsvmReader(text, self._form).survey, *stretch)
            )
            await row_starts.append(starts)
            entries += count
        return row_starts, entries

    async def _readers(self, deal: Deal, wanted: bool) -> Readers:
        worker, rows, ours = self._worker, deal.run_starts - self._first_row, []
        for starts in self._row_starts.skim():
            ours.append(starts[rows[(rows >= 0) & (rows < len(starts))]])
            rows = rows - len(starts)
        bounds = np.concatenate([*await worker.gather(np.concatenate(ours)), [self._text.size]])
        reader = LibsvmReader(self._text, self._form)
        blocks = range(deal.blocks_per_lane if wanted else 0)
        spans = (spans_of(deal, worker.rank, block, bounds).tolist() for block in blocks)
        is_here = not isinstance(self._text, ClientsText)
        # The survey has left smaller files in the system's cache.
        uncached = is_here and self._text.size > _SURELY_CACHED_BYTES

        def read(own: Any, coming: Any) -> Rows:
            self._text.read_ahead(coming if uncached else ())
            return reader.read(own)

        for own, coming in itertools.pairwise(itertools.chain(spans, [()])):
            yield functools.partial(read, own, coming)
