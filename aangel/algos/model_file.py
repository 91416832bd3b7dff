"""The model file: a versioned JSON header and aligned raw arrays. See docs/formats.md."""

import json
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError
from aangel.base.places import PathLike, Place, all_bytes, first_bytes, place_of, shown

FORMAT_VERSION = 1
_MAGIC = b"\x89AANGEL\n"
_PREFIX = struct.Struct("<8sIIQ")  # magic, format version, header's CRC-32, header's size
_ALIGNMENT = 64
_DTYPES = ("<u4", "<u8", "<i4", "<i8", "<f4", "<f8")


def model_target(path: PathLike) -> Place:
    """Where a model may be saved: it replaces nothing but an earlier model or an empty file."""
    target = writable_target(path)
    special = isinstance(target, Path) and target.exists() and not target.is_file()
    if special or not _MAGIC.startswith(_start(target)):
        raise InputError(f"{shown(path)} exists and is not an aangel model; choose another path")
    return target


def write(path: PathLike, description: dict[str, Any], arrays: dict[str, Array]) -> None:
    layout, offset = {}, 0
    for name, array in arrays.items():
        kind = {"dtype": array.dtype.str, "shape": array.shape}
        layout[name] = {**kind, "offset": offset, "checksum": _checksum(array)}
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
    source, path = place_of(path), shown(path)
    try:
        if not _MAGIC.startswith(_start(source)):
            raise InputError(f"{path} is not an aangel model")
        # A copy, because a mapping would change under us if someone copied a new model over it.
        content = all_bytes(source)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None

    def part(start: int, size: int) -> Array:
        if start + size > len(content):
            raise InputError(f"{path} is truncated: it ends after {len(content):,} bytes")
        return content[start : start + size]

    _, version, checksum, size = _PREFIX.unpack(part(0, _PREFIX.size).tobytes())
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}; this aangel reads {FORMAT_VERSION}, so upgrade"
        )
    header = part(_PREFIX.size, size).tobytes()
    if zlib.crc32(header) != checksum:
        raise InputError(f"{path} is damaged: its header fails its checksum")
    description, arrays = json.loads(header), {}
    for name, place in description.pop("arrays").items():
        if place["dtype"] not in _DTYPES:
            raise InputError(f"{path} is damaged: {name} has dtype {place['dtype']}")
        length = math.prod(place["shape"]) * np.dtype(place["dtype"]).itemsize
        raw = part(_PREFIX.size + size + place["offset"], _aligned(length))[:length]
        arrays[name] = raw.view(place["dtype"]).reshape(place["shape"])
        if _checksum(arrays[name]) != place["checksum"]:
            raise InputError(f"{path} is damaged: its {name} fail their checksum")
    return description, arrays


def is_model(place: Place) -> bool:
    """Whether there is a file that starts as a model does, as far as it goes."""
    start = _start(place)
    return bool(start) and _MAGIC.startswith(start)


def _start(place: Place) -> bytes:
    return first_bytes(place, len(_MAGIC)) or b""


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _checksum(array: Array) -> int:
    return int(array.ravel().view(np.uint32).sum(dtype=np.uint32))
