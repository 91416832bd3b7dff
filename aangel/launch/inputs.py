"""A job's inputs: how lanes hear of each, and who serves those in the client's memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from aangel.base.arrays import F64, Array, Scratch
from aangel.base.errors import InputError
from aangel.data.batches import as_paths
from aangel.data.files import Text, file_checksum, find_files, stamp
from aangel.data.libsvm import LibsvmReader
from aangel.data.matrix import MatrixSource, as_matrix
from aangel.data.rows import NO_WEIGHTS

_BYTES_PER_ENTRY = 8


class Source(Protocol):
    def read(self, spans: Sequence[Sequence[int]]) -> Sequence[Array]: ...

    def identity(self) -> Any:
        """Values that differ if the content does."""


class Files(NamedTuple):
    """For hosts that do not have them."""

    files: list[tuple[str, int]]

    def read(self, spans: Sequence[Sequence[int]]) -> list[Array]:
        return [Text(self.files).read(spans, Scratch())]

    def survey(self, part: int, parts: int) -> tuple[Array, int]:
        return LibsvmReader(Text(self.files)).survey(part, parts)

    def identity(self) -> list[Any]:
        return [stamp(*file) for file in self.files]

    def checksum(self, number: int) -> int:
        return file_checksum(self.files[number][0], *stamp(*self.files[number]) or ())


class _Arrays(NamedTuple):
    arrays: Sequence[Array]

    def read(self, spans: Sequence[Sequence[int]]) -> list[Array]:
        ((start, stop),) = spans
        return [array[start:stop].copy() for array in self.arrays]

    def identity(self) -> Any:
        return self.arrays


class Input(NamedTuple):
    described: dict[str, Any]
    entries: int
    """Roughly."""
    source: Source

    @classmethod
    def of_files(cls, paths: list[Any]) -> Self:
        files = find_files(paths)
        return cls(
            {"files": files}, sum(size for _, size in files) // _BYTES_PER_ENTRY, Files(files)
        )

    @classmethod
    def of_matrix(cls, matrix: Any, labels: F64, weights: F64 = NO_WEIGHTS) -> Self:
        source = MatrixSource(matrix, labels, weights)
        return cls({"rows": source.height, "entries": source.entries}, source.entries, source)

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> Self:
        """For `Worker.slices`."""
        rows, cells = len(arrays[0]), sum(array.size for array in arrays)
        return cls({"rows": rows, "width": max(1, cells // max(1, rows))}, cells, _Arrays(arrays))

    @classmethod
    def of(cls, data: Any) -> Self:
        """Paths, a matrix, or a matrix and its numeric labels."""
        features, labels = as_pair(data)
        if paths := as_paths(features):
            return cls.of_files(paths)
        matrix = as_matrix(features)
        rows = matrix.shape[0]
        numbers = np.full(rows, np.nan) if labels is None else np.asarray(labels)
        if not rows or numbers.shape != (rows,) or numbers.dtype.kind not in "biuf":
            came = f"{rows} rows and labels of {numbers.dtype} {numbers.shape}"
            raise InputError(f"data needs rows, and one number for each as its label; got {came}")
        return cls.of_matrix(matrix, numbers.astype(np.float64))


def as_pair(data: Any) -> tuple[Any, Any]:
    """The features and labels of (X, y). Anything else is features alone."""
    paired = isinstance(data, tuple | list) and len(data) == 2 and not as_paths(data)
    return (data[0], data[1]) if paired else (data, None)
