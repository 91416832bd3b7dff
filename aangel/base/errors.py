"""Errors that reach the user. The class says whose fault it is."""

import contextlib
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

_EXTRAS = {"onnx": "onnx", "pyspark": "spark", "ray": "ray"}


class AangelError(Exception):
    """The base of every error that aangel raises on purpose."""


class InputError(AangelError, ValueError):
    """Bad usage, options, data or model file. The command line exits with status 2."""


class JobError(AangelError, RuntimeError):
    """A job failed for a reason other than its input. The command line exits with status 1."""


@contextlib.contextmanager
def needing_extras() -> Iterator[None]:
    """Around imports of libraries that a plain install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get(error.name or "")):
            raise
        raise ModuleNotFoundError(
            f"{error}; pip install 'aangel[{extra}]'", name=error.name
        ) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    close = get_close_matches(name, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def printable(text: str) -> str:
    """Users' text must not reach a terminal as control codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
