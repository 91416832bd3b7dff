"""Update rules: the arithmetic by which a push changes a table.

A rule is a frozen dataclass at the top of a module. It travels as its name and its fields.
"""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from aangel.base import scatter
from aangel.base.arrays import U32, Array, FloatMatrix, grown
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.sync.controller import Controller

Changes = list[tuple[U32 | slice, Array]]
"""For each push, its rows and its change to them."""


class Tally:
    """A row of numbers for each table row that some pushes touched, and no others."""

    def __init__(self, like: Array) -> None:
        self.rows = KeyMap()
        self.values = np.zeros((0, like.shape[1]), like.dtype)
        self.counts: U32 = np.zeros(0, np.uint32)

    def places(self, rows: U32) -> U32:
        places = self.rows.add(rows)
        self.values = grown(self.values, len(self.rows))
        self.counts = grown(self.counts, len(self.rows))
        return places


def _numbered(rows: U32 | slice) -> U32:
    return np.arange(rows.start, rows.stop, dtype=np.uint32) if isinstance(rows, slice) else rows


@dataclasses.dataclass(frozen=True)
class Rule:
    """Subclasses define `step`."""

    depth: ClassVar[int] = 0
    """How many numbers of state the servers keep beside each value. They start at zero."""
    integers: ClassVar[bool] = True
    """Whether it suits a table of integers."""
    finite_only: ClassVar[bool] = True
    """Whether a push of NaN or infinity is refused, since it would spoil its rows for good."""

    def step(self, values: Array, state: Array, change: Array) -> None:
        """Update `values` (rows × width) and `state` (rows × width × depth) in place.

        The rows are distinct, and `change` is the sum of the pushes that apply together.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def apply(self, values: Array, state: Array, changes: Changes, version: Tally | None) -> None:
        sums = Tally(values)
        for rows, change in changes:
            places = sums.places(_numbered(rows))
            scatter.add(sums.values, places, np.ascontiguousarray(change))
        touched = sums.rows.keys
        own_values, own_state = scatter.gather(values, touched), scatter.gather(state, touched)
        layers = own_state.reshape(*own_values.shape, self.depth)
        self.step(own_values, layers, sums.values[: len(touched)])
        scatter.assign(values, touched, own_values)
        scatter.assign(state, touched, own_state)


@dataclasses.dataclass(frozen=True)
class Sum(Rule):
    """Pushes add up."""

    finite_only = False

    def apply(self, values: Array, state: Array, changes: Changes, version: Tally | None) -> None:
        for rows, change in changes:
            if isinstance(rows, slice):
                values[rows] += change
            else:
                scatter.add(values, rows, change)


@dataclasses.dataclass(frozen=True)
class Replace(Rule):
    """A push takes the place of its rows."""

    finite_only = False

    def apply(self, values: Array, state: Array, changes: Changes, version: Tally | None) -> None:
        for rows, change in changes:
            scatter.assign(values, _numbered(rows), np.ascontiguousarray(change))


@dataclasses.dataclass(frozen=True)
class Mean(Rule):
    """Each row moves by the mean of the pushes that touched it in one clock or version."""

    integers = finite_only = False

    def apply(self, values: Array, state: Array, changes: Changes, version: Tally | None) -> None:
        means = version or Tally(values)
        for rows, change in changes:
            numbers = _numbered(rows)
            places = means.places(numbers)
            change = np.ascontiguousarray(change)
            _revise(values, numbers, change, means.values, means.counts, places)


_SEEN = np.uint32(1 << 31)


@kernel
def _revise(
    values: FloatMatrix,
    rows: U32,
    change: FloatMatrix,
    means: FloatMatrix,
    counts: U32,
    places: U32,
) -> None:
    """Count one more push into `means`, and move `values` by as much as those move."""
    for at in range(len(rows)):
        place = places[at]
        # A key that one push repeats is still one push, of the sum.
        first = counts[place] < _SEEN
        if first:
            counts[place] += _SEEN + np.uint32(1)
        share = 1 / (counts[place] - _SEEN)
        for column in range(values.shape[1]):
            move = share * (change[at, column] - (means[place, column] if first else 0))
            means[place, column] += move
            values[rows[at], column] += move
    for place in places:
        counts[place] &= ~_SEEN


def check_pair(table: str, dtype: Any, rule: Rule, sync: str, mode: type[Controller]) -> None:
    """Refuse a table whose values, rule and controller make no sense together."""
    name, averages = type(rule).__name__, isinstance(rule, Mean)
    if mode.revises and not averages:
        problem = f"{sync} averages weight changes, so it needs the rule Mean, not {name}"
    elif averages and not mode.groups:
        problem = f"{sync} applies each push alone, so Mean would add them; use bsp or dynsgd"
    elif np.dtype(dtype).kind != "f" and not rule.integers:
        problem = f"{name} under {sync} needs floats, not {dtype}; counts need Sum under ssp or bsp"
    else:
        return
    raise InputError(f"table {table}: {problem}")
