"""Vectors of sixteen float32 for kernels. These bodies say what each call means, and
`simd_lowering` emits it. Vectors also add, subtract and multiply.

A place counts through a whole array, whatever its shape. Narrower registers work side by side.
"""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import Array

WIDTH = 16
Vector = Any
Wholes = Any
"""Sixteen int32."""
_LINE_BYTES = 64


def padded(size: Any) -> Any:
    """Rounded up to whole vectors."""
    return size + -size % WIDTH


def aligned_zeros(*shape: int, dtype: Any = np.float32) -> Array:
    """A vector that straddles two lines of the cache takes twice as long to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + _LINE_BYTES, np.uint8)
    aligned: Array = room[-room.ctypes.data % _LINE_BYTES :][:size].view(dtype)
    return aligned.reshape(shape)


def empty_rows(count: int, width: int, dtype: Any) -> Array:
    """Aligned, if each is whole vectors."""
    return (
        np.empty((count, width), dtype)
        if width % WIDTH
        else aligned_zeros(count, width, dtype=dtype)
    )


def load(array: Array, place: Any) -> Vector:
    return array.ravel()[place : place + WIDTH].copy()


def store(array: Array, place: Any, vector: Vector) -> None:
    array.ravel()[place : place + WIDTH] = vector


def gather(array: Array, places: Array, first: Any) -> Vector:
    """The values at sixteen of `places`, which are uint16."""
    return array[places[first : first + WIDTH]]


def splat(value: Any) -> Vector:
    return np.full(WIDTH, value, np.float32)


def fused(factor: Vector, other: Vector, addend: Vector) -> Vector:
    """`factor * other + addend`, rounded once where the CPU can."""
    return factor * other + addend


def without(vector: Vector, place: Any) -> Vector:
    """With 0 at this place, which may be out of range."""
    return np.where(np.arange(WIDTH) == place, np.float32(0), vector)


def element(vector: Vector, place: Any) -> Any:
    return vector[place]


def total(vector: Vector) -> Any:
    return vector.sum()


def least(vector: Vector) -> Any:
    """Of values that are not NaN."""
    return vector.min()


def least_of_each(eight: tuple[Vector, ...]) -> Vector:
    """The `least` of each, twice over. That takes a third of the instructions of eight calls."""
    return np.tile(np.min(eight, axis=1), 2)


def running_sums(vector: Vector) -> Vector:
    return vector.cumsum()


def at_most(vector: Vector, other: Vector) -> Any:
    """A uint64 whose bit i says whether `vector[i] <= other[i]`."""
    return np.uint64(np.packbits(vector <= other, bitorder="little").view(np.uint16)[0])


def no_products() -> Wholes:
    return np.zeros(WIDTH, np.int32)


def add_pair_products(
    total: Wholes, pairs: Array, place: Any, other: Array, other_place: Any
) -> Wholes:
    """Adds the dot product of each of sixteen pairs of int16 with one other pair."""
    sixteen = pairs.ravel()[place : place + 2 * WIDTH].reshape(WIDTH, 2).astype(np.int32)
    return total + sixteen @ other.ravel()[other_place : other_place + 2]


def as_floats(wholes: Wholes) -> Vector:
    return wholes.astype(np.float32)
