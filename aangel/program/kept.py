"""A program's state as plain values that travel, and back as the objects that it was."""

from typing import Any

import numpy as np

from aangel.base.errors import InputError
from aangel.ps.client import Pending

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}


class Kept:
    """What the state held when the loop began is refilled in place, as it may have other names."""

    def __init__(self, state: Any) -> None:
        self._originals: list[Any] = []
        self._places: dict[int, int] = {}
        self._note(state)

    async def frozen(self, value: Any, where: str) -> Any:
        """A copy in which each container is [kind, items], and each promise is its result."""
        if isinstance(value, Pending):
            return await self.frozen(await value, where)
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            return ["scalar", np.array([value])]
        if value is None or isinstance(value, bool | int | float | str | bytes):
            return value
        place = self._places.get(id(value))
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return ["array" if place is None else place, value.copy()]
        if place is None and type(value) not in _CONTAINERS.values():
            raise InputError(
                f"the kept state {where!r} has a {type(value).__name__}; it can hold numbers, "
                "text, numeric arrays, None, and lists, tuples, sets and dicts of those"
            )
        items = list(value.items() if isinstance(value, dict) else value)
        kind = type(value).__name__ if place is None else place
        return [kind, [await self.frozen(item, where) for item in items]]

    def thawed(self, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        kind, content = value
        if kind in ("scalar", "array"):
            return content[0] if kind == "scalar" else content.copy()
        if isinstance(kind, str):
            return _CONTAINERS[kind](map(self.thawed, content))
        original = self._originals[kind]
        if isinstance(original, np.ndarray):
            if original.flags.writeable:
                original[...] = content
            return original
        items = [self.thawed(item) for item in content]
        original.clear()
        if isinstance(original, dict):
            for key, item in items:
                original[key] = item
        else:
            (original.extend if isinstance(original, list) else original.update)(items)
        return original

    def _note(self, value: Any) -> None:
        if id(value) in self._places:
            return
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if numeric or isinstance(value, list | dict | set):
            self._places[id(value)] = len(self._originals)
            self._originals.append(value)
        if isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                self._note(item)
