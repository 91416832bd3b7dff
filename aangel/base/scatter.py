"""Gather and scatter rows of a matrix by number, with prefetching, and without the GIL.

Callers vouch for the numbers: they come from our own hash tables, or were checked on arrival.
"""

import numpy as np

from aangel.base.arrays import I64, U32, Array, Bytes, Numbers
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel
from aangel.base.simd import empty_rows

_AHEAD = 32
_CACHED_CELLS = 1 << 16
_GATHER, _ASSIGN, _ADD = range(3)


@helper
def _visit(action: int, table: Numbers, numbers: U32, rows: Numbers, width: int) -> None:
    far = table.size > _CACHED_CELLS
    for at in range(len(numbers)):
        if far:
            prefetch(table, numbers[np.uint64(min(at + _AHEAD, len(numbers) - 1))])
        number = numbers[at]
        for column in range(width):
            if action == _GATHER:
                rows[at, column] = table[number, column] if number < len(table) else 0
            elif action == _ASSIGN:
                table[number, column] = rows[at, column]
            else:
                table[number, column] += rows[at, column]


@helper
def _visit_any_width(action: int, table: Numbers, numbers: U32, rows: Numbers) -> None:
    # A constant width lets the compiler drop the inner loop.
    if table.shape[1] == 1:
        _visit(action, table, numbers, rows, 1)
    elif table.shape[1] == 2:
        _visit(action, table, numbers, rows, 2)
    else:
        _visit(action, table, numbers, rows, table.shape[1])


@kernel
def _move(action: int, table: Numbers, numbers: U32, rows: Numbers) -> None:
    if action == _GATHER:
        _visit_any_width(_GATHER, table, numbers, rows)
    elif action == _ASSIGN:
        _visit_any_width(_ASSIGN, table, numbers, rows)
    else:
        _visit_any_width(_ADD, table, numbers, rows)


def gather(table: Array, numbers: U32) -> Array:
    """`table[numbers]`, with zeros for a number past the end."""
    rows = empty_rows(len(numbers), table.shape[1], table.dtype)
    _move(_GATHER, table, numbers, rows)
    return rows


def assign(table: Array, numbers: U32, rows: Array) -> None:
    _move(_ASSIGN, table, numbers, rows)


def add(table: Array, numbers: U32, rows: Array) -> None:
    """`np.add.at(table, numbers, rows)`."""
    _move(_ADD, table, numbers, rows)


def copy_spans(source: Array, starts: I64, stops: I64, places: I64, copy: Array) -> None:
    """Put the items from each start to its stop at its place. An empty `source` changes nothing."""
    if source.size:
        source_bytes, copy_bytes = (
            each.reshape(-1, copy=False).view(np.uint8) for each in (source, copy)
        )
        _copy_spans(source_bytes, starts, stops, places, source[:1].nbytes, copy_bytes)


@kernel
def _copy_spans(
    source: Bytes, starts: I64, stops: I64, places: I64, unit: int, copy: Bytes
) -> None:
    for span in range(len(starts)):
        wanted, room = source[starts[span] * unit : stops[span] * unit], copy[places[span] * unit :]
        for at in range(len(wanted)):
            room[at] = wanted[at]
