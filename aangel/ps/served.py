"""One job's use of a table on one server: a store, and the controller that times its work."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from aangel.base.errors import InputError
from aangel.base.names import resolve
from aangel.net import failures
from aangel.ps.gate import Work
from aangel.ps.keyspace import Keyspace
from aangel.ps.meetings import detached
from aangel.ps.meters import Stopwatch
from aangel.ps.stores import DenseStore, SparseStore, Update, Version
from aangel.sync.controller import Apply, Controller, Instructions, Proceed

OBSERVER = -1
"""In place of a lane: a reader that has no clock, and sees whatever has been applied."""


class ServedTable:
    def __init__(
        self,
        store: SparseStore | DenseStore,
        keyspace: Keyspace,
        controller: Controller,
        holds: Sequence[Stopwatch],
    ) -> None:
        """`holds` has, for each lane, how long it has waited for other lanes."""
        self.store, self.keyspace, self.controller = store, keyspace, controller
        self._holds = holds
        self._blocking: dict[Work, Stopwatch] = {}
        self._prefetched: dict[int, Work] = {}
        """By lane. Such a read holds its lane up only once the lane has ended its clock."""
        self.prefetches = controller.may_read(1)
        """Whether a lane can read for its next clock before it ends this one."""
        self.versions: dict[int, Version] = {}
        self.unapplied = 0
        """Updates that the controller keeps."""

    def push(self, lane: int, update: Update) -> None:
        self.unapplied += 1
        self.follow(self.controller.push(lane, update))

    def clock(self, lane: int) -> None:
        self.follow(self.controller.clock(lane))
        if work := self._prefetched.pop(lane, None):
            self._time_hold(lane, work)

    def follow(self, instructions: Instructions) -> None:
        for instruction in instructions:
            if isinstance(instruction, Proceed):
                instruction.read.held = False
                if hold := self._blocking.pop(instruction.read, None):
                    hold.stop()
                self.store.gate.enter(instruction.read)
            elif isinstance(instruction, Apply):
                self.store.gate.enter(self._writing(*instruction))
            else:
                self.versions.pop(instruction.version, None)

    def read(self, lane: int, work: Work, ahead: bool = False, values: bool = True) -> Any:
        """The work's result, or a future of it."""
        if lane == OBSERVER:
            self.store.gate.enter(work)
        else:
            work.held = True
            self.follow(self.controller.read(lane, work, ahead, values))
            if ahead and work.held:
                self._prefetched[lane] = work
            elif values or work.size:  # A lane goes on while it waits for a receipt.
                self._time_hold(lane, work)
        return work.answer()

    def _time_hold(self, lane: int, work: Work) -> None:
        if work.held:
            self._blocking[work] = self._holds[lane]
            self._holds[lane].start()

    def _writing(self, updates: list[Update], number: int | None) -> Work:
        version = None if number is None else self.versions.setdefault(number, {})
        self.store.changed, self.unapplied = True, self.unapplied - len(updates)
        size, table = 0.0, updates[0].table
        for update in updates:
            size, table = size + update.size, table and update.table
        return Work(functools.partial(self._write, updates, version), size, True, table)

    def _write(self, updates: list[Update], version: Version | None) -> None:
        store = self.store
        try:
            store.write(updates, version)
        except Exception as error:
            _, cause, details = failures.describe(error)
            message = f"{store.rule} failed on a push to table {store.spec.name}: {cause}"
            store.damage = store.damage or failures.rebuild("job", message, details)


def function_work(
    name: str, tables: Sequence[ServedTable], arguments: Sequence[Any], writes: bool
) -> Work:
    """A server-side function's calls, one for each part of the tables."""
    function: Callable[..., Any] = resolve(name)
    stores = [table.store for table in tables]
    layouts = {
        store.known if isinstance(store, SparseStore) else store.spec[2:] for store in stores
    }
    if len(layouts) != 1:
        names = ", ".join(store.spec.name for store in stores)
        raise InputError(f"{names} must be sparse in one keyspace, or dense with the same tiles")

    for store in stores:
        store.changed |= writes

    def run() -> list[Any]:
        for store in stores:
            store.check()
        lists = [store.parts(writes) for store in stores]
        results = [function(*parts, *arguments) for parts in zip(*lists, strict=True)]
        # Views of a table would change under the sender.
        return [detached(result, views_only=True) for result in results]

    # As a write in any case, because tables grow to hold the keys that others brought.
    return Work(run, 4 * sum(store.size() for store in stores), writes=True)
