"""How one file writes numbers such as 1,234 and dates such as 01/02/2026.

A cell that can be read only one way needs none of this. For the others the options decide, then
the file's clear cells, and then the training data.
"""

import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from aangel.base.arrays import Array
from aangel.data import cell_classes as cells
from aangel.data.options import ReadingOptions

_DOUBTS = {
    "decimal": [cells.DOUBTFUL_POINT, cells.DOUBTFUL_COMMA],
    "date_order": [cells.DOUBTFUL_DATE],
}
_SIGNS = {
    "decimal": {"point": cells.POINT, "comma": cells.COMMA},
    "date_order": {"dmy": cells.DAY_FIRST, "mdy": cells.MONTH_FIRST},
}
_PIECES_SEARCHED = {"decimal": 4, "date_order": None}
"""A log that is sorted by time may go on for twelve days without a clear date."""


class Notation:
    def __init__(
        self,
        options: ReadingOptions,
        from_the_start: Callable[[], Iterable[Any]] = tuple,
        semicolons: bool = False,
    ) -> None:
        """`from_the_start` gives the file's pieces. With `semicolons`, 1.234 may well be 1234."""
        self.known: dict[str, str | None] = {
            name: given for name in _DOUBTS if (given := getattr(options, name))
        }
        self._from_the_start, self._semicolons = from_the_start, semicolons
        self._lock = threading.Lock()

    @property
    def flags(self) -> tuple[bool, bool]:
        """Whether the decimal mark is a comma, and whether months come first."""
        return self.known.get("decimal") == "comma", self.known.get("date_order") == "mdy"

    def settle(
        self, counts: Array, count: Callable[[Any], Array], usual: Mapping[str, str]
    ) -> None:
        """Find out what cells of these classes leave in doubt. `count` classes a piece's cells."""
        for name, doubts in _DOUBTS.items():
            if name not in self.known and counts[doubts].any():
                with self._lock:
                    if name not in self.known:
                        self.known[name] = self.shown(name, count, usual)

    def refused(self) -> list[int]:
        """The classes of cell that cannot be read."""
        refused = []
        if not self.known.get("decimal"):
            refused.append(cells.DOUBTFUL_COMMA)
            if self._semicolons:
                refused.append(cells.DOUBTFUL_POINT)
        if order := self.known.get("date_order"):
            refused += [sign for name, sign in _SIGNS["date_order"].items() if name != order]
        else:
            refused.append(cells.DOUBTFUL_DATE)
        return refused

    def shown(
        self, name: str, count: Callable[[Any], Array], usual: Mapping[str, str]
    ) -> str | None:
        """The way that the first clear cells have, or else the usual one. None if they differ."""
        for counts in map(count, itertools.islice(self._from_the_start(), _PIECES_SEARCHED[name])):
            if shown := [way for way, sign in _SIGNS[name].items() if counts[sign]]:
                return shown[0] if len(shown) == 1 else None
        return usual.get(name)
