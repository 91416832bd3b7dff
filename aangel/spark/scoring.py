"""A model's answers, as the fields of an Arrow struct."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from aangel.base.arrays import Array

PREDICTION, SCORES, PROBABILITY = "predictionCol", "rawPredictionCol", "probabilityCol"
TOPICS = "topicDistributionCol"
VECTOR = "array<double>"
_TYPES = {"int": pa.int32(), "double": pa.float64(), "string": pa.string(), "boolean": pa.bool_()}


def outputs_of(model: Any) -> dict[str, str]:
    """The Param that names each new column, and its type."""
    if model.algorithm == "lda":
        return {TOPICS: VECTOR}
    if not hasattr(model, "classes_"):
        return {PREDICTION: "int" if model.algorithm == "kmeans" else "double"}
    label = {"U": "string", "b": "boolean"}.get(model.classes_.dtype.kind, "double")
    vectors = (SCORES,) if model.algorithm == "svm" else (SCORES, PROBABILITY)
    return {PREDICTION: label, **dict.fromkeys(vectors, VECTOR)}


def _answers(model: Any, table: Any) -> list[Array]:
    if model.algorithm == "lda":
        return [model.transform(table)]
    if not hasattr(model, "classes_"):
        return [model.predict(table)]
    labels, scores, *chances = model.classify(table)
    return [labels, np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores, *chances]


def _column(rows: Array, kind: str) -> Any:
    if kind != VECTOR:
        return pa.array(rows).cast(_TYPES[kind])
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(offsets, rows.astype(np.float64).ravel())


def scorer(shared: Any, names: Sequence[str]) -> Callable[..., Any]:
    """`shared` is the broadcast model, which knows the columns by `names`."""

    def score(*columns: pa.Array) -> pa.Array:
        outputs = outputs_of(model := shared.value)
        answers = _answers(model, pa.table(list(columns), list(names)))
        return pa.StructArray.from_arrays(
            [*map(_column, answers, outputs.values(), strict=False)], list(outputs)
        )

    return score
