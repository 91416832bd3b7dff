"""A table's columns as trees see them: each is one feature, whose categories are numbered."""

from collections.abc import Callable

import numpy as np

from aangel.base.arrays import U64, Array
from aangel.data.encoding import Encoding, source_name
from aangel.data.rows import Rows
from aangel.data.schema import Schema


class Features:
    def __init__(self, schema: Schema | None) -> None:
        self._encoding = encoding = Encoding(schema) if schema else None
        categories = schema.categories if schema else []
        self.categorical: U64 = np.array(
            [*map(encoding.seed, categories)] if encoding else [], np.uint64
        )
        """The key of each column of categories, and of each cross."""
        self._dense = np.array(encoding.slot_keys, np.uint64) if encoding else None
        sources = [*((each,) for each in encoding.slots), *categories] if encoding else []
        keys = [*(encoding.slot_keys if encoding else ()), *self.categorical.tolist()]
        self._sources = dict(zip(keys, sources, strict=True))

    def dense_keys(self, width: int) -> U64:
        """The key of each of the rows' dense columns."""
        known = self._dense is not None and len(self._dense) == width
        return (
            self._dense if self._dense is not None and known else np.arange(width, dtype=np.uint64)
        )

    def category_keys(self, rows: Rows) -> Array:
        """A row of them for each row."""
        keys = rows.ids[self._category_places(rows)].astype(np.uint64, copy=False)
        return keys.reshape(rows.height, len(self.categorical))

    def _category_places(self, rows: Rows) -> Array | slice:
        """Where the categories are among the entries."""
        if len(rows.ids) == rows.height * len(self.categorical):
            return slice(None)
        return np.ravel(rows.starts[:-1, None] + np.arange(len(self.categorical)))

    def numbered(self, rows: Rows, number: Callable[[U64], Array]) -> Rows:
        """With each category as an entry of its column, whose value is the category's number."""
        if not len(self.categorical):
            return rows
        places, ids = self._category_places(rows), rows.ids.astype(np.uint64)
        values = rows.values.copy() if len(rows.values) else np.ones(len(ids), np.float32)
        values[places] = number(ids[places])
        ids[places] = np.tile(self.categorical, rows.height)
        return rows._replace(ids=ids, values=values)

    def name_of(self, key: int) -> str:
        if key in self._sources:
            return ":".join(map(source_name, self._sources[key]))
        return (self._encoding and self._encoding.name_of(key)) or str(key)

    def column_of(self, key: int) -> str:
        """The parts of a date belong to one column, and a cross is a column of its own."""
        sources = self._sources.get(key, ())
        return sources[0][0] if len(sources) == 1 else self.name_of(key)
