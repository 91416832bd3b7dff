"""Moves a checkpoint's tables between the servers and its files, on any number of servers."""

import contextlib
from typing import Any

from aangel.launch.checkpoint_files import Checkpoints
from aangel.ps.client import Client
from aangel.ps.partition import places_by_server

LANES = "lanes"


async def save(
    client: Client, files: Checkpoints, states: list[Any], facts: dict[str, Any]
) -> None:
    """Write the servers' snapshot and the lanes' states. A failure leaves no trace."""
    serial, checksums, compute = files.new_serial(), {}, client.compute

    async def write(part: str, next_entry: Any) -> None:
        with contextlib.ExitStack() as stack:
            shard = stack.enter_context(files.writing(serial, part))
            while (entry := await next_entry()) is not None:
                await compute.to_the_end(shard.write, entry)
            await compute.to_the_end(stack.close)
        checksums[part] = shard.checksum

    async def next_state() -> Any:
        return states.pop(0) if states else None

    try:
        await write(LANES, next_state)
        for rank, server in enumerate(client.servers):
            await write(f"server-{rank}", lambda server=server: server.call("snapshot"))
    except BaseException:
        files.remove(lambda other: other == serial)
        raise
    try:
        await compute.to_the_end(files.commit, serial, checksums, facts)
    except OSError:
        files.remove(lambda other: other == serial)
        raise


async def restore(
    client: Client, files: Checkpoints, serial: int, manifest: dict[str, Any]
) -> list[Any]:
    """Put the tables back, and return the lanes' states."""
    servers, compute = client.servers, client.compute
    for part in manifest["shards"].keys() - {LANES}:
        entries = files.entries(serial, part)
        with contextlib.closing(entries):
            while entry := await compute.to_the_end(next, entries, None):
                if entry[0] == "table":
                    name = entry[1][1][0]
                    await client.call_all("create", *entry[1])
                elif isinstance(entry[1], int):
                    await servers[entry[1] % len(servers)].call("restore", name, entry[1:])
                else:
                    shares = await compute(_by_server, entry[1:], len(servers))
                    calls = [
                        server.call("restore", name, share)
                        for server, share in zip(servers, shares, strict=True)
                    ]
                    for call in calls:
                        await call
    return await compute.to_the_end(lambda: list(files.entries(serial, LANES)))


def _by_server(record: list[Any], servers: int) -> list[list[Any]]:
    return [[array[places] for array in record] for places in places_by_server(record[0], servers)]
