"""Has the servers write their own shards of a checkpoint at a URL."""

import asyncio
import contextlib
from collections.abc import Callable

from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.node.checkpoint_stores import Remote
from aangel.node.shards import Label, server_part


class DirectShards:
    """For one attempt at a job.

    It goes through the master, because a URL may hold a password, and on a trusted network the
    client's own connections to the servers are not encrypted.
    """

    def __init__(self, master: Connection, number: int, warn: Callable[[str], None]) -> None:
        self._master, self._number, self._warn = master, number, warn
        self._cut_off: list[int] = []
        """Servers that are not asked again, as each try may wait out a timeout."""

    async def write(self, store: Remote, label: Label) -> dict[str, int]:
        """The checksum of each part that was written. The other servers still have theirs."""
        request = (self._number, self._cut_off, store.url, store.token, label)
        try:
            answers = await self._master.call("write_shards", *request)
        except asyncio.CancelledError:
            # Or a shard could appear after the job has removed its checkpoints.
            with contextlib.suppress(ConnectionLost):
                await self._master.call("stop_writing", self._number)
            raise
        checksums = {}
        for rank, answer in answers:
            if isinstance(answer, str):
                self._cut_off = [*self._cut_off, rank]
                self._warn(f"server {rank} sends its checkpoints through the client: {answer}")
            else:
                checksums[server_part(rank)] = answer
        return checksums
