"""The LLVM behind `simd`. Only the compiler imports this."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from aangel.base import simd
from aangel.base.lowering import INT, WORD, lowers, repeated
from aangel.base.simd import WIDTH

FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


VECTOR = VectorType()


def _arithmetic(function: Callable[[Any, Any], Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda one, other: VECTOR if one == other == VECTOR else None)
    lower_builtin(function, VECTOR, VECTOR)(
        lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments)
    )


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _address(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> Any:
    """`kinds` and `values` start with those of an array and a place."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    place = context.cast(builder, values[1], kinds[1], types.int64)
    return builder.bitcast(builder.gep(array.data, [place]), pointee.as_pointer())


def _shuffled(builder: Any, one: Any, other: Any, places: Iterable[int]) -> Any:
    order = list(places)
    return builder.shuffle_vector(one, other, ir.VectorType(INT, len(order))(order))


def _folded(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while half := vector.type.count // 2:
        halves = (range(half), range(half, 2 * half))
        vector = combine(*(_shuffled(builder, vector, vector, each) for each in halves))
    return builder.extract_element(vector, INT(0))


@lowers(simd.load, VECTOR)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature.args, arguments, FLOATS), align=4)


@lowers(simd.store, types.none)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature.args, arguments, FLOATS)
    builder.store(arguments[2], address, align=4)
    return context.get_dummy_value()


@lowers(simd.gather, VECTOR)
def _gather(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """By single loads, which most CPUs do sooner than their own instruction for it."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    places = _address(context, builder, signature.args[1:], arguments[1:], ir.IntType(16))
    vector = FLOATS(None)
    for at in range(WIDTH):
        place = builder.zext(builder.load(builder.gep(places, [INT(at)])), WORD)
        value = builder.load(builder.gep(array.data, [place]))
        vector = builder.insert_element(vector, value, INT(at))
    return vector


@lowers(simd.splat, VECTOR)
def _splat(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    value = context.cast(builder, arguments[0], signature.args[0], types.float32)
    return repeated(builder, value, WIDTH)


@lowers(simd.without, VECTOR)
def _without(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    place = context.cast(builder, arguments[1], signature.args[1], types.int32)
    places = repeated(builder, place, WIDTH)
    is_there = builder.icmp_signed("==", places.type(list(range(WIDTH))), places)
    return builder.select(is_there, FLOATS(None), arguments[0])


@lowers(simd.fused, VECTOR)
def _fused(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, name = ir.FunctionType(FLOATS, [FLOATS] * 3), f"llvm.fmuladd.v{WIDTH}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@lowers(simd.element, types.float32)
def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.extract_element(*arguments)


@lowers(simd.total, types.float32)
def _total(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _folded(builder, arguments[0], builder.fadd)


@lowers(simd.least, types.float32)
def _least(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def lesser(one: Any, other: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", one, other), one, other)

    return _folded(builder, arguments[0], lesser)


@lowers(simd.running_sums, VECTOR)
def _running_sums(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector, shift = arguments[0], 1
    while shift < WIDTH:
        shifted = _shuffled(builder, FLOATS(None), vector, range(WIDTH - shift, 2 * WIDTH - shift))
        vector, shift = builder.fadd(vector, shifted), 2 * shift
    return vector


@lowers(simd.at_most, types.uint64)
def _at_most(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", *arguments), ir.IntType(WIDTH))
    return builder.zext(bits, WORD)
