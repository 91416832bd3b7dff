"""Code travels between nodes by name, never as a pickle.

A name is `module:qualified.name`. A script has no import name, so its path stands for the module.
"""

import functools
import importlib
import importlib.util
import sys
import threading
import zlib
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from aangel.base.errors import InputError

_SCRIPT = "aangel_script_"
_script_lock = threading.RLock()
_loading = threading.local()
SHIPPED: dict[str, str] = {}
"""For a script of the client's machine, the path of this host's copy."""


def import_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__qualname__", "<object>")
    if "<" in name:
        raise InputError(
            f"{function!r} must be defined at the top of a module, for nodes to import"
        )
    module = module_name(function.__module__)
    original = next((theirs for theirs, ours in SHIPPED.items() if ours == module), module)
    return f"{original}:{name}"


def module_name(module: str) -> str:
    """The name under which another process on this host finds one of this process's modules."""
    if module != "__main__" and not module.startswith(_SCRIPT):
        return module
    loaded = sys.modules[module]
    if module == "__main__" and (spec := getattr(loaded, "__spec__", None)):
        return str(spec.name)
    path = Path(getattr(loaded, "__file__", ""))
    return str(path.resolve()) if path.is_file() else module


def find_module(name: str) -> ModuleType:
    if name not in sys.modules and name == module_name("__main__"):
        name = "__main__"
    return (
        _script(Path(SHIPPED.get(name, name)))
        if name.startswith("/")
        else importlib.import_module(name)
    )


def is_loaded(name: str) -> bool:
    """Whether `resolve` would be quick."""
    module = sys.modules.get(name.rpartition(":")[0])
    return hasattr(module, name.rpartition(":")[2])


def resolve(name: str) -> Any:
    module, _, qualified = name.rpartition(":")
    found = find_module(module)
    try:
        return functools.reduce(getattr, qualified.split("."), found)
    except AttributeError:
        hint = "; other processes cannot see a notebook's code, so put it in a file"
        raise InputError(
            f"{module} defines no {qualified}{hint * (module == '__main__')}"
        ) from None


def refuse_while_loading_script() -> None:
    """Each node loads the script, so one that starts a cluster as it loads would never end."""
    if path := getattr(_loading, "path", None):
        raise InputError(f'{path} starts a cluster as it loads; use `if __name__ == "__main__":`')


def _script(path: Path) -> ModuleType:
    name = f"{_SCRIPT}{zlib.crc32(bytes(path)):x}"
    with _script_lock:
        if name in sys.modules:
            return sys.modules[name]
        loader = SourceFileLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        _loading.path = path
        try:
            exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            _loading.path = None
        return module
