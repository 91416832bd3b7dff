"""The user's own ids for users or items: all integers, or else text."""

import datetime
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.base.keymap import KeyMap
from aangel.data import vocabulary
from aangel.data.converter import category_keys
from aangel.data.schema import Schema

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)\.0+")


def typed(texts: Sequence[str]) -> Array:
    if all(map(_INTEGER.fullmatch, texts)):
        numbers = [*map(int, texts)]
        for kind in (np.int64, np.uint64):
            if (
                np.iinfo(kind).min <= min(numbers, default=0)
                and max(numbers, default=0) <= np.iinfo(kind).max
            ):
                return np.array(numbers, kind)
    return np.array(texts, object)


def spelled(ids: Any) -> list[str]:
    """As a file would have them: 7.0 is 7."""
    return [*map(_spelling, ids.tolist() if isinstance(ids, np.ndarray) else ids)]


def _spelling(one: Any) -> str:
    if isinstance(one, bool | np.bool_):
        return str(one).lower()
    if isinstance(one, datetime.datetime):
        return str(one).removesuffix(" 00:00:00")
    if isinstance(one, float | np.floating) and one.is_integer():
        return str(int(one))
    text = str(one).strip()
    return text.partition(".")[0] if "." in text and _WHOLE.fullmatch(text) else text


class Ids:
    """In sorted order. An unknown one has the place after the last."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._keys: KeyMap | None = None

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of_model(cls, arrays: Mapping[str, Array], name: str) -> Ids:
        if name in arrays:
            return cls(arrays[name])
        return cls(np.array(vocabulary.unpacked_texts(arrays, name), object))

    def arrays(self, name: str) -> dict[str, Array]:
        return (
            vocabulary.packed_texts(self.values, name)
            if self.values.dtype == object
            else {name: self.values}
        )

    def places(self, ids: Any) -> Array:
        given, known = ids if isinstance(ids, np.ndarray) else np.array(ids, object), self.values
        if given.dtype == object and known.dtype != object:
            given = typed(spelled(given))
        if given.dtype.kind in "iu" and known.dtype != object:
            alike = given.astype(known.dtype)
            places = known.searchsorted(alike).clip(max=len(known) - 1)
            return np.where(
                (known[places] == alike) & ((alike < 0) == (given < 0)), places, len(known)
            )
        return np.array([self._by_text.get(text, len(known)) for text in spelled(given)], np.intp)

    def keys(self, schema: Schema, category: int) -> KeyMap:
        """Those that any table of ratings gives them."""
        if self._keys is None:
            known = KeyMap(len(self))
            known.add(category_keys(schema, category, spelled(self.values)))
            self._keys = known
        return self._keys

    @functools.cached_property
    def _by_text(self) -> dict[str, int]:
        return {text: place for place, text in enumerate(spelled(self.values))}
