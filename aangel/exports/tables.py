"""Weights, centres, factors and topics as a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.base.csv_text import body_lines, header_line
from aangel.base.errors import InputError

Columns = dict[str, Array]
_CELLS_AT_ONCE = 1 << 20


def columns_of(model: Any) -> Columns:
    if hasattr(model, "trees_"):
        raise InputError(f"a {model.algorithm} model is no table; export it to onnx")
    special = {"kmeans": _centres, "als": _factors, "lda": _topics}
    return special.get(model.algorithm, _weights)(model)


def _texts(values: Any) -> Array:
    return np.array([*map(str, values)], object)


def _weights(model: Any) -> Columns:
    weights = np.vstack([model.arrays["intercepts"], model.weights_])
    labels = model.classes_.tolist() if weights.shape[1] > 1 else []
    names = [f"weight_{label}" for label in labels] or ["weight"]
    return {
        "feature": _texts(["(intercept)", *model.feature_names_]),
        **dict(zip(names, weights.T, strict=True)),
        "if_missing": np.append(0, model.fills_of(model.feature_ids_)),
    }


def _centres(model: Any) -> Columns:
    clusters, ids, values = model.cells()
    distinct, places = np.unique(ids, return_inverse=True)
    names = _texts(model.feature_names(distinct))
    return {"cluster": clusters, "feature": names[places], "value": values}


def _factors(model: Any) -> Columns:
    ids, (biases, factors) = (model.user_ids_, model.item_ids_), model.terms()
    return {
        "side": np.array(["user", "item"], object).repeat([*map(len, ids)]),
        "id": _texts([*ids[0].tolist(), *ids[1].tolist()]),
        "bias": biases,
        **{f"factor_{number}": column for number, column in enumerate(factors.T)},
    }


def _topics(model: Any) -> Columns:
    topics, words, counts = model.cells()
    return {"topic": topics, "word": words, "count": counts}


def as_csv(columns: Columns) -> Iterator[bytes]:
    yield header_line(list(columns))
    step = max(1, _CELLS_AT_ONCE // len(columns))
    for first in range(0, len(next(iter(columns.values()))), step):
        yield body_lines([], [each[first : first + step] for each in columns.values()], exact=True)


def as_parquet(columns: Columns) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Text that has no rows would otherwise have no type.
    typed = [
        pa.array(each, pa.string() if each.dtype == object else None) for each in columns.values()
    ]
    pq.write_table(pa.table(typed, list(columns)), sink := pa.BufferOutputStream())
    yield sink.getvalue().to_pybytes()
