"""Input files, read as one long text of whole lines."""

import bisect
import contextlib
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aangel.base import urls
from aangel.base.arrays import Bytes, Scratch
from aangel.base.errors import InputError
from aangel.base.places import shown
from aangel.base.read_ahead import read_ahead
from aangel.data.files import File

MAX_LINE_BYTES = 1 << 28
TOO_LONG = f"longer than {MAX_LINE_BYTES >> 20} MB"
PADDING = 64
"""Newlines after any text that we hand out, so that kernels may read in words past its end."""
_NEWLINE = 10
_EXCERPT_LENGTH = 60


def excerpt(token: str) -> str:
    """For an error: its start, with whatever does not print escaped."""
    return repr(token if len(token) <= _EXCERPT_LENGTH else token[:_EXCERPT_LENGTH] + "...")[1:-1]


class Text:
    """Files end to end, each followed by a newline. Offsets count through all of them."""

    def __init__(self, files: Sequence[Sequence[Any]]) -> None:
        self.files = [File(*file) for file in files]
        self.starts = [0, *itertools.accumulate(file.size + 1 for file in self.files)]
        self.size = self.starts[-1]
        self._whole: tuple[File | None, bytes] = (None, b"")

    def __str__(self) -> str:
        others = len(self.files) - 1
        return self.name(0) + (f" and {others} more" if others else "")

    def name(self, number: int) -> str:
        return shown(self.files[number].path).removeprefix(f"{Path.cwd()}{os.sep}")

    def read(self, spans: Sequence[Sequence[int]], scratch: Scratch) -> Bytes:
        """The (start, stop) spans one after another, and then `PADDING`."""
        text = scratch("text", sum(stop - start for start, stop in spans) + PADDING, np.uint8)
        self.fill(spans, text.data[:-PADDING])
        text[-PADDING:] = _NEWLINE
        return text

    def fill(self, spans: Sequence[Sequence[int]], room: memoryview) -> None:
        opened, descriptor = -1, -1
        try:
            for start, stop in spans:
                while start < stop:
                    number = self.file_at(start)
                    file, offset = self.files[number], start - self.starts[number]
                    if not (wanted := min(stop - start, file.size - offset)):
                        room[0], count = _NEWLINE, 1
                    elif number != opened and urls.is_url(file.path):
                        count = self._download(file, offset, room[:wanted])
                    else:
                        if number != opened:
                            descriptor, opened = _reopen(descriptor, file.path), number
                        count = os.preadv(descriptor, [room[:wanted]], offset)
                    if not count:
                        raise InputError(f"{self.name(number)} shrank while it was read")
                    room, start = room[count:], start + count
        except OSError as error:
            raise InputError(f"{self.name(number)}: {error.strerror}") from None
        finally:
            if descriptor >= 0:
                os.close(descriptor)

    def read_ahead(self, spans: Sequence[Sequence[int]]) -> None:
        """For files on this machine. Any fault is left for the reading to name."""
        for number, own in itertools.groupby(spans, lambda span: self.file_at(span[0])):
            with contextlib.suppress(OSError), Path(self.files[number].path).open("rb", 0) as file:
                for start, stop in own:
                    read_ahead(file.fileno(), start - self.starts[number], stop - start)

    def open(self, number: int) -> io.RawIOBase:
        """One file, without a buffer."""
        return _OneFile(self, self.starts[number], self.files[number].size)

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
        raise InputError(f"{self.describe(offset)}: {TOO_LONG}")

    def spans(self, start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
        """The lines that start from `start` to `stop`, in spans of about `step` bytes."""
        start = self.line_start(start)
        while start < stop:
            end = self.line_start(min(start + step, stop))
            yield start, end
            start = end

    def describe(self, offset: int) -> str:
        """The file and line at `offset`."""
        file, scratch, line = self.file_at(offset), Scratch(), 1
        for start in range(self.starts[file], offset, 1 << 22):
            text = self.read([(start, min(start + (1 << 22), offset))], scratch)
            line += int(np.count_nonzero(text[:-PADDING] == _NEWLINE))
        return f"{self.name(file)}, line {line}"

    def file_at(self, offset: int) -> int:
        return bisect.bisect_right(self.starts, offset) - 1

    def _download(self, file: File, offset: int, room: memoryview) -> int:
        data = self._range_at_url(file, offset, offset + len(room))
        room[: len(data)] = data
        return len(data)

    def _range_at_url(self, file: File, start: int, stop: int) -> bytes:
        cached, whole = self._whole
        if cached is not file:
            with urls.failures(file.path):
                system, path = urls.filesystem(file.path)
                try:
                    return bytes(system.cat_file(path, start=start, end=stop))
                except ValueError:  # A plain web server ignores ranges.
                    whole = system.cat_file(path)
            self._whole = (file, whole)
        return whole[start:stop]


class _OneFile(io.RawIOBase):
    def __init__(self, text: Text, start: int, size: int) -> None:
        self._text, self._start, self._size, self._at = text, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer).cast("B")[: max(0, self._size - self._at)]
        start = self._start + self._at
        self._text.fill([(start, start + len(room))], room)
        self._at += len(room)
        return len(room)


def _reopen(descriptor: int, path: str) -> int:
    fresh = os.open(path, os.O_RDONLY)
    if descriptor >= 0:
        os.close(descriptor)
    return fresh
