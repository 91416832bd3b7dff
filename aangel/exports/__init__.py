"""Models in other tools' formats. What a format cannot express is refused."""

from collections.abc import Iterable
from typing import Any

from aangel.algos.algorithm import Model
from aangel.algos.model_file import is_model
from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError, needing_extras
from aangel.base.places import PathLike, shown

FORMATS = ("onnx", "xgboost", "parquet", "csv")


def export(model: Any, to: str, path: PathLike, absent: str | None = None) -> None:
    """`model` may be a fitted estimator. `absent` is for XGBoost: zero or missing."""
    model, target = getattr(model, "model_", model), writable_target(path)
    if not isinstance(model, Model):
        raise InputError(f"expected a fitted model; got {model!r}")
    if to not in FORMATS:
        raise InputError(f"to must be one of {', '.join(FORMATS)}; got {to!r}")
    if absent is not None and (to != "xgboost" or absent not in ("zero", "missing")):
        raise InputError(f"absent is zero or missing, and only for xgboost; got {absent!r}")
    if is_model(target):
        raise InputError(f"{shown(path)} is a model; choose another path")
    pieces = _content(model, to, absent)
    with replacing(target) as file:
        for piece in pieces:
            file.write(piece)


def _content(model: Model, to: str, absent: str | None) -> Iterable[bytes]:
    if to == "xgboost":
        from aangel.exports.xgboost_json import xgboost_json

        return [xgboost_json(model, absent)]
    if to == "onnx":
        with needing_extras():
            from aangel.exports.onnx_models import onnx_file

        return [onnx_file(model)]
    from aangel.exports import tables

    return (tables.as_csv if to == "csv" else tables.as_parquet)(tables.columns_of(model))
