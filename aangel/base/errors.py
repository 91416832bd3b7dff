"""Errors that reach the user. The class says whose fault it is."""

from collections.abc import Iterable
from difflib import get_close_matches


class AangelError(Exception):
    """The base of every error that aangel raises on purpose."""


class InputError(AangelError, ValueError):
    """Bad usage, options, data or model file. The command line exits with status 2."""


class JobError(AangelError, RuntimeError):
    """A job failed for a reason other than its input. The command line exits with status 1."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def printable(text: str) -> str:
    """Users' text must not reach a terminal as control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
