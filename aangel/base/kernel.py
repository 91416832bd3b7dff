"""The decorators for compiled code.

numba compiles each module of kernels once, in a child process, to an object file. Every later
process links that file and never imports numba, which would cost half a second. So a kernel:

- annotates its parameters with `int`, `float`, `bool` or an array type from `arrays`;
- returns an `int`, a `float` or nothing, and neither allocates nor raises;
- checks no bounds, and runs without the GIL.
"""

import ctypes
import functools
import inspect
import itertools
import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from aangel.base import object_cache
from aangel.base.arrays import Layout

KERNELS: dict[str, list[Kernel]] = defaultdict(list)
HELPERS: list[Callable[..., Any]] = []

_RESULTS = {int: ctypes.c_int64, float: ctypes.c_double, None: None}
_linking = threading.Lock()


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        signature = inspect.signature(function)
        self.result = signature.return_annotation
        self.parameters = [
            getattr(parameter.annotation, "__metadata__", [parameter.annotation])[0]
            for parameter in signature.parameters.values()
        ]
        self._arrays = [
            (place, kind.ndim)
            for place, kind in enumerate(self.parameters)
            if isinstance(kind, Layout)
        ]
        codes = "".join("d" if kind is float else "q" for kind in self.parameters)
        self._pack = struct.Struct(codes).pack
        self.entries: dict[tuple[np.dtype[Any], ...], Callable[[bytes], Any]] = {}

    @functools.cached_property
    def variants(self) -> dict[str, tuple[str, ...]]:
        """The dtypes of the array arguments, for each symbol that the kernel compiles to."""
        layouts = [self.parameters[place] for place, _ in self._arrays]
        distinct = list(dict.fromkeys(layouts))
        choices = itertools.product(*(layout.dtypes for layout in distinct))
        return {
            f"{self.function.__name__}_{number}": tuple(
                choice[distinct.index(layout)] for layout in layouts
            )
            for number, choice in enumerate(choices)
        }

    def bind(self, address_of: Callable[[str], int]) -> None:
        prototype = ctypes.CFUNCTYPE(_RESULTS[self.result], ctypes.c_char_p)
        self.entries = {
            tuple(map(np.dtype, dtypes)): prototype(address_of(symbol))
            for symbol, dtypes in self.variants.items()
        }

    def __call__(self, *arguments: Any) -> Any:
        entry, words = self._checked(arguments)
        return entry(words)

    def bound(self, *arguments: Any) -> Callable[[], Any]:
        """The call with these arguments, which are checked only now."""
        entry, words = self._checked(arguments)
        call = functools.partial(entry, words)
        vars(call)["arguments"] = arguments  # The words only have their addresses.
        return call

    def _checked(self, arguments: tuple[Any, ...]) -> tuple[Callable[[bytes], Any], bytes]:
        words = list(arguments)
        dtypes = []
        for place, ndim in self._arrays:
            array = arguments[place]
            if array.ndim != ndim or not array.flags.c_contiguous:
                name = self.function.__name__
                raise TypeError(f"argument {place} of {name} must be a contiguous {ndim}-D array")
            dtypes.append(array.dtype)
            words[place] = id(array)
        if not self.entries:
            link_kernels()
        entry = self.entries.get(tuple(dtypes))
        if entry is None:
            raise TypeError(f"{self.function.__name__} does not take arrays of {dtypes}")
        return entry, self._pack(*words)


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a module-level function. Call it with positional arguments."""
    compiled = Kernel(function)
    KERNELS[function.__module__].append(compiled)
    return cast(Callable[P, R], compiled)


def helper[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call a function, which is inlined. From Python it stays plain Python."""
    HELPERS.append(function)
    return function


def unlinked() -> dict[str, list[Kernel]]:
    return {
        module: unbound
        for module, kernels in list(KERNELS.items())
        if (unbound := [each for each in kernels if not each.entries])
    }


def link_kernels() -> None:
    """Make every imported kernel ready to call, compiling those that are not in the cache."""
    with _linking:
        waiting = unlinked()
        callees = {function.__module__ for function in HELPERS}
        symbols = {name: sum(len(each.variants) for each in own) for name, own in waiting.items()}
        for module, address_of in object_cache.load(symbols, callees).items():
            for each in waiting[module]:
                each.bind(address_of)
