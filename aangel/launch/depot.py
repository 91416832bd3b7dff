"""Where an engine's tasks leave their partitions for workers: files in a host's private folder."""

import asyncio
import contextlib
import os
import shutil
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from aangel.base.arrays import Array
from aangel.net.connection import Connection
from aangel.net.tcp import TcpNetwork


class DepotPlace(NamedTuple):
    place: str
    """The engine's name for its executor or node."""
    address: str
    folder: str


class Receipt(NamedTuple):
    """For one partition."""

    depot: int
    name: str
    sizes: list[int]
    heights: list[int]
    """The bytes and the rows of each Arrow message in the file."""
    checksum: int


class Depot:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def on_store(self, _: Connection | None, delivery: int, name: str, message: Array) -> None:
        (folder := self._folder / f"{delivery:x}").mkdir(exist_ok=True)
        with (folder / Path(name).name).open("ab") as file:
            file.write(message.data)

    def discard(self, delivery: int) -> None:
        shutil.rmtree(self._folder / f"{delivery:x}", ignore_errors=True)


class Handover(NamedTuple):
    """It travels with the tasks."""

    delivery: int
    depots: list[DepotPlace]
    secret: str
    timeout_s: float

    def __call__(
        self, messages: Iterable[tuple[Array, int]], partition: int, place: str
    ) -> Receipt:
        """Each attempt has a file of its own, and only that of the successful one is read."""
        near = [at for at, each in enumerate(self.depots) if os.access(each.folder, os.W_OK)]
        choices = [at for at in near if self.depots[at].place == place] or near
        choices = choices or list(range(len(self.depots)))
        depot, name = choices[partition % len(choices)], os.urandom(8).hex()

        async def send() -> Receipt:
            sizes, heights, checksum = [], [], 0
            async with self._storing(self.depots[depot], bool(near)) as store:
                for message, height in messages:
                    await store(self.delivery, name, message)
                    sizes.append(len(message))
                    heights.append(height)
                    checksum = zlib.crc32(message.data, checksum)
            return Receipt(depot, f"{self.delivery:x}/{name}", sizes, heights, checksum)

        return asyncio.run(send())

    @contextlib.asynccontextmanager
    async def _storing(
        self, depot: DepotPlace, is_near: bool
    ) -> AsyncIterator[Callable[..., Awaitable[Any]]]:
        async def write(*arguments: Any) -> None:
            Depot(Path(depot.folder)).on_store(None, *arguments)

        if is_near:
            yield write
            return
        network = TcpNetwork(self.secret, self.timeout_s)
        with contextlib.closing(
            await network.connect(depot.address, "a task", depot.place)
        ) as line:
            yield lambda *arguments: line.call("store", *arguments)
