"""A job's input, from which each lane loads its own blocks."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from aangel.base.arrays import I64
from aangel.base.errors import InputError
from aangel.data.block import Block, BlockBuilder
from aangel.data.deal import Deal
from aangel.data.files import Text
from aangel.data.libsvm import LibsvmReader, spans_in_order
from aangel.data.rows import Rows
from aangel.ps.index import Index

if TYPE_CHECKING:
    from aangel.program.worker import Worker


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
        return csr_array(entries, shape=(block.height, len(self.keys)))


class Dataset(ABC):
    def __init__(self, worker: "Worker", name: str, rows: int, entries: int) -> None:
        self.rows, self.entries = rows, entries
        """Over all lanes. The count of entries may be a little high."""
        self._worker, self._name = worker, name

    async def load(
        self,
        least_blocks: int = 1,
        labelled_only: bool = False,
        keyspace: str = "keys",
        finely: bool = False,
    ) -> list[IndexedBlock]:
        """This lane's blocks. This is a collective.

        Every lane gets the same number of blocks, and each block is a fair sample of the rows.
        `finely` samples in runs of a few rows instead of a few hundred, which is slower.
        """
        worker = self._worker
        deal = Deal(self.rows, self.entries, worker.lanes, least_blocks, worker.seed, finely)
        builder = BlockBuilder(worker.random(), labelled_only)

        def prepare(read: Callable[[], Rows]) -> IndexedBlock:
            block, keys = builder.build(read())
            return IndexedBlock(block, worker.index(keys, keyspace, copy=False))

        blocks: list[IndexedBlock] = []
        async for read in self._readers(deal):
            blocks.append(await worker.compute(prepare, read))
            # The servers find slots for these keys while we read on.
            blocks[-1].keys.register((deal.blocks_per_lane - len(blocks)) * worker.lanes)
            worker.progress(f"reading {self._name}", len(blocks), deal.blocks_per_lane)
        return blocks

    @abstractmethod
    def _readers(self, deal: Deal) -> AsyncIterator[Callable[[], Rows]]:
        """For each of this lane's blocks, a function that returns its rows on a thread."""

    def _spans(self, deal: Deal, block: int, bounds: I64) -> list[list[int]]:
        runs = deal.runs(self._worker.rank, block)
        spans: list[list[int]] = np.stack([bounds[runs], bounds[runs + 1]], axis=1).tolist()
        return spans


class FileDataset(Dataset):
    _text: Text
    _first_row: int
    _row_offsets: I64

    @classmethod
    async def survey(cls, worker: "Worker", name: str, files: list[Any]) -> Self:
        """Each lane finds the rows in its stretch of the bytes, far quicker than parsing."""
        text = Text(files)
        offsets, entries = await worker.compute(
            LibsvmReader(text).survey, worker.rank, worker.lanes
        )
        counts = np.array(await worker.gather([len(offsets), entries]))
        if not counts[:, 0].any():
            # What looks like one long comment may be lines that end in CR, which this names.
            await worker.compute(LibsvmReader(text).read, [next(spans_in_order(text))])
            raise InputError(f"{text}: no rows found")
        dataset = cls(worker, name, *counts.sum(axis=0).tolist())
        dataset._text, dataset._row_offsets = text, offsets
        dataset._first_row = int(counts[: worker.rank, 0].sum())
        return dataset

    async def _readers(self, deal: Deal) -> AsyncIterator[Callable[[], Rows]]:
        rows = deal.run_starts - self._first_row
        ours = rows[(rows >= 0) & (rows < len(self._row_offsets))]
        bounds = np.concatenate(
            [*await self._worker.gather(self._row_offsets[ours]), [self._text.size]]
        )
        reader = LibsvmReader(self._text)
        for block in range(deal.blocks_per_lane):
            yield functools.partial(reader.read, self._spans(deal, block, bounds))


class MatrixDataset(Dataset):
    def __init__(
        self,
        worker: "Worker",
        name: str,
        rows: int,
        entries: int,
        fetch: Callable[[list[list[int]]], "asyncio.Future[Any]"],
    ) -> None:
        super().__init__(worker, name, rows, entries)
        self._fetch = fetch

    async def _readers(self, deal: Deal) -> AsyncIterator[Callable[[], Rows]]:
        coming = self._fetch(self._spans(deal, 0, deal.run_starts))
        for following in range(1, deal.blocks_per_lane + 1):
            parts = await coming
            if following < deal.blocks_per_lane:
                coming = self._fetch(self._spans(deal, following, deal.run_starts))
            yield functools.partial(Rows, *parts)
