"""What a program gets: one lane of a job."""

import asyncio
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from aangel.base.errors import InputError
from aangel.net.connection import Connection
from aangel.program.dataset import Dataset, FileDataset, MatrixDataset
from aangel.program.job import Job
from aangel.ps.client import Client
from aangel.ps.collectives import Collectives, Mailboxes
from aangel.ps.index import Index, as_keys
from aangel.ps.meetings import detached
from aangel.ps.partition import DenseSpec, SparseSpec, default_tile
from aangel.ps.tables import DenseTable, SparseTable

_PROGRESS_INTERVAL_S = 0.1


class Worker(Collectives):
    """Lanes may share a process and its event loop, so long computation belongs in `compute`."""

    def __init__(
        self, job: Job, number: int, client: Client, master: Connection, mailboxes: Mailboxes
    ) -> None:
        super().__init__(client, job.lanes, mailboxes)
        self.rank, self.lanes, self.seed = client.lane, job.lanes, job.seed
        self.inputs = frozenset(job.inputs)
        self.compute = client.compute
        """`await worker.compute(function, *arguments)` runs a function on a thread."""
        self._job, self._number, self._master = job, number, master
        self._progress_at = -math.inf

    async def table(
        self, name: str, width: int = 1, dtype: DTypeLike = np.float32, keyspace: str = "keys"
    ) -> SparseTable:
        """The sparse table of this name; the first lane to ask creates it."""
        spec = SparseSpec(name, np.dtype(dtype).name, int(width), keyspace)
        await self._client.call_all("create", False, spec)
        return SparseTable(self._client, spec)

    async def dense_table(
        self,
        name: str,
        shape: tuple[int, int],
        dtype: DTypeLike = np.float32,
        tile: tuple[int, int] | None = None,
    ) -> DenseTable:
        """The dense table of this name, cut into tiles of about 1 MB unless `tile` says."""
        kind = np.dtype(dtype)
        sizes = map(int, (*shape, *(tile or default_tile(shape[1], kind.itemsize))))
        spec = DenseSpec(name, kind.name, *sizes)
        await self._client.call_all("create", True, spec)
        return DenseTable(self._client, spec)

    def index(self, keys: ArrayLike, keyspace: str = "keys", copy: bool = True) -> Index:
        """Keys that are sent once, and then serve every sparse table of the keyspace."""
        return Index(self._client, keyspace, as_keys(keys, copy))

    async def open(self, name: str) -> Dataset:
        """One of the job's `inputs`. This is a collective."""
        if name not in self.inputs:
            raise InputError(f"the job has no input named {name}")
        described = self._job.inputs[name]
        if "files" in described:
            return await FileDataset.survey(self, name, described["files"])

        def fetch(spans: list[list[int]]) -> "asyncio.Future[Any]":
            return self._master.call("fetch", self._number, name, spans)

        return MatrixDataset(self, name, described["rows"], described["entries"], fetch)

    def random(self, *keys: int) -> np.random.Generator:
        """A generator that depends only on the job's seed, this lane and `keys`."""
        return np.random.default_rng([self.seed, 1 + self.rank, len(keys), *keys])

    def report(self, kind: str, **fields: Any) -> None:
        """Tell the client something."""
        self._master.notify("event", self._number, {"kind": kind, **detached(fields)})

    def progress(self, stage: str, done: int, total: int) -> None:
        """Move the progress bar. Lanes keep pace with each other, so the first speaks for all."""
        now = asyncio.get_running_loop().time()
        if self.rank == 0 and (done == total or now - self._progress_at >= _PROGRESS_INTERVAL_S):
            self._progress_at = now
            self.report("progress", stage=stage, done=done, total=total)
