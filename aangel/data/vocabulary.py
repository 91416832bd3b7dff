"""How the categories behind hashed keys are spelled. Training needs only the keys."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from aangel.base.arrays import U64, Array
from aangel.base.keymap import ABSENT, KeyMap
from aangel.base.scatter import copy_spans
from aangel.data.cell_kernels import SEPARATOR, spell
from aangel.data.encoding import source_name
from aangel.data.schema import Schema, Source
from aangel.data.table import Cells

ARRAYS = ("category_keys", "category_columns", "category_lengths", "category_text")
"""A column here is a place among a schema's `columns`; -1 - n is the cross in transform n."""
_NOTHING = [np.empty(0, dtype) for dtype in (np.uint64, np.int32, np.uint32, np.uint8)]


def first_uses(known: KeyMap, keys: Array) -> Array:
    """Add the keys, and return where each new one first comes."""
    before, numbers = len(known), known.add(keys)
    if len(known) == before:
        return np.empty(0, np.intp)
    return np.maximum.accumulate(numbers).searchsorted(
        np.arange(before, len(known), dtype=np.uint32)
    )


def _owners(schema: Schema) -> list[int]:
    places: dict[tuple[Source, ...], int]
    places = {((column.name, ""),): place for place, column in enumerate(schema.columns)}
    places |= {
        sources: -1 - place
        for place, (_, sources) in enumerate(schema.transforms)
        if len(sources) > 1
    }
    return [places[sources] for sources in schema.categories]


class Vocabulary:
    """What one lane has seen. Any of its threads may add to it."""

    def __init__(self, schema: Schema | None) -> None:
        self._owners = _owners(schema) if schema else []
        self._known, self._lock, self._parts = KeyMap(), threading.Lock(), [_NOTHING]

    def add(self, keys: Array, cells: Cells, columns: Sequence[Sequence[int]]) -> None:
        """`keys` has a row for each of the schema's categories, made from these `columns`."""
        for owner, own, sources in zip(self._owners, keys, columns, strict=True):
            with self._lock:
                rows = first_uses(self._known, own)
            if len(rows):
                wanted = rows[:, None] + np.array(sources) * cells.height
                room = int((cells.offsets[wanted + 1] - cells.offsets[wanted] + 1).sum())
                text, ends = np.empty(room, np.uint8), np.empty(len(rows), np.int64)
                spell(cells.text, cells.offsets, wanted, text, ends)
                lengths = np.diff(ends, prepend=0).astype(np.uint32)
                owners = np.full(len(rows), owner, np.int32)
                self._parts.append([own[rows], owners, lengths, text[: ends[-1]]])

    def add_spans(self, keys: Array, text: Array, spans: Array) -> None:
        """For words. The span of each has one more byte."""
        with self._lock:
            new = first_uses(self._known, keys)
        starts, stops = spans[new].T.copy()
        lengths = stops - starts
        spelled = np.empty(lengths.sum(), np.uint8)
        copy_spans(text, starts, stops, lengths.cumsum() - lengths, spelled)
        self._parts.append(
            [keys[new], np.zeros(len(new), np.int32), lengths.astype(np.uint32), spelled]
        )

    def arrays(self) -> list[Array]:
        return [np.concatenate(each) for each in zip(*self._parts, strict=True)]


def merged(parts: Sequence[Sequence[Array]], wanted: Array) -> dict[str, Array]:
    """A model's arrays, from lanes' and earlier models', for the `wanted` keys in their order."""
    keys, owners, lengths, text = (
        np.concatenate(each) for each in zip(_NOTHING, *parts, strict=True)
    )
    known = KeyMap(len(keys))
    kept = first_uses(known, keys)
    numbers = known.find(wanted)
    kept = kept[numbers[numbers != ABSENT]]
    ends, size = lengths.cumsum(dtype=np.int64)[kept], int(lengths[kept].sum(dtype=np.int64))
    words = np.zeros(-(-size // 4), np.uint32)  # A model's arrays are of whole words.
    places = lengths[kept].cumsum(dtype=np.int64) - lengths[kept]
    copy_spans(text, ends - lengths[kept], ends, places, words.view(np.uint8))
    return dict(zip(ARRAYS, (keys[kept], owners[kept], lengths[kept], words), strict=True))


def of_model(arrays: Mapping[str, Array]) -> list[Array]:
    keys, owners, lengths, words = (arrays[name] for name in ARRAYS)
    return [keys, owners, lengths, words.view(np.uint8)[: lengths.sum(dtype=np.int64)]]


def spellings(arrays: Mapping[str, Array]) -> list[str]:
    """Of all the keys in turn."""
    return unpacked_texts(arrays, "category")


def packed_texts(texts: Iterable[str], name: str) -> dict[str, Array]:
    """As a model's arrays. Each ends in a separator."""
    cells = [text.encode(errors="replace") + bytes([SEPARATOR]) for text in texts]
    whole = b"".join(cells)
    words = np.frombuffer(whole + bytes(-len(whole) % 4), np.uint32)
    return {f"{name}_lengths": np.array([*map(len, cells)], np.uint32), f"{name}_text": words}


def unpacked_texts(arrays: Mapping[str, Array], name: str) -> list[str]:
    text, ends = arrays[f"{name}_text"].tobytes(), arrays[f"{name}_lengths"].cumsum().tolist()
    return [
        text[start : stop - 1].decode(errors="replace")
        for start, stop in itertools.pairwise([0, *ends])
    ]


def cells_of(
    schema: Schema, arrays: Mapping[str, Array], wanted: U64
) -> Iterator[tuple[int, list[tuple[Source, str]]]]:
    """For those of the `wanted` keys that are categories: each source, with its cell."""
    keys, owners, lengths, text = of_model(arrays)
    ends = lengths.cumsum(dtype=np.int64)
    for key, place in zip(wanted.tolist(), keys.searchsorted(wanted).tolist(), strict=True):
        if place < len(keys) and keys[place] == key:
            owner = int(owners[place])
            sources = (
                schema.transforms[-1 - owner].sources
                if owner < 0
                else [(schema.columns[owner].name, "")]
            )
            cells = text[ends[place] - lengths[place] : ends[place] - 1].tobytes()
            spelled = cells.decode(errors="replace").split(chr(SEPARATOR), len(sources) - 1)
            yield key, list(zip(sources, spelled, strict=True))


def category_names(schema: Schema, arrays: Mapping[str, Array], wanted: U64) -> dict[int, str]:
    """Such as `site=a & device=b`."""
    return {
        key: " & ".join(
            source_name(source) + (f"={cell}" if cell else " is missing") for source, cell in pairs
        )
        for key, pairs in cells_of(schema, arrays, wanted)
    }


def category_cells(schema: Schema, arrays: Mapping[str, Array], wanted: U64) -> list[str]:
    """Such as `a:b`."""
    return [
        ":".join(cell or "(missing)" for _, cell in pairs)
        for _, pairs in cells_of(schema, arrays, wanted)
    ]
