"""Turns pieces of a table into rows, and counts what their cells looked like."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aangel.base.arrays import Array, F32Matrix, Take
from aangel.base.errors import InputError
from aangel.base.kernel import kernel
from aangel.base.keymap import KeyMap
from aangel.data.cell_kernels import mix_keys
from aangel.data.cell_values import CellValues, Values
from aangel.data.dates import unpacked
from aangel.data.encoding import Encoding, source_name
from aangel.data.kinds import Evidence, derives, vector_size
from aangel.data.matrix import narrowed
from aangel.data.notation import Notation
from aangel.data.rows import NO_IDS, NO_VALUES, NO_WEIGHTS, NOT_DENSE, Rows, side_by_side
from aangel.data.schema import CATEGORY, LABEL, MAX_CLASSES, VERBATIM_LABELS, WEIGHT, Schema
from aangel.data.selection import Selection
from aangel.data.spellings import respelled
from aangel.data.table import Cells, Content, Table
from aangel.data.vocabulary import Vocabulary, first_uses

_LABEL_SHIFT = np.uint64(12)
"""The rest of a key fits a float exactly."""
_TILE_ROWS = 64
_MISSING_LABELS = ("", "NA", "NaN", "NULL")


class Converted(NamedTuple):
    rows: Rows
    """Numbers and the parts of dates are dense. Category keys and vectors are the entries."""
    evidence: Evidence | None
    """None unless the converter learns."""
    label_names: dict[float, str]
    """For labels that are text: what each number in `rows.labels` stands for."""


class Converter:
    """Any number of threads may use one. With `learns`, it gathers what training needs to know."""

    def __init__(self, selection: Selection, learns: bool = False) -> None:
        schema = self._schema = selection.schema
        self.names, self._learns = selection.names, learns
        self.encoding, self.vocabulary = Encoding(schema), Vocabulary(schema)
        wanted = set(selection.names)
        used = [column for column in schema.columns if column.name in wanted]
        self._label, self._weight = (
            next((column for column in used if column.role == role), None)
            for role in (LABEL, WEIGHT)
        )
        self._values = CellValues(schema, used)
        self._sources = [[*map(source_name, sources)] for sources in schema.categories]
        self._date_parts = {each for sources in schema.categories for each in sources if each[1]}
        self._seeds = np.array([*map(self.encoding.seed, schema.categories)], np.uint64)
        self._text_label = (
            self._label.name if self._label and self._label.kind == CATEGORY else None
        )
        self._categorical = {name for each in schema.categories for name, part in each if not part}
        self.spelled = self._categorical | ({self._text_label} if self._text_label else set())
        """The columns that are needed as text."""

    def convert(self, table: Table, take: Take = np.empty) -> Converted:
        """`take` makes the largest arrays of the rows."""
        return self.convert_content(self._content(table), table.where, table.notation, take)

    def convert_content(
        self,
        content: Content,
        where: Callable[[int], str],
        notation: Notation,
        take: Take = np.empty,
    ) -> Converted:
        height = content.cells.height
        values = self._values.read(content, notation, self._content)
        evidence = self._values.check(content, values, notation, where, self._learns)
        columns = self._dense_columns(values, height)
        if evidence and derives(self._schema):
            self._measure_counts(columns, evidence)
        dense = NOT_DENSE
        if len(columns):
            dense = take(columns.size, np.float32).reshape(columns.shape[::-1])
            _transpose(columns, dense)
        labels, names = self._labels(content, values)
        weights = (
            values.by_name[self._weight.name].astype(np.float64) if self._weight else NO_WEIGHTS
        )
        if self._weight and not (weights >= 0).all():
            row = int(np.argmin(weights >= 0))
            found = "none" if np.isnan(weights[row]) else f"{weights[row]:g}"
            raise InputError(
                f"{where(row)}: expected a weight of at least 0 in {self._weight.name!r}, "
                f"found {found}"
            )
        for name, vectors in content.vectors.items():
            self._check_sizes(name, vectors.labels, evidence)
        entries = self._entries(content, values)
        dense = entries.dense if entries.dense.size else dense
        return Converted(Rows(*entries[:3], labels, weights, dense), evidence, names)

    def _content(self, table: Table) -> Content:
        from aangel.data.arrow import content_of

        # Pieces that are searched for a file's notation lack the columns that its folders give.
        names = [name for name in self.names if name in table.columns]
        return content_of(table, names, self.spelled, self.encoding.vector_keys)

    def _dense_columns(self, values: Values, height: int) -> Array:
        columns = np.empty((len(self.encoding.slots), height), np.float32)
        with np.errstate(over="ignore"):  # Only under a wrong guess, whose rows are not kept.
            for slot, (name, part) in enumerate(self.encoding.slots):
                columns[slot] = (
                    unpacked(values.by_name[name], part)
                    if part
                    else values.by_name.get(name, np.nan)
                )
        return columns

    def _measure_counts(self, columns: Array, evidence: Evidence) -> None:
        slots = {name: slot for slot, (name, _) in enumerate(self.encoding.slots)}
        for place, column in enumerate(self._schema.columns):
            if column.kind != CATEGORY and column.name in slots:
                values = np.nan_to_num(columns[slots[column.name]])
                counts = (values >= 0).all() and (values == np.floor(values)).all()
                evidence.totals[place] = values.sum(dtype=np.float64)
                evidence.largest[place] = values.max(initial=0) if counts else np.inf

    def _check_sizes(self, name: str, sizes: Array, evidence: Evidence | None) -> None:
        if evidence:
            place = [column.name for column in self._schema.columns].index(name)
            evidence.largest[place] = np.nan_to_num(sizes).max(initial=0)
        elif known := vector_size(self._schema, name):
            for size in sizes[np.abs(sizes - known) > 0][:1]:
                raise InputError(
                    f"{name!r} had vectors of size {known:,} in training; got {size:,.0f}"
                )

    def _entries(self, content: Content, values: Values) -> Rows:
        # Typed integers have but one spelling.
        whole = {name for name, each in content.numbers.items() if each.dtype.kind in "iu"}
        cells, height = respelled(content.cells, self._categorical - whole), content.cells.height
        rows = Rows(np.arange(height + 1) * len(self._sources), NO_IDS, NO_VALUES, NO_WEIGHTS)
        if self._sources:
            for name, part in self._date_parts:
                digits = unpacked(values.by_name[name], part)
                cells = cells.with_digits(source_name((name, part)), digits)
            columns = [[cells.places[name] for name in sources] for sources in self._sources]
            keys = _keys(cells, columns, self._seeds)
            if self._learns:
                self.vocabulary.add(keys, cells, columns)
            rows = rows._replace(ids=keys.T.ravel())
        for name, first_key in self.encoding.vector_keys.items():
            vectors, finite = content.vectors[name], not self._schema.infinite
            if vectors.dense.size and self._learns and self._schema.is_plain:
                # Never a view, which would keep all of the table's memory.
                return vectors._replace(
                    dense=np.require(narrowed(vectors.dense, finite), requirements="O")
                )
            vectors = vectors.sparse()
            ids = vectors.ids + np.uint64(first_key) if first_key or self._sources else vectors.ids
            rows = side_by_side(
                rows, vectors._replace(ids=ids, values=narrowed(vectors.values, finite))
            )
        return rows

    def _labels(self, content: Content, values: Values) -> tuple[Array, dict[float, str]]:
        cells, name = content.cells, self._text_label
        if self._label is None:
            return np.full(cells.height, np.nan), {}
        if name is None:
            return values.by_name[self._label.name].astype(np.float64), {}
        (keys,) = _keys(cells, [[cells.places[name]]], np.zeros(1, np.uint64))
        labels, rows = (keys >> _LABEL_SHIFT).astype(np.float64), first_uses(KeyMap(), keys)
        verbatim = name in content.strings or VERBATIM_LABELS in self._schema.notation
        missing = ("",) if verbatim else _MISSING_LABELS
        rows = rows[: MAX_CLASSES + 1 + len(missing)]
        names = {labels[row].item(): cells.cell(name, row) for row in rows}
        for number in [number for number, text in names.items() if text in missing]:
            labels[labels == number] = np.nan
            del names[number]
        return labels, names


def category_keys(schema: Schema, number: int, texts: Sequence[str]) -> Array:
    """Those that these cells get in that of the schema's categories."""
    seed = np.array([Encoding(schema).seed(schema.categories[number])], np.uint64)
    return np.asarray(_keys(respelled(Cells.of({"": texts}, len(texts)), {""}), [[0]], seed)[0])


def _keys(cells: Cells, columns: Sequence[Sequence[int]], seeds: Array) -> Array:
    """A row of keys for each list of columns."""
    plan = [(column, place) for place, sources in enumerate(columns) for column in sources]
    keys = seeds.repeat(cells.height).reshape(len(seeds), cells.height)
    mix_keys(cells.text, cells.offsets, np.array(plan), keys)
    return keys


@kernel
def _transpose(columns: F32Matrix, rows: F32Matrix) -> None:
    for first in range(0, len(rows), _TILE_ROWS):
        tile = rows[first : first + _TILE_ROWS]
        for column in range(len(columns)):
            source = columns[column, first:]
            for row in range(len(tile)):
                tile[row, column] = source[row]
