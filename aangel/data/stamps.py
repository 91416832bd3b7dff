"""Whether two hosts, or two runs, see the same file."""

import functools
import os
import zlib
from pathlib import Path
from typing import IO

from aangel.base import urls

_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14


def _sampled_checksum(path: str, size: int) -> int | None:
    """Of a small file, or of pieces all over a large one. None unless it is there at this size."""
    step, checksum = max(_SAMPLE_BYTES, (size - _SAMPLE_BYTES) // (_SAMPLES - 1)), 0
    try:
        if not Path(path).is_file() or Path(path).stat().st_size != size:
            return None
        with Path(path).open("rb") as file:
            for start in range(0, size, step):
                checksum = zlib.crc32(os.pread(file.fileno(), _SAMPLE_BYTES, start), checksum)
    except OSError:
        return None
    return checksum


def stamp(path: str, size: int) -> list[int] | None:
    """Equal for a file seen from two hosts, or copied with its time. None if it is not there."""
    if urls.is_url(path):
        with urls.failures(path):
            system, inner = urls.filesystem(path)
            return [zlib.crc32(str(system.ukey(inner)).encode()), size]
    checksum = _sampled_checksum(path, size)
    if checksum is None:
        return None
    return [checksum, Path(path).stat().st_mtime_ns if size > _SAMPLES * _SAMPLE_BYTES else 0]


def whole_checksum(file: IO[bytes]) -> int:
    checksum = 0
    while data := file.read(1 << 22):
        checksum = zlib.crc32(data, checksum)
    return checksum


@functools.lru_cache(maxsize=1 << 16)
def file_checksum(path: str, *_stamp: int) -> int:
    with Path(path).open("rb") as file:
        return whole_checksum(file)
