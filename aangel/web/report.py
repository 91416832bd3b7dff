"""The page of a job that has ended, as a file."""

from pathlib import Path
from typing import Any

from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError
from aangel.base.places import Place, first_bytes, shown
from aangel.web.page import FIRST_LINE, render


def report_target(path: str) -> Place:
    """A report replaces nothing but an earlier one or an empty file."""
    target = writable_target(path)
    special = isinstance(target, Path) and target.exists() and not target.is_file()
    if special or first_bytes(target, len(FIRST_LINE)) not in (None, b"", FIRST_LINE):
        raise InputError(f"{shown(path)} exists and is not an aangel report; give --report FILE")
    return target


def save_report(path: str, status: dict[str, Any]) -> None:
    with replacing(report_target(path)) as file:
        file.write(render(status))
