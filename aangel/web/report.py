"""The page of a job that has ended, as a file."""

from typing import Any

from aangel.base.atomic import own_target, replacing
from aangel.base.places import Place
from aangel.web.page import FIRST_LINE, render


def report_target(path: str) -> Place:
    """A report replaces nothing but an earlier one or an empty file."""
    return own_target(path, FIRST_LINE, "report")


def save_report(path: str, status: dict[str, Any]) -> None:
    with replacing(report_target(path)) as file:
        file.write(render(status))
