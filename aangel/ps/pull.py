"""A pull of sparse rows that is under way."""

import asyncio
import functools
from collections import deque
from collections.abc import AsyncIterator, Generator
from typing import Any

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import U32, Array
from aangel.base.simd import empty_rows
from aangel.ps.client import Client
from aangel.ps.index import Share
from aangel.ps.keyspace import checked
from aangel.ps.partition import SparseSpec


class Pull:
    """`async for ready in pull` runs whenever more has come: `pull.values[:ready]` is in place.

    `await pull` gives all the rows.
    """

    def __init__(
        self, client: Client, spec: SparseSpec, shares: list[Share], rows: int, ahead: bool
    ) -> None:
        self.values: Array = empty_rows(rows, spec.width, spec.dtype)
        self._compute, self._wait = client.compute, client.meter.on_servers
        self._places = [share.places for share in shares]
        self._received = [0] * len(shares)
        self._unplaced: list[tuple[U32, Array]] = []
        self._calls: list[asyncio.Future[Any]] = []
        self._news: asyncio.Future[None] | None = None
        for server, (places, wanted) in enumerate(shares):
            if not (rows if places is None else len(places)):
                continue
            connection = client.servers[server]
            step = min(rows, max(1, connection.link.chunk_bytes // self.values[0].nbytes))
            into = None
            if places is None and step < rows:
                into = deque(self.values[at : at + step] for at in range(0, rows, step))
            arrived = functools.partial(self._arrived, server)
            request = (client.lane, spec.name, (wanted, step), ahead)
            self._calls.append(connection.call("pull", *request, on_chunk=arrived, into=into))
            self._calls[-1].add_done_callback(self._wake)

    async def __aiter__(self) -> AsyncIterator[int]:
        ready = 0
        while ready < len(self.values):
            ready = await self._more_than(ready)
            yield ready

    def __await__(self) -> Generator[Any, None, Array]:
        yield from self._more_than(len(self.values) - 1).__await__()
        return self.values

    async def _more_than(self, rows: int) -> int:
        while (ready := self._ready()) <= rows:
            for call in self._calls:
                if call.done():
                    call.result()
            self._news = asyncio.get_running_loop().create_future()
            with self._wait:
                await self._news
        if self._unplaced:
            chunks, self._unplaced = self._unplaced, []
            await self._compute(self._place, chunks, work=sum(rows.size for _, rows in chunks))
        return ready

    def _ready(self) -> int:
        ready = len(self.values)
        for places, received in zip(self._places, self._received, strict=True):
            if places is None:
                return received
            if received < len(places):
                ready = min(ready, int(places[received]))
        return ready

    def _place(self, chunks: list[tuple[U32, Array]]) -> None:
        for places, rows in chunks:
            scatter.assign(self.values, places, rows)

    def _arrived(self, server: int, rows: Array) -> None:
        places, span = self._places[server], slice(self._received[server], None)
        room = len(self.values[span] if places is None else places[span])
        checked(rows, self.values.dtype, (min(room, len(rows)), self.values.shape[1]))
        self._received[server] += len(rows)
        if places is not None:
            self._unplaced.append((places[span][: len(rows)], rows))
        elif len(rows) == len(self.values):
            self.values = rows
        elif not np.may_share_memory(rows, self.values):
            self.values[span][: len(rows)] = rows
        self._wake()

    def _wake(self, _: object = None) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)
