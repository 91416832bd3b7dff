"""Code travels between nodes by import name, never as a pickle."""

import pkgutil
from collections.abc import Callable
from typing import Any

from aangel.base.errors import InputError


def import_name(function: Callable[..., Any]) -> str:
    name = f"{function.__module__}:{function.__qualname__}"
    if "<" in name:
        raise InputError(f"{name} must be a module-level function, so that nodes can import it")
    return name


def resolve(name: str) -> Any:
    return pkgutil.resolve_name(name)
