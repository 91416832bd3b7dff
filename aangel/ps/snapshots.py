"""A server's half of a checkpoint: a copy of its tables, handed out while training goes on."""

import inspect
from collections import deque
from collections.abc import Mapping
from typing import Any

from aangel.base.errors import JobError
from aangel.ps.gate import Work
from aangel.ps.served import OBSERVER, ServedTable


class Snapshot:
    """Of the tables that have changed. `requests` has the arguments that created each."""

    def __init__(self, tables: Mapping[str, ServedTable], requests: Mapping[str, Any]) -> None:
        self._copies: deque[tuple[Any, Any]] = deque()
        self._records: deque[Any] = deque()
        self._unclocked = [name for name, table in tables.items() if table.unapplied > 0]
        for name, table in tables.items():
            if table.store.changed and not self._unclocked:
                table.store.check()
                work = Work(table.store.snapshot, table.store.size(), writes=True)
                self._copies.append((requests[name], table.read(OBSERVER, work)))

    async def next_entry(self) -> list[Any] | None:
        """For each table ["table", request] and then ["rows", *record]s; at the end None."""
        if self._unclocked:
            raise JobError(f"a step pushed to table {self._unclocked[0]} and did not end its clock")
        if self._records:
            return ["rows", *self._records.popleft()]
        if not self._copies:
            return None
        request, copy = self._copies.popleft()
        self._records.extend(await copy if inspect.isawaitable(copy) else copy)
        return ["table", request]
