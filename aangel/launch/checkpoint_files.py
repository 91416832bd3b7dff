"""A job's checkpoints: which are whole, and which are kept. See docs/formats.md."""

import contextlib
import io
import json
import secrets
import zlib
from collections.abc import Callable, Generator
from typing import Any

from aangel.base.errors import InputError, JobError
from aangel.base.threads import Compute
from aangel.node.checkpoint_stores import Nameless, Store
from aangel.node.shards import MANIFEST, Label, checksum_of, listed, packed, unpacked

FORMAT_VERSION = 1
_KEPT = 2

Start = tuple[Label, dict[str, Any]]
"""A checkpoint that is whole, and its manifest."""


class Checkpoints:
    """Its methods block, and are for one thread at a time."""

    def __init__(self, store: Store, fingerprint: dict[str, str]) -> None:
        self.store, self._fingerprint = store, fingerprint
        self._whole: list[Label] = []
        self._warnings: list[str] = []

    async def run[R](self, compute: Compute, method: Callable[..., R], *arguments: Any) -> R:
        """How a loop calls the others."""
        return await self.store.threads(compute).to_the_end(method, *arguments)

    def claim(self, fresh: bool) -> None:
        """A job that is refused takes nothing from one that is running."""
        try:
            for label in () if fresh else self._committed():
                if manifest := self._manifest(label):
                    self._refuse_foreign(manifest)
            self.store.claim()
            self._remove(lambda _: fresh)
        except JobError as error:
            raise InputError(f"cannot keep checkpoints in {error}") from None

    def take_warnings(self) -> list[str]:
        """Those since the last call. They wait here because only the loop may tell the user."""
        warnings, self._warnings = self._warnings, []
        return warnings

    def new_label(self) -> Label:
        self._yield_to_newcomer()
        newest = max((label.serial for label, _ in listed(self.store)), default=0)
        return Label(newest + 1, secrets.token_hex(6))

    def commit(self, label: Label, checksums: dict[str, int], facts: dict[str, Any]) -> None:
        """Make it count, and remove all but it and the one before."""
        if not self.store.is_ours():
            raise JobError(f"another job has taken over {self.store.where}")
        if absent := self._absent(label, checksums):
            raise JobError(f"{label.file(absent[0])} is missing from {self.store.where}")
        manifest = {"format": FORMAT_VERSION, "fingerprint": self._fingerprint, "shards": checksums}
        text = json.dumps(manifest | facts)
        with self.store.writing(label.file(MANIFEST)) as write:
            write(packed([text, zlib.crc32(text.encode())]))
        self._whole = [*self._whole, label][-_KEPT:]
        self._tidy(lambda other: other not in self._whole)

    def abandon(self, label: Label) -> None:
        """Unless it counts. What cannot be removed now goes with the next commit."""
        if label not in self._whole:
            with contextlib.suppress(OSError, JobError):
                self._remove(lambda other: other == label)

    def latest(self) -> Start | None:
        """The newest that is whole."""
        self._yield_to_newcomer()
        for label in self._committed():
            if manifest := self._verified(label):
                self._whole = [*(each for each in self._whole if each < label), label]
                return label, manifest
            self._warnings.append(
                f"checkpoint {label.serial} is damaged, so the job goes on from an earlier point"
            )
        return None

    def entries(self, label: Label, part: str) -> Generator[Any]:
        with self.store.reading(label.file(part)) as file:
            yield from unpacked(file)

    def retire(self) -> None:
        self._tidy(lambda _: True)

    def start_over(self, fingerprint: dict[str, str]) -> None:
        """For a job whose data is no longer what its checkpoints were made from."""
        self._remove(lambda _: True)
        self._fingerprint, self._whole = fingerprint, []

    def _yield_to_newcomer(self) -> None:
        if not self.store.is_ours():
            self._warnings.append(
                f"another job has taken over {self.store.where}; this one goes on with "
                "checkpoints in temporary files, from which a rerun cannot resume"
            )
            self.store, self._whole = Nameless(), []

    def _tidy(self, which: Callable[[Label], bool]) -> None:
        """A result or a new checkpoint is not given up for the sake of old files."""
        try:
            if self.store.is_ours():
                self._remove(which)
        except (OSError, JobError) as error:
            self._warnings.append(f"old checkpoints could not be removed: {error}")

    def _remove(self, which: Callable[[Label], bool]) -> None:
        """Manifests go first, so that none is ever without its shards."""
        for label, part in sorted(listed(self.store), key=lambda file: file[1] != MANIFEST):
            if which(label):
                self.store.remove(label.file(part))

    def _committed(self) -> list[Label]:
        """Newest first."""
        return sorted((each for each, part in listed(self.store) if part == MANIFEST), reverse=True)

    def _absent(self, label: Label, checksums: dict[str, int]) -> list[str]:
        present = listed(self.store)
        return [part for part in checksums if (label, part) not in present]

    def _manifest(self, label: Label) -> dict[str, Any] | None:
        try:
            with self.store.reading(label.file(MANIFEST)) as file:
                content = file.read()
            ((text, checksum),) = unpacked(io.BytesIO(content))
            manifest: dict[str, Any] = json.loads(text)
            return manifest if zlib.crc32(text.encode()) == checksum else None
        except ValueError, TypeError, OSError:
            return None

    def _verified(self, label: Label) -> dict[str, Any] | None:
        if not (manifest := self._manifest(label)):
            return None
        self._refuse_foreign(manifest)
        shards = manifest["shards"]
        try:
            sound = not self._absent(label, shards) and all(
                checksum_of(self.store, label.file(part)) == each for part, each in shards.items()
            )
        except OSError:
            return None
        return manifest if sound else None

    def _refuse_foreign(self, manifest: dict[str, Any]) -> None:
        where = f"the checkpoint in {self.store.where}"
        if manifest["format"] != FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {manifest['format']}; "
                f"this aangel reads {FORMAT_VERSION}, so upgrade"
            )
        for what, mark in self._fingerprint.items():
            if manifest["fingerprint"].get(what, mark) != mark:
                raise InputError(f"{where} is from other {what}; --fresh (fresh=True) starts over")
