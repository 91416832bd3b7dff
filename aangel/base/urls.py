"""Files at a URL, through fsspec, which is imported only when one is used."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from aangel.base.errors import AangelError, InputError

_SCHEME = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+.-]*://")
_SECRETS = re.compile(
    r"(?<=://)[^/\s:\[]*:(?!\d+/)\S*@"  # A password may have a slash, as keys for S3 do.
    r"|(?<=://)[^/\s]*@|\?[^\s/]*=[^\s'\"]*"
)
_WRITING_CAUSES: dict[type, str] = {
    FileNotFoundError: "its bucket or folder does not exist",
    NotImplementedError: "this kind of URL is only for reading",
}


def is_url(path: str | os.PathLike[str]) -> bool:
    return isinstance(path, str) and bool(_SCHEME.match(path))


def without_secrets(text: str) -> str:
    """A URL, or a message that has some, without passwords and signatures."""
    return _SECRETS.sub("", text)


def filesystem(url: str) -> tuple[Any, str]:
    """The file system that has `url`, and its path there. Call it inside `failures`."""
    import fsspec

    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache()  # Instances are shared, and others may have written since.
    return system, path


@contextlib.contextmanager
def failures(url: str, fault: type[AangelError] = InputError) -> Iterator[None]:
    """Each of fsspec's back ends has its own exceptions."""
    try:
        yield
    except AangelError:
        raise
    except Exception as error:
        raise fault(f"{without_secrets(url)}: {_cause(url, error)}") from None


@contextlib.contextmanager
def writing_failures(url: str, fault: type[AangelError]) -> Iterator[None]:
    try:
        yield
    except AangelError:
        raise
    except Exception as error:
        cause = _WRITING_CAUSES.get(type(error)) or _cause(url, error)
        raise fault(f"cannot write {without_secrets(url)}: {cause}") from None


def _cause(url: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file or folder"
    cause = without_secrets(" ".join(str(error).split()) or type(error).__name__)
    # A back end may quote a piece of the URL that no longer looks like one.
    for secret in _SECRETS.findall(url):
        for piece in re.findall(r"[^/@:?&]{4,}", secret):
            cause = cause.replace(piece, "***")
    if "libhdfs" in cause or "libjvm" in cause:
        cause += "; without Hadoop's native client, use webhdfs://NAMENODE:9870/PATH"
    return cause
