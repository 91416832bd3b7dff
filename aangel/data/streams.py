"""A file's text from start to end, whatever its compression and encoding."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any

from aangel.base.errors import InputError
from aangel.data.text import MAX_LINE_BYTES, TOO_LONG, Text

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1[\x00-\x1f]",
}
_HEAD_BYTES = 1 << 16
_SAMPLE_LINES, _MOST_SAMPLE_BYTES = 64, 1 << 21
_PACKED_BUFFER_BYTES = 1 << 22


class Stream:
    """One of a text's files. Offsets count its bytes after unpacking, as UTF-8."""

    def __init__(self, text: Text, number: int, encoding: str | None) -> None:
        self._text, self.number, self.name = text, number, text.name(number)
        self.size = text.files[number].size
        """As it is stored."""
        self._encoding = None if encoding == "utf-8" else encoding
        head = text.open(number).read(16) or b""
        self.packing = next(
            (name for name, mark in _SIGNATURES.items() if re.match(mark, head)), None
        )
        self.splits = not self.packing and not self._encoding
        """Whether reading can start anywhere."""

    def allow_for_lone_returns(self) -> None:
        """If the first line ends in one."""
        if re.match(rb"[^\n\r]*\r+[^\n\r]", self.head()):
            self._encoding, self.splits = self._encoding or "utf-8", False

    def head(self) -> bytes:
        with self._failures(), contextlib.ExitStack() as stack:
            return _encoded(self._open(stack).read(_HEAD_BYTES))

    def sample(self) -> bytes:
        """Whole lines from the start, enough of them to show the layout."""
        sample = b""
        for chunk in self.chunks(_HEAD_BYTES):
            sample += chunk
            if sample.count(b"\n") >= _SAMPLE_LINES or len(sample) > _MOST_SAMPLE_BYTES:
                break
        return sample

    def chunks(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Whole lines. One of the chunks ends at `stop`, and the rest are single lines."""
        with self._failures(), contextlib.ExitStack() as stack:
            file = self._open(stack)
            if self.splits:
                file.seek(start)
            else:
                _skip(file, start)
            while chunk := _read_lines(file, size if stop is None else min(size, stop - start)):
                if len(chunk) > MAX_LINE_BYTES:
                    place = self.place(start, chunk.count(b"\n", 0, -1))
                    raise InputError(f"{place}: {TOO_LONG}")
                yield chunk
                start += len(chunk)

    def place(self, offset: int, more_lines: int = 0) -> str:
        """The file and line at `offset`."""
        line = 1 + more_lines
        with self._failures(), contextlib.ExitStack() as stack:
            file = self._open(stack)
            while offset > 0 and (chunk := _encoded(file.read(min(offset, 1 << 22)))):
                line, offset = line + chunk.count(b"\n", 0, offset), offset - len(chunk)
        return f"{self.name}, line {line}"

    def require_utf8(self, lines: bytes, offset: int) -> None:
        if lines.isascii():
            return
        try:
            lines.decode()
        except UnicodeDecodeError as error:
            place = self.place(offset + error.start)
            raise InputError(
                f"{place}: not UTF-8 text; give its --encoding, such as cp1252 or utf-16"
            ) from None

    def _open(self, stack: contextlib.ExitStack) -> Any:
        size = _PACKED_BUFFER_BYTES if self.packing else _HEAD_BYTES
        file: Any = stack.enter_context(io.BufferedReader(self._text.open(self.number), size))
        if self.packing:
            file = stack.enter_context(io.BufferedReader(self._unpacked(file), _HEAD_BYTES))
        if self._encoding:
            file = stack.enter_context(io.TextIOWrapper(file, self._encoding))
        return file

    def _unpacked(self, file: Any) -> Any:
        assert self.packing
        if self.packing == "parquet":
            raise InputError(f"{self.name} is Parquet, but text was expected")
        if self.packing == "xz":
            import lzma

            return lzma.open(file)
        if self.packing == "zip":
            return self._only_member(file)
        import pyarrow as pa

        return pa.CompressedInputStream(file, self.packing.replace("bzip2", "bz2"))

    def _only_member(self, file: Any) -> Any:
        import zipfile

        archive = zipfile.ZipFile(file)
        members = [
            name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)
        ]
        if "xl/workbook.xml" in members:
            raise InputError(f"{self.name} is an Excel workbook; save its sheet as CSV")
        if len(members) != 1:
            raise InputError(
                f"{self.name} holds {len(members)} files; a zip must hold one, so unpack it"
            )
        return archive.open(members[0])

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except InputError, MemoryError:
            raise
        except UnicodeError:
            raise InputError(
                f"{self.name} is not {self._encoding} text; give its --encoding"
            ) from None
        except Exception as error:  # Each way of unpacking has its own exceptions.
            if not self.packing:
                raise
            raise InputError(f"{self.name}: cannot unpack it as {self.packing}: {error}") from None


def _encoded(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _skip(file: Any, count: int) -> None:
    while count > 0 and (line := _encoded(file.readline(MAX_LINE_BYTES))):
        count -= len(line)


def _read_lines(file: Any, size: int) -> bytes:
    return _encoded(file.read(max(0, size - 1)) + file.readline(MAX_LINE_BYTES + 1))
