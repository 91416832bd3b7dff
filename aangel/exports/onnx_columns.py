"""A model's inputs, and the encoding of its columns, as nodes of an ONNX graph."""

import functools
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.cell_kernels import SEPARATOR
from aangel.data.dates import PARTS
from aangel.data.encoding import Encoding
from aangel.data.kinds import size_note
from aangel.data.schema import CATEGORY, DATE, LOG, MISSING, Source
from aangel.exports.categories import known_categories
from aangel.exports.onnx_graph import Graph

_MOST_COLUMNS = 1 << 26
_NO_TIME = np.iinfo(np.int64).min
_DAY_S, _DAYS_IN_400_YEARS = 86_400, 146_097
_NAN = np.float32(np.nan)


class Block(NamedTuple):
    """A matrix of float32, in which NaN is missing."""

    value: str
    keys: Array


class Choice(NamedTuple):
    """For each row a place among `keys`. The next place is for another key, the last for none."""

    place: str
    keys: Array


class Columns:
    def __init__(self, graph: Graph, model: Any, keys: Array) -> None:
        """`keys` are those that the model has, ascending."""
        self._graph, self._model, self._keys = graph, model, keys.astype(np.uint64)
        self._schema = schema = model.schema
        self._encoding = Encoding(schema) if schema and not schema.is_plain else None
        self._number = functools.cache(self._number_anew)
        self._vectors: list[Block] = []
        if not self._encoding:
            name = schema.features[0].name if schema and not schema.width else "features"
            self._vectors.append(self._vector(name, 0, model.width))
            return
        crossed = {name for sources in schema.categories for name, part in sources if not part}
        for name, _, kind, _ in schema.columns:
            if name in crossed and kind != CATEGORY and name in self._encoding.names.values():
                raise InputError(
                    f"the cross with the number {name!r} goes by its text, which ONNX lacks"
                )
            if name in self._encoding.vector_keys:
                self._vectors.append(self._vector(name, self._encoding.vector_keys[name], None))
            elif name in crossed:
                graph.input(name, object)
            elif any(name == source[0] for source in self._encoding.slots):
                graph.input(name, np.int64 if kind == DATE else np.float32)

    def numbers(self, with_dates: bool) -> list[Block]:
        """All but categories. Without `with_dates`, the parts of dates are left to `dates`."""
        graph, encoding, blocks = self._graph, self._encoding, list(self._vectors)
        if not encoding:
            return blocks
        slots = zip(encoding.slots, encoding.slot_keys, strict=True)
        found = {key: self._number(source) for source, key in slots if with_dates or not source[1]}
        for operation, sources in self._schema.transforms:
            if operation in (LOG, MISSING):
                value = self._number(sources[0])
                if operation == LOG:
                    value = graph(
                        "Where", graph("Less", value, np.float32(0)), np.float32(0), value
                    )
                    value = graph("Log", graph("Add", graph.cast(value, float), 1.0))
                value = graph("IsNaN", value) if operation == MISSING else value
                found[encoding.seed(sources, operation)] = graph.cast(value, np.float32)
        if found:
            value = graph("Concat", *map(graph.column, found.values()), axis=1)
            blocks.append(Block(value, np.array(list(found), np.uint64)))
        return blocks

    def dates(self) -> list[Choice]:
        graph, encoding, found = self._graph, self._encoding, []
        for source, key in zip(encoding.slots, encoding.slot_keys, strict=True) if encoding else ():
            if source[1]:
                count, value = PARTS[source[1]].stop, self._number(source)
                place = graph("Where", graph("IsNaN", value), np.float32(count + 1), value)
                found.append(
                    Choice(
                        graph.cast(place, np.int64), np.arange(key, key + count, dtype=np.uint64)
                    )
                )
        return found

    def categories(self) -> list[Choice]:
        """In the order of the schema's."""
        graph, known, found = self._graph, known_categories(self._model, self._keys), []
        for sources in self._schema.categories if self._schema else ():
            texts, own = [*map(self._text, sources)], known[sources]
            separator = np.array([chr(SEPARATOR)], object)
            whole = functools.reduce(
                lambda left, right: graph(
                    "StringConcat", graph("StringConcat", left, separator), right
                ),
                texts,
            )
            spelled = [*map(chr(SEPARATOR).join, own.values())] or [""]
            table = {"keys_strings": spelled, "values_int64s": range(len(spelled))}
            place = graph("LabelEncoder", whole, default_int64=len(own), **table)
            found.append(Choice(place, np.array(list(own), np.uint64)))
        return found

    def _vector(self, name: str, first: int, width: int | None) -> Block:
        own = self._keys[(self._keys >= first) & (self._keys < first + 2**32 if first else True)]
        noted = int(self._schema.notation.get(size_note(name), 0)) if self._schema else 0
        spanned = 0 if first else getattr(self._model, "span", 0)
        width = width or noted or max(spanned, int(own.max(initial=first)) - first + 1)
        if width > _MOST_COLUMNS:
            raise InputError(
                f"ONNX takes dense rows, and this model's would have {width:,} columns; the limit "
                f"is {_MOST_COLUMNS:,}"
            )
        return Block(
            self._graph.input(name, np.float32, width),
            np.arange(first, first + width, dtype=np.uint64),
        )

    def _text(self, source: Source) -> str:
        if not source[1]:
            return source[0]
        graph, value = self._graph, self._number(source)
        place = graph.cast(graph("Where", graph("IsNaN", value), np.float32(-1), value), np.int64)
        return graph("Gather", np.array([*(f"{each:02}" for each in range(32)), ""], object), place)

    def _number_anew(self, source: Source) -> str:
        """A date is in seconds since 1970. The calendar repeats every 400 years."""
        (name, part), graph = source, self._graph
        if not part:
            return name
        is_missing = graph("Equal", name, _NO_TIME)
        seconds = graph("Mod", name, _DAYS_IN_400_YEARS * _DAY_S)
        days = graph("Div", seconds, _DAY_S)
        if part == "hour":
            value = graph("Div", graph("Mod", seconds, _DAY_S), 3600)
        elif part == "weekday":
            value = graph("Mod", graph("Add", days, 3), 7)  # 1970 began on a Thursday.
        else:
            dates = np.arange(_DAYS_IN_400_YEARS).astype("datetime64[D]")
            months = dates.astype("datetime64[M]")
            table = months.astype(int) % 12 if part == "month" else (dates - months).astype(int)
            value = graph("Gather", (table + 1).astype(np.uint8), days)
        return graph("Where", is_missing, _NAN, graph.cast(value, np.float32))
