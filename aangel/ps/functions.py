"""The built-in server-side functions. Sums are taken in 64 bits."""

from typing import Any

import numpy as np

from aangel.base.arrays import U64, Array, FloatMatrix, Floats
from aangel.base.errors import InputError
from aangel.base.hashing import mixed
from aangel.base.kernel import helper, kernel
from aangel.ps.stores import Part


@kernel
def _dot(left: Floats, right: Floats) -> float:
    # Eight sums side by side, which the compiler keeps in vector registers.
    a = b = c = d = e = f = g = h = 0.0
    for group in range(len(left) // 8):
        at = 8 * group
        a, b = a + _product(left, right, at), b + _product(left, right, at + 1)
        c, d = c + _product(left, right, at + 2), d + _product(left, right, at + 3)
        e, f = e + _product(left, right, at + 4), f + _product(left, right, at + 5)
        g, h = g + _product(left, right, at + 6), h + _product(left, right, at + 7)
    for at in range(len(left) // 8 * 8, len(left)):
        a += _product(left, right, at)
    return (a + b) + (c + d) + (e + f) + (g + h)


@helper
def _product(left: Floats, right: Floats, at: int) -> Any:
    return np.float64(left[np.uint64(at)]) * np.float64(right[np.uint64(at)])


@kernel
def _add_multiple(target: Floats, source: Floats, factor: float) -> None:
    for at in range(len(target)):
        target[at] += factor * source[at]


@kernel
def _fill_normal(
    values: FloatMatrix, keys: U64, first_column: int, seed: int, spread: float
) -> None:
    for row in range(len(keys)):
        stream = mixed(mixed(keys[row]) + mixed(np.uint64(seed) + np.uint64(1)))
        for column in range(values.shape[1]):
            bits = mixed(stream + np.uint64(first_column + column) * np.uint64(0x9E3779B97F4A7C15))
            radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
            values[row, column] = spread * radius * np.cos(2 * np.pi * np.uint32(bits) / 2**32)


def _alike(one: Part, other: Part) -> tuple[Array, Array]:
    left, right = one.values, other.values
    if left.shape != right.shape or left.dtype != right.dtype:
        kinds = " and ".join(f"{each.shape[1]} × {each.dtype}" for each in (left, right))
        raise InputError(f"the tables' rows must be alike; got {kinds}")
    return left.reshape(-1), right.reshape(-1)


def _need_floats(part: Part, what: str) -> None:
    if part.values.dtype.kind != "f":
        raise InputError(f"{what} needs a table of floats; got {part.values.dtype}")


def total(part: Part) -> Any:
    return part.values.sum(dtype=np.float64 if part.values.dtype.kind == "f" else np.int64)


def count_nonzero(part: Part) -> int:
    return int(np.count_nonzero(part.values))


def dot(one: Part, other: Part) -> float:
    left, right = _alike(one, other)
    return _dot(left, right) if left.dtype.kind == "f" else float(left.astype(np.float64) @ right)


def axpy(target: Part, source: Part, factor: float) -> None:
    _need_floats(target, "axpy")
    _add_multiple(*_alike(target, source), factor)


def scale(part: Part, factor: float) -> None:
    if factor:
        _need_floats(part, "scale")
        part.values[:] *= factor
    else:
        part.values[:] = 0


def copy(target: Part, source: Part) -> None:
    np.copyto(*_alike(target, source))


def fill_normal(part: Part, spread: float, seed: int) -> None:
    _need_floats(part, "fill_normal")
    _fill_normal(part.values, part.keys.astype(np.uint64), part.first_column, seed, spread)


def items(part: Part) -> list[Array]:
    return [part.keys.astype(np.uint64), part.values]
