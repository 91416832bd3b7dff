"""The LLVM behind `intrinsics`. Only the compiler imports this."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from aangel.base import intrinsics

BYTE, INT, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def lowers(function: Callable[..., Any], result: Any) -> Callable[[Callable[..., Any]], None]:
    def register(emit: Callable[..., Any]) -> None:
        type_callable(function)(lambda _: _typer(function, result))
        lower_builtin(function, types.VarArg(types.Any))(emit)

    return register


def _typer(function: Callable[..., Any], result: Any) -> Callable[..., Any]:
    def typer(*_: Any) -> Any:
        return result

    typer.__wrapped__ = function  # type: ignore[attr-defined]  # numba reads the signature
    return typer


def repeated(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, width)(None), value, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, width)(None))


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.int64)
    if signature.args[0].ndim == 2:
        row = builder.mul(row, builder.extract_value(array.shape, 1))
    return builder.bitcast(builder.gep(array.data, [row]), pointee.as_pointer())


@lowers(intrinsics.prefetch, types.none)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer(), INT, INT, INT])
    instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = _row_address(context, builder, signature, arguments, BYTE)
    builder.call(instruction, [address, INT(0), INT(3), INT(1)])  # read, keep close, data
    return context.get_dummy_value()


@lowers(intrinsics.load_word, types.uint64)
def _load_word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_row_address(context, builder, signature, arguments, WORD), align=1)


@lowers(intrinsics.match_mask, types.uint64)
def _match_mask(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = ir.VectorType(BYTE, 64)
    text = builder.load(_row_address(context, builder, signature, arguments, vector), align=1)
    byte = context.cast(builder, arguments[2], signature.args[2], types.uint8)
    return builder.bitcast(builder.icmp_unsigned("==", text, repeated(builder, byte, 64)), WORD)


@lowers(intrinsics.trailing_zeros, types.int64)
def _trailing_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], ir.IntType(1)(0))


@lowers(intrinsics.count_ones, types.int64)
def _count_ones(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


@lowers(intrinsics.multiply_add, types.float64)
def _multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fma(*arguments)
