"""Tells apart the forms in which users give data."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from aangel.base.errors import InputError
from aangel.data.files import File, find_files
from aangel.data.formats import format_of
from aangel.data.options import DOCUMENT_FORMATS, ReadingOptions
from aangel.data.reader import Reader
from aangel.data.text import Text

if TYPE_CHECKING:
    from aangel.data.frames import SpreadFrame

_LISTS, _MAPPINGS, _PATHS = (list, tuple), (dict, Mapping), (str, os.PathLike)


class Paths(list[Any]):
    """Strings that name files, even where others would be documents."""


class Stretch(Paths):
    """Some of the bytes of files that have been found. It stands wherever their paths could."""

    def __init__(self, text: Text, start: int, stop: int) -> None:
        super().__init__(file.path for file in text.files)
        self.text, self.span = text, (start, stop)
        self.reader: Reader | None = None
        """The last to be opened on it."""


def as_paths(data: Any) -> list[str | os.PathLike[str]] | None:
    """The files, folders, globs and URLs that `data` names, if that is what it is."""
    if isinstance(data, _PATHS):
        return [data]
    if isinstance(data, Stretch):
        return data
    listed = isinstance(data, _LISTS) and data and isinstance(data[0], _PATHS)
    return list(data) if listed else None


def is_mappings(data: Any) -> bool:
    return isinstance(data, _LISTS) and bool(data) and isinstance(data[0], _MAPPINGS)


def is_frame(data: Any) -> bool:
    """A pandas frame of numbers whose columns are 0, 1, 2... is a matrix."""
    if not hasattr(type(data), "columns"):
        return is_spread(data)
    if not hasattr(data, "iloc") or any(name != at for at, name in enumerate(data.columns)):
        return True
    return not all(
        str(dtype).rstrip("0123456789") in ("float", "int", "uint", "bool") for dtype in data.dtypes
    )


def uncollected(data: Any) -> InputError:
    return InputError(f"cannot read a {type(data).__name__}; collect it into a table first")


def is_spread(data: Any) -> TypeGuard[SpreadFrame]:
    return hasattr(type(data), "spread")


def is_elsewhere(data: Any) -> bool:
    """Whether it brings its own labels and weights, as its rows are not in this process."""
    return bool(as_paths(data)) or is_spread(data)


def holds_text(data: Any) -> bool:
    """Whether it is an array of objects, such as a frame's `values`, that starts with some text."""
    mixed = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 2
    return mixed and any(isinstance(cell, str) for cell in data[:100].flat)


def open_files(paths: list[Any], options: ReadingOptions, usual_format: str | None) -> Reader:
    if options.format in DOCUMENT_FORMATS:
        raise InputError(f"the format {options.format} is for lda")
    return reader_of(paths, options, lambda text: format_of(text, options, usual_format))


def reader_of(
    paths: Sequence[Any],
    options: ReadingOptions,
    form_of: Callable[[Text], str],
    find: Callable[[Sequence[Any]], Sequence[File]] = find_files,
) -> Reader:
    text = paths.text if isinstance(paths, Stretch) else Text(find(paths))
    reader = Reader(text, form_of(text), options)
    if isinstance(paths, Stretch):
        reader.stretch, paths.reader = paths.span, reader
    return reader
