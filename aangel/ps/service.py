"""The calls that one server answers for one job."""

import asyncio
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from aangel.base.arrays import I64
from aangel.base.errors import InputError, JobError
from aangel.base.keymap import KeyMap
from aangel.base.names import resolve
from aangel.base.threads import Compute
from aangel.net.connection import Connection
from aangel.ps.counts import CountStore
from aangel.ps.gate import Gate, Work
from aangel.ps.keyspace import Keyspace
from aangel.ps.meetings import BARRIER, LOOP, RUN, SNAPSHOT, Meetings, combined
from aangel.ps.meters import Stopwatch
from aangel.ps.partition import DenseSpec, SparseSpec, check_spec, partitions_held
from aangel.ps.rules import check_pair
from aangel.ps.served import OBSERVER, ServedTable, function_work
from aangel.ps.snapshots import Snapshot
from aangel.ps.stores import DenseStore, SparseStore, Update
from aangel.sync.modes import controller_named

Store = SparseStore | DenseStore
Attempt = tuple[int, ...]
"""Names one try at an outside task."""
_DENSE = "dense tables"
"""Dense tables have no keys, but share a gate so that one function can take several."""


class TableService:
    def __init__(
        self, server: int, servers: int, lanes: int, compute: Compute, lent: Mapping[str, Store]
    ) -> None:
        """`lent` has another job's stores, which this one's tables of the same names are."""
        self._place, self._lanes, self._compute = (server, servers), lanes, compute
        self.stores, self._lent = dict(lent), set(lent)
        self.tables: dict[str, ServedTable] = {}
        self._keyspaces: dict[str, Keyspace] = {}
        for store in lent.values():
            known = store.known if isinstance(store, SparseStore) else KeyMap()
            self._keyspaces[getattr(store.spec, "keyspace", _DENSE)] = Keyspace(store.gate, known)
        self._meetings = Meetings(lanes, self._conclude)
        self._resting: set[int] = set()
        self._holds = [Stopwatch() for _ in range(lanes)]
        self._past_traffic = np.zeros(2, np.int64)
        self._requests: dict[str, Any] = {}
        self._snapshot: Snapshot | None = None
        self._homes: dict[int, Connection] = {}
        self._connections: dict[Connection, Attempt | None] = {}
        """With the attempt whose pushes each now brings, if it is an outside task's."""
        self._staged: dict[Attempt, list[tuple[ServedTable, Update]]] = {}

    def attach(self, connection: Connection, lanes: list[int]) -> None:
        """From now on the connection speaks to this job, for these lanes."""
        connection.service = self
        self._connections[connection] = None
        connection.closed.add_done_callback(lambda _: self._detach(connection))
        self._homes.update(dict.fromkeys(lanes, connection))

    def _detach(self, connection: Connection) -> None:
        self._connections.pop(connection, None)
        self._past_traffic += _traffic(connection)

    def reading(self) -> dict[str, Any]:
        """For the dashboard."""
        received, sent = sum(map(_traffic, self._connections), self._past_traffic).tolist()
        stores = self.stores.values()
        return {
            "tables": list(self.stores),
            "partitions": sum(partitions_held(store.spec, *self._place) for store in stores),
            "keys": sum(len(keyspace.known) for keyspace in self._keyspaces.values()),
            "table_bytes": sum(store.nbytes for store in stores)
            + sum(keyspace.known.nbytes for keyspace in self._keyspaces.values()),
            "received_bytes": received,
            "sent_bytes": sent,
            "holds_s": [hold.seconds for hold in self._holds],
        }

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        for held in (self.stores, self.tables, self._keyspaces, self._staged):
            held.clear()
        self._snapshot = None

    def standstill(self) -> dict[int, str]:
        """For each lane that cannot go on by itself, why. Clocks show whether anything moves."""
        reasons = dict.fromkeys(self._meetings.finished, "")
        reasons |= dict.fromkeys(self._resting, f"in collective {self._meetings.concluded}")
        for name, table in self.tables.items():
            controller = table.controller
            for lane in controller.held_up():
                behind = controller.clocks.index(min(controller.clocks))
                reasons[lane] = (
                    f"to read table {name} at clock {controller.clocks[lane]}, "
                    f"where lane {behind} has not ended clock {controller.slowest}"
                )
        return reasons

    def on_create(
        self, _: Connection, dense: bool, fields: list[Any], rule: list[Any], mode: list[Any]
    ) -> bool:
        """Returns whether the table's pulls can be prefetched."""
        spec = DenseSpec(*fields) if dense else SparseSpec(*fields)
        check_spec(spec)
        arithmetic, (sync, staleness) = resolve(rule[0])(**rule[1]), mode
        controller, name = controller_named(sync), spec.name
        check_pair(name, spec.dtype, arithmetic, sync, controller)
        keyspace = self._keyspace(getattr(spec, "keyspace", _DENSE))
        if name not in self.stores:
            if isinstance(spec, DenseSpec):
                self.stores[name] = DenseStore(spec, arithmetic, keyspace.gate, *self._place)
            else:
                kind = CountStore if spec.listed else SparseStore
                self.stores[name] = kind(spec, arithmetic, keyspace.gate, keyspace.known)
        if ((store := self.stores[name]).spec, store.rule) != (spec, arithmetic):
            raise InputError(
                f"table {name} exists as {store.spec} with {store.rule}; "
                f"got {spec} with {arithmetic}"
            )
        if name not in self.tables:
            timing = controller(self._lanes, staleness)
            self.tables[name] = ServedTable(store, keyspace, timing, self._holds)
            self._requests[name] = [dense, fields, rule, mode]
            for lane in self._meetings.finished:
                self.tables[name].controller.finish(lane)
            for lane in self._resting:
                self.tables[name].controller.rest(lane)
        table = self.tables[name]
        if (type(table.controller), table.controller.staleness) != (controller, staleness):
            raise InputError(f"table {name} exists with another sync or staleness")
        return table.prefetches

    def on_register(self, _: Connection, lane: int, keyspace: str, *details: Any) -> None:
        self._keyspace(keyspace).register(lane, *details)

    def on_pull(self, _: Connection, lane: int, name: str, wanted: Any, ahead: bool = False) -> Any:
        table, lane = self._table(name), self._lane(lane, OBSERVER)
        return table.read(lane, table.store.reader(table.keyspace, lane, wanted), bool(ahead))

    def on_push(
        self, sender: Connection, lane: int, name: str, wanted: Any, change: Any, clock: bool
    ) -> None:
        table, attempt = self._table(name), self._connections.get(sender)
        if change is not None:
            update = table.store.update(table.keyspace, lane, wanted, change)
            if attempt:
                self._staged.setdefault(attempt, []).append((table, update))
            else:
                table.push(self._lane(lane), update)
        if clock:
            table.clock(self._lane(lane))

    def on_stage(self, sender: Connection, attempt: list[int]) -> None:
        """From now on its pushes wait until `accept` names this attempt."""
        self._connections[sender] = tuple(attempt)
        self._staged.setdefault(tuple(attempt), [])

    def on_staged(self, _: Connection) -> list[Attempt]:
        return list(self._staged)

    def on_accept(self, _: Connection, lane: int, attempts: list[list[int]]) -> None:
        """These attempts' pushes become the lane's, in this order. All others are dropped."""
        staged, self._staged = self._staged, {}
        for attempt in attempts:
            for table, update in staged[tuple(attempt)]:
                table.push(self._lane(lane), update)

    def on_receipt(self, _: Connection, lane: int, name: str) -> Any:
        """Answered once the lane could read, so a lane that runs ahead spends its push budget."""
        work = Work(self._table(name).store.check, 0, False, name)
        return self._table(name).read(self._lane(lane, OBSERVER), work, values=False)

    def on_ask(
        self, _: Connection, lane: int, function: str, names: list[str], arguments: list[Any]
    ) -> Any:
        tables = [self._table(name) for name in names]
        work = function_work(function, tables, arguments, writes=False)
        return tables[0].read(self._lane(lane, OBSERVER), work, values=False)

    def on_meet(
        self, _: Connection, lane: int, number: int, kind: str, value: Any, rest: bool
    ) -> asyncio.Future[Any]:
        """With `rest`, the lane does nothing else until the meeting is over."""
        if rest:
            if self._lane(lane) not in self._resting:
                self._holds[lane].start()
            self._resting.add(lane)
            for table in self.tables.values():
                table.follow(table.controller.rest(lane))
        return self._meetings.join(self._lane(lane), number, kind, (value, rest))

    def on_snapshot(self, _: Connection) -> Any:
        if self._snapshot is None:
            raise JobError("there is no snapshot")
        return self._snapshot.next_entry()

    def on_restore(self, _: Connection, name: str, record: list[Any]) -> Any:
        """Rows that no record has are as the program left them before its loop, then as now."""
        store = self._table(name).store
        store.changed = True
        function = functools.partial(store.restore, *record)
        return self._table(name).read(OBSERVER, Work(function, math.inf, writes=True))

    def on_forward(self, _: Connection, receiver: int, *message: Any) -> asyncio.Future[Any]:
        return self._homes[receiver].call("deliver", receiver, *message)

    def on_finish(self, _: Connection, lane: int) -> None:
        if self._lane(lane) in self._resting:
            self._resting.remove(lane)
            self._holds[lane].stop()
        for table in self.tables.values():
            table.follow(table.controller.finish(lane))
        self._meetings.finish(lane)

    def _conclude(self, kind: str, arrivals: list[Any]) -> Any:
        values, rests = zip(*arrivals, strict=True)
        if any(rests):
            while self._resting:
                self._holds[self._resting.pop()].stop()
            for table in self.tables.values():
                table.controller.resume()
        if kind == LOOP:
            # A push that was still kept would be in a checkpoint, and be made again on a restart.
            for table in self.tables.values():
                live = set(range(self._lanes)) - self._meetings.finished
                for lane in sorted(live) if table.unapplied > 0 else ():
                    table.clock(lane)
            for name, store in self.stores.items():
                store.changed = store.changed and name in self._lent
            return None
        if kind == SNAPSHOT:
            whole = len(values) == self._lanes and all(values)
            self._snapshot = Snapshot(self.tables, self._requests) if whole else None
            return whole
        if kind != RUN:
            return None if kind == BARRIER else combined(kind, list(values))
        function, names, arguments = values[0]
        if any(other[:2] != values[0][:2] for other in values):
            raise JobError(f"some lanes ran {function} on {names} where others ran something else")
        tables = [self._table(name) for name in names]
        work = function_work(function, tables, arguments, writes=True)
        return tables[0].read(OBSERVER, work)

    def _lane(self, lane: int, least: int = 0) -> int:
        if not least <= lane < self._lanes:
            raise JobError(f"the job has {self._lanes} lanes; got lane {lane}")
        return lane

    def _table(self, name: str) -> ServedTable:
        if name not in self.tables:
            raise InputError(f"there is no table named {name}")
        return self.tables[name]

    def _keyspace(self, name: str) -> Keyspace:
        if name not in self._keyspaces:
            self._keyspaces[name] = Keyspace(Gate(self._compute), KeyMap())
        return self._keyspaces[name]


def _traffic(connection: Connection) -> I64:
    return np.array([connection.link.bytes_received, connection.link.bytes_sent])
