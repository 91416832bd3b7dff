"""A hint to the system that part of a file will soon be read."""

import os


def read_ahead(descriptor: int, start: int, size: int) -> None:
    if hasattr(os, "posix_fadvise"):  # macOS has only its own reading ahead.
        os.posix_fadvise(descriptor, start, size, os.POSIX_FADV_WILLNEED)
