"""What a model knows of its features, as the exporters ask for it."""

from collections import defaultdict
from typing import Any

from aangel.base.arrays import Array
from aangel.data import vocabulary
from aangel.data.schema import Source


def known_categories(model: Any, keys: Array) -> dict[tuple[Source, ...], dict[int, list[str]]]:
    """By column or cross, for those of `keys` that are categories: the cell of each source."""
    found: dict[tuple[Source, ...], dict[int, list[str]]] = defaultdict(dict)
    for key, pairs in vocabulary.cells_of(model.schema, model.arrays, keys) if model.schema else ():
        found[tuple(source for source, _ in pairs)][key] = [cell for _, cell in pairs]
    return found
