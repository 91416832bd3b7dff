"""The user's own ids for users or items: all integers, or else text."""

import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.base.keymap import KeyMap
from aangel.data import vocabulary
from aangel.data.converter import category_keys
from aangel.data.schema import Schema
from aangel.data.spellings import usual_spelling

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
    is_plain = isinstance(ids, np.ndarray) and ids.dtype.kind != "M"
    return [*map(_spelling, ids.tolist() if is_plain else ids)]


def _spelling(one: Any) -> str:
    """The same for all that training takes as one id."""
    if type(one) is int:
        return str(one)
    if isinstance(one, float | np.floating) and one.is_integer():
        return str(int(one))
    if isinstance(one, bytes):
        one = one.decode(errors="replace")
    text = (
        f"{one:f}" if isinstance(one, Decimal) else unicodedata.normalize("NFC", str(one)).strip()
    )
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if _WHOLE.fullmatch(text) else usual_spelling(text)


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
