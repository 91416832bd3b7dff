"""The calls that one server answers for one job."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from aangel.base.errors import InputError, JobError
from aangel.base.names import resolve
from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.ps.gate import Gate, Work
from aangel.ps.keyspace import Keyspace
from aangel.ps.meetings import Meetings
from aangel.ps.partition import DenseSpec, SparseSpec, check_spec
from aangel.ps.stores import DenseStore, SparseStore
from aangel.sync.controller import Apply, Controller, Instructions

OBSERVER = -1
"""In place of a lane: a reader that has no clock, and sees whatever has been applied."""


class _Table(NamedTuple):
    store: SparseStore | DenseStore
    controller: Controller

    def follow(self, instructions: Instructions) -> None:
        for instruction in instructions:
            if isinstance(instruction, Apply):
                self.store.gate.enter(_together(instruction.updates))
            else:
                self.store.gate.enter(instruction.read)

    def read(self, lane: int, work: Work) -> "asyncio.Future[Any]":
        result = work.result = asyncio.get_running_loop().create_future()
        if lane == OBSERVER:
            self.store.gate.enter(work)
        else:
            self.follow(self.controller.read(lane, work))
        return result


def _together(updates: list[Work]) -> Work:
    if len(updates) == 1:
        return updates[0]

    def apply() -> None:
        for update in updates:
            update.function()

    table = updates[0].table if all(update.table for update in updates) else None
    return Work(apply, sum(update.size for update in updates), True, table)


def _nothing() -> None:
    pass


class TableService:
    def __init__(
        self,
        server: int,
        servers: int,
        lanes: int,
        controller: Callable[[int], Controller],
        compute: Compute,
    ) -> None:
        self._place = (server, servers)
        self._lanes, self._controller, self._compute = lanes, controller, compute
        self._tables: dict[str, _Table] = {}
        self._keyspaces: dict[str, Keyspace] = {}
        self._meetings = Meetings(lanes)
        self._finished: set[int] = set()
        self._homes: dict[int, Connection] = {}
        self._connections: list[Connection] = []

    def attach(self, connection: Connection, lanes: list[int]) -> None:
        """From now on the connection speaks to this job, for these lanes."""
        connection.service = self
        self._connections.append(connection)
        self._homes.update(dict.fromkeys(lanes, connection))

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._tables.clear()
        self._keyspaces.clear()

    def on_create(self, _: Connection, dense: bool, fields: list[Any]) -> None:
        spec = DenseSpec(*fields) if dense else SparseSpec(*fields)
        check_spec(spec)
        if spec.name in self._tables:
            if (existing := self._tables[spec.name].store.spec) != spec:
                raise InputError(f"table {spec.name} exists as {existing}; got {spec}")
            return
        store = (
            DenseStore(spec, Gate(self._compute), *self._place)
            if isinstance(spec, DenseSpec)
            else SparseStore(spec, self._keyspace(spec.keyspace))
        )
        table = self._tables[spec.name] = _Table(store, self._controller(self._lanes))
        for lane in self._finished:
            table.controller.finish(lane)

    def on_register(self, _: Connection, lane: int, keyspace: str, *details: Any) -> None:
        self._keyspace(keyspace).register(lane, *details)

    def on_pull(self, _: Connection, lane: int, name: str, wanted: Any) -> "asyncio.Future[Any]":
        table = self._table(name)
        return table.read(self._lane(lane, OBSERVER), table.store.reader(lane, wanted))

    def on_push(
        self, _: Connection, lane: int, name: str, wanted: Any, change: Any, clock: bool
    ) -> None:
        table, lane = self._table(name), self._lane(lane)
        if change is not None:
            table.follow(table.controller.push(lane, table.store.writer(lane, wanted, change)))
        if clock:
            table.follow(table.controller.clock(lane))

    def on_receipt(self, _: Connection, lane: int, name: str) -> "asyncio.Future[Any]":
        """Answered once the lane could read, so a lane that runs ahead spends its push budget."""
        return self._table(name).read(self._lane(lane), Work(_nothing, 0, False, name))

    def on_run(
        self, _: Connection, lane: int, function: str, names: list[str], arguments: list[Any]
    ) -> "asyncio.Future[Any]":
        tables = [self._table(name) for name in names]
        stores = [table.store for table in tables if isinstance(table.store, SparseStore)]
        if len(stores) < len(tables) or len({store.gate for store in stores}) != 1:
            raise InputError(f"{function} needs sparse tables of one keyspace; got {names}")

        def run() -> Any:
            return resolve(function)(*(store.part() for store in stores), *arguments)

        return tables[0].read(self._lane(lane, OBSERVER), Work(run, math.inf, writes=True))

    def on_meet(
        self, _: Connection, lane: int, number: int, kind: str, value: Any
    ) -> "asyncio.Future[Any]":
        return self._meetings.join(self._lane(lane), number, kind, value)

    def on_forward(self, _: Connection, receiver: int, *message: Any) -> "asyncio.Future[Any]":
        return self._homes[receiver].call("deliver", receiver, *message)

    def on_finish(self, _: Connection, lane: int) -> None:
        self._finished.add(self._lane(lane))
        self._meetings.finish(lane)
        for table in self._tables.values():
            table.follow(table.controller.finish(lane))

    def _lane(self, lane: int, least: int = 0) -> int:
        if not least <= lane < self._lanes:
            raise JobError(f"the job has {self._lanes} lanes; got lane {lane}")
        return lane

    def _table(self, name: str) -> _Table:
        if name not in self._tables:
            raise InputError(f"there is no table named {name}")
        return self._tables[name]

    def _keyspace(self, name: str) -> Keyspace:
        if name not in self._keyspaces:
            self._keyspaces[name] = Keyspace(Gate(self._compute))
        return self._keyspaces[name]
