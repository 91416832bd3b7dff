"""The files that paths, globs and URLs name."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from aangel.base import urls
from aangel.base.errors import InputError
from aangel.base.places import place_of, shown

_MAGIC = re.compile(r"[*?[]")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_Found = tuple[str, int, Sequence[str]]
"""A path, its size, and its parts below what the user named."""


class File(NamedTuple):
    path: str
    """Absolute, or a URL."""
    size: int
    partition: dict[str, str]
    """The cells that folders such as `country=NZ` give all its rows."""


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[File]:
    """In a fixed order."""
    files = []
    for pattern in patterns:
        name = str(place_of(pattern)) if urls.is_url(pattern) else os.fspath(pattern)
        found = list(_at_url(name) if urls.is_url(name) else _on_disk(name))
        if not found:
            raise InputError(f"{shown(name)} holds no files")
        files += [File(path, size, _partition(below[:-1])) for path, size, below in found]
    return files


def _partition(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): "" if cell == _NULL_PARTITION else unquote(cell) for name, cell in pairs}


def _is_metadata(name: str, pattern: str) -> bool:
    """.DS_Store, _SUCCESS, and the like."""
    if name == "_delta_log":
        raise InputError(
            f"{shown(pattern)} is a Delta table, whose files include deleted rows; "
            "write it out as plain Parquet"
        )
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _unnamed(path: str, pattern: str) -> Sequence[str] | None:
    """The parts of a path from the pattern's first wildcard on; None if it is to be skipped."""
    named = PurePosixPath(pattern).parts
    fixed = next((at for at, part in enumerate(named) if _MAGIC.search(part)), len(named))
    below = PurePosixPath(path).parts[fixed:]
    is_skipped = any(_is_metadata(part, pattern) for part in below if part not in named)
    return None if is_skipped else below


def _on_disk(pattern: str) -> Iterator[_Found]:
    expanded = os.path.expanduser(pattern)  # noqa: PTH111
    if os.path.lexists(expanded):
        yield from _walk(Path(expanded), ())
        return
    matches = sorted(glob.glob(expanded, recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{pattern}: no such file or folder")
    wanted = (
        (match, below) for match in matches if (below := _unnamed(match, expanded)) is not None
    )
    found = (each for match, below in wanted for each in _walk(Path(match), below))
    yield from {each[0]: each for each in found}.values()


def _walk(path: Path, below: Sequence[str]) -> Iterator[_Found]:
    try:
        status = path.stat()
        children = sorted(path.iterdir()) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if children is None and not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is a pipe or device; aangel reads input in parts, from files")
    if children is None:
        yield str(path.absolute()), status.st_size, below
    for child in children or ():
        if not _is_metadata(child.name, str(path)):
            yield from _walk(child, (*below, child.name))


def _at_url(url: str) -> Iterator[_Found]:
    with urls.failures(url):
        system, root = urls.filesystem(url)
        root = root.rstrip("/")
        if not _MAGIC.search(urls.without_secrets(root)):
            matches = {root: system.info(root)}
        elif not (matches := system.glob(root, detail=True)):
            raise FileNotFoundError
        listed: dict[str, Any] = {}
        for path, info in matches.items():
            listed |= (
                system.find(path, detail=True) if info["type"] == "directory" else {path: info}
            )
    # Listings have bare paths, so the rest of the URL, such as its host, is put back around them.
    before, _, after = url.rpartition(root)
    for path in sorted(listed, key=PurePosixPath):
        if (below := _unnamed(path, root)) is not None and not path.endswith("/"):
            if listed[path]["size"] is None:
                raise InputError(f"{shown(url)}: its server does not give its size; download it")
            whole = url if path == root else before + path + after.lstrip("/")
            yield whole, listed[path]["size"], below


def is_reachable(file: File) -> bool:
    """Whether this process can read a file that another found at a URL."""
    try:
        return [each.size for each in find_files([file.path])] == [file.size]
    except InputError:
        return False
