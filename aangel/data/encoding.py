"""The keys of a table's features, and its rows as sparse entries for a linear model.

Numeric feature j has key j, so a table of numbers is the same as its matrix. Every other feature
has a hash of its column's name and its value, on which all lanes agree without talking.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from aangel.base.arrays import F32, I64, U64, F32Matrix, U64Matrix
from aangel.base.kernel import kernel
from aangel.data.cell_kernels import HASHED
from aangel.data.dates import PARTS
from aangel.data.rows import Rows
from aangel.data.schema import CATEGORY, DATE, LOG, MISSING, VECTOR, Schema, Source, plain_name

_NUMBER, _ONE_HOT, _LOG, _MISSING = range(4)
_VECTOR_BITS = 32
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def source_name(source: Source) -> str:
    return ".".join(filter(None, source))


class Encoding:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._alike = Counter(plain_name(column.name) for column in schema.columns)
        self.slots: list[Source] = []
        """What each of a row's dense columns holds."""
        self.vector_keys: dict[str, int] = {}
        """The key of each vector's first element."""
        self.names: dict[int, str] = {}
        """Of all features but categories and the elements of vectors."""
        self._steps: list[tuple[int, int, int]] = []
        for key, column in enumerate(schema.features):
            if column.kind == VECTOR:
                alone = len(schema.features) == 1
                self.vector_keys[column.name] = 0 if alone else key + 1 << _VECTOR_BITS
            elif column.kind == DATE:
                self._add_date(column.name)
            elif column.kind != CATEGORY:
                self._steps.append((_NUMBER, len(self.slots), key))
                self.slots.append((column.name, ""))
                self.names[key] = column.name
        self.slot_keys = [key for _, _, key in self._steps]
        slots = {source: slot for slot, source in enumerate(self.slots)}
        for operation, sources in schema.transforms:
            if operation in (LOG, MISSING):
                name, key = sources[0][0], self.seed(sources, operation)
                self._steps.append((_LOG if operation == LOG else _MISSING, slots[sources[0]], key))
                self.names[key] = f"log(1 + {name})" if operation == LOG else f"{name} is missing"
        self._plan = np.array(self._steps, np.uint64).reshape(-1, 3)

    def seed(self, sources: Sequence[Source], operation: str = "") -> int:
        """Its last byte is 0, to make room for the parts of a date."""
        words = [operation]
        for name, part in sources:
            own = plain_name(name) if self._alike[plain_name(name)] == 1 else name
            words += [self._schema.aliases.get(name, own), part]
        digest = hashlib.blake2b("\0".join(words).encode(errors="replace"), digest_size=7).digest()
        return int.from_bytes(digest, "little") << 8 | HASHED

    def name_of(self, key: int) -> str | None:
        for name, first in self.vector_keys.items():
            if 0 <= key - first < 1 << _VECTOR_BITS:
                return f"{name}[{key - first}]"
        return self.names.get(key)

    def encode(self, rows: Rows) -> Rows:
        """Rows whose dense columns, if any are left, have the ids 0, 1, 2 and so on."""
        if self._schema.is_plain or not rows.dense.size:
            return rows
        room = len(rows.ids) + rows.height * len(self._plan)
        starts = np.empty(rows.height + 1, np.int64)
        ids, values = np.empty(room, np.uint64), np.empty(room, np.float32)
        old = (rows.starts, rows.ids.astype(np.uint64, copy=False), rows.values)
        _expand(rows.dense, self._plan, *old, starts, ids, values)
        return Rows(starts, ids[: starts[-1]], values[: starts[-1]], rows.labels, rows.weights)

    def _add_date(self, name: str) -> None:
        for part, values in PARTS.items():
            key = self.seed([(name, part)])
            self._steps.append((_ONE_HOT, len(self.slots), key))
            self.slots.append((name, part))
            for value in values:
                shown = _WEEKDAYS[value] if part == "weekday" else value
                self.names[key + value] = f"{name}.{part}={shown}"


@kernel
def _expand(
    dense: F32Matrix,
    plan: U64Matrix,
    old_starts: I64,
    old_ids: U64,
    old_values: F32,
    starts: I64,
    ids: U64,
    values: F32,
) -> None:
    written = starts[0] = 0
    for row in range(len(dense)):
        for step in range(len(plan)):
            operation, value, key = plan[step, 0], dense[row, plan[step, 1]], plan[step, 2]
            if operation == _ONE_HOT:
                absent = math.isnan(value)
                key, value = key + np.uint64(0 if absent else value), np.float32(not absent)
            elif operation == _LOG:
                value = np.float32(0) if value < 0 else np.float32(math.log1p(value))
            elif operation == _MISSING:
                value = np.float32(math.isnan(value))
            ids[written], values[written] = key, value
            written += int(value != 0)
        for entry in range(old_starts[row], old_starts[row + 1]):
            ids[written] = old_ids[entry]
            values[written] = old_values[entry] if len(old_values) else 1
            written += 1
        starts[row + 1] = written
