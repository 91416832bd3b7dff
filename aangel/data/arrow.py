"""From Arrow arrays to cells and numbers.

Arrays are read through their buffers, because pyarrow's own conversions import pandas.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.data.rows import NO_IDS, NO_VALUES, Rows, all_ones
from aangel.data.schema import BOOLEAN, CATEGORY, DATE, NUMBER, VECTOR
from aangel.data.table import Cells, Content, Table
from aangel.data.text import PADDING

_STRING, _LIST = pa.string(), pa.list_(pa.float64())
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_FIRST_COMBINING_BYTE = 0xCC


def repeated(cell: str, count: int) -> Any:
    data = cell.encode(errors="replace")
    offsets = np.arange(count + 1, dtype=np.int32) * len(data)
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data * count))


_PADDING = repeated(" " * PADDING, 1)


def whole(column: Any) -> Any:
    """A chunked array as one. Its chunks' dictionaries may not fit in one."""
    return column.chunk(0) if column.num_chunks == 1 else decoded(column).combine_chunks()


def decoded(column: Any) -> Any:
    """With a dictionary's values in place of its codes."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def declared_kind(kind: Any) -> str | None:
    """The kind that an Arrow type settles, whatever the cells are."""
    if pa.types.is_dictionary(kind):
        return CATEGORY
    if pa.types.is_struct(kind):
        return VECTOR if [field.name for field in kind] == _SPARK_VECTOR else None
    is_list = pa.types.is_nested(kind) and not pa.types.is_map(kind) and hasattr(kind, "value_type")
    return VECTOR if is_list and is_number(kind.value_type) else None


def likely_kind(kind: Any) -> str:
    """A guess, for when no cell is at hand."""
    if pa.types.is_boolean(kind):
        return BOOLEAN
    return NUMBER if is_number(kind) else DATE if pa.types.is_temporal(kind) else CATEGORY


def content_of(
    table: Table, names: Sequence[str], spelled: Collection[str], listed: Collection[str] = ()
) -> Content:
    """The `spelled` columns are wanted as text whatever their type, and the `listed` as vectors."""
    texts, numbers, vectors, booleans, strings = {}, {}, {}, set(), set()
    for name in names:
        column = table.columns[name]
        if name in table.untyped:
            texts[name] = column
            continue
        column = decoded(column)
        if name in listed and column.null_count == len(column):  # Nulls alone have no true type.
            column = pa.nulls(len(column), _LIST)
        if declared_kind(column.type) == VECTOR and name not in spelled:
            vectors[name] = _vectors(column, name)
            continue
        if is_number(column.type):
            numbers[name] = _numbers(column)
            if pa.types.is_boolean(column.type):
                booleans.add(name)
        else:
            strings.add(name)
        if name in spelled or name not in numbers:
            texts[name] = as_text(column, name)
    return Content(_cells(texts, table.height), numbers, vectors, booleans, strings)


def as_text(column: Any, name: str) -> Any:
    """Null is empty, and a whole number has no point or exponent."""
    if column.type == _STRING and not column.null_count:
        return column
    import pyarrow.compute as pc

    if pa.types.is_duration(column.type):
        column = pa.array(_numbers(column))
    try:
        text = column.cast(_STRING)
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        raise InputError(
            f"column {name!r} holds {column.type}, which is not text, numbers, dates or a vector; "
            "cast it, or if it is not needed give --ignore (ignore=...)"
        ) from None
    blanks = repeated("", len(column))
    if pa.types.is_decimal(column.type):
        text = pc.replace_substring_regex(text, r"^0E.*", "0")
    if pa.types.is_floating(column.type):
        wide = column.cast(pa.float64())
        rounded = wide.cast(pa.int64(), safe=False)
        exact = pc.equal(rounded.cast(pa.float64(), safe=False), wide)
        text = pc.if_else(pc.is_nan(wide), blanks, pc.if_else(exact, rounded.cast(_STRING), text))
    return pc.coalesce(text, blanks)


def with_words_joined(column: Any) -> Any:
    """Lists of strings become text, with spaces between them."""
    held = getattr(column.type, "value_field", None)
    if held is None or held.type not in (_STRING, pa.large_string(), pa.string_view()):
        return column
    import pyarrow.compute as pc

    return pc.binary_join(column.cast(pa.list_(_STRING)), repeated(" ", len(column)))


def is_number(kind: Any) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal)
    return any(test(kind) for test in (*tests, types.is_duration, types.is_null))


def _view(column: Any, dtype: Any, more: int = 0) -> Array:
    if not len(column):
        return np.zeros(more, dtype)
    return np.frombuffer(column.buffers()[1], dtype)[column.offset :][: len(column) + more]


def text_and_offsets(column: Any) -> tuple[Array, Array]:
    """Of strings with no nulls."""
    offsets = _view(column, np.int32, 1)
    text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return text[offsets[0] : offsets[-1]], offsets - offsets[0]


def _numbers(column: Any) -> Array:
    """Null is NaN, and a duration is in seconds."""
    kind = column.type
    if pa.types.is_duration(kind):
        per_second = np.timedelta64(1, "s") / np.timedelta64(1, kind.unit)
        return np.asarray(_numbers(column.view(pa.int64())) / per_second)
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        column = column.cast(kind := pa.float64())
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    values = _view(column, f"{letter}{kind.byte_width}")
    if not column.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return np.where(bits[column.offset :][: len(column)].view(bool), values, np.nan)


def _cells(texts: dict[str, Any], height: int) -> Cells:
    joined = pa.concat_arrays([*texts.values(), _PADDING])
    text = np.frombuffer(joined.buffers()[2], np.uint8)
    if text.max() >= _FIRST_COMBINING_BYTE:  # macOS writes an accent apart from its letter.
        import pyarrow.compute as pc

        joined = pc.utf8_normalize(joined, "NFC")
        text = np.frombuffer(joined.buffers()[2], np.uint8)
    return Cells(
        text, _view(joined, np.int32, 1), {name: at for at, name in enumerate(texts)}, height
    )


def _lists(column: Any) -> tuple[Array, Array]:
    """Each list's length, and all their numbers. A null list is empty."""
    column = column.cast(_LIST) if pa.types.is_null(column.type) else column
    lengths = np.nan_to_num(_numbers(column.value_lengths())).astype(np.int64)
    return lengths, _numbers(column.flatten())


