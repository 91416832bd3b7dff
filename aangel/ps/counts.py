"""Rows that list only their columns with a count, and a server's store of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import I32, I64, U32, Array, I32Matrix, I64Matrix, grown
from aangel.base.errors import JobError
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.base.scatter import copy_spans
from aangel.ps.gate import Gate, Work
from aangel.ps.keyspace import Keyspace, checked, checked_keys
from aangel.ps.partition import SparseSpec
from aangel.ps.rules import Rule
from aangel.ps.stores import Part, Record, SparseStore, Update, Version

_START, _LENGTH, _ROOM = range(3)
_RECORD_ROWS = 1 << 16


class Counts(NamedTuple):
    starts: I64
    """Row r is cells `starts[r]` to `starts[r + 1]`, in no order."""
    cells: I32Matrix
    """Each is a column and its count."""

    @classmethod
    def of_spans(cls, cells: Array, starts: I64, lengths: I64) -> Counts:
        """A copy of these runs of cells."""
        new_starts = np.concatenate([[0], lengths.cumsum()])
        copy = np.empty((new_starts[-1], 2), np.int32)
        copy_spans(cells, np.ascontiguousarray(starts), starts + lengths, new_starts, copy)
        return cls(new_starts, copy)

    @classmethod
    def joined(cls, parts: Sequence[Counts]) -> Counts:
        lengths = [np.diff(part.starts) for part in parts]
        cells = [np.empty((0, 2), np.int32), *(part.cells for part in parts)]
        return cls(np.concatenate([[0], *lengths]).cumsum(), np.concatenate(cells))

    def column_sums(self, columns: int) -> I64:
        return np.bincount(self.cells[:, 0], self.cells[:, 1], columns).astype(np.int64)

    def take(self, rows: Array) -> Counts:
        return self.of_spans(self.cells, self.starts[rows], np.diff(self.starts)[rows])


def checked_counts(counts: Any, rows: int, width: int) -> Counts:
    starts, cells = counts
    checked(starts, np.int64, (rows + 1,))
    checked(cells, np.int32, (int(starts[-1]), 2))
    if starts[0] or (np.diff(starts) < 0).any():
        raise JobError("the starts of the rows must ascend from 0")
    if cells.view(np.uint32)[:, 0].max(initial=0) >= width:
        raise JobError(f"columns must be from 0 to {width - 1}")
    return Counts(starts, cells)


class CountStore(SparseStore):
    """Rows lie in one array, and one that outgrows its room moves to the end with half as much
    again. So the rooms that it leaves behind add up to less than twice its own."""

    def __init__(self, spec: SparseSpec, rule: Rule, gate: Gate, known: KeyMap) -> None:
        self.spec, self.rule, self.gate, self.known = spec, rule, gate, known
        self._rows, self._cells = np.zeros((0, 3), np.int64), np.zeros((0, 2), np.int32)
        self._used = np.zeros(1, np.int64)
        self._sums, self._columns = np.zeros(spec.width, np.int32), np.zeros(0, np.int32)

    def reader(self, keyspace: Keyspace, lane: int, wanted: Any) -> Work:
        size, slots, registered = keyspace.select(lane, wanted, create=False)

        def read() -> list[Array]:
            self.check()
            return list(self._counts(slots()))

        cells = size * (8 + self.size() // (1 + len(self.known)))
        return Work(read, cells, False, self.spec.name if registered else None)

    def update(self, keyspace: Keyspace, lane: int, wanted: Any, change: Any) -> Update:
        size, slots, registered = keyspace.select(lane, wanted, create=True)
        counts = checked_counts(change, size, self.spec.width)
        return Update(slots, counts, 4 * counts.cells.size, self.spec.name if registered else None)

    def write(self, updates: list[Update], version: Version | None) -> None:
        for slots, change, _, _ in updates:
            self._add(slots(), change)

    def parts(self, writable: bool) -> list[Part]:
        starts, cells = self._counts(np.arange(len(self.known)))
        cells.flags.writeable = False
        return [Part(self.known.keys.copy(), cells, starts=starts)]

    def snapshot(self) -> list[Record]:
        """A key for each cell. Each row ends with a count of 0, so that empty ones show too."""
        records: list[Record] = []
        for first in range(0, len(self.known), _RECORD_ROWS):
            keys = self.known.keys[first : first + _RECORD_ROWS]
            starts, cells = self._counts(first + np.arange(len(keys)))
            cells = np.insert(cells, starts[1:], 0, axis=0)
            records.append((keys.repeat(np.diff(starts) + 1), cells, cells[:, :0].copy()))
        return records

    def restore(self, keys: Any, values: Any, state: Any) -> None:
        slots = self.known.add(checked_keys(keys))
        firsts = np.flatnonzero(np.diff(slots, prepend=-1))
        counts = (np.append(firsts, len(slots)), values)
        self._grow()
        self._rows[slots[firsts], _LENGTH] = 0
        self._add(slots[firsts], checked_counts(counts, len(firsts), self.spec.width))

    def size(self) -> int:
        return int(self._used[0])

    @property
    def nbytes(self) -> int:
        return self._rows[: len(self.known)].nbytes + self._cells[: self.size()].nbytes

    def _grow(self) -> None:
        self._rows = grown(self._rows, len(self.known))

    def _counts(self, slots: Array) -> Counts:
        if not len(self._rows):
            return Counts(np.zeros(len(slots) + 1, np.int64), self._cells[:0].copy())
        rows = self._rows.take(slots, axis=0, mode="clip")
        return Counts.of_spans(
            self._cells, rows[:, _START], rows[:, _LENGTH] * (slots < len(self._rows))
        )

    def _add(self, slots: U32, change: Counts) -> None:
        self._grow()
        longest, done = int(np.diff(change.starts).max(initial=0)), 0
        self._columns = grown(self._columns, self.spec.width + longest + 1)
        while done < len(slots):
            self._cells = grown(self._cells, self.size() + self.spec.width)
            room: Any = (self._used, self._sums, self._columns)
            done = _add_rows(slots, done, *change, self._rows, self._cells, *room)


@kernel
def _add_rows(
    slots: U32,
    first: int,
    starts: I64,
    changes: I32Matrix,
    rows: I64Matrix,
    cells: I32Matrix,
    used: I64,
    sums: I32,
    columns: I32,
) -> int:
    """Returns where it stopped, which is early if `cells` might not hold another row."""
    for at in range(first, len(slots)):
        if used[0] + len(sums) > len(cells):
            return at
        if starts[at] == starts[at + 1]:
            continue
        row, count = rows[slots[at]], 0
        for cell in range(row[_START], row[_START] + row[_LENGTH]):
            column = np.uint32(cells[np.uint64(cell), 0])
            sums[column], columns[np.uint64(count)] = cells[np.uint64(cell), 1], column
            count += 1
        for cell in range(starts[at], starts[at + 1]):
            column = np.uint32(changes[np.uint64(cell), 0])
            columns[np.uint64(count)] = column
            count += sums[column] == 0
            sums[column] += changes[np.uint64(cell), 1]
        if min(count, len(sums)) > row[_ROOM]:
            row[_START], row[_ROOM] = used[0], min(count + count // 2, len(sums))
            used[0] += row[_ROOM]
        place, last = row[_START], row[_START] + row[_ROOM]
        for listed in columns[:count]:
            column = np.uint32(listed)
            if place < last:
                cells[np.uint64(place), 0], cells[np.uint64(place), 1] = column, sums[column]
            place, sums[column] = place + (sums[column] != 0), 0
        row[_LENGTH] = place - row[_START]
    return len(slots)
