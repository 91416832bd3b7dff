"""A model's inputs, and the encoding of its columns, as nodes of an ONNX graph."""

import functools
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.cell_kernels import SEPARATOR
from aangel.data.dates import PARTS
from aangel.data.encoding import Encoding
from aangel.data.kinds import vector_size
from aangel.data.schema import CATEGORY, DATE, EMPTY, FEATURE, LOG, MISSING, VECTOR, Source
from aangel.exports.features import known_categories
from aangel.exports.onnx_dates import date_part
from aangel.exports.onnx_graph import Graph

_MOST_COLUMNS, _KEYS_PER_VECTOR = 1 << 26, 1 << 32
_TO_THE_END = np.iinfo(np.int64).max
_PART_TEXTS = np.array([*(f"{value:02}" for value in range(32)), ""], object)
"""As a cross spells the part of a date. The last is for a missing one."""


class Block(NamedTuple):
    """A matrix of float32, in which NaN is missing."""

    value: str
    keys: Array
    surplus: str | None = None
    """Of lists, which may be of any length: the elements past those that the model knows."""


class Choice(NamedTuple):
    """For each row a place among `keys`. The next place is for another key, the last for none."""

    place: str
    keys: Array


class Columns:
    def __init__(self, graph: Graph, model: Any, keys: Array) -> None:
        """Declares the graph's inputs. `keys` are those that the model has, ascending."""
        self._graph, self._model, self._keys = graph, model, keys.astype(np.uint64)
        self._schema = schema = model.schema
        self._number = functools.cache(self._number_anew)
        is_matrix = not schema or (schema.is_plain and schema.width)
        self._encoding = None if is_matrix else Encoding(schema)
        if self._encoding:
            self._declare_columns()
        else:
            self._width = model.width or max(getattr(model, "span", 0), self._span_from(0, 2**64))
            graph.input("features", np.float32, _checked(self._width))

    def numbers(self, with_dates: bool) -> list[Block]:
        """All but categories. Without `with_dates`, the parts of dates are left to `dates`."""
        graph, encoding = self._graph, self._encoding
        if not encoding:
            return [self._as_read("features", np.arange(self._width, dtype=np.uint64))]
        blocks = [self._vector(name, first) for name, first in encoding.vector_keys.items()]
        found = {
            key: self._number(each) for each, key in self._slots() if with_dates or not each[1]
        }
        for operation, sources in self._schema.transforms:
            if operation in (LOG, MISSING):
                found[encoding.seed(sources, operation)] = self._derived(operation, sources[0])
        if found:
            value = graph("Concat", *map(graph.column, found.values()), axis=1)
            blocks.append(self._as_read(value, np.array(list(found), np.uint64)))
        return blocks

    def dates(self) -> list[Choice]:
        found = []
        for (name, part), key in self._slots():
            if part:
                count = PARTS[part].stop
                place = self._place((name, part), if_missing=count + 1)
                found.append(Choice(place, np.arange(key, key + count, dtype=np.uint64)))
        return found

    def categories(self) -> list[Choice]:
        """In the order of the schema's."""
        known, found = known_categories(self._model, self._keys), []
        for sources in self._schema.categories if self._schema else ():
            own = known[sources]
            # An encoder needs one entry. This one gives the same place as any other text.
            spelled = [*map(chr(SEPARATOR).join, own.values())] or [""]
            place = self._graph(
                "LabelEncoder",
                functools.reduce(self._joined, map(self._text, sources)),
                keys_strings=spelled,
                values_int64s=range(len(spelled)),
                default_int64=len(own),
            )
            found.append(Choice(place, np.array(list(own), np.uint64)))
        return found

    def _declare_columns(self) -> None:
        graph, schema = self._graph, self._schema
        as_text = {name for sources in schema.categories for name, part in sources if not part}
        for name, role, kind, _ in schema.columns:
            if name in as_text:
                if role == FEATURE and kind != CATEGORY:
                    raise InputError(
                        f"the cross with the {kind} column {name!r} goes by its text, "
                        "which ONNX lacks"
                    )
                graph.input(name, object)
            elif role == FEATURE and kind == VECTOR:
                graph.input(name, np.float32, vector_size(schema, name))
            elif role == FEATURE:
                graph.input(name, np.int64 if kind == DATE else np.float32)

    def _slots(self) -> list[tuple[Source, int]]:
        encoding = self._encoding
        return list(zip(encoding.slots, encoding.slot_keys, strict=True)) if encoding else []

    def _span_from(self, first: int, room: int) -> int:
        """How far the model's keys reach into the `room` that begins at `first`."""
        own = self._keys[(self._keys >= first) & (self._keys <= first + room - 1)]
        return int(own.max(initial=first)) - first + 1

    def _as_read(self, value: str, keys: Array) -> Block:
        """A column that was empty in training is never read, so it stays missing."""
        features = self._schema.features if self._schema else []
        empty = [key for key, column in enumerate(features) if column.kind == EMPTY]
        if empty:
            is_empty = np.isin(keys, np.array(empty, np.uint64))
            value = self._graph("Where", is_empty, np.float32(np.nan), value)
        return Block(value, keys)

    def _vector(self, name: str, first: int) -> Block:
        graph, size = self._graph, vector_size(self._schema, name)
        width = _checked(size or self._span_from(first, _KEYS_PER_VECTOR))
        keys = np.arange(first, first + width, dtype=np.uint64)
        if size:
            return Block(name, keys)
        # An absent element is 0. One more of them keeps the surplus from being empty.
        padded = graph("Pad", name, [0, 0, 0, width + 1])
        known = graph("Slice", padded, [0], [width], [1])
        return Block(known, keys, surplus=graph("Slice", padded, [width], [_TO_THE_END], [1]))

    def _derived(self, operation: str, source: Source) -> str:
        graph, value = self._graph, self._number(source)
        if operation == MISSING:
            return graph.cast(graph("IsNaN", value), np.float32)
        count = graph("Where", graph("Less", value, np.float32(0)), np.float32(0), value)
        return graph.cast(graph("Log", graph("Add", graph.cast(count, float), 1.0)), np.float32)

    def _joined(self, left: str, right: str) -> str:
        separated = self._graph("StringConcat", left, np.array([chr(SEPARATOR)], object))
        return self._graph("StringConcat", separated, right)

    def _text(self, source: Source) -> str:
        name, part = source
        return self._graph("Gather", _PART_TEXTS, self._place(source, -1)) if part else name

    def _place(self, source: Source, if_missing: int) -> str:
        """The part of a date, as an index."""
        filled = self._graph.filled(self._number(source), np.float32(if_missing))
        return self._graph.cast(filled, np.int64)

    def _number_anew(self, source: Source) -> str:
        name, part = source
        return date_part(self._graph, name, part) if part else name


def _checked(width: int) -> int:
    if width > _MOST_COLUMNS:
        raise InputError(
            f"ONNX takes dense rows, and this model's would have {width:,} columns; the limit "
            f"is {_MOST_COLUMNS:,}"
        )
    return width
