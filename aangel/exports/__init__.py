"""Models in other tools' formats. What a format cannot express is refused."""

import re
from collections.abc import Iterable
from typing import Any

from aangel.algos.algorithm import Model
from aangel.algos.model_file import is_model
from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError, needing_extras
from aangel.base.places import PathLike, Place, first_bytes, shown
from aangel.data.files import find_files
from aangel.data.options import ReadingOptions
from aangel.data.text import Text

FORMATS = ("onnx", "xgboost", "parquet", "csv")
_STARTS = {
    "onnx": rb"\x08.\x12\x06aangel",
    "xgboost": rb'\{"learner": \{',
    "csv": rb'feature,"?weight|cluster,feature,value|side,id,bias|topic,word,count',
}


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
    if first_bytes(target, 1) and not _is_export(target, to):
        raise InputError(f"{shown(path)} is not an earlier export to {to}; choose another path")
    with replacing(target) as file:
        for piece in pieces:
            file.write(piece)


def _is_export(place: Place, to: str) -> bool:
    start = first_bytes(place, 32) or b""
    if to == "parquet" and start.startswith(b"PAR1"):
        from aangel.data.parquet import ParquetFile

        names = ParquetFile(Text(find_files([place])), 0, ReadingOptions()).schema.names
        start, to = ",".join(names).encode(), "csv"
    return to in _STARTS and bool(re.match(_STARTS[to], start, re.DOTALL))


def _content(model: Model, to: str, absent: str | None) -> Iterable[bytes]:
    if to == "xgboost":
        from aangel.exports.xgboost_json import xgboost_json

        return [xgboost_json(model, absent)]
    if to == "onnx":
        if model.algorithm in ("als", "lda"):
            raise InputError(f"onnx is not for {model.algorithm} models; export to parquet or csv")
        with needing_extras():
            from aangel.exports.onnx_models import onnx_file

        return [onnx_file(model)]
    from aangel.exports import tables

    return (tables.as_csv if to == "csv" else tables.as_parquet)(tables.columns_of(model))
