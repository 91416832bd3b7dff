"""A job's input, from which each lane loads its own blocks."""

import asyncio
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aangel.base.arrays import F64, I64, Array
from aangel.base.errors import InputError
from aangel.data.block import Block, BlockBuilder, tidied
from aangel.data.deal import MOST_INDEXED_ROWS, MOST_ROWS, Deal
from aangel.data.encoding import Encoding
from aangel.data.rows import Rows
from aangel.data.schema import Schema
from aangel.program.store import Stored
from aangel.ps.index import Index

if TYPE_CHECKING:
    from aangel.program.worker import Worker

Ask = Callable[..., "asyncio.Future[Any]"]
Shelf = dict[Any, Any] | None
"""What a lane has read, kept for when the job restarts; None if it cannot."""
_BYTES_PER_ENTRY = 6
Readers = AsyncIterator[Callable[[], Rows]]


class IndexedBlock(NamedTuple):
    block: Block
    keys: Index
    """The key of each of the block's columns."""

    def matrix(self) -> Any:
        """The block as a scipy CSR array, with a column for each key."""
        from scipy.sparse import csr_array

        block = self.block
        values = block.values if len(block.values) else np.ones(len(block.columns), np.float32)
        entries = (values, block.columns.view(np.int32), block.starts)
        return csr_array(entries, shape=(block.height, len(self.keys)), copy=True)


class NumberedRows(NamedTuple):
    rows: Rows
    numbers: I64
    """Each row's place in the whole input."""


class Dataset(ABC):
    rows: int
    entries: int
    """Over all lanes. The count of entries may be a little high."""
    schema: Schema | None = None
    """If the input is a table."""
    classes: list[Any] | None = None
    """A table's labels in order, if they are not numbers. Blocks then have places among them."""
    class_numbers: F64 | None = None
    """Set this before `load` to give each of `classes` another number than its place."""
    vocabulary: list[Array] | None = None
    """The spelling of the categories that this lane read."""
    _lends_rows = True
    """Whether what a reader returns is a view of memory that has other uses."""

    def __init__(self, worker: Worker, name: str, ask_client: Ask, shelf: Shelf) -> None:
        self._worker, self._name, self._ask_client, self._shelf = worker, name, ask_client, shelf

    async def load(
        self,
        least_blocks: int = 1,
        labelled_only: bool = False,
        keyspace: str = "keys",
        finely: bool = False,
    ) -> Stored[IndexedBlock]:
        """This lane's blocks, which are read-only. This is a collective.

        Every lane gets the same number of blocks, and each block is a fair sample of the rows.
        `finely` samples in runs of a few rows instead of a few hundred, which is slower.
        """
        worker, label = self._worker, ("blocks", self._name, least_blocks, labelled_only, finely)
        deal = self._deal(least_blocks, MOST_INDEXED_ROWS, finely)
        builder = BlockBuilder(worker.random(), labelled_only)
        encoding = Encoding(self.schema) if self.schema else None
        blocks: Stored[IndexedBlock] = worker.stored()
        kept: Stored[tuple[Block, Array]] | None = self._shelf.get(label) if self._shelf else None
        keeping: Stored[tuple[Block, Array]] = worker.stored()

        own_share = min(1, worker.compute.threads / worker.lanes)
        fits = kept is not None or blocks.expect(_BYTES_PER_ENTRY * self.entries * own_share)

        def indexed(block: Block, keys: Array) -> IndexedBlock:
            for array in block:
                array.flags.writeable = False
            return IndexedBlock(block, worker.index(keys, keyspace, copy=False))

        def built(read: Callable[[], Rows], lasting: bool) -> IndexedBlock:
            return indexed(*builder.build(encoding.encode(read()) if encoding else read(), lasting))

        async def add(each: IndexedBlock) -> None:
            await blocks.append(each)
            if blocks.in_memory(-1):
                # The servers find slots while we read on. Growing at once costs them more memory.
                each.keys.register((deal.blocks_per_lane - len(blocks)) * worker.lanes * fits)
            if self._shelf is not None:
                await keeping.append((each.block, each.keys.keys))
            worker.progress(f"loading {self._name}", len(blocks), deal.blocks_per_lane)

        async for read in self._readers(deal, wanted=kept is None):
            await add(await worker.compute(built, read, blocks.has_room))
        for block, keys in kept.skim() if kept else ():
            await add(await worker.compute(indexed, block, keys))
        if self._shelf is not None:
            self._shelf[label] = keeping
        return blocks

    async def load_rows(
        self, labelled_only: bool = False, most_rows: int = MOST_ROWS
    ) -> Stored[NumberedRows]:
        """Like `load`, but in their order, with their own ids, and with a table's columns as read.

        A table's numbers and the parts of its dates are dense, and its categories lead the entries.
        A block has at most `most_rows` rows.
        """
        if not isinstance(most_rows, int) or most_rows < 1:
            raise InputError(f"most_rows must be an integer of at least 1; got {most_rows!r}")
        worker, label = self._worker, ("rows", self._name, labelled_only, most_rows)
        deal = self._deal(1, most_rows, finely=False)
        kept: Stored[NumberedRows] | None = self._shelf.get(label) if self._shelf else None
        blocks: Stored[NumberedRows] = kept or worker.stored()

        def numbered(read: Callable[[], Rows], block: int) -> NumberedRows:
            starts, stops = spans_of(deal, worker.rank, block, deal.run_starts).T
            lengths = stops - starts
            numbers = np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)
            rows, chosen = tidied(read(), labelled_only, not self.schema, self._lends_rows)
            return NumberedRows(rows, numbers[chosen])

        async for read in self._readers(deal, wanted=kept is None):
            await blocks.append(await worker.compute(numbered, read, len(blocks)))
            worker.progress(f"loading {self._name}", len(blocks), deal.blocks_per_lane)
        if self._shelf is not None:
            self._shelf[label] = blocks
        return blocks

    def _deal(self, least_blocks: int, most_rows: int, finely: bool) -> Deal:
        lanes, seed = self._worker.lanes, self._worker.seed
        return Deal(
            self.rows, self.entries, lanes, least_blocks, seed, finely=finely, most_rows=most_rows
        )

    @abstractmethod
    async def survey(self, described: dict[str, Any]) -> None:
        """Find `rows` and `entries`."""

    @abstractmethod
    def _readers(self, deal: Deal, wanted: bool) -> Readers:
        """For each of this lane's blocks, a function that returns its rows on a thread.

        This is a collective, so a lane that has its blocks calls it too, and gets nothing.
        """


def spans_of(deal: Deal, lane: int, block: int, bounds: I64) -> I64:
    """The start and stop of a block's runs that are not empty. `bounds` has where each starts."""
    runs = deal.runs(lane, block)
    runs = runs[bounds[runs] < bounds[runs + 1]]
    return np.stack([bounds[runs], bounds[runs + 1]], axis=1)


class MatrixDataset(Dataset):
    """Rows in the client's memory."""

    _lends_rows = False

    async def survey(self, described: dict[str, Any]) -> None:
        self.rows, self.entries = described["rows"], described["entries"]

    async def _readers(self, deal: Deal, wanted: bool) -> Readers:
        blocks = range(deal.blocks_per_lane if wanted else 0)
        spans = (spans_of(deal, self._worker.rank, block, deal.run_starts) for block in blocks)
        fetches = (self._ask_client("fetch", self._name, each.tolist()) for each in spans)
        # Taking them in pairs starts each fetch one block early.
        for coming, _ in itertools.pairwise(itertools.chain(fetches, [None])):
            assert coming
            yield functools.partial(Rows, *await coming)
