"""The model file: a versioned JSON header and aligned raw arrays. See docs/formats.md."""

import json
import math
import struct
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from aangel.base.arrays import Array
from aangel.base.atomic import own_target, replacing
from aangel.base.errors import InputError
from aangel.base.places import PathLike, Place, all_bytes, first_bytes, place_of, shown
from aangel.data.text import Text

FORMAT_VERSION = 1
_MAGIC = b"\x89AANGEL\n"
_PREFIX = struct.Struct("<8sIIQ")  # magic, format version, header's CRC-32, header's size
_ALIGNMENT = 64
_READ_BYTES = 1 << 24
_DTYPES = ("<u4", "<u8", "<i4", "<i8", "<f4", "<f8")


def model_target(path: PathLike) -> Place:
    """Where a model may be saved: it replaces nothing but an earlier model or an empty file."""
    return own_target(path, _MAGIC, "model")


def write(path: PathLike, description: dict[str, Any], arrays: dict[str, Array]) -> None:
    layout, offset = {}, 0
    for name, array in arrays.items():
        kind = {"dtype": array.dtype.str, "shape": array.shape}
        layout[name] = {**kind, "offset": offset, "checksum": checksum(array)}
        offset += _aligned(array.nbytes)
    header = json.dumps({**description, "arrays": layout}).encode()
    header = header.ljust(_aligned(_PREFIX.size + len(header)) - _PREFIX.size)
    with replacing(model_target(path)) as file:
        file.write(_PREFIX.pack(_MAGIC, FORMAT_VERSION, zlib.crc32(header), len(header)) + header)
        for array in arrays.values():
            # As bytes, because some back ends take the length of a buffer for its size.
            file.write(array.ravel().view(np.uint8).data)
            file.write(bytes(-array.nbytes % _ALIGNMENT))


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Array]]:
    source, name = place_of(path), shown(path)
    try:
        _require_magic(name, _start(source))
        # A copy, because a mapping would change under us if someone copied a new model over it.
        content = all_bytes(source)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    file = ModelFile(name, len(content), lambda start, stop: content[start:stop])
    return file.description, file.arrays()


class ModelFile:
    """Reads only what is asked for, so that nobody need hold the whole."""

    def __init__(self, name: str, size: int, read: Callable[[int, int], Array]) -> None:
        """`read` returns the bytes from a start to a stop."""
        self._name, self.size, self._read = name, size, read
        _require_magic(name, read(0, min(size, len(_MAGIC))).tobytes())
        _, version, crc, length = _PREFIX.unpack(self._part(0, _PREFIX.size).tobytes())
        if version != FORMAT_VERSION:
            raise InputError(
                f"{name} has format version {version}; "
                f"this aangel reads {FORMAT_VERSION}, so upgrade"
            )
        header = self._part(_PREFIX.size, length).tobytes()
        if zlib.crc32(header) != crc:
            raise InputError(f"{name} is damaged: its header fails its checksum")
        self.description: dict[str, Any] = json.loads(header)
        self._places: dict[str, Any] = self.description.pop("arrays")
        self._body = _PREFIX.size + length
        for array, place in self._places.items():
            if place["dtype"] not in _DTYPES:
                raise InputError(f"{name} is damaged: {array} has dtype {place['dtype']}")
            whole = _aligned(math.prod(place["shape"]) * np.dtype(place["dtype"]).itemsize)
            self._require(self._body + place["offset"] + whole)

    @classmethod
    def of_text(cls, text: Text) -> Self:
        def read(start: int, stop: int) -> Array:
            room = np.empty(stop - start, np.uint8)
            for first in range(start, stop, _READ_BYTES):
                last = min(first + _READ_BYTES, stop)
                text.fill([(first, last)], room[first - start : last - start].data)
            return room

        return cls(text.name(0), text.files[0].size, read)

    def shape(self, array: str) -> list[int]:
        return list(self._places[array]["shape"])

    def rows(self, array: str, start: int, stop: int) -> Array:
        """Unchecked. The `checksum`s of all an array's rows add up to what `check` takes."""
        place = self._places[array]
        row_bytes = math.prod(place["shape"][1:]) * np.dtype(place["dtype"]).itemsize
        first = self._body + place["offset"] + start * row_bytes
        raw = self._part(first, (stop - start) * row_bytes)
        rows: Array = raw.view(place["dtype"]).reshape(stop - start, *place["shape"][1:])
        return rows

    def check(self, array: str, total: int) -> None:
        if total % 2**32 != self._places[array]["checksum"]:
            raise InputError(f"{self._name} is damaged: its {array} fail their checksum")

    def arrays(self, *names: str) -> dict[str, Array]:
        """Those named, or else all."""
        found = {name: self.rows(name, 0, self.shape(name)[0]) for name in names or self._places}
        for name, array in found.items():
            self.check(name, checksum(array))
        return found

    def _part(self, start: int, size: int) -> Array:
        self._require(start + size)
        return self._read(start, start + size)

    def _require(self, size: int) -> None:
        if size > self.size:
            raise InputError(f"{self._name} is truncated: it ends after {self.size:,} bytes")


def _require_magic(name: str, start: bytes) -> None:
    if not _MAGIC.startswith(start):
        raise InputError(f"{name} is not an aangel model")


def is_model(place: Place) -> bool:
    """Whether there is a file that starts as a model does, as far as it goes."""
    start = _start(place)
    return bool(start) and _MAGIC.startswith(start)


def _start(place: Place) -> bytes:
    return first_bytes(place, len(_MAGIC)) or b""


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def checksum(array: Array) -> int:
    return int(array.ravel().view(np.uint32).sum(dtype=np.uint32))
