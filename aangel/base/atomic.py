"""Files that appear whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from aangel.base.errors import InputError, JobError


def writable_target(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to, if we can write one there."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not all(os.access(each, os.W_OK) for each in (target.parent, target) if each.exists()):
        raise InputError(f"cannot write {path}: permission denied")
    return target


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """Write a neighbour of `target`, and put it in its place only if all goes well."""
    partial = target.with_name(f".aangel-{os.urandom(6).hex()}.partial")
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
