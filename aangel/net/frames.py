"""The wire format, with no I/O in it.

A frame is a fixed prefix (kind, header size, call number), a msgpack header, and then the raw
bytes of each array that the header mentions. Rules:

- Arrays are never copied to encode them, and large ones are received straight into place.
- Sizes and dtypes are checked before anything is allocated.
- Bytes that break these rules raise `ProtocolError`, after which the decoder is spent.
"""

import math
import struct
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import JobError

CALL, NOTIFY, REPLY, CHUNK, LAST_CHUNK, FAILURE = KINDS = range(1, 7)
MAX_HEADER_BYTES = 1 << 26
MAX_ARRAY_BYTES = 1 << 32

_PREFIX = struct.Struct("<IIQ")
_DTYPES = [
    np.dtype(code) for code in ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"]
]
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_SHAPES = [struct.Struct(f"<{ndim}Q") for ndim in range(9)]
_BUFFER_BYTES = 1 << 16


class ProtocolError(JobError):
    """The peer sent bytes that are not a frame."""


class Frame(NamedTuple):
    kind: int
    call: int
    body: Any


Allocate = Callable[[int, int, tuple[int, ...], np.dtype[Any]], Array]


def _bytes_of(array: Array) -> memoryview:
    return array.data.cast("B")


class Encoder:
    def __init__(self) -> None:
        self._packer = msgpack.Packer(default=self._describe)
        self._buffers: list[memoryview] = []

    def encode(self, kind: int, call: int, body: Any) -> tuple[list[bytes | memoryview], int]:
        """A frame's buffers and their total size. They alias the arrays in `body`."""
        try:
            header = self._packer.pack(body)
        finally:
            buffers, self._buffers = self._buffers, []
        payload = sum(map(len, buffers))
        if len(header) > MAX_HEADER_BYTES or payload > MAX_ARRAY_BYTES:
            raise JobError(f"a message of {len(header) + payload:,} bytes is too large; split it")
        head = _PREFIX.pack(kind, len(header), call) + header
        return [head, *buffers], len(head) + payload

    def _describe(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype not in _CODES:
            raise TypeError(f"cannot send {getattr(value, 'dtype', type(value))} to another node")
        if value.size:
            self._buffers.append(_bytes_of(np.ascontiguousarray(value)))
        return msgpack.ExtType(_CODES[value.dtype], _SHAPES[value.ndim].pack(*value.shape))


class Decoder:
    """Write into `buffer()`, then tell `advance` how many bytes came."""

    def __init__(self, allocate: Allocate | None = None) -> None:
        self._allocate = allocate or (lambda kind, call, shape, dtype: np.empty(shape, dtype))
        self._inbox = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0
        self._kind = self._call = self._array_bytes = 0
        self._body: Any = None
        self._unfilled: deque[memoryview] = deque()
        self._direct = False

    def buffer(self) -> memoryview:
        """Where the next bytes go. Never empty."""
        self._direct = bool(self._unfilled) and len(self._unfilled[0]) >= _BUFFER_BYTES
        return self._unfilled[0] if self._direct else self._inbox[self._end :]

    def advance(self, count: int) -> list[Frame]:
        """The frames that these bytes complete."""
        frames = []
        if self._direct:
            self._filled(count)
            return [] if self._unfilled else [self._frame()]
        self._end += count
        while (self._unfilled or self._read_header()) and self._read_arrays():
            frames.append(self._frame())
        if self._start == self._end:
            self._start = self._end = 0
        elif self._start:
            self._move_to(self._inbox)
        return frames

    def _frame(self) -> Frame:
        body, self._body = self._body, None
        return Frame(self._kind, self._call, body)

    def _read_header(self) -> bool:
        if self._end - self._start < _PREFIX.size:
            return False
        self._kind, size, self._call = _PREFIX.unpack_from(self._inbox, self._start)
        if self._kind not in KINDS or size > MAX_HEADER_BYTES:
            raise ProtocolError(f"not a frame: kind {self._kind}, header of {size:,} bytes")
        stop = self._start + _PREFIX.size + size
        if stop > self._end:
            if _PREFIX.size + size > len(self._inbox):
                self._move_to(memoryview(bytearray(_PREFIX.size + size)))
            return False
        self._array_bytes = 0
        header = self._inbox[stop - size : stop]
        try:
            self._body = msgpack.unpackb(header, ext_hook=self._array, strict_map_key=False)
        except (ValueError, TypeError, OverflowError, IndexError, struct.error) as error:
            raise ProtocolError(f"not a frame: its header is broken ({error!r})") from None
        self._start = stop
        return True

    def _array(self, code: int, extents: bytes) -> Array:
        if not 0 <= code < len(_DTYPES):
            raise ValueError(f"unknown dtype {code}")
        dtype, shape = _DTYPES[code], _SHAPES[len(extents) // 8].unpack(extents)
        self._array_bytes += math.prod(shape) * dtype.itemsize
        if self._array_bytes > MAX_ARRAY_BYTES:
            raise ValueError(f"arrays of {self._array_bytes:,} bytes")
        array = self._allocate(self._kind, self._call, shape, dtype)
        if array.size:
            self._unfilled.append(_bytes_of(array))
        return array

    def _read_arrays(self) -> bool:
        while self._unfilled and self._start < self._end:
            count = min(len(self._unfilled[0]), self._end - self._start)
            self._unfilled[0][:count] = self._inbox[self._start : self._start + count]
            self._start += count
            self._filled(count)
        return not self._unfilled

    def _filled(self, count: int) -> None:
        if count == len(self._unfilled[0]):
            self._unfilled.popleft()
        else:
            self._unfilled[0] = self._unfilled[0][count:]

    def _move_to(self, inbox: memoryview) -> None:
        size = self._end - self._start
        inbox[:size] = self._inbox[self._start : self._end]
        self._inbox, self._start, self._end = inbox, 0, size
