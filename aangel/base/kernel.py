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
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from aangel.base import object_cache
from aangel.base.arrays import Layout

KERNELS: dict[str, list[Kernel]] = defaultdict(list)
HELPERS: list[Callable[..., Any]] = []

_linking = threading.Lock()


class _Method(ctypes.Structure):
    """CPython's `PyMethodDef`. It must outlive the function that is made from it."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_FAST_CALL = 0x80  # METH_FASTCALL
_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.symbol = f"kernel.{function.__name__}"
        """No library has this name, as one may have `tanh`."""
        signature = inspect.signature(function)
        self.result = signature.return_annotation
        self.parameters = [
            getattr(parameter.annotation, "__metadata__", [parameter.annotation])[0]
            for parameter in signature.parameters.values()
        ]
        self.linked = False
        self._entry: Callable[..., Any] = self._link_and_enter

    def __call__(self, *arguments: Any) -> Any:
        if (result := self._entry(*arguments)) is NotImplemented:
            raise TypeError(self._refusal(arguments))
        return result

    @functools.cached_property
    def variants(self) -> list[list[Any]]:
        """The parameters with one dtype to each layout, for each way to choose those."""
        layouts = list(dict.fromkeys(kind for kind in self.parameters if isinstance(kind, Layout)))
        choices = ([Layout((dtype,), each.ndim) for dtype in each.dtypes] for each in layouts)
        return [
            [dict(zip(layouts, chosen, strict=True)).get(kind, kind) for kind in self.parameters]
            for chosen in itertools.product(*choices)
        ]

    def bind(self, address_of: Callable[[str], int]) -> None:
        self._method = _Method(self.symbol.encode(), address_of(self.symbol), _FAST_CALL)
        self._entry, self.linked = _builtin(self._method, np.ndarray, None), True

    def _link_and_enter(self, *arguments: Any) -> Any:
        link_kernels()
        return self._entry(*arguments)

    def _refusal(self, arguments: tuple[Any, ...]) -> str:
        name = self.function.__name__
        if len(arguments) != len(self.parameters):
            return f"{name} takes {len(self.parameters)} arguments, not {len(arguments)}"
        for place, (kind, given) in enumerate(zip(self.parameters, arguments, strict=True)):
            if isinstance(kind, Layout) and not kind.admits(given):
                wanted = f"{kind.ndim}-D array of {' or '.join(kind.dtypes)}"
                return f"argument {place} of {name} must be a contiguous {wanted}"
        return f"arguments of {name} with the same annotation must have the same dtype"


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
        if (unbound := [each for each in kernels if not each.linked])
    }


def link_kernels() -> None:
    """Make every imported kernel ready to call, compiling those that are not in the cache."""
    with _linking:
        waiting = unlinked()
        callees = {function.__module__ for function in HELPERS}
        sizes = {name: sum(len(each.variants) for each in own) for name, own in waiting.items()}
        for module, address_of in object_cache.load(sizes, callees).items():
            for each in waiting[module]:
                each.bind(address_of)
