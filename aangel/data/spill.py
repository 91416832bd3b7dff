"""Arrays in a file that has no name, and so cannot be left behind."""

import mmap
import os
import tempfile
import weakref
from typing import Any, NamedTuple

import numpy as np

from aangel.base.arrays import Array
from aangel.base.errors import InputError, JobError
from aangel.base.read_ahead import read_ahead

_ON_DISK = "/var/tmp"
"""/tmp is often in memory."""


class SpillFile:
    """It lasts as long as anything refers to it. For one writer at a time."""

    def __init__(self, folder: str | None) -> None:
        usual = None if "TMPDIR" in os.environ or not os.access(_ON_DISK, os.W_OK) else _ON_DISK
        self._folder = os.path.expanduser(folder or usual or tempfile.gettempdir())  # noqa: PTH111
        try:
            self.file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(
                f"cannot put rows in {self._folder}: {error.strerror}; give another --spill-folder"
            ) from None
        weakref.finalize(self, self.file.close)
        self._size = 0

    def write(self, array: Array) -> Spilled:
        start = self._size + -self._size % mmap.ALLOCATIONGRANULARITY
        left, self._size = np.ascontiguousarray(array).data.cast("B"), start + array.nbytes
        try:
            while left:
                left = left[os.pwrite(self.file.fileno(), left, self._size - len(left)) :]
        except OSError as error:
            raise JobError(
                f"cannot put rows in {self._folder}: {error.strerror}; "
                "give a --spill-folder with room, or more memory or workers"
            ) from None
        return Spilled(self, start, array.nbytes, array.dtype, array.shape)


class Spilled(NamedTuple):
    home: SpillFile
    start: int
    size: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def open(self) -> Array:
        """A read-only view, whose pages are read when touched and leave our memory with it."""
        pages = mmap.mmap(
            self.home.file.fileno(), self.size, prot=mmap.PROT_READ, offset=self.start
        )
        return np.ndarray(self.shape, self.dtype, pages)

    def read_ahead(self) -> None:
        read_ahead(self.home.file.fileno(), self.start, self.size)
