"""Leaves out the features that too few rows have."""

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.memory import Memory
from aangel.base.arrays import Array
from aangel.base.errors import InputError
from aangel.program import Stored, Worker

ALL_KEYS = "all keys"
"""The keyspace of blocks with their rare features, for which other tables then have no rows."""


async def drop_rare(
    worker: Worker, batches: Stored[Batch], least: int, memory: Memory | None
) -> None:
    """In place. The features of an initial model stay."""
    uses = await worker.table("uses", 1, "int64", sync="bsp", keyspace=ALL_KEYS)
    for batch in batches:
        await uses.push(batch.keys, await worker.compute(_uses, batch), clock=True, copy=False)
    for keys in memory.keys() if memory else ():
        await uses.push(keys, np.full(len(keys), least))
    await uses.clock()
    await worker.barrier()
    kept = 0
    for place, batch in enumerate(batches):
        common = (await uses.pull(batch.keys))[:, 0] >= least
        await batches.replace(place, await worker.compute(_only, worker, batch, common))
        kept += int(common.sum())
    if not await worker.reduce(kept):
        raise InputError(f"no feature is in {least:,} rows; lower --min-count (min_count)")


def _uses(batch: Batch) -> Array:
    block = batch.block
    columns = (
        block.columns[np.nan_to_num(block.values) != 0] if len(block.values) else block.columns
    )
    return np.bincount(columns, minlength=len(batch.keys))


def _only(worker: Worker, batch: Batch, common: Array) -> Batch:
    block, keys = batch.block, worker.index(batch.keys.keys[common], copy=False)
    if not common.all():
        kept, numbers = common[block.columns], (common.cumsum() - 1).astype(np.uint32)
        starts = np.concatenate([[0], kept.cumsum()])[block.starts]
        values = block.values[kept] if len(block.values) else block.values
        block = block._replace(starts=starts, columns=numbers[block.columns[kept]], values=values)
    return batch._replace(block=block, keys=keys)
