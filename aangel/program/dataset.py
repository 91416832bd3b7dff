"""A job's input, from which each lane loads its own blocks."""

import asyncio
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from aangel.base.arrays import I64, Array, Bytes, Scratch
from aangel.base.errors import InputError
from aangel.data.block import Block, BlockBuilder
from aangel.data.deal import Deal
from aangel.data.files import PADDING, Text, file_checksum, stamp
from aangel.data.libsvm import LibsvmReader, spans_in_order
from aangel.data.rows import Rows
from aangel.ps.index import Index
from aangel.ps.keyspace import checked

if TYPE_CHECKING:
    from aangel.program.worker import Worker

Spans = list[list[int]]
Ask = Callable[..., "asyncio.Future[Any]"]
Shelf = dict[Any, Any] | None
"""What a lane has read, kept for when the job restarts; None if it cannot."""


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


class Dataset(ABC):
    rows: int
    entries: int
    """Over all lanes. The count of entries may be a little high."""

    def __init__(self, worker: "Worker", name: str, ask_client: Ask, shelf: Shelf) -> None:
        self._worker, self._name, self._ask_client, self._shelf = worker, name, ask_client, shelf

    async def load(
        self,
        least_blocks: int = 1,
        labelled_only: bool = False,
        keyspace: str = "keys",
        finely: bool = False,
    ) -> list[IndexedBlock]:
        """This lane's blocks, which are read-only. This is a collective.

        Every lane gets the same number of blocks, and each block is a fair sample of the rows.
        `finely` samples in runs of a few rows instead of a few hundred, which is slower.
        """
        worker, label = self._worker, ("blocks", self._name, least_blocks, labelled_only, finely)
        deal = Deal(self.rows, self.entries, worker.lanes, least_blocks, worker.seed, finely)
        builder, bounds = BlockBuilder(worker.random(), labelled_only), await self._bounds(deal)
        blocks: list[IndexedBlock] = []

        def indexed(block: Block, keys: Array) -> IndexedBlock:
            for array in block:
                array.flags.writeable = False
            return IndexedBlock(block, worker.index(keys, keyspace, copy=False))

        def add(each: IndexedBlock) -> None:
            blocks.append(each)
            # The servers find slots for these keys while we read on.
            each.keys.register((deal.blocks_per_lane - len(blocks)) * worker.lanes)
            worker.progress(f"reading {self._name}", len(blocks), deal.blocks_per_lane)

        if self._shelf and label in self._shelf:
            for block, keys in self._shelf[label]:
                add(await worker.compute(indexed, block, keys))
            return blocks
        spans = (self._spans(deal, block, bounds) for block in range(deal.blocks_per_lane))
        async for read in self._readers(spans):
            add(await worker.compute(lambda read: indexed(*builder.build(read())), read))
        if self._shelf is not None:
            self._shelf[label] = [(block, keys.keys) for block, keys in blocks]
        return blocks

    @abstractmethod
    async def survey(self, described: dict[str, Any]) -> None:
        """Find `rows` and `entries`."""

    @abstractmethod
    async def _bounds(self, deal: Deal) -> I64:
        """Where each of the deal's runs starts."""

    @abstractmethod
    def _readers(self, spans: Iterator[Spans]) -> AsyncIterator[Callable[[], Rows]]:
        """For each of this lane's blocks, a function that returns its rows on a thread."""

    def _spans(self, deal: Deal, block: int, bounds: I64) -> Spans:
        runs = deal.runs(self._worker.rank, block)
        spans: Spans = np.stack([bounds[runs], bounds[runs + 1]], axis=1).tolist()
        return spans


class _ClientsText(Text):
    """Files that this host does not have, read from the client. For threads, not the loop."""

    def __init__(self, files: list[Any], fetch: Callable[[Any], "asyncio.Future[Any]"]) -> None:
        super().__init__(files)
        self._fetch, self._loop = fetch, asyncio.get_running_loop()

    def read(self, spans: Sequence[Sequence[int]], scratch: Scratch) -> Bytes:
        async def fetch() -> Bytes:
            size = sum(stop - start for start, stop in spans) + PADDING
            text = checked((await self._fetch(spans))[0], np.uint8, (size,))
            text[-PADDING:] = ord("\n")  # The parser relies on these.
            return text

        return asyncio.run_coroutine_threadsafe(fetch(), self._loop).result()


class FileDataset(Dataset):
    async def survey(self, described: dict[str, Any]) -> None:
        """Each lane finds the rows in its stretch of the bytes, far quicker than parsing."""
        worker, files = self._worker, described["files"]
        here = "stamps" not in described or await self._has_copies(files, described["stamps"])
        fetch = functools.partial(self._ask_client, "fetch", self._name)
        text = self._text = Text(files) if here else _ClientsText(files, fetch)
        shelf, label = {} if self._shelf is None else self._shelf, ("survey", self._name)
        if label not in shelf:
            stretch = (worker.rank, worker.lanes)
            shelf[label] = await (
                worker.compute(LibsvmReader(text).survey, *stretch)
                if here
                else self._ask_client("files", self._name, "survey", *stretch)
            )
        self._row_offsets, entries = shelf[label]
        counts = np.array(await worker.gather([len(self._row_offsets), entries]))
        if not counts[:, 0].any():
            # What looks like one long comment may be lines that end in CR, which this names.
            await worker.compute(lambda: LibsvmReader(text).read([next(spans_in_order(text))]))
            raise InputError(f"{text}: no rows found")
        self.rows, self.entries = counts.sum(axis=0).tolist()
        self._first_row = int(counts[: worker.rank, 0].sum())

    async def _has_copies(self, files: list[Any], stamps: list[Any]) -> bool:
        """Samples miss small edits, so a copy with another time of change is compared in full."""
        compute = self._worker.compute
        for number, (file, theirs) in enumerate(zip(files, stamps, strict=True)):
            ours = await compute(stamp, file[0], file[1])
            if not ours or not theirs or ours[0] != theirs[0]:
                return False
            if ours[1] != theirs[1]:
                original = self._ask_client("files", self._name, "checksum", number)
                if await compute.to_the_end(file_checksum, file[0], *ours) != await original:
                    return False
        return True

    async def _bounds(self, deal: Deal) -> I64:
        rows = deal.run_starts - self._first_row
        ours = rows[(rows >= 0) & (rows < len(self._row_offsets))]
        return np.concatenate(
            [*await self._worker.gather(self._row_offsets[ours]), [self._text.size]]
        )

    async def _readers(self, spans: Iterator[Spans]) -> AsyncIterator[Callable[[], Rows]]:
        reader = LibsvmReader(self._text)
        for each in spans:
            yield functools.partial(reader.read, each)


class MatrixDataset(Dataset):
    async def survey(self, described: dict[str, Any]) -> None:
        self.rows, self.entries = described["rows"], described["entries"]

    async def _bounds(self, deal: Deal) -> I64:
        return deal.run_starts

    async def _readers(self, spans: Iterator[Spans]) -> AsyncIterator[Callable[[], Rows]]:
        fetches = (self._ask_client("fetch", self._name, each) for each in spans)
        # Taking them in pairs starts each fetch one block early.
        for coming, _ in itertools.pairwise(itertools.chain(fetches, [None])):
            assert coming
            yield functools.partial(Rows, *await coming)
