"""Checkpoints as files: immutable shards, then a manifest. See docs/formats.md."""

import contextlib
import fcntl
import json
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, Any

import msgpack
import numpy as np

from aangel.base.errors import InputError
from aangel.data.files import whole_checksum

FORMAT_VERSION = 1
_MANIFEST = "manifest"
_NAME = re.compile(r"_aangel-(\d+)\.(manifest|lanes|server-\d+)")
_ARRAY, _ANY_TEXT = 1, "surrogateescape"
_KEPT = 2


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))


def _unpack_array(_: int, packed: bytes) -> Any:
    dtype, shape, data = msgpack.unpackb(packed)
    return np.frombuffer(data, dtype).reshape(shape)


def _file_name(serial: int, part: str) -> str:
    return f"_aangel-{serial}.{part}"


class Shard:
    """One file of entries that is being written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.checksum = file, 0

    def write(self, entry: Any) -> None:
        data = msgpack.packb(entry, default=_pack_array, unicode_errors=_ANY_TEXT)
        self.checksum = zlib.crc32(data, self.checksum)
        self._file.write(data)


class Checkpoints:
    """In a folder, or without one in files that have no name and so cannot be left behind.

    Its methods block, and are for one thread at a time.
    """

    def __init__(self, folder: str | None, fingerprint: dict[str, str]) -> None:
        if folder and "://" in folder:
            raise InputError(f"checkpoints need a folder on this machine, not a URL; got {folder}")
        self._folder = Path(folder).expanduser() if folder else None
        self._fingerprint = fingerprint
        self._nameless: dict[tuple[int, str], IO[bytes]] = {}
        self._lock, self._made = -1, False
        self._whole: list[int] = []
        if self._folder:
            self._claim(self._folder)

    def new_serial(self) -> int:
        return 1 + max((serial for serial, _ in self._files()), default=0)

    @contextlib.contextmanager
    def writing(self, serial: int, part: str) -> Iterator[Shard]:
        if not self._folder:
            nameless = self._nameless[serial, part] = tempfile.TemporaryFile()  # noqa: SIM115
            yield Shard(nameless)
            nameless.flush()
            return
        path = self._folder / _file_name(serial, part)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield Shard(file)
            file.flush()
            os.fsync(file.fileno())

    def commit(self, serial: int, checksums: dict[str, int], facts: dict[str, Any]) -> None:
        """Make it count, and remove all but it and the one before."""
        manifest = {"format": FORMAT_VERSION, "fingerprint": self._fingerprint, "shards": checksums}
        text = json.dumps(manifest | facts)
        with self.writing(serial, _MANIFEST) as shard:
            shard.write([text, zlib.crc32(text.encode())])
        if self._folder:
            os.fsync(self._lock)
        self._whole = [*self._whole, serial][-_KEPT:]
        self.remove(lambda other: other not in self._whole)

    def latest(self, warn: Callable[[str], None]) -> tuple[int, dict[str, Any]] | None:
        """The newest that is whole, and its manifest."""
        for serial in sorted(
            (each for each, part in self._files() if part == _MANIFEST), reverse=True
        ):
            if manifest := self._verified(serial):
                self._whole = [*(each for each in self._whole if each < serial), serial]
                return serial, manifest
            warn(f"checkpoint {serial} is damaged, so the job goes on from an earlier point")
        return None

    def entries(self, serial: int, part: str) -> Generator[Any, None, None]:
        with self._reading(serial, part) as file:
            settings = {"strict_map_key": False, "max_buffer_size": 0, "unicode_errors": _ANY_TEXT}
            yield from msgpack.Unpacker(file, read_size=1 << 22, ext_hook=_unpack_array, **settings)

    def remove(self, which: Callable[[int], bool] = lambda _: True) -> None:
        """Manifests go first, so that none is ever without its shards."""
        for serial, part in sorted(self._files(), key=lambda file: file[1] != _MANIFEST):
            if which(serial) and self._folder:
                (self._folder / _file_name(serial, part)).unlink(missing_ok=True)
            elif which(serial):
                with contextlib.suppress(OSError):  # It may hold bytes that a full disk refused.
                    self._nameless.pop((serial, part)).close()

    def close(self) -> None:
        if not self._folder:
            self.remove()
            return
        if self._made:
            with contextlib.suppress(OSError):  # It has checkpoints, or others' files.
                self._folder.rmdir()
        os.close(self._lock)

    def _claim(self, folder: Path) -> None:
        try:
            self._made = not folder.exists()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            self._lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise InputError(f"another job is using the checkpoints in {folder}") from None
        except OSError as error:
            raise InputError(f"cannot keep checkpoints in {folder}: {error.strerror}") from None

    def _files(self) -> list[tuple[int, str]]:
        if not self._folder:
            return list(self._nameless)
        matches = (_NAME.fullmatch(path.name) for path in self._folder.iterdir())
        return [(int(match[1]), match[2]) for match in matches if match]

    def _reading(self, serial: int, part: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._folder:
            return (self._folder / _file_name(serial, part)).open("rb")
        self._nameless[serial, part].seek(0)
        return contextlib.nullcontext(self._nameless[serial, part])

    def _verified(self, serial: int) -> dict[str, Any] | None:
        try:
            ((text, checksum),) = self.entries(serial, _MANIFEST)
            manifest: dict[str, Any] = json.loads(text)
            if zlib.crc32(text.encode()) != checksum:
                return None
        except (ValueError, TypeError, OSError):
            return None
        self._refuse_foreign(manifest)
        try:
            sound = all(
                self._checksum(serial, part) == each for part, each in manifest["shards"].items()
            )
        except OSError:
            return None
        return manifest if sound else None

    def _checksum(self, serial: int, part: str) -> int:
        with self._reading(serial, part) as file:
            return whole_checksum(file)

    def _refuse_foreign(self, manifest: dict[str, Any]) -> None:
        where = f"the checkpoint in {self._folder}"
        if manifest["format"] != FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {manifest['format']}; "
                f"this aangel reads {FORMAT_VERSION}, so upgrade"
            )
        for what, mark in self._fingerprint.items():
            if manifest["fingerprint"].get(what, mark) != mark:
                raise InputError(f"{where} is from other {what}; --fresh (fresh=True) starts over")
