"""The LLVM of the function through which Python calls a kernel. Only the compiler imports this.

It is a built-in function whose `self` is `np.ndarray`. It picks the variant that its arguments fit,
and runs that without the GIL. If they fit none it returns `NotImplemented`.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from aangel.base.lowering import BYTE, INT, WORD

OBJECT, DOUBLE = BYTE.as_pointer(), ir.DoubleType()
RAISES = "numba_raises"
"""A symbol that exists nowhere. It is left in the optimised code only if a kernel can raise."""

# Offsets in the C ABIs of an object, of an array and of a dtype.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_DATA, _NDIM, _SHAPE, _DTYPE, _FLAGS = (_HEADER + 8 * place for place in (0, 1, 2, 5, 6))
_KIND, _BYTE_ORDER, _ITEM_SIZE = _HEADER + 8, _HEADER + 10, _HEADER + 24
_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")


def entry_module(name: str, variants: Sequence[Any]) -> ir.Module:
    """`variants` are numba's results of compiling one function."""
    module = variants[0].target_context.create_module(name)
    entry = ir.Function(module, ir.FunctionType(OBJECT, [OBJECT, OBJECT, WORD]), name)
    builder = ir.IRBuilder(entry.append_basic_block())
    ndarray, arguments, count = entry.args
    kinds, describe = variants[0].signature.args, _describer(module)
    with builder.if_then(builder.icmp_signed("!=", count, WORD(len(kinds)))):
        builder.ret(_constant(builder, "NotImplemented"))
    values, descriptions = [], {}
    for place, kind in enumerate(kinds):
        given = _field(builder, arguments, 8 * place, OBJECT)
        if isinstance(kind, types.Array):
            descriptions[place] = builder.call(describe, [given, ndarray])
        values.append(given if place in descriptions else _number(builder, given, kind))
    for variant in variants:
        fits = cgutils.true_bit
        for place, found in descriptions.items():
            wanted = _description(variant.signature.args[place])
            fits = builder.and_(fits, builder.icmp_unsigned("==", found, WORD(wanted)))
        with builder.if_then(fits):
            thread = _call(builder, "PyEval_SaveThread", OBJECT)
            result = builder.call(_runner(module, variant, values), values)
            _call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
            builder.ret(_boxed(builder, result, variant.signature.return_type))
    builder.ret(_constant(builder, "NotImplemented"))
    return module


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _constant(builder: Any, name: str) -> Any:
    return _call(builder, "Py_GetConstant", OBJECT, INT({"None": 0, "NotImplemented": 4}[name]))


def _field(builder: Any, address: Any, offset: int, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [WORD(offset)]), kind.as_pointer()))


def _apart(module: Any, name: str, result: Any, parameters: Sequence[Any]) -> Any:
    """The builder of a function that is never inlined."""
    function = ir.Function(
        module, ir.FunctionType(result, parameters), module.get_unique_name(name)
    )
    function.attributes.add("noinline")
    return ir.IRBuilder(function.append_basic_block())


def _description(kind: Any) -> int:
    dtype = np.dtype(kind.dtype.name)
    return int(ord(dtype.kind) | kind.ndim << 8 | dtype.itemsize << 16)


def _describer(module: Any) -> Any:
    """From an object to its `_description`, or to 0 unless it is a contiguous, native array."""
    builder = _apart(module, "aangel.describe", WORD, [OBJECT, OBJECT])
    given, ndarray = builder.function.args
    is_array = _call(
        builder, "PyType_IsSubtype", INT, _field(builder, given, _TYPE, OBJECT), ndarray
    )
    with builder.if_then(builder.icmp_signed("==", is_array, INT(0))):
        builder.ret(WORD(0))
    dtype = _field(builder, given, _DTYPE, OBJECT)
    contiguous = builder.trunc(_field(builder, given, _FLAGS, INT), ir.IntType(1))
    order = _field(builder, dtype, _BYTE_ORDER, BYTE)
    usable = builder.and_(contiguous, builder.icmp_unsigned("!=", order, BYTE(_FOREIGN_ORDER)))
    found = builder.zext(_field(builder, dtype, _KIND, BYTE), WORD)
    ndim = builder.zext(_field(builder, given, _NDIM, INT), WORD)
    found = builder.or_(found, builder.shl(ndim, WORD(8)))
    found = builder.or_(found, builder.shl(_field(builder, dtype, _ITEM_SIZE, WORD), WORD(16)))
    builder.ret(builder.select(usable, found, WORD(0)))
    return builder.function


def _number(builder: Any, given: Any, kind: Any) -> Any:
    if kind == types.float64:
        number = _call(builder, "PyFloat_AsDouble", DOUBLE, given)
    else:
        number = _call(builder, "PyLong_AsLongLong", WORD, given)
    with builder.if_then(cgutils.is_not_null(builder, _call(builder, "PyErr_Occurred", OBJECT))):
        builder.ret(OBJECT(None))
    return builder.icmp_signed("!=", number, WORD(0)) if kind == types.boolean else number


def _boxed(builder: Any, result: Any, kind: Any) -> Any:
    if kind == types.none:
        return _constant(builder, "None")
    maker = "PyFloat_FromDouble" if kind == types.float64 else "PyLong_FromLongLong"
    return _call(builder, maker, OBJECT, result)


def _runner(module: Any, variant: Any, values: Sequence[Any]) -> Any:
    """The variant as a function of numbers and of the objects of arrays."""
    context, signature = variant.target_context, variant.signature
    result = context.get_value_type(signature.return_type)
    builder = _apart(module, f"{module.name}.variant", result, [each.type for each in values])
    arguments = [
        _array(context, builder, kind, given) if isinstance(kind, types.Array) else given
        for kind, given in zip(signature.args, builder.function.args, strict=True)
    ]
    status, value = context.call_internal_no_propagate(
        builder, variant.fndesc, signature, arguments
    )
    with builder.if_then(status.is_error):
        _call(builder, RAISES, ir.VoidType())
    builder.ret(value)
    return builder.function


def _array(context: Any, builder: Any, kind: Any, given: Any) -> Any:
    extents = _field(builder, given, _SHAPE, OBJECT)
    shape = [_field(builder, extents, 8 * axis, WORD) for axis in range(kind.ndim)]
    array, item = context.make_array(kind)(context, builder), WORD(kind.dtype.bitwidth // 8)
    strides = [item]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(extent, strides[0]))
    data = _field(builder, given, _DATA, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=item, meminfo=None
    )
    return array._getvalue()
