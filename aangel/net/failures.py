"""Exceptions as data, so that an error on any node reaches the user with its cause."""

import traceback

from aangel.base.errors import AangelError, InputError, JobError


class ConnectionLost(JobError):
    """The one kind of failure from which a job recovers."""


class Silence(ConnectionLost):
    """The peer is frozen or cut off."""


_FAULTS: dict[str, type[AangelError]] = {
    "input": InputError,
    "connection": ConnectionLost,
    "job": JobError,
}


def describe(error: BaseException) -> list[str]:
    """Whose fault, the message, and a traceback for faults that nobody foresaw."""
    for fault, kind in _FAULTS.items():
        if isinstance(error, kind):
            return [fault, str(error), "".join(getattr(error, "__notes__", []))]
    return ["job", f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))]


def rebuild(fault: str, message: str, details: str) -> AangelError:
    error = _FAULTS[fault](message)
    if details:
        error.add_note(details)
    return error


def attributed(error: BaseException, node: str) -> AangelError:
    """The error, naming the node where it happened unless it already says all that matters."""
    fault, message, details = describe(error)
    return rebuild(
        fault, message if isinstance(error, AangelError) else f"{node}: {message}", details
    )
