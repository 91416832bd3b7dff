"""Reads a piece's numbers, booleans and dates, and refuses a cell that does not fit its column."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data import cell_classes as cells
from aangel.data.cell_kernels import read_values
from aangel.data.kinds import Evidence
from aangel.data.notation import Notation
from aangel.data.numerals import FLOAT32_LIMIT
from aangel.data.schema import (
    CATEGORY,
    DATE,
    EMPTY,
    FEATURE,
    LABEL,
    VECTOR,
    WEIGHT,
    Column,
    Schema,
)
from aangel.data.table import Cells, Content, Table
from aangel.data.text import excerpt
from aangel.data.written_numbers import ROOM_BYTES

_DOUBTFUL_NUMBER = "may have a decimal mark or a thousands mark; give --decimal point or comma"
_OTHER_ORDER = "has its day and month in another order than the rest; check --date-order"
_DOUBTS = {
    cells.DOUBTFUL_POINT: _DOUBTFUL_NUMBER,
    cells.DOUBTFUL_COMMA: _DOUBTFUL_NUMBER,
    cells.DOUBTFUL_DATE: "may have the day or the month first; give --date-order dmy or mdy",
    cells.DAY_FIRST: _OTHER_ORDER,
    cells.MONTH_FIRST: _OTHER_ORDER,
}
_NUMERIC = [each for each in (*cells.NUMBERS, *cells.BOOLEANS) if each != cells.HUGE]


class Values(NamedTuple):
    by_name: dict[str, Array]
    """NaN is missing, and a date is packed."""
    parsed: list[int]
    """The places of the columns that came as text."""
    classes: Array
    """For each of those, the class of each cell."""
    counts: Array


class Parsed(NamedTuple):
    """A row for each column."""

    values: Array
    classes: Array
    counts: Array
    """Of the cells in each class."""


def parse(text: Cells, columns: Sequence[int], flags: tuple[bool, bool] = (False, False)) -> Parsed:
    """`flags` are those of a `Notation`."""
    shape, counts = (len(columns), text.height), np.zeros((len(columns), cells.CLASSES), np.int64)
    values = np.empty(shape)
    classes = np.empty(shape, np.uint8)
    room = np.empty(ROOM_BYTES, np.uint8)
    read_values(
        text.text, text.offsets, np.array(columns, np.int64), *flags, room, values, classes, counts
    )
    return Parsed(values, classes, counts)


class CellValues:
    def __init__(self, schema: Schema, used: Sequence[Column]) -> None:
        self._schema, self._vectors = schema, [each for each in used if each.kind == VECTOR]
        # A column that is guessed to be categories is read too, as it may turn out not to be.
        self._columns = [
            column
            for column in used
            if column.role in (FEATURE, LABEL, WEIGHT)
            and not (column.fixed and column.kind in (CATEGORY, VECTOR, EMPTY))
        ]
        places = {column: place for place, column in enumerate(schema.columns)}
        self._places = np.array([places[column] for column in self._columns], np.intp)
        self._misfits = np.ones((len(self._columns), cells.CLASSES), bool)
        for misfits, column in zip(self._misfits, self._columns, strict=True):
            misfits[cells.DATES if column.kind == DATE else _NUMERIC] = False
            if schema.infinite and column.role == FEATURE and column.kind != DATE:
                misfits[cells.HUGE] = False
        self._valued = np.array([column.kind != CATEGORY for column in self._columns], bool)
        self._misfits[~self._valued] = self._misfits[:, cells.MISSING] = False

    def read(
        self, content: Content, notation: Notation, content_of: Callable[[Table], Content]
    ) -> Values:
        def count(table: Table) -> Array:
            return self._clear_counts(self._parse(content_of(table), (False, False)))

        values = self._parse(content, flags := notation.flags)
        notation.settle(self._clear_counts(values), count, self._schema.notation)
        return values if notation.flags == flags else self._parse(content, notation.flags)

    def check(
        self,
        content: Content,
        values: Values,
        notation: Notation,
        where: Callable[[int], str],
        learns: bool,
    ) -> Evidence | None:
        """Refuses the first cell that does not fit a fixed kind."""
        for column in self._vectors:
            if column.name not in content.vectors:
                raise InputError(f"{where(0)}: expected a vector in {column.name!r}")
        counts = self._counts(content, values, where)
        misfits = self._misfits.copy()
        misfits[:, notation.refused()] |= self._valued[:, None]
        wrong = (counts * misfits).sum(axis=1)
        if wrong.any():
            self._refuse(content, values, misfits, wrong, where)
        if not learns:
            return None
        evidence = Evidence.none(self._schema)
        evidence.classes[self._places], evidence.misfits[self._places] = counts, wrong
        return evidence

    def _parse(self, content: Content, flags: tuple[bool, bool]) -> Values:
        places, numbers = content.cells.places, content.numbers
        parsed = [
            at
            for at, column in enumerate(self._columns)
            if column.name in places and column.name not in numbers
        ]
        names = [self._columns[at].name for at in parsed]
        values, classes, counts = parse(content.cells, [places[name] for name in names], flags)
        return Values(numbers | dict(zip(names, values, strict=True)), parsed, classes, counts)

    def _clear_counts(self, values: Values) -> Array:
        return np.asarray(self._valued[values.parsed] @ values.counts)

    def _counts(self, content: Content, values: Values, where: Callable[[int], str]) -> Array:
        if len(values.parsed) == len(self._columns) and not content.strings:
            return values.counts
        counts = np.zeros(self._misfits.shape, np.int64)
        counts[values.parsed] = values.counts
        for own, column in zip(counts, self._columns, strict=True):
            if column.name in content.vectors:
                raise InputError(f"{where(0)}: expected no vector in {column.name!r}")
            if column.name in content.strings:
                own[cells.PADDED], own[cells.WHOLE] = own[cells.PADDED] + own[cells.WHOLE], 0
            elif (numbers := content.numbers.get(column.name)) is not None:
                typical = cells.TYPED_BOOLEAN if column.name in content.booleans else cells.WHOLE
                if numbers.dtype.kind != "f" or _all_fit(numbers):
                    own[typical] = len(numbers)
                else:
                    own += np.bincount(_classes(numbers, typical), minlength=cells.CLASSES)
        return counts

    def _refuse(
        self,
        content: Content,
        values: Values,
        misfits: Array,
        wrong: Array,
        where: Callable[[int], str],
    ) -> None:
        faults = []
        for at in np.flatnonzero(wrong).tolist():
            if (column := self._columns[at]).fixed:
                numbers = content.numbers.get(column.name)
                found = (
                    values.classes[values.parsed.index(at)]
                    if numbers is None
                    else _classes(numbers, cells.WHOLE)
                )
                row = int(misfits[at][found].argmax())
                cell = (
                    content.cells.cell(column.name, row) if numbers is None else str(numbers[row])
                )
                faults.append((row, _complaint(column, cell, int(found[row]))))
        if faults:
            row, complaint = min(faults, key=lambda fault: fault[0])
            raise InputError(f"{where(row)}: {complaint}")


def _all_fit(numbers: Array) -> bool:
    least, most = float(numbers.min(initial=0)), float(numbers.max(initial=0))
    return -FLOAT32_LIMIT < least <= most < FLOAT32_LIMIT


def _classes(numbers: Array, typical: int) -> Array:
    huge = np.abs(numbers, dtype=np.float64) >= FLOAT32_LIMIT
    return np.where(np.isnan(numbers), cells.MISSING, np.where(huge, cells.HUGE, typical))


def _complaint(column: Column, cell: str, found: int) -> str:
    shown = excerpt(cell)
    if found in _DOUBTS and (found in cells.DATES) == (column.kind == DATE):
        return f'"{shown}" in {column.name!r} {_DOUBTS[found]}'
    if found == cells.HUGE:
        return f'expected a number within ±3.4e38 in {column.name!r}, found "{shown}"'
    hint = "; if it has categories, train with --categorical" if column.role == FEATURE else ""
    return f'expected a {column.kind} in {column.name!r}, found "{shown}"{hint}'
