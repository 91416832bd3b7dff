"""Where the files of checkpoints are kept. A store's methods block."""

import contextlib
import fcntl
import functools
import os
import posixpath
import secrets
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from aangel.base.errors import InputError, JobError
from aangel.base.places import place_of, shown
from aangel.base.threads import WAITING, Compute
from aangel.base.urls import failures, filesystem, writing_failures

Write = Callable[[bytes], object]
_CLAIM = "_aangel.claim"


class Store(ABC):
    where: str

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def writing(self, name: str) -> AbstractContextManager[Write]:
        """A new file, which is durable when the block ends."""

    @abstractmethod
    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def claim(self) -> None:  # noqa: B027
        """Where there are no locks: say that the files are now this job's."""

    def is_ours(self) -> bool:
        return True

    def threads(self, compute: Compute) -> Compute:
        """Where its methods should run."""
        return compute


def store_at(path: str | None) -> Store:
    if not path:
        return Nameless()
    place = place_of(path)
    return Folder(place) if isinstance(place, Path) else Remote(place, secrets.token_hex(16))


class Nameless(Store):
    """Files that have no name on the disk, and so cannot be left behind."""

    where = "temporary files"

    def __init__(self) -> None:
        self._files: dict[str, IO[bytes]] = {}

    def names(self) -> list[str]:
        return list(self._files)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Write]:
        file = self._files[name] = tempfile.TemporaryFile()  # noqa: SIM115
        yield file.write
        file.flush()

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        self._files[name].seek(0)
        return contextlib.nullcontext(self._files[name])

    def remove(self, name: str) -> None:
        # It may hold bytes that a full disk refused.
        with contextlib.suppress(OSError, KeyError):
            self._files.pop(name).close()

    def close(self) -> None:
        for name in self.names():
            self.remove(name)


class Folder(Store):
    """On this machine, and locked until it is closed."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.where = folder, str(folder)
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

    def names(self) -> list[str]:
        return [path.name for path in self._folder.iterdir()]

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Write]:
        path = self._folder / name
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file.write
            file.flush()
            os.fsync(file.fileno())
        os.fsync(self._lock)

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return (self._folder / name).open("rb")

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def close(self) -> None:
        if self._made:
            with contextlib.suppress(OSError):  # It has checkpoints, or others' files.
                self._folder.rmdir()
        os.close(self._lock)


class Remote(Store):
    """Under a URL. It belongs to the job whose `token` was last written there.

    A server that finds the token also knows that the URL leads it to the same place as the client.
    Failures are never OSErrors, so a store that is down is not taken for a damaged file.
    """

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token, self.where = url, token, shown(url)
        self._claimed = False
        if "::" in url.partition("://")[0]:
            raise InputError(f"checkpoints need a URL with no cache or archive; got {self.where}")

    @functools.cached_property
    def _opened(self) -> tuple[Any, str]:
        """On first use, as it may connect, which must not happen on the loop."""
        return filesystem(self.url)

    @property
    def _system(self) -> Any:
        return self._opened[0]

    @property
    def _folder(self) -> str:
        return self._opened[1]

    def claim(self) -> None:
        with writing_failures(self.url, InputError):
            # At the top level this would make a bucket out of a mistyped name.
            if "/" in self._folder.strip("/") and not self._system.exists(self._folder):
                self._system.mkdir(self._folder, create_parents=False)
            with self._system.open(self._path(_CLAIM), "wb") as file:
                file.write(self.token.encode())
        self._claimed = True

    def is_ours(self) -> bool:
        with failures(self.url, JobError), contextlib.suppress(FileNotFoundError):
            self._system.invalidate_cache()
            return bool(self._system.cat_file(self._path(_CLAIM)) == self.token.encode())
        return False

    def threads(self, compute: Compute) -> Compute:
        return WAITING

    def names(self) -> list[str]:
        with failures(self.url, JobError), contextlib.suppress(FileNotFoundError):
            self._system.invalidate_cache()
            return list(map(posixpath.basename, self._system.ls(self._folder, detail=False)))
        return []

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Write]:
        def write(data: bytes) -> None:
            with writing_failures(self.url, JobError):
                file.write(data)

        with (
            writing_failures(self.url, JobError),
            self._system.open(self._path(name), "wb") as file,
        ):
            yield write

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        with failures(self.url, JobError), self._system.open(self._path(name)) as file:
            yield file

    def remove(self, name: str) -> None:
        with failures(self.url, JobError), contextlib.suppress(FileNotFoundError):
            self._system.rm_file(self._path(name))

    def close(self) -> None:
        with contextlib.suppress(JobError):  # A claim that stays behind holds nobody up.
            if self._claimed and self.is_ours():
                self.remove(_CLAIM)

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)
