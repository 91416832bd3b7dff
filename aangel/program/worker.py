"""What a program gets: one lane of a job."""

import asyncio
import functools
import math
from collections.abc import AsyncIterator
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.schema import Schema
from aangel.data.text import Text
from aangel.net.connection import Connection
from aangel.program.dataset import Dataset, MatrixDataset, Shelf
from aangel.program.job import Job
from aangel.program.job_files import text_of
from aangel.program.loop import Loop
from aangel.program.plain_lines import PlainLines
from aangel.program.shares import StagedFiles, StagedFrame, StagedPartitions
from aangel.program.store import Store, Stored
from aangel.ps.client import Client
from aangel.ps.collectives import Collectives, Mailboxes
from aangel.ps.meetings import detached
from aangel.ps.party import Party

_PROGRESS_INTERVAL_S = 0.1
_SLICE_CELLS = 1 << 21
_DATASETS: dict[str, type[Dataset]] = {
    "matrix": MatrixDataset,
    "frame": StagedFrame,
    "partitions": StagedPartitions,
    "plain lines": PlainLines,
    "files": StagedFiles,
}


class Worker(Party, Collectives):
    """Lanes may share a process and its event loop, so long computation belongs in `compute`."""

    def __init__(
        self,
        job: Job,
        number: int,
        client: Client,
        master: Connection,
        mailboxes: Mailboxes,
        shelf: Shelf,
        store: Store,
    ) -> None:
        super().__init__(client, job.lanes, mailboxes)
        self.sync, self.staleness = job.sync, job.staleness
        self.rank, self.lanes, self.seed = client.lane, job.lanes, job.seed
        self.servers = len(client.servers)
        self.inputs = frozenset(job.inputs)
        self.compute = client.compute
        """`await worker.compute(function, *arguments)` runs a function on a thread."""
        self.threads = job.lane_threads or client.compute.threads
        """How many this lane may keep busy."""
        self._job, self._number, self._master = job, number, master
        self._progress_at, self._shelf, self._store = -math.inf, shelf, store
        self.keeps_blocks = shelf is not None
        """Whether blocks that were loaded serve again after a restart, and so must not change."""
        self.schema: Schema | None = None
        """That of the training data, once it has been opened and if it is a table."""
        resume = functools.partial(self._ask_client, "resume", self.rank)
        self.loop = Loop(client, resume if job.resumes else None)

    def keep(self, name: str, holder: Any, *attributes: str) -> None:
        """Checkpoint a dict, or these attributes of an object."""
        self.loop.keep(name, holder, attributes)

    def steps(self, count: int) -> AsyncIterator[int]:
        """Like `range`, with checkpoints between steps. Entering it is a collective.

        After a lost node the program is called again. On entry, the tables and all that is kept
        then go back to the last checkpoint, and the steps go on from there.
        """
        return self.loop.steps(count)

    async def open(self, name: str = "train") -> Dataset:
        """One of the job's `inputs`. This is a collective."""
        described = self._described(name)
        if described.get("follows") and not self.schema:
            await self.open()
        dataset = _DATASETS[described["kind"]](self, name, self._ask_client, self._shelf)
        await dataset.survey(described)
        self.schema = dataset.schema if name == "train" else self.schema
        return dataset

    async def text(self, name: str) -> Text:
        """The bytes of an input that is files, for threads to read, on whichever host they are."""
        return await text_of(name, self._described(name), self.compute, self._ask_client)

    async def write(self, *arguments: Any) -> None:
        """Have the client call `write` on the job's output."""
        await self._ask_client("write", *arguments)

    def stored(self) -> Stored[Any]:
        """An empty list for arrays, which go to disk when memory is short."""
        return Stored(self._store, self.compute)

    async def slices(self, name: str) -> AsyncIterator[list[Array]]:
        """This lane's share of an input that is arrays of one length, in bounded pieces."""
        described = self._described(name)
        rows, step = described["rows"], max(1, _SLICE_CELLS // described["width"])
        first, stop = rows * self.rank // self.lanes, rows * (self.rank + 1) // self.lanes
        for start in range(first, stop, step):
            span = [start, min(start + step, stop)]
            yield await self._ask_client("fetch", name, [span])

    def random(self, *keys: int) -> np.random.Generator:
        """A generator that depends only on the job's seed, this lane and `keys`."""
        return np.random.default_rng([self.seed, 1 + self.rank, len(keys), *keys])

    def report(self, kind: str, **fields: Any) -> None:
        """Tell the client something."""
        if kind == "round" and not isinstance(fields.get("record"), dict):
            raise InputError('a round needs record={"epoch": 1, "loss": 0.5}, or the like')
        self._master.notify("event", self._number, {"kind": kind, **detached(fields)})

    def progress(self, stage: str, done: int, total: int | None) -> None:
        """Move the progress bar. The first lane speaks for all."""
        now = asyncio.get_running_loop().time()
        if self.rank == 0 and (done == total or now - self._progress_at >= _PROGRESS_INTERVAL_S):
            self._progress_at = now
            self.report("progress", stage=stage, done=done, total=total)

    def _ask_client(self, method: str, *arguments: Any) -> asyncio.Future[Any]:
        return self._master.call("ask_client", self._number, method, *arguments)

    def _described(self, name: str) -> dict[str, Any]:
        if name not in self.inputs:
            raise InputError(f"the job has no input named {name}")
        return self._job.inputs[name]
