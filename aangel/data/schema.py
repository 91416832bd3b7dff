"""A table's columns: what each is for, what kind of values it has, and what is made from them."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from aangel.base.errors import InputError, suggestion

VERSION = 1
MAX_COLUMNS, MAX_CLASSES = 100_000, 10_000
FEATURE, LABEL, WEIGHT, ID, IGNORED = "feature", "label", "weight", "id", "ignored"
NUMBER, BOOLEAN, DATE, CATEGORY, VECTOR = "number", "boolean", "date", "category", "vector"
EMPTY = "empty"
"""The kind of a column in which training saw no value. It is not read again."""
CROSS, LOG, MISSING = "cross", "log", "missing"
VERBATIM_LABELS = "verbatim_labels"
"""In a schema's notation if a label such as NA is a class."""
_NAMES_SHOWN = 40

Source = tuple[str, str]
"""A column, and which part of its date if any."""


class Column(NamedTuple):
    name: str
    role: str = FEATURE
    kind: str = EMPTY
    fixed: bool = False
    """Until then its kind is a guess."""


class Transform(NamedTuple):
    operation: str
    sources: tuple[Source, ...]


def plain_name(name: str) -> str:
    """Names match whatever their case and spacing."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFC", name).casefold())


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    shown = ", ".join(name[:60] for name in names[:_NAMES_SHOWN])
    return f"{shown} and {more:,} more" if more > 0 else shown


class Header:
    """Finds columns by name. An exact match comes first."""

    def __init__(self, names: Sequence[str], where: str) -> None:
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{where} has more than the {MAX_COLUMNS:,} columns allowed")
        self.names, self.where = list(names), where
        self._exact, self._plain = _places(names), _places(map(plain_name, names))

    def find(self, name: str) -> int | None:
        places = self._exact.get(name) or self._plain.get(plain_name(name), [])
        if len(places) > 1:
            raise InputError(f"{self.where} has {len(places)} columns named {name!r}; rename them")
        return places[0] if places else None

    def place(self, name: str, purpose: str) -> int:
        if (place := self.find(name)) is None:
            hint = suggestion(name, self.names[:1000]) or f"; its columns are {listed(self.names)}"
            raise InputError(f"{self.where} has no column {name!r} {purpose}{hint}")
        return place


def _places(names: Iterable[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)
    return places


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    """In the order of the first training file, which files without a header must keep."""
    transforms: tuple[Transform, ...] = ()
    headless: bool = False
    """Whether the names are ours, so that columns match by position."""
    notation: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The `decimal` and `date_order` of files that do not show their own, and `VERBATIM_LABELS`."""
    derive: str = "never"
    new: tuple[str, ...] = ()
    """The features for which `derive` has yet to be decided."""
    infinite: bool = False
    """Whether features may be."""
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Names that stand for some columns' own in their keys."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        if stored["version"] != VERSION:
            raise InputError(
                f"its schema has version {stored['version']}; "
                f"this aangel reads {VERSION}, so upgrade"
            )
        return cls(
            tuple(Column(*column) for column in stored["columns"]),
            tuple(
                Transform(operation, tuple((name, part) for name, part in sources))
                for operation, sources in stored["transforms"]
            ),
            headless=stored["headless"],
            notation=stored["notation"],
            derive=stored["derive"],
            new=tuple(stored["new"]),
            infinite=stored["infinite"],
            aliases=stored["aliases"],
        )

    def stored(self) -> dict[str, Any]:
        """As plain values, for a model file or another node."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"version": VERSION, **fields}

    @functools.cached_property
    def features(self) -> list[Column]:
        return self.having(FEATURE)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether the table is just a matrix, in which feature j has id j."""
        kinds = [column.kind for column in self.features]
        return not self.transforms and (kinds == [VECTOR] or set(kinds) <= {NUMBER, BOOLEAN, EMPTY})

    @functools.cached_property
    def categories(self) -> list[tuple[Source, ...]]:
        """What each category key of a row is made from."""
        own = [((column.name, ""),) for column in self.features if column.kind == CATEGORY]
        return [*own, *(sources for operation, sources in self.transforms if operation == CROSS)]

    @property
    def width(self) -> int | None:
        """That of a matrix of its features, if it is known."""
        has_vector = any(column.kind == VECTOR for column in self.features)
        return None if has_vector else len(self.features)

    def having(self, role: str) -> list[Column]:
        return [column for column in self.columns if column.role == role]

    def with_columns(self, columns: Iterable[Column]) -> Self:
        return dataclasses.replace(self, columns=tuple(columns))

    def with_label(self, name: str | None, kind: str | None, weighted: bool = False) -> Self:
        """For other rows. Without a `name` it keeps its own; without a `kind` that is open."""

        def changed(column: Column) -> Column:
            if column.role == LABEL:
                return Column(name or column.name, LABEL, kind or EMPTY, fixed=bool(kind))
            if column.role == WEIGHT:
                return Column(column.name, WEIGHT if weighted else IGNORED, NUMBER, fixed=True)
            return column

        return self.with_columns(map(changed, self.columns))
