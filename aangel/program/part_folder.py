"""A folder of CSV parts, which replace an earlier job's only once all are written.

Parts gather in a hidden folder. A lane that finds the job's mark there reaches the same place as
the client, and writes directly; the others send their bytes to the client.
"""

import contextlib
import posixpath
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import AangelError, InputError, JobError
from aangel.base.places import first_bytes, place_of, shown
from aangel.base.urls import filesystem, is_url, writing_failures

_SUCCESS, _MARK, _MOVING = "_SUCCESS", "mark", ".aangel-moving"
_OURS = b"predictions by aangel\n"
_PART = re.compile(r"part-\d+\.csv")


class PartFolder:
    def __init__(self, folder: str, token: str) -> None:
        """`folder` is an absolute path or a URL."""
        self.folder, self.token = folder.rstrip("/") or "/", token
        self._hidden = f".aangel-{token}.parts"
        self._open: dict[str, tuple[contextlib.ExitStack, BinaryIO]] = {}
        self._lock = threading.Lock()
        self._is_new = self._has_ended = self._is_moving = False

    def earlier_parts(self) -> list[str]:
        """Refuses a folder that has anything but an earlier job's predictions."""
        if is_url(self.folder) and set(posixpath.basename(self.folder)) & set("*?["):
            raise InputError(f"cannot write {shown(self.folder)}: its name has *, ? or [")
        with self._opened(InputError) as (system, root):
            if not system.exists(root):
                writable_target(self.folder)
                return []
            if not system.isdir(root):
                raise InputError(f"{shown(self.folder)} is a file; a cluster writes a folder")
            found = _visible(system, root)
        is_ours = _OURS in (self._start_of(_SUCCESS), self._start_of(_MOVING))
        if found and not (is_ours and all(map(_PART.fullmatch, found - {_SUCCESS}))):
            raise InputError(
                f"{shown(self.folder)} holds more than aangel's predictions; choose another folder"
            )
        return sorted(found - {_SUCCESS})

    def would_hold(self, path: str) -> bool:
        place = place_of(path)
        whole = place.resolve() if isinstance(place, Path) else place
        return str(whole).startswith(f"{self.folder}/")

    def begin(self) -> None:
        with self._opened(InputError) as (system, root):
            self._is_new = not system.exists(root)
            if self._is_new:
                system.mkdir(root, create_parents=False)
            system.mkdir(f"{root}/{self._hidden}", create_parents=False)
            system.pipe_file(f"{root}/{self._hidden}/{_MARK}", _OURS)

    def is_reachable(self) -> bool:
        try:
            return self._start_of(f"{self._hidden}/{_MARK}") == _OURS
        except AangelError, OSError:
            return False

    def write(self, writer: str, number: int, data: Any, is_last: bool) -> None:
        """Each try at a part has its own `writer`, and its last write puts the part in place."""
        with self._lock:
            if self._has_ended:
                raise JobError("the job was stopped")
            if writer not in self._open:
                stack, path = contextlib.ExitStack(), f"{self.folder}/{self._hidden}/{int(number)}"
                self._open[writer] = (stack, stack.enter_context(replacing(place_of(path))))
            stack, file = self._open.pop(writer) if is_last else self._open[writer]
        with (
            writing_failures(self.folder, JobError),
            stack if is_last else contextlib.nullcontext(),
        ):
            file.write(memoryview(data))

    def abandon_writes(self) -> None:
        with self._lock:
            unfinished, self._open, self._has_ended = self._open, {}, True
        for stack, _ in unfinished.values():
            with contextlib.suppress(AangelError, OSError), stack:
                raise JobError("the part is unfinished")

    def commit(self, numbers: Sequence[int]) -> list[str]:
        """Publish these parts, in this order. Returns their paths."""
        digits = max(5, len(str(len(numbers))))
        names = [f"part-{place:0{digits}}.csv" for place in range(len(numbers))]
        try:
            self._move(numbers, names)
        except JobError as error:
            hidden = shown(f"{self.folder}/{self._hidden}")
            kept = f"; the parts that were not moved into place are in {hidden}"
            raise JobError(f"{error}{kept * self._is_moving}") from None
        return [f"{self.folder}/{name}" for name in names]

    def _move(self, numbers: Sequence[int], names: list[str]) -> None:
        with self._opened(JobError) as (system, root):
            earlier = filter(_PART.fullmatch, _visible(system, root))
            # Should this be cut short, the folder is still known as ours, and as incomplete.
            system.pipe_file(f"{root}/{_MOVING}", _OURS)
            self._is_moving = True
            for name in (_SUCCESS, *earlier):
                with contextlib.suppress(FileNotFoundError):
                    system.rm_file(f"{root}/{name}")
            for number, name in zip(numbers, names, strict=True):
                system.mv(f"{root}/{self._hidden}/{number}", f"{root}/{name}")
            system.pipe_file(f"{root}/{_SUCCESS}", _OURS)
            system.rm_file(f"{root}/{_MOVING}")
            self._is_moving = False

    def clean_up(self) -> None:
        self.abandon_writes()
        if self._is_moving:
            return
        with contextlib.suppress(AangelError), self._opened(JobError) as (system, root):
            system.rm(f"{root}/{self._hidden}", recursive=True)
            if self._is_new and not system.ls(root):
                system.rmdir(root)

    def _start_of(self, name: str) -> bytes | None:
        return first_bytes(place_of(f"{self.folder}/{name}"), len(_OURS))

    @contextlib.contextmanager
    def _opened(self, fault: type[AangelError]) -> Iterator[tuple[Any, str]]:
        with writing_failures(self.folder, fault):
            yield filesystem(self.folder)


def _visible(system: Any, folder: str) -> set[str]:
    names = map(posixpath.basename, system.ls(folder, detail=False))
    return {name for name in names if name and not name.startswith(".")}
