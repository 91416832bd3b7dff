"""The master's address in a file on shared storage.

It is no secret, and it is read again at each try, so one that an earlier job left does no harm.
"""

import asyncio
import contextlib
import errno
from pathlib import Path

from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError
from aangel.net.tcp import split_address

_PREFIX, _CHECK_S = "aangel master at ", 0.5


class MasterFile:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser()

    def read(self) -> str | None:
        try:
            with self.path.open(errors="replace") as file:
                line = file.readline(1000).strip()
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):  # NFS says that while it is replaced.
                return None
            raise InputError(f"{self.path}: {error.strerror}") from None
        if line and not line.startswith(_PREFIX):
            raise InputError(f"{self.path} is not a master file; choose another path")
        if line:
            split_address(line.removeprefix(_PREFIX))
        return line.removeprefix(_PREFIX) or None

    def write(self, address: str) -> None:
        self.read()  # It replaces nothing but an earlier one.
        with replacing(writable_target(self.path)) as file:
            file.write(f"{_PREFIX}{address}\n".encode())

    async def removal(self) -> None:
        """Wait until it has been there, and is gone."""
        seen = False
        while True:
            with contextlib.suppress(OSError):
                if not (exists := self.path.exists()) and seen:
                    return
                seen = exists
            await asyncio.sleep(_CHECK_S)
