"""Copies runs of rows out of many pieces, with a few calls for each piece however many runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import I64, Array
from aangel.base.kernel import kernel
from aangel.base.scatter import copy_spans
from aangel.data.rows import NO_ROWS, NOT_DENSE, Rows


@kernel
def _copy_starts(
    old: I64, starts: I64, stops: I64, places: I64, entry_places: I64, new: I64
) -> None:
    for span in range(len(starts)):
        shift = entry_places[span] - old[starts[span]]
        for row in range(stops[span] - starts[span]):
            new[places[span] + row + 1] = old[starts[span] + row + 1] + shift


def _copy(source: Array, starts: I64, stops: I64, places: I64, copy: Array) -> None:
    if not source.size:
        return
    if source.dtype == copy.dtype and source.flags.c_contiguous:
        copy_spans(source, starts, stops, places, copy)
        return
    for start, stop, place in zip(starts.tolist(), stops.tolist(), places.tolist(), strict=True):
        copy[place : place + stop - start] = source[start:stop]


def picked(pieces: Sequence[Rows], first_rows: I64, spans: I64) -> Rows:
    """The rows in these (start, stop) spans, which count through all pieces and are not empty.

    `first_rows` has that of each piece, and then the number of rows.
    """
    if not len(spans):
        return NO_ROWS
    firsts = first_rows.searchsorted(spans[:, 0], "right") - 1
    counts = first_rows.searchsorted(spans[:, 1]) - firsts
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts - firsts).repeat(counts)
    starts = np.maximum(spans[:, 0].repeat(counts) - first_rows[numbers], 0)
    stops = np.minimum(spans[:, 1].repeat(counts), first_rows[numbers + 1]) - first_rows[numbers]
    order = numbers.argsort(kind="stable")
    used, group_starts = np.unique(numbers[order], return_index=True)
    groups = list(zip(used.tolist(), np.split(order, group_starts[1:]), strict=True))
    lengths, forms = np.empty_like(starts), []
    for number, own in groups:  # A piece on disk holds files open, so none is kept.
        piece = pieces[number]
        lengths[own] = piece.starts[stops[own]] - piece.starts[starts[own]]
        forms.append([(part.dtype, part.shape[1:], part.size > 0) for part in piece[1:]])
    places, entry_places = (each.cumsum() - each for each in (stops - starts, lengths))
    rows = _room(forms, int((stops - starts).sum()), int(lengths.sum()))
    for number, own in groups:
        piece, by_row = pieces[number], (starts[own], stops[own], places[own])
        for source, copy in zip(piece[3:], rows[3:], strict=True):
            _copy(source, *by_row, copy)
        if len(rows.ids):
            _copy_starts(piece.starts, *by_row, entry_places[own], rows.starts)
            by_entry = (piece.starts[by_row[0]], piece.starts[by_row[1]], entry_places[own])
            _copy(piece.ids, *by_entry, rows.ids)
            _copy(piece.values, *by_entry, rows.values)
    return rows


def _room(
    forms: Sequence[Sequence[tuple[Any, tuple[int, ...], bool]]], height: int, entries: int
) -> Rows:
    """Where some pieces have values or weights, those of the others are 1."""
    arrays = []
    for size, parts in zip(
        (entries, entries, height, height, height), zip(*forms, strict=True), strict=True
    ):
        dtypes, shapes, filled = zip(*parts, strict=True)
        make = np.empty if all(filled) else np.ones
        arrays.append(make((size * any(filled), *shapes[0]), np.result_type(*dtypes)))
    ids, values, labels, weights, dense = arrays
    return Rows(
        np.zeros(height + 1, np.int64),
        ids,
        values,
        labels,
        weights,
        dense if dense.size else NOT_DENSE,
    )


def joined(parts: Sequence[Rows]) -> Rows:
    """A copy of these rows, one part after another."""
    first_rows = np.cumsum([0, *(part.height for part in parts)])
    return picked(parts, first_rows, first_rows[None, [0, -1]]) if first_rows[-1] else NO_ROWS


def chosen_rows(rows: Rows, chosen: Array) -> Rows:
    """A copy of those for which `chosen` is true."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return picked([rows], np.array([0, rows.height]), edges.reshape(-1, 2))
