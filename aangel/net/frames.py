"""The wire format, with no I/O in it.

A frame is a fixed prefix (kind, header size, call number), a msgpack header, and then the raw
bytes of each array that the header mentions. Rules:

- Arrays are never copied to encode them, and large ones are received straight into place.
- Sizes and dtypes are checked before anything is allocated.
- Bytes that break these rules raise `ProtocolError`, after which the decoder is spent.
"""

import functools
import math
import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import msgpack
import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import JobError

CALL, NOTIFY, REPLY, CHUNK, LAST_CHUNK, FAILURE = KINDS = range(1, 7)
MAX_HEADER_BYTES = 1 << 26
MAX_ARRAY_BYTES = 1 << 32

_PREFIX = struct.Struct("<IIQ")
_PREFIX_BYTES = _PREFIX.size
_DTYPES = [
    np.dtype(code) for code in ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"]
]
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_SHAPES = [struct.Struct(f"<{ndim}Q") for ndim in range(9)]
_BUFFER_BYTES = 1 << 16
_ANY_TEXT = "surrogateescape"  # File names need not be UTF-8.


class ProtocolError(JobError):
    """The peer sent bytes that are not a frame."""


Frame = tuple[int, int, Any]
"""The kind, the call number and the body."""
Allocate = Callable[[int, int, tuple[int, ...], np.dtype[Any]], Array]


@functools.lru_cache(maxsize=1024)
def _mention(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
    if dtype not in _CODES:
        raise TypeError(f"cannot send {dtype} to another node")
    return msgpack.ExtType(_CODES[dtype], _SHAPES[len(shape)].pack(*shape))


@functools.lru_cache(maxsize=1024)
def _mentioned(code: int, extents: bytes) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """An array's shape, dtype and size in bytes."""
    if not 0 <= code < len(_DTYPES):
        raise ValueError(f"unknown dtype {code}")
    dtype, shape = _DTYPES[code], _SHAPES[len(extents) // 8].unpack(extents)
    return shape, dtype, math.prod(shape) * dtype.itemsize


class Encoder:
    def __init__(self) -> None:
        self._pack = msgpack.Packer(default=self._describe, unicode_errors=_ANY_TEXT).pack
        self._buffers: list[bytes | memoryview] = []
        self._payload = 0

    def encode(self, kind: int, call: int, body: Any) -> tuple[list[bytes | memoryview], int]:
        """A frame's buffers and their total size. They alias the arrays in `body`."""
        buffers = self._buffers = [b""]
        self._payload = 0
        header = self._pack(body)
        self._buffers, size = [], len(header)
        if size > MAX_HEADER_BYTES or self._payload > MAX_ARRAY_BYTES:
            raise JobError(f"a message of {size + self._payload:,} bytes is too large; split it")
        buffers[0] = _PREFIX.pack(kind, size, call) + header
        return buffers, _PREFIX_BYTES + size + self._payload

    def _describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            mention = _mention(value.dtype, value.shape)
            if size := value.nbytes:
                self._buffers.append(np.ascontiguousarray(value).data.cast("B"))
                self._payload += size
            return mention
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"cannot send {type(value)} to another node")


class Decoder:
    """Write into `buffer()`, then tell `advance` how many bytes came."""

    def __init__(self, allocate: Allocate | None = None) -> None:
        self._allocate = allocate or (lambda kind, call, shape, dtype: np.empty(shape, dtype))
        self._inbox = memoryview(bytearray(_BUFFER_BYTES))
        self._start = self._end = 0
        self._prefix, self._array_bytes = (0, 0, 0), 0
        self._frame: Frame | None = None
        """One whose header has come, but not all of its arrays."""
        self._unfilled: deque[memoryview] = deque()
        self._direct = False

    def buffer(self) -> memoryview:
        """Where the next bytes go. Never empty."""
        self._direct = bool(self._unfilled) and len(self._unfilled[0]) >= _BUFFER_BYTES
        return self._unfilled[0] if self._direct else self._inbox[self._end :]

    def advance(self, count: int) -> Iterator[Frame]:
        """The frames that these bytes complete. Take them all before the next `buffer()`."""
        if self._direct:
            self._filled(count)
        else:
            self._end += count
        while self._frame or (self._start < self._end and self._read_header()):
            if self._unfilled and not self._read_arrays():
                break
            assert self._frame
            frame, self._frame = self._frame, None
            yield frame
        if self._start == self._end:
            self._start = self._end = 0
        elif self._start:
            self._move_to(self._inbox)

    def _read_header(self) -> bool:
        start = self._start + _PREFIX_BYTES
        if start > self._end:
            return False
        kind, size, call = self._prefix = _PREFIX.unpack_from(self._inbox, self._start)
        if kind not in KINDS or size > MAX_HEADER_BYTES:
            raise ProtocolError(f"not a frame: kind {kind}, header of {size:,} bytes")
        if start + size > self._end:
            if _PREFIX_BYTES + size > len(self._inbox):
                self._move_to(memoryview(bytearray(_PREFIX_BYTES + size)))
            return False
        self._start, self._array_bytes = start + size, 0
        header = self._inbox[start : self._start]
        try:
            body = msgpack.unpackb(
                header, ext_hook=self._array, strict_map_key=False, unicode_errors=_ANY_TEXT
            )
        except (ValueError, TypeError, OverflowError, IndexError, struct.error) as error:
            raise ProtocolError(f"not a frame: its header is broken ({error!r})") from None
        self._frame = (kind, call, body)
        return True

    def _array(self, code: int, extents: bytes) -> Array:
        shape, dtype, size = _mentioned(code, extents)
        self._array_bytes += size
        if self._array_bytes > MAX_ARRAY_BYTES:
            raise ValueError(f"arrays of {self._array_bytes:,} bytes")
        array = self._allocate(self._prefix[0], self._prefix[2], shape, dtype)
        if size:
            room, start = array.data.cast("B"), self._start
            if start + size > self._end or self._unfilled:
                self._unfilled.append(room)
            else:
                self._start += size
                room[:] = self._inbox[start : self._start]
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
