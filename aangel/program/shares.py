"""How lanes share out the reading of files, of a data frame at the client, and of an engine's."""

import itertools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.reader import Piece, Reader
from aangel.data.schema import Schema, listed
from aangel.net.failures import ConnectionLost
from aangel.program.staged import Staged
from aangel.program.staging import Staging
from aangel.program.stretches import read_stretches


class StagedFiles(Staged):
    _has_warned = False
    """A late cell that changes a column's kind has the files read again."""

    async def _read(self, schema: Schema | None) -> Staging:
        worker, described = self._worker, self._described
        text = await worker.text(self._name)
        reader = Reader(text, described["format"], self._options)

        async def read(start: int, stop: int) -> tuple[Staging, int]:
            staging, reader.stretch = self._new_staging(schema), (start, stop)
            await staging.read(self._on_threads(reader.pieces(staging.selection)), self._progress)
            return staging, reader.overrun

        bounds = [text.size * lane // worker.lanes for lane in range(worker.lanes + 1)]
        staging, _ = await read_stretches(worker, bounds, 0, read)
        if schema and not described["follows"]:
            await self._warn_of(reader.unknown)
        return staging

    async def _warn_of(self, unknown: dict[str, str]) -> None:
        found = [pair for own in await self._worker.gather([*unknown.items()]) for pair in own]
        if found and self._worker.rank == 0 and not self._has_warned:
            self._has_warned = True
            names = listed(list(dict.fromkeys(name for name, _ in found)))
            message = (
                f"columns that the first file lacks are left out: {names} (see {found[0][1]}); "
                "to train on them, add them to every file"
            )
            self._worker.report("warning", message=message)

    async def _on_threads(self, pieces: Iterator[Piece]) -> AsyncIterator[Piece]:
        while piece := await self._worker.compute(lambda: next(pieces, None)):
            yield piece


class StagedFrame(Staged):
    async def _read(self, schema: Schema | None) -> Staging:
        staging = self._new_staging(schema)
        await staging.read(self._pieces(), self._progress)
        return staging

    async def _pieces(self) -> AsyncIterator[Piece]:
        from aangel.data.frames import Frame

        async for message, first_row in self._messages():
            frame = await self._worker.compute(
                Frame.received, message, self._options, self._described["name"], first_row
            )
            places = {name: at for at, name in enumerate(frame.table.column_names)}
            for piece in frame.named_pieces(places):
                yield piece

    async def _messages(self) -> AsyncIterator[tuple[Array, int]]:
        worker, described = self._worker, self._described
        first, stop = (described["rows"] * (worker.rank + more) // worker.lanes for more in (0, 1))
        for span in itertools.pairwise([*range(first, stop, described["piece rows"]), stop]):
            yield (await self._ask_client("fetch", self._name, [span]))[0], span[0]


class Part(NamedTuple):
    """An Arrow message in a file on a worker's host."""

    worker: int
    path: str
    offset: int
    size: int
    height: int


class StagedPartitions(StagedFrame):
    """A worker's lanes take turns at the parts on its host."""

    def _stretches(self, _: Sequence[int] = ()) -> tuple[Array, Array]:
        parts = [Part(*part) for part in self._described["parts"]]
        workers = self._described["workers"]
        lanes = self._worker.lanes
        if lanes < workers:
            raise InputError(f"the checkpoint has {lanes} lanes, so workers must be no more")
        turns = [itertools.cycle(range(rank, lanes, workers)) for rank in range(workers)]
        readers = [next(turns[part.worker]) for part in parts]
        return np.array(readers, np.intp), np.array([part.height for part in parts], np.int64)

    async def _messages(self) -> AsyncIterator[tuple[Array, int]]:
        readers, heights = self._stretches()
        first_rows = (heights.cumsum() - heights).tolist()
        for at in np.flatnonzero(readers == self._worker.rank).tolist():
            part = Part(*self._described["parts"][at])
            try:
                message = np.asarray(np.memmap(part.path, np.uint8, "r", part.offset, part.size))
            except FileNotFoundError:
                raise ConnectionLost("a host has lost its partitions") from None
            yield message, first_rows[at]
