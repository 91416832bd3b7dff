"""Files that appear whole or not at all, on this machine or at a URL."""

import contextlib
import os
import posixpath
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from aangel.base.errors import InputError, JobError
from aangel.base.places import PathLike, Place, first_bytes, place_of, shown
from aangel.base.urls import filesystem, writing_failures


def writable_target(path: PathLike) -> Place:
    """The file that `path` leads to, if we can write one there."""
    target, name = place_of(path), shown(path)
    if isinstance(target, str):
        _rehearse(target)
        return target
    target = target.resolve()
    if target.is_dir():
        raise InputError(f"cannot write {name}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {name}: its folder does not exist")
    if not all(os.access(each, os.W_OK) for each in (target.parent, target) if each.exists()):
        raise InputError(f"cannot write {name}: permission denied")
    return target


def own_target(path: PathLike, mark: bytes, kind: str) -> Place:
    """Like `writable_target`, but a file there must start with `mark`, as far as it goes."""
    target = writable_target(path)
    special = isinstance(target, Path) and target.exists() and not target.is_file()
    if special or not mark.startswith(first_bytes(target, len(mark)) or b""):
        raise InputError(f"{shown(path)} exists and is not an aangel {kind}; choose another path")
    return target


def replacing(target: Place) -> contextlib.AbstractContextManager[BinaryIO]:
    """Write a neighbour of `target`, and put it in its place only if all goes well."""
    return _replacing_file(target) if isinstance(target, Path) else _replacing_url(target)


def _partial_name() -> str:
    return f".aangel-{os.urandom(6).hex()}.partial"


@contextlib.contextmanager
def _replacing_file(target: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(_partial_name())
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise JobError(f"cannot write {target}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _replacing_url(url: str) -> Iterator[BinaryIO]:
    with writing_failures(url, JobError):
        system, path = filesystem(url)
        with _moving_to(system, path) as file:
            yield file


@contextlib.contextmanager
def _moving_to(system: Any, path: str) -> Iterator[BinaryIO]:
    """Some back ends write in place, and the others publish what they have even after an error.

    An object store moves by a copy, which also appears whole.
    """
    partial = _neighbour(path)
    try:
        with system.open(partial, "wb") as file:
            yield file
        if not _moved(system, partial, path):
            _swap(system, partial, path)
    except BaseException:
        with contextlib.suppress(Exception):  # The first failure is the one to report.
            system.rm_file(partial)
        raise


def _moved(system: Any, source: str, target: str) -> bool:
    """HDFS does not move onto a file, and a back end may not say so."""
    try:
        system.mv(source, target)
    except OSError:
        if not system.exists(target):
            raise
        return False
    return not system.exists(source)


def _swap(system: Any, new: str, path: str) -> None:
    if not _moved(system, path, old := _neighbour(path)):
        raise OSError("it cannot be replaced")
    try:
        if not _moved(system, new, path):
            raise OSError("another writer took its place")
    except BaseException:
        system.mv(old, path)
        raise
    system.rm_file(old)


def _neighbour(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), _partial_name())


def _rehearse(url: str) -> None:
    """Only by trying can we learn what a store allows."""
    with writing_failures(url, InputError):
        system, path = filesystem(url)
        if url.endswith("/") or system.isdir(path):
            raise IsADirectoryError("it is a folder")
        if set(posixpath.dirname(path)) & set("*?["):  # fsspec's move would expand it.
            raise ValueError("its folder's name has *, ? or [")
        with _moving_to(system, trial := _neighbour(path)) as file:
            file.write(b"\n")
        system.rm_file(trial)
