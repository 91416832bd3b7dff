"""What sparse and dense tables share, as a lane sees them: clocks, pushes and functions."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.base.names import import_name
from aangel.net.connection import Connection
from aangel.ps import functions
from aangel.ps.client import Client, Pending
from aangel.ps.meetings import RUN, detached
from aangel.ps.partition import DenseSpec, SparseSpec

_MESSAGE_BYTES = 4096  # Charged per message, so that a flood of tiny ones is bounded too.
_RECEIPTS_PER_BUDGET = 8


class Manner(NamedTuple):
    """What a table's rule and controller mean for a lane."""

    finite_only: bool
    prefetches: bool


class Table:
    def __init__(
        self, client: Client, spec: SparseSpec | DenseSpec, holders: int, manner: Manner
    ) -> None:
        self.name, self._dtype = spec.name, np.dtype(spec.dtype)
        self._finite_only, self.prefetches = self.manner = manner
        """Whether a pull for the next clock can be answered before this clock ends."""
        self._client, self._holder_count = client, holders
        self._unconfirmed_bytes = self._clock = 0

    @property
    def _holders(self) -> list[Connection]:
        return self._client.servers[: self._holder_count]

    async def commit(self) -> None:
        """For a cluster's own tables: once this returns, the pushes so far survive lost nodes."""
        if not self._client.commit:
            raise InputError("commit is for a cluster's own tables; a job's are checkpointed")
        await self.flush()
        await self._client.commit()

    async def clock(self) -> None:
        """End this lane's current clock on this table."""
        await self._send([(None, None, 0)] * len(self._holders), clock=True)

    async def flush(self) -> None:
        """Wait until this lane's pushes have arrived, and applied as far as a pull would see."""
        await self._call_holders("receipt", self.name)

    def belongs_to(self, client: Client) -> bool:
        return self._client is client

    async def ask(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call a function that only reads on the servers, when a pull would, for this lane alone.

        It gets a `Part` of this table, then of any tables that lead `arguments`, then the other
        arguments. The result has what it returned for each part.
        """
        name, tables, others = self._request(function, arguments)
        for table in dict.fromkeys(tables[1:]):
            await self._call_holders("receipt", table)
        return await self._call_holders("ask", name, tables, others)

    async def run(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Like `ask`, but the function may write. This is a collective, so it runs just once."""
        client, request = self._client, self._request(function, arguments)
        answers = await client.meet_everywhere(next(client.meeting_numbers), RUN, request)
        return [detached(result) for results in answers for result in results]

    async def sum(self) -> float:
        return sum(await self.ask(functions.total))

    async def dot(self, other: Table) -> float:
        return math.fsum(await self.ask(functions.dot, other))

    async def norm(self) -> float:
        """The root of the sum of the values' squares."""
        return math.sqrt(await self.dot(self))

    async def count_nonzero(self) -> int:
        return sum(await self.ask(functions.count_nonzero))

    async def axpy(self, factor: float, other: Table) -> None:
        """Add `factor` times the other table to this one. A collective."""
        await self.run(functions.axpy, other, float(factor))

    async def scale(self, factor: float) -> None:
        """A collective."""
        await self.run(functions.scale, float(factor))

    async def copy_from(self, other: Table) -> None:
        """A collective."""
        await self.run(functions.copy, other)

    async def fill_normal(self, spread: float, seed: int = 0) -> None:
        """Give each row so far values that depend on its key and the seed alone. A collective."""
        await self.run(functions.fill_normal, float(spread), int(seed))

    def _request(
        self, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> tuple[str, list[str], list[Any]]:
        tables = [self, *itertools.takewhile(lambda each: isinstance(each, Table), arguments)]
        others = detached(arguments[len(tables) - 1 :])
        return import_name(function), [table.name for table in tables], others

    async def _call_holders(self, method: str, *arguments: Any) -> list[Any]:
        calls = [holder.call(method, self._client.lane, *arguments) for holder in self._holders]
        answers = await Pending(calls, list, self._client.meter.on_servers)
        return [result for results in answers for result in results or ()]

    async def _send(self, parts: list[tuple[Any, Any, int]], clock: bool) -> None:
        """`parts` has the rows, the change and its size in bytes for each holder."""
        client = self._client
        # Asked for first, so that it waits for no lane to end the clock that this one is in.
        confirm = self._unconfirmed_bytes * _RECEIPTS_PER_BUDGET > client.push_budget_bytes
        if confirm:
            receipts = [holder.call("receipt", client.lane, self.name) for holder in self._holders]
            client.expect(receipts, self._unconfirmed_bytes)
            self._unconfirmed_bytes = 0
        for holder, (wanted, change, size) in zip(self._holders, parts, strict=True):
            if size or clock:
                holder.post("push", client.lane, self.name, wanted, change if size else None, clock)
                self._unconfirmed_bytes += size + _MESSAGE_BYTES
        self._clock += clock
        if self._clock > client.meter.clock:
            client.meter.clock = self._clock
        if confirm:
            await client.settle()

    def _rows(self, change: ArrayLike, shape: tuple[int, int], copy: bool) -> Array:
        rows = np.asarray(change)
        if self._finite_only and rows.dtype.kind == "f" and not _fits(rows, self._dtype):
            raise InputError(f"a push to {self.name} has NaN or infinity, and was not sent")
        if rows.shape == shape and rows.dtype == self._dtype:
            return rows.copy() if copy else np.ascontiguousarray(rows)
        if rows.shape != shape and not (1 in shape and rows.shape == (shape[0] * shape[1],)):
            raise InputError(f"a push to {self.name} needs shape {shape}; got {rows.shape}")
        if rows.dtype.kind not in "biu" + self._dtype.kind:
            raise InputError(f"table {self.name} holds {self._dtype}; got {rows.dtype}")
        return rows.astype(self._dtype, "C", copy=copy).reshape(shape)


def _fits(rows: Array, dtype: np.dtype[Any]) -> bool:
    return dtype.kind != "f" or bool(np.abs(rows).max(initial=0) <= np.finfo(dtype).max)
