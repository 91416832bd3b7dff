"""Rows from numpy arrays and scipy matrices. Column j is id j."""

import math
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import F64, I64, Array
from aangel.base.errors import InputError
from aangel.data.rows import NO_VALUES, NO_WEIGHTS, Rows, all_ones


def is_sparse(matrix: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # Slow to import, and no matrix exists without it.
    return sparse is not None and bool(sparse.issparse(matrix))


def column_names(features: Any) -> list[str] | None:
    """Those of a data frame, if they are all text."""
    names = list(getattr(features, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def frame_values(frame: Any, wanted: list[str] | None = None) -> Any:
    """A data frame's numbers, from the `wanted` columns in that order if it has names."""
    names = column_names(frame)
    if wanted and names and names != wanted:
        if absent := [name for name in wanted if name not in names]:
            raise InputError(f"the data has no column {absent[0]!r}, which the model needs")
        frame = frame[wanted]
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(frame, pandas.DataFrame):
        return frame
    for name, dtype in frame.dtypes.items():
        if dtype.kind in "mM" or isinstance(dtype, pandas.StringDtype):
            raise InputError(f"features must be numbers; column {name!r} holds {dtype}")
    plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in frame.dtypes)
    return frame if plain else frame.to_numpy(na_value=np.nan, dtype=object)


def as_matrix(features: Any, columns: list[str] | None = None) -> Any:
    """A 2-D array of floats, or a CSR matrix, without a copy where it already is one."""
    if hasattr(features, "columns"):
        features = frame_values(features, columns)
    if is_sparse(features):
        matrix = features if features.format == "csr" else features.tocsr()
    else:
        try:
            matrix = np.asarray(features)
            if matrix.dtype.kind not in "biufc":
                matrix = matrix.astype(np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(f"features must be numbers: {error}") from None
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise InputError(f"features must be a real 2-D matrix; got {matrix.dtype} {matrix.shape}")
    return matrix


def csr_parts(matrix: Any) -> tuple[I64, Array, Array]:
    """Starts, unsigned ids and values. scipy does not check offsets, and kernels trust them."""
    starts, ids = matrix.indptr.astype(np.int64), np.ascontiguousarray(matrix.indices)
    ordered = starts[0] == 0 and (len(starts) <= 2 or (starts[1:] >= starts[:-1]).all())
    if not ordered or not 0 <= starts[-1] <= min(len(ids), len(matrix.data)):
        raise InputError("the sparse matrix is damaged: its indptr does not fit its indices")
    return starts, ids.view(np.uint32 if ids.itemsize == 4 else np.uint64), matrix.data


def parts_of_mappings(records: Sequence[Mapping[Any, Any]]) -> tuple[I64, Array, Array]:
    """Starts, ids and values, from one {id: value} for each row."""
    starts, ids, values = [0], list[Any](), list[Any]()
    try:
        for record in records:
            ids += record
            values += record.values()
            starts.append(len(ids))
        try:
            packed = struct.pack(f"{len(ids)}Q{len(ids)}d", *ids, *values)
        except struct.error:  # As from JSON, where ids are text and a missing value is null.
            numbers = [math.nan if value is None else value for value in values]
            ids = [int(key) if isinstance(key, str) else key for key in ids]
            packed = struct.pack(f"{len(ids)}Q{len(ids)}d", *ids, *numbers)
    except (struct.error, ValueError, TypeError, AttributeError):
        raise InputError("each row must map ids from 0 to 2^64 - 1 to numbers") from None
    floats = np.frombuffer(packed, np.float64, len(ids), 8 * len(ids))
    return np.array(starts), np.frombuffer(packed, np.uint64, len(ids)), floats


class MatrixSource:
    """Training rows in the client's memory, which lanes fetch block by block."""

    def __init__(self, matrix: Any, labels: F64, weights: F64 = NO_WEIGHTS) -> None:
        self.height, self.width = matrix.shape
        self._labels, self._weights = labels, weights
        self._dense = None if is_sparse(matrix) else matrix
        if self._dense is None:
            self._starts, self._ids, self._values = csr_parts(matrix)
        self.entries = int(self._starts[-1]) if self._dense is None else matrix.size

    def identity(self) -> list[Array]:
        parts = [self._starts, self._ids, self._values] if self._dense is None else [self._dense]
        return [*parts, self._labels, self._weights]

    def read(self, spans: Sequence[Sequence[int]]) -> Rows:
        """The rows in these (start, stop) spans."""
        if self._dense is None:
            entry_spans = self._starts[np.array(spans, np.int64).reshape(-1, 2)].tolist()
            lengths = _join(self._starts[1:], spans) - _join(self._starts, spans)
            starts = np.concatenate([[0], np.cumsum(lengths)])
            ids, values = _join(self._ids, entry_spans), _join(self._values, entry_spans)
        else:
            values = _join(self._dense, spans)
            starts = np.arange(len(values) + 1) * self.width
            ids = np.tile(np.arange(self.width, dtype=np.uint32), len(values))
        weights = _join(self._weights, spans) if len(self._weights) else NO_WEIGHTS
        return Rows(starts, ids, _as_values(values.ravel()), _join(self._labels, spans), weights)


def _join(array: Array, spans: Sequence[Sequence[int]]) -> Array:
    return np.concatenate([array[:0], *(array[start:stop] for start, stop in spans)])


def _as_values(values: Array) -> Array:
    if all_ones(values):
        return NO_VALUES
    return narrowed(values)


def narrowed(values: Array) -> Array:
    """As float32, in which all feature values are held."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    if np.isinf(narrow).any():
        found = values[np.isinf(narrow)][0]
        raise InputError(f"features must be NaN (missing) or within ±3.4e38; found {found}")
    return narrow
