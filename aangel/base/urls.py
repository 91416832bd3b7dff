"""Files at a URL, through fsspec, which is imported only when one is used."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from aangel.base.errors import AangelError, InputError

_SCHEME = re.compile(r"(\w+::)*[a-zA-Z][a-zA-Z0-9+.-]*://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s/]*=[^\s'\"]*")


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
        absent = isinstance(error, FileNotFoundError)
        cause = "no such file or folder" if absent else str(error) or type(error).__name__
        raise fault(without_secrets(f"{url}: {cause}")) from None
