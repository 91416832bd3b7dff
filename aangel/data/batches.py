"""Any input as batches in its own order, scored on all cores: what prediction reads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from aangel.base.errors import InputError
from aangel.base.threads import available_cpus
from aangel.data.files import Text, find_files
from aangel.data.libsvm import LibsvmReader, spans_in_order
from aangel.data.matrix import csr_parts
from aangel.data.rows import Rows

T = TypeVar("T")
R = TypeVar("R")
_BATCH_ENTRIES = 1 << 19
_NO_LABELS = np.empty(0)
_LISTS, _MAPPINGS, _PATHS = (list, tuple), (dict, Mapping), (str, os.PathLike)


def as_paths(data: Any) -> list[str | os.PathLike[str]] | None:
    """The files, folders and globs that `data` names, if that is what it is."""
    if isinstance(data, _PATHS):
        return [data]
    listed = isinstance(data, _LISTS) and data and isinstance(data[0], _PATHS)
    return list(data) if listed else None


def is_mappings(data: Any) -> bool:
    return isinstance(data, _LISTS) and bool(data) and isinstance(data[0], _MAPPINGS)


def map_files(function: Callable[[Rows], R], paths: list[Any]) -> Iterator[R]:
    """`function` must not keep the rows that it is given."""
    text, local, found = Text(find_files(paths)), threading.local(), False

    def read(span: tuple[int, int]) -> tuple[int, R]:
        if not hasattr(local, "reader"):
            local.reader = LibsvmReader(text)
        rows = local.reader.read([span])
        return rows.height, function(rows)

    for height, result in _in_order(read, spans_in_order(text)):
        if height:
            found = True
            yield result
    if not found:
        raise InputError(f"{text}: no rows found")


def map_csr(function: Callable[[Rows], R], matrix: Any) -> Iterable[R]:
    """The batches share the matrix's entries, so their `starts` do not begin at 0."""
    starts, ids, values = csr_parts(matrix)
    floats = values.dtype == np.float32 or values.dtype == np.float64
    values = np.ascontiguousarray(values, None if floats else np.float32)
    if len(ids) <= _BATCH_ENTRIES:
        return [function(Rows(starts, ids, values, _NO_LABELS))]
    cuts = starts[:-1].searchsorted(np.arange(0, len(ids), _BATCH_ENTRIES)).tolist()
    spans = zip(cuts, [*cuts[1:], len(starts) - 1], strict=True)
    batches = (Rows(starts[first : stop + 1], ids, values, _NO_LABELS) for first, stop in spans)
    return _in_order(function, batches)


def _in_order(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `Executor.map`, but only a few items ahead, so that memory stays flat."""
    threads = available_cpus()
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
