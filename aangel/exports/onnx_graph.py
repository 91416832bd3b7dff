"""Builds an ONNX graph. A value is its name; arrays and numbers become constants."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from aangel.base.errors import InputError
from aangel.base.version import __version__

_ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 20, _ML: 3}, 9
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")
_MOST_BYTES = 2**31 - 1


def _type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []
        names = (f"aangel/{number}" for number in itertools.count())
        self._names = (name for name in names if name not in self._inputs)

    def __call__(self, operator: str, *values: Any, **attributes: Any) -> str:
        return self._add(operator, values, next(self._names), attributes)

    def cast(self, value: Any, dtype: Any) -> str:
        return self("Cast", value, to=_type(dtype))

    def column(self, value: str) -> str:
        return self("Unsqueeze", value, [1])

    def filled(self, value: str, fills: Any) -> str:
        return self("Where", self("IsNaN", value), fills, value)

    def input(self, name: str, dtype: Any, *shape: int | None) -> None:
        """Before any node, whose names then avoid it. A size of None allows any."""
        self._inputs[name] = helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape])

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        if name in self._inputs:
            raise InputError(f"a column is named {name!r}, as one of the graph's outputs is")
        self._add("Identity", [value], name, {})
        self._outputs.append(helper.make_tensor_value_info(name, _type(dtype), ["rows", *shape]))

    def serialised(self, metadata: Mapping[str, str]) -> bytes:
        if sum(each.ByteSize() for each in (*self._constants, *self._nodes)) > _MOST_BYTES * 0.99:
            raise InputError("an ONNX file holds 2 GB, and this model needs more")
        inputs = list(self._inputs.values())
        model = helper.make_model(
            helper.make_graph(self._nodes, "aangel", inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="aangel",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())

    def _add(self, operator: str, values: Sequence[Any], name: str, attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in values]
        domain = _ML if operator in _ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, inputs, [name], domain=domain, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
