"""The files of a checkpoint, each a sequence of entries. See docs/formats.md."""

import contextlib
import re
import zlib
from collections.abc import Awaitable, Callable, Iterator
from typing import IO, Any, NamedTuple

import msgpack
import numpy as np

from aangel.base.errors import JobError
from aangel.base.threads import Compute
from aangel.data.stamps import whole_checksum
from aangel.node.checkpoint_stores import Store, Write

LANES, MANIFEST = "lanes", "manifest"
_NAME = re.compile(r"_aangel-(\d+)-([0-9a-f]+)\.(manifest|lanes|server-\d+)")
_ARRAY, _ANY_TEXT = 1, "surrogateescape"
_READ_BYTES = 1 << 22


class Label(NamedTuple):
    """Of one checkpoint."""

    serial: int
    tag: str
    """Random, so that a server which was given up for lost cannot write over a later file."""

    def file(self, part: str) -> str:
        return f"_aangel-{self.serial}-{self.tag}.{part}"


def server_part(rank: int) -> str:
    return f"server-{rank}"


def listed(store: Store) -> list[tuple[Label, str]]:
    """The checkpoint and the part of each file that belongs to one."""
    matches = map(_NAME.fullmatch, store.names())
    return [(Label(int(match[1]), match[2]), match[3]) for match in matches if match]


def packed(entry: Any) -> bytes:
    return bytes(msgpack.packb(entry, default=_pack_array, unicode_errors=_ANY_TEXT))


def unpacked(file: IO[bytes]) -> Iterator[Any]:
    settings = {"strict_map_key": False, "max_buffer_size": 0, "unicode_errors": _ANY_TEXT}
    yield from msgpack.Unpacker(file, read_size=_READ_BYTES, ext_hook=_unpack_array, **settings)


def checksum_of(store: Store, name: str) -> int:
    with store.reading(name) as file:
        return whole_checksum(file)


async def write_shard(
    store: Store, name: str, next_entry: Callable[[], Awaitable[Any]], compute: Compute
) -> int:
    """Write entries until one is None, and return their checksum. A failure leaves no file."""
    blocking, stack, checksum = store.threads(compute).to_the_end, contextlib.ExitStack(), 0

    def discard() -> None:
        for step in (stack.close, lambda: store.remove(name)):
            with contextlib.suppress(OSError, JobError):  # The first failure is the one to report.
                step()

    try:
        write = await blocking(stack.enter_context, store.writing(name))
        while (entry := await next_entry()) is not None:
            checksum = await blocking(_append, write, entry, checksum)
        await blocking(stack.close)
    except BaseException:
        await blocking(discard)
        raise
    return checksum


def _append(write: Write, entry: Any, checksum: int) -> int:
    write(data := packed(entry))
    return zlib.crc32(data, checksum)


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))


def _unpack_array(_: int, content: bytes) -> Any:
    dtype, shape, data = msgpack.unpackb(content)
    return np.frombuffer(data, dtype).reshape(shape)
