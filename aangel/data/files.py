"""Input files, read as one long text of whole lines."""

import bisect
import functools
import glob
import itertools
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from aangel.base.arrays import Bytes, Scratch
from aangel.base.errors import InputError

MAX_LINE_BYTES = 1 << 28
PADDING = 64
"""Newlines after any text that we hand out, so that kernels may read in words past its end."""
_NEWLINE = 10
_SAMPLES, _SAMPLE_BYTES = 64, 1 << 14


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[tuple[str, int]]:
    """The path and size of each file that the files, folders and globs name, in a fixed order."""
    found = []
    for pattern in patterns:
        expanded = os.path.expanduser(pattern)  # noqa: PTH111
        if os.path.lexists(expanded):
            paths = list(_walk(Path(expanded)))
        else:
            matches = sorted(glob.glob(expanded, recursive=True))  # noqa: PTH207
            if not matches:
                raise InputError(f"{pattern}: no such file or folder")
            named = Path(expanded).parts
            wanted = (
                path
                for path in map(Path, matches)
                if not any(_is_metadata(Path(part)) for part in path.parts if part not in named)
            )
            paths = list(dict.fromkeys(file for path in wanted for file in _walk(path)))
        if not paths:
            raise InputError(f"{pattern} holds no files")
        found += [(str(path.absolute()), _size(path)) for path in paths]
    return found


def _is_metadata(path: Path) -> bool:
    return path.name.startswith((".", "_"))  # .DS_Store, _SUCCESS, and the like


def _walk(path: Path) -> Iterator[Path]:
    try:
        children = sorted(path.iterdir()) if path.is_dir() else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if children is None:
        yield path
    for child in children or ():
        if not _is_metadata(child):
            yield from _walk(child)


def _size(path: Path) -> int:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is a pipe or device; aangel reads input in parts, from files")
    return status.st_size


def sampled_checksum(path: str, size: int) -> int | None:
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
    checksum = sampled_checksum(path, size)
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


class Text:
    """Files end to end, each followed by a newline. Offsets count through all of them."""

    def __init__(self, files: Sequence[Sequence[Any]]) -> None:
        self.paths = [str(path) for path, _ in files]
        self._starts = [0, *itertools.accumulate(size + 1 for _, size in files)]
        self.size = self._starts[-1]

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return _shown(self.paths[0]) + (f" and {others} more" if others else "")

    def read(self, spans: Sequence[Sequence[int]], scratch: Scratch) -> Bytes:
        """The (start, stop) spans one after another, and then `PADDING`."""
        text = scratch("text", sum(stop - start for start, stop in spans) + PADDING, np.uint8)
        room, opened, descriptor = text.data, -1, -1
        try:
            for start, stop in spans:
                while start < stop:
                    file = self._file_at(start)
                    if file != opened:
                        descriptor, opened = _reopen(descriptor, self.paths[file]), file
                    wanted = min(stop, self._starts[file + 1] - 1) - start
                    if not wanted:
                        room[0], count = _NEWLINE, 1
                    else:
                        count = os.preadv(descriptor, [room[:wanted]], start - self._starts[file])
                    if not count:
                        raise InputError(f"{_shown(self.paths[file])} shrank while it was read")
                    room, start = room[count:], start + count
        except OSError as error:
            raise InputError(f"{_shown(self.paths[file])}: {error.strerror}") from None
        finally:
            if descriptor >= 0:
                os.close(descriptor)
        text[-PADDING:] = _NEWLINE
        return text

    def line_start(self, offset: int) -> int:
        """The first start of a line at or after `offset`."""
        if offset <= 0 or offset >= self.size:
            return min(offset, self.size)
        scratch, position, step = Scratch(), offset - 1, 1 << 12
        while position - offset < MAX_LINE_BYTES:
            stop = min(position + step, self.size)
            found = self.read([(position, stop)], scratch).tobytes().find(b"\n")
            if position + found < stop:
                return position + found + 1
            position, step = stop, min(4 * step, 1 << 22)
        raise InputError(f"{self.describe(offset)}: longer than {MAX_LINE_BYTES >> 20} MB")

    def spans(self, start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
        """The lines that start from `start` to `stop`, in spans of about `step` bytes."""
        start = self.line_start(start)
        while start < stop:
            end = self.line_start(min(start + step, stop))
            yield start, end
            start = end

    def describe(self, offset: int) -> str:
        """The file and line at `offset`."""
        file, scratch, line = self._file_at(offset), Scratch(), 1
        for start in range(self._starts[file], offset, 1 << 22):
            text = self.read([(start, min(start + (1 << 22), offset))], scratch)
            line += int(np.count_nonzero(text[:-PADDING] == _NEWLINE))
        return f"{_shown(self.paths[file])}, line {line}"

    def _file_at(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset) - 1


def _reopen(descriptor: int, path: str) -> int:
    fresh = os.open(path, os.O_RDONLY)
    if descriptor >= 0:
        os.close(descriptor)
    return fresh


def _shown(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}{os.sep}")
