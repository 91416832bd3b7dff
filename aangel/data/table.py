"""A piece of a table, in the one form that files, frames and records all take."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import I32, Array, Bytes
from aangel.data.notation import Notation
from aangel.data.rows import Rows
from aangel.data.text import PADDING

_BLANKS = bytes(range(ord(" ") + 1)).decode() + "\N{NO-BREAK SPACE}"
"""Those that a category's key leaves out, so that two keys never get one name."""


class Cells(NamedTuple):
    """Columns of text, laid out as `cell_kernels` reads them."""

    text: Bytes
    offsets: I32
    places: dict[str, int]
    height: int

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[str]], height: int) -> Cells:
        cells = [cell.encode(errors="replace") for column in columns.values() for cell in column]
        text = np.frombuffer(b"".join([*cells, bytes(PADDING)]), np.uint8)
        offsets = np.array([0, *itertools.accumulate(map(len, cells))], np.int32)
        return cls(text, offsets, dict(zip(columns, itertools.count())), height)

    def cell(self, name: str, row: int) -> str:
        start, stop = self.offsets[self.places[name] * self.height + row :][:2]
        return self.text[start:stop].tobytes().decode(errors="replace").strip(_BLANKS)

    def column(self, name: str) -> list[str]:
        bounds = self.offsets[self.places[name] * self.height :][: self.height + 1]
        text = self.text[bounds[0] : bounds[-1]].tobytes()
        spans = itertools.pairwise((bounds - bounds[0]).tolist())
        return [text[start:stop].decode(errors="replace").strip(_BLANKS) for start, stop in spans]

    def with_column(self, name: str, cells: Sequence[str]) -> Cells:
        """With these in place of the column's own."""
        new, first = Cells.of({name: cells}, self.height), self.places[name] * self.height
        start, stop = self.offsets[[first, first + self.height]]
        text = np.concatenate([self.text[:start], new.text[:-PADDING], self.text[stop:]])
        later = self.offsets[first + self.height :] + (start + new.offsets[-1] - stop)
        offsets = np.concatenate([self.offsets[:first], start + new.offsets[:-1], later])
        return self._replace(text=text, offsets=offsets)

    def with_digits(self, name: str, numbers: Array) -> Cells:
        """With one more column, of two digits in each cell, or blanks for NaN."""
        digits = np.stack([numbers // 10, numbers % 10], axis=1) + ord("0")
        added = np.nan_to_num(digits, nan=ord(" ")).astype(np.uint8).ravel()
        count = len(self.places) * self.height
        end = int(self.offsets[count])
        text = np.concatenate([self.text[:end], added, np.zeros(PADDING, np.uint8)])
        ends = np.arange(end, end + len(added) + 1, 2, dtype=np.int32)
        offsets = np.concatenate([self.offsets[:count], ends])
        return Cells(text, offsets, self.places | {name: len(self.places)}, self.height)


class Content(NamedTuple):
    """Each column is in one of the first three, or more if it is also wanted as text."""

    cells: Cells
    numbers: dict[str, Array]
    vectors: dict[str, Rows]
    booleans: Collection[str] = ()
    """Those of `numbers` that came as booleans."""
    strings: Collection[str] = ()
    """Those of `cells` that came typed as text, so that digits in them are no numbers."""


class Table(NamedTuple):
    height: int
    columns: dict[str, Any]
    """Arrow arrays, by the schema's names."""
    untyped: Collection[str]
    """The columns that were read from text."""
    where: Callable[[int], str]
    """Names the place of a row."""
    notation: Notation
