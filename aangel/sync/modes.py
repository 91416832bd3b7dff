"""The controllers that `sync` can name."""

from aangel.base.errors import InputError
from aangel.base.names import import_name, resolve
from aangel.sync.bsp import BSP
from aangel.sync.controller import Controller
from aangel.sync.stale import ASP, SSP, DynSGD

CONTROLLERS: dict[str, type[Controller]] = {"bsp": BSP, "ssp": SSP, "asp": ASP, "dynsgd": DynSGD}
DEFAULT_STALENESS = 3

Sync = str | type[Controller]


def mode_name(sync: Sync) -> str:
    """How a mode travels: by its own name, or by the import name of a user's controller."""
    if isinstance(sync, type) and issubclass(sync, Controller):
        return import_name(sync)
    if not isinstance(sync, str) or (sync not in CONTROLLERS and ":" not in sync):
        allowed = f"one of {', '.join(CONTROLLERS)}, or a subclass of Controller"
        raise InputError(f"sync must be {allowed}; got {sync!r}")
    return sync


def controller_named(name: str) -> type[Controller]:
    try:
        found = CONTROLLERS.get(name) or resolve(name)
    except ImportError as error:
        raise InputError(f"sync names no controller: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Controller)):
        raise InputError(f"sync must name a subclass of Controller; got {name!r}")
    return found
