"""Reading a file that may be on this machine or at a URL."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from aangel.base.arrays import Bytes
from aangel.base.urls import failures, filesystem, is_url, without_secrets

PathLike = str | os.PathLike[str]
Place = Path | str
"""A path on this machine, or the URL of something that is not."""

_SMALL_BLOCK_BYTES = 1 << 16


def place_of(path: PathLike) -> Place:
    """A file:// URL is a path, so that it gets the same locks, links and permissions."""
    if not is_url(path):
        return Path(path).expanduser()
    if str(path).startswith(("file://", "local://")):
        return Path(filesystem(str(path))[1])
    return str(path)


def shown(path: PathLike) -> str:
    """For messages."""
    return without_secrets(str(path)) if is_url(path) else os.fspath(path)


def first_bytes(place: Place, count: int) -> bytes | None:
    """None if there is no such file."""
    if isinstance(place, Path):
        if not place.exists():
            return None
        with place.open("rb") as file:
            return file.read(count)
    with failures(place):
        system, path = filesystem(place)
        try:
            with system.open(path, block_size=_SMALL_BLOCK_BYTES) as file:
                return bytes(file.read(count))
        except FileNotFoundError:
            return None


def all_bytes(place: Place) -> Bytes:
    if isinstance(place, Path):
        return np.fromfile(place, np.uint8)
    with failures(place):
        system, path = filesystem(place)
        return np.frombuffer(system.cat_file(path), np.uint8).copy()


def same_file(one: Place, other: Place) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return _identity(one) == _identity(other)
    return isinstance(one, Path) and isinstance(other, Path) and one.samefile(other)


def _identity(url: str) -> tuple[type, str | None, str]:
    stored = url.rpartition("::")[2]  # Under any caches.
    with failures(url):
        system, path = filesystem(stored)
        return type(system), urlsplit(stored).hostname, path
