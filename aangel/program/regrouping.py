"""Moves records to the lanes that own their keys, in groups that are small enough to sort."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aangel.base.arrays import Array
from aangel.program.store import Stored
from aangel.program.worker import Worker
from aangel.ps.partition import places_by_server

Records = Sequence[Array]


async def regrouped(
    worker: Worker,
    parts: Iterable[Callable[[int], Sequence[Records]]],
    groups: int,
    to_all: bool = False,
) -> AsyncIterator[list[Records]]:
    """For each of this lane's groups, its records from each part of each lane, in a fixed order.

    A collective, with as many parts on each lane. A part cuts its records into a given number of
    buckets by key. With `to_all`, every lane gets every group.
    """
    owners = 1 if to_all else worker.lanes
    received: Stored[Any] = worker.stored()
    places: list[list[tuple[int, int]]] = [[] for _ in range(groups)]

    async def keep(sender: int, own: Sequence[Records]) -> None:
        for group, records in enumerate(own):
            places[group].append((sender, len(received)))
            await received.append(tuple(records))

    for part in parts:
        buckets = await worker.compute(part, owners * groups)
        by_lane = {lane: buckets[lane % owners :: owners] for lane in range(worker.lanes)}
        await keep(worker.rank, by_lane.pop(worker.rank))
        if by_lane:
            async for sender, theirs in worker.exchange(by_lane.items(), copy=False):
                await keep(sender, theirs)
    for own in places:
        # Copies of those on disk, each of which would hold a file open.
        yield [
            received[place] if received.in_memory(place) else [*map(np.array, received[place])]
            for _, place in sorted(own)
        ]
        for _, place in own:
            received.forget(place)


def by_key(records: Records, buckets: int) -> list[list[Array]]:
    """Cut by a hash of their first array, which has the keys."""
    if buckets == 1:
        return [list(records)]
    return [[each.take(own) for each in records] for own in places_by_server(records[0], buckets)]
