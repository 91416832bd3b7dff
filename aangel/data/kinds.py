"""Decides each column's kind from all its cells, and which features to derive."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from aangel.base.arrays import Array
from aangel.data import cell_classes as cells
from aangel.data.schema import (
    BOOLEAN,
    CATEGORY,
    DATE,
    EMPTY,
    LABEL,
    LOG,
    MISSING,
    NUMBER,
    VECTOR,
    Column,
    Schema,
    Transform,
)

_LEAST_TOP_COUNT, _SKEW = 100, 10
"""Counts are skewed if the largest is this large, and this many times their mean."""


class Evidence(NamedTuple):
    """A row for each of the schema's columns."""

    classes: Array
    """How many cells are of each class."""
    totals: Array
    largest: Array
    """Infinite unless all values are counts. For vectors, any size that they declare."""
    misfits: Array
    """How many cells did not fit the kind that was guessed."""

    @classmethod
    def none(cls, schema: Schema) -> Self:
        count = len(schema.columns)
        return cls(np.zeros((count, cells.CLASSES), np.int64), *np.zeros((3, count)))

    def plus(self, other: Evidence) -> Evidence:
        return Evidence(
            self.classes + other.classes,
            self.totals + other.totals,
            np.maximum(self.largest, other.largest),
            self.misfits + other.misfits,
        )


def _kind(column: Column, counts: Array) -> str:
    """A column of mostly fractions or dates keeps that kind, so its other cells are refused."""
    present = counts.sum() - counts[cells.MISSING]
    numbers, dates = counts[cells.NUMBERS].sum(), counts[cells.DATES].sum()
    measured = counts[cells.FRACTIONS].sum() + counts[cells.MEASURE]
    if numbers == present and (measured or not counts[cells.PADDED]):
        return NUMBER if present or column.role == LABEL else EMPTY
    if column.role == LABEL:
        return BOOLEAN if counts[cells.TYPED_BOOLEAN] == present else CATEGORY
    if counts[cells.BOOLEANS].sum() == present:
        return BOOLEAN
    if measured and 2 * (numbers + counts[cells.MEASURE]) > present:
        return NUMBER
    return DATE if 2 * dates > present else CATEGORY


def judged(schema: Schema, evidence: Evidence, fixed: bool) -> Schema:
    return schema.with_columns(
        column if column.fixed else column._replace(kind=_kind(column, counts), fixed=fixed)
        for column, counts in zip(schema.columns, evidence.classes, strict=True)
    )


def reads_alike(guess: Schema, final: Schema) -> bool:
    """Whether rows that were read with the guess can be kept."""
    alike = {NUMBER, BOOLEAN, EMPTY}
    return derives(guess) >= derives(final) and all(
        one.kind == other.kind or {one.kind, other.kind} <= alike
        for one, other in zip(guess.columns, final.columns, strict=True)
    )


def derives(schema: Schema) -> bool:
    return schema.derive == "always" or (schema.derive == "auto" and not schema.is_plain)


def _size_note(name: str) -> str:
    """Where a schema's notation has the size of a column's vectors."""
    return f"size of {name}"


def vector_size(schema: Schema, name: str) -> int | None:
    """Spark's vectors and fixed-size lists have one. Other lists may be of any length."""
    return int(schema.notation.get(_size_note(name), 0)) or None


def with_derived(schema: Schema, evidence: Evidence) -> Schema:
    notation = dict(schema.notation)
    added, new = [], set(schema.new if derives(schema) else ())
    for column, counts, total, largest, _ in zip(schema.columns, *evidence, strict=True):
        if column.kind == VECTOR and largest:
            notation[_size_note(column.name)] = str(int(largest))
        if column.name in new and column.kind in (NUMBER, BOOLEAN):
            mean = total / max(1, counts.sum() - counts[cells.MISSING])
            found = {
                LOG: max(_LEAST_TOP_COUNT, _SKEW * mean) <= largest < np.inf,
                MISSING: counts[cells.MISSING],
            }
            added += [Transform(name, ((column.name, ""),)) for name in found if found[name]]
    transforms = (*schema.transforms, *added)
    return dataclasses.replace(
        schema, transforms=transforms, notation=notation, derive="never", new=()
    )


def surprises(guess: Schema, final: Schema, evidence: Evidence) -> Iterator[str]:
    """Warnings about columns that a few cells have turned into categories."""
    for before, column, counts in zip(guess.columns, final.columns, evidence.classes, strict=True):
        numbers = counts[cells.NUMBERS].sum()
        others = counts.sum() - counts[cells.MISSING] - numbers
        if not before.fixed and column.kind == CATEGORY and 0 < 10 * others < numbers:
            yield (
                f"column {column.name!r} is read as categories, because beside {numbers:,} "
                f"numbers it has {others:,} other cell{'s' if others > 1 else ''}; "
                "--categorical confirms that"
            )
