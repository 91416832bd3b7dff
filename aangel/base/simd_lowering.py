"""The LLVM behind `simd`. Only the compiler imports this."""

import functools
import itertools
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

FLOATS, INTS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(INT, WIDTH)


class VectorType(types.Type):
    def __init__(self, lowered: Any) -> None:
        self.lowered = lowered
        super().__init__(f"Vector({lowered.element})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.lowered)


VECTOR, WHOLES = VectorType(FLOATS), VectorType(INTS)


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


def _lesser(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", one, other), one, other)


@lowers(simd.least, types.float32)
def _least(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _folded(builder, arguments[0], functools.partial(_lesser, builder))


@lowers(simd.least_of_each, VECTOR)
def _least_of_each(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Each round packs two vectors into one, and halves the run that each of the eight has."""
    vectors, half = cgutils.unpack_tuple(builder, arguments[0]), WIDTH
    while half := half // 2:
        sides = [[at for at in range(2 * WIDTH) if at & half == side] for side in (0, half)]
        vectors = [
            _lesser(builder, *(_shuffled(builder, pair[0], pair[-1], side) for side in sides))
            for pair in itertools.batched(vectors, 2, strict=False)
        ]
    return vectors[0]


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


@lowers(simd.no_products, WHOLES)
def _no_products(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return INTS(None)


@lowers(simd.add_pair_products, WHOLES)
def _add_pair_products(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """In the form that LLVM knows as one instruction of x86."""
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * WIDTH) for bits in (16, 32))
    pairs = builder.load(
        _address(context, builder, signature.args[1:], arguments[1:], narrow), align=2
    )
    other = builder.load(
        _address(context, builder, signature.args[3:], arguments[3:], INT), align=2
    )
    others = builder.bitcast(repeated(builder, other, WIDTH), narrow)
    products = builder.mul(builder.sext(pairs, wide), builder.sext(others, wide))
    halves = (_shuffled(builder, products, products, range(at, 2 * WIDTH, 2)) for at in range(2))
    return builder.add(arguments[0], builder.add(*halves))


@lowers(simd.as_floats, VECTOR)
def _as_floats(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.sitofp(arguments[0], FLOATS)