def _vectors(column: Any, name: str) -> Rows:
    """Dense if all are, and equally long. The `labels` have any size that each declares."""
    sizes = np.empty(0)
    if pa.types.is_fixed_size_list(column.type):
        sizes = np.full(len(column), float(column.type.list_size))
        column = column.cast(pa.large_list(column.type.value_type))
    fields: dict[str, Any] = {}
    if pa.types.is_struct(column.type):
        fields = dict(zip(_SPARK_VECTOR, column.flatten(), strict=True))
    lengths, values = _lists(fields.get("values", column))
    is_sparse, indices = np.zeros(len(lengths), bool), NO_IDS
    if fields:
        (listed, indices), is_sparse = _lists(fields["indices"]), _numbers(fields["type"]) == 0
        in_range = 0 <= indices.min(initial=0) <= indices.max(initial=0) < 2**32
        if (listed != lengths * is_sparse).any() or not in_range:
            raise InputError(f"column {name!r} has a sparse vector whose indices are damaged")
        sizes = np.where(is_sparse, _numbers(fields["size"]), np.where(lengths, lengths, np.nan))
    starts = np.concatenate([[0], lengths.cumsum()])
    if len(values) and not is_sparse.any() and (lengths == lengths[0]).all():
        dense = values.reshape(len(lengths), -1)
        return Rows(np.zeros_like(starts), NO_IDS, NO_VALUES, sizes, dense=dense)
    if len(indices) == len(values):
        ids = indices.astype(np.uint32)
    else:
        ids = (np.arange(len(values)) - starts[:-1].repeat(lengths)).astype(np.uint32)
        ids[is_sparse.repeat(lengths)] = indices
    return Rows(starts, ids, NO_VALUES if all_ones(values) else values, sizes)
