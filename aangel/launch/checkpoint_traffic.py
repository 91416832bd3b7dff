"""Moves a checkpoint's tables between the servers and its files, on any number of servers."""

import contextlib
import functools
from typing import Any

from aangel.launch.checkpoint_files import Checkpoints
from aangel.launch.direct_shards import DirectShards
from aangel.node.checkpoint_stores import Remote
from aangel.node.shards import LANES, Label, server_part, write_shard
from aangel.ps.client import Client
from aangel.ps.partition import places_by_server


async def save(
    client: Client,
    files: Checkpoints,
    states: list[Any],
    facts: dict[str, Any],
    direct: DirectShards | None = None,
) -> None:
    """Write the servers' snapshot and the lanes' states. A failure leaves no trace."""

    async def next_state() -> Any:
        return states.pop(0) if states else None

    sources: dict[str, Any] = {LANES: next_state}
    for rank, server in enumerate(client.servers):
        sources[server_part(rank)] = functools.partial(server.call, "snapshot")
    compute, checksums = client.compute, {}
    label = await files.run(compute, files.new_label)
    try:
        if direct and isinstance(files.store, Remote):
            checksums = await direct.write(files.store, label)
        for part, source in sources.items():
            if part not in checksums:
                checksums[part] = await write_shard(files.store, label.file(part), source, compute)
        await files.run(compute, files.commit, label, checksums, facts)
    except BaseException:
        await files.run(compute, files.abandon, label)
        raise


async def restore(
    client: Client, files: Checkpoints, label: Label, manifest: dict[str, Any]
) -> list[Any]:
    """Put the tables back, and return the lanes' states."""
    servers, compute = client.servers, client.compute
    for part in manifest["shards"].keys() - {LANES}:
        entries = files.entries(label, part)
        with contextlib.closing(entries):
            while entry := await files.run(compute, next, entries, None):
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
    return await files.run(compute, lambda: list(files.entries(label, LANES)))


def _by_server(record: list[Any], servers: int) -> list[list[Any]]:
    return [[array[places] for array in record] for places in places_by_server(record[0], servers)]
