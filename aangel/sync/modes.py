"""The controllers that `sync` can name."""

from collections.abc import Callable

from aangel.sync.bsp import BSP
from aangel.sync.controller import Controller

CONTROLLERS: dict[str, Callable[[int], Controller]] = {"bsp": BSP}
