"""Rows from numpy arrays and scipy matrices. Column j is id j."""

import math
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import F64, I64, Array
from aangel.base.errors import InputError
from aangel.data.picking import picked
from aangel.data.rows import NO_IDS, NO_VALUES, NO_WEIGHTS, Rows, all_ones


def is_sparse(matrix: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # Slow to import, and no matrix exists without it.
    return sparse is not None and bool(sparse.issparse(matrix))


def with_gaps_as_nan(values: Any) -> Any:
    """Masked values, and pandas' NA among objects. Only arrays change."""
    if not isinstance(values, np.ndarray):
        return values
    if hasattr(values, "mask"):
        masked: Any = values
        kind = np.float64 if values.dtype.kind in "biuf" else object
        return masked.astype(kind).filled(np.nan) if masked.mask.any() else masked.data
    pandas = sys.modules.get("pandas") if values.dtype == object else None
    return np.where(pandas.isna(values), np.nan, values) if pandas else values


def as_matrix(features: Any) -> Any:
    """A 2-D array of floats, or a CSR matrix, without a copy where it already is one."""
    if is_sparse(features):
        matrix = features if features.format == "csr" else features.tocsr()
    else:
        try:
            matrix = np.asarray(with_gaps_as_nan(features))
            if matrix.dtype.kind not in "biufc" or matrix.dtype == np.longdouble:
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
    except struct.error, ValueError, TypeError, AttributeError:
        raise InputError("each row must map ids from 0 to 2^64 - 1 to numbers") from None
    floats = np.frombuffer(packed, np.float64, len(ids), 8 * len(ids))
    return np.array(starts), np.frombuffer(packed, np.uint64, len(ids)), floats


def whole_rows(matrix: Any) -> Rows:
    """Without labels, and without a copy."""
    if is_sparse(matrix):
        return Rows(*csr_parts(matrix), NO_WEIGHTS)
    return Rows(np.zeros(len(matrix) + 1, np.int64), NO_IDS, NO_VALUES, NO_WEIGHTS, dense=matrix)


class MatrixSource:
    """Training rows in the client's memory, which lanes fetch block by block."""

    def __init__(self, matrix: Any, labels: F64, weights: F64, finite: bool) -> None:
        self.height, self._finite = matrix.shape[0], finite
        self._rows = whole_rows(matrix)._replace(labels=labels, weights=weights)
        self.entries = int(self._rows.starts[-1]) + self._rows.dense.size

    def identity(self) -> Sequence[Array]:
        return self._rows

    def read(self, spans: Sequence[Sequence[int]]) -> Rows:
        """The rows in these (start, stop) spans."""
        rows = picked([self._rows], np.array([0, self.height]), np.array(spans, np.int64))
        values = NO_VALUES if all_ones(rows.values) else narrowed(rows.values, self._finite)
        return rows._replace(values=values, dense=narrowed(rows.dense, self._finite))


def narrowed(values: Array, finite: bool = True) -> Array:
    """As float32, in which all feature values are held."""
    if values.dtype == np.float32 and not finite:
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32, copy=False)
    if finite and np.isinf(narrow).any():
        found = values[np.isinf(narrow)][0]
        raise InputError(f"features must be NaN (missing) or within ±3.4e38; found {found}")
    return narrow
