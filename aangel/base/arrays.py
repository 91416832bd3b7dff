"""Array types, which double as kernel signatures, and buffers that are used again."""

import threading
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Layout(NamedTuple):
    """A C-contiguous array. With several dtypes, the kernel is compiled once for each."""

    dtypes: tuple[str, ...]
    ndim: int = 1

    def admits(self, given: Any) -> bool:
        shaped = isinstance(given, np.ndarray) and given.ndim == self.ndim
        return shaped and given.flags.c_contiguous and given.dtype in self.dtypes


Array = NDArray[Any]
Bytes = Annotated[NDArray[np.uint8], Layout(("uint8",))]
U32 = Annotated[NDArray[np.uint32], Layout(("uint32",))]
U64 = Annotated[NDArray[np.uint64], Layout(("uint64",))]
I64 = Annotated[NDArray[np.int64], Layout(("int64",))]
F32 = Annotated[NDArray[np.float32], Layout(("float32",))]
F64 = Annotated[NDArray[np.float64], Layout(("float64",))]
ByteMatrix = Annotated[NDArray[np.uint8], Layout(("uint8",), 2)]
U16 = Annotated[NDArray[np.uint16], Layout(("uint16",))]
I16Matrix = Annotated[NDArray[np.int16], Layout(("int16",), 2)]
I32Matrix = Annotated[NDArray[np.int32], Layout(("int32",), 2)]
I64Cube = Annotated[NDArray[np.int64], Layout(("int64",), 3)]
I32 = Annotated[NDArray[np.int32], Layout(("int32",))]
I64Matrix = Annotated[NDArray[np.int64], Layout(("int64",), 2)]
U64Matrix = Annotated[NDArray[np.uint64], Layout(("uint64",), 2)]
F32Matrix = Annotated[NDArray[np.float32], Layout(("float32",), 2)]
F64Matrix = Annotated[NDArray[np.float64], Layout(("float64",), 2)]
Ids = Annotated[Array, Layout(("uint32", "uint64"))]
Floats = Annotated[Array, Layout(("float32", "float64"))]
FloatMatrix = Annotated[Array, Layout(("float32", "float64"), 2)]
Numbers = Annotated[Array, Layout(("float32", "float64", "int32", "int64"), 2)]
Take = Callable[[int, Any], Array]
"""Makes an array of a size and a dtype."""

_LARGEST_SLAB_BYTES = 1 << 26


def grown(array: Array, rows: int) -> Array:
    """`array`, or a zero-padded copy if it has too few rows. Repeated growth is linear in total."""
    if rows <= len(array):
        return array
    # Zeroed pages cost nothing until they are touched, so generous growth is cheap.
    larger = np.zeros((max(rows, 4 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Scratch:
    """Named buffers for one caller at a time. Reuse saves a page fault per 4 kB."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def __call__(self, name: str, size: int, dtype: DTypeLike) -> Array:
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size or buffer.dtype != dtype:
            buffer = self._buffers[name] = np.empty(size + size // 8, dtype)
        return buffer[:size]


class Arena:
    """Hands out lasting arrays from large slabs, which get huge pages and so few page faults."""

    def __init__(self) -> None:
        self._free: Bytes = np.empty(0, np.uint8)
        self._taken, self._lock = 0, threading.Lock()

    def take(self, size: int, dtype: DTypeLike) -> Array:
        length = size * np.dtype(dtype).itemsize
        room = length + -length % 16
        with self._lock:
            if len(self._free) < room:
                self._free = np.empty(
                    max(room, min(4 * self._taken, _LARGEST_SLAB_BYTES)), np.uint8
                )
            self._taken += room
            taken, self._free = self._free[:length], self._free[room:]
        return taken.view(dtype)
