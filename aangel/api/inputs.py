"""Users' data, checked and described for a job."""

from typing import Any, NamedTuple

import numpy as np

from aangel.algos import labels
from aangel.base.arrays import F64, Array
from aangel.base.errors import InputError
from aangel.data.batches import as_paths
from aangel.data.files import find_files
from aangel.data.matrix import MatrixSource, as_matrix
from aangel.data.rows import NO_WEIGHTS

_BYTES_PER_ENTRY = 8


class Input(NamedTuple):
    described: dict[str, Any]
    entries: int
    """Roughly."""
    matrix: MatrixSource | None = None


class Inputs:
    """The training and validation data of one job."""

    def __init__(
        self, classifies: bool, features: Any, found: Any, weights: Any, valid: Any
    ) -> None:
        self._classifies = classifies
        self.classes: labels.Classes | None = None
        """Known only if the client has the training labels. Lanes then get class numbers."""
        self.named = {"train": self._input("train", features, found, weights)}
        if valid is not None:
            paired = isinstance(valid, tuple | list) and len(valid) == 2 and not as_paths(valid)
            held_out, truth = valid if paired else (valid, None)
            self.named["valid"] = self._input("valid", held_out, truth, None)
        widths = [each.matrix.width for each in self.named.values() if each.matrix]
        if len(set(widths)) > 1:
            raise InputError(
                f"the training data has {widths[0]} columns, but valid has {widths[1]}"
            )

    def _input(self, name: str, features: Any, found: Any, weights: Any) -> Input:
        if paths := as_paths(features):
            if found is not None or weights is not None:
                raise InputError("files bring their own labels; give no y or sample_weight")
            files = find_files(paths)
            return Input({"files": files}, sum(size for _, size in files) // _BYTES_PER_ENTRY)
        matrix = as_matrix(features)
        if found is None:
            raise InputError("valid must be paths or (X, y)" if name == "valid" else "y is missing")
        if not (rows := matrix.shape[0]):
            raise InputError(f"the {name} matrix has no rows")
        numbers = self._numbers(name, labels.as_vector(found, rows, "y"))
        source = MatrixSource(matrix, numbers, _weights(weights, rows))
        return Input({"rows": rows, "entries": source.entries}, source.entries, source)

    def _numbers(self, name: str, found: Array) -> F64:
        if self._classifies and name == "train":
            self.classes = labels.Classes(labels.distinct(found))
        if self.classes is None:
            return labels.as_numbers(found, "y")
        numbers, present = np.full(len(found), np.nan), ~labels.is_missing(found)
        numbers[present] = self.classes.numbers(found[present], f"the {name} data")
        return numbers


def _weights(weights: Any, rows: int) -> F64:
    if weights is None:
        return NO_WEIGHTS
    vector = np.full(rows, weights) if np.isscalar(weights) else weights
    numbers = labels.as_numbers(labels.as_vector(vector, rows, "sample_weight"), "sample_weight")
    if not (numbers >= 0).all() or not numbers.any():
        raise InputError("every sample_weight must be at least zero, and some above zero")
    return np.asarray(numbers / numbers.max())
