"""Metrics of the current weights on the validation rows of all lanes."""

from typing import Any

import numpy as np

from aangel.algos import metrics
from aangel.algos.linear.batch import Batch
from aangel.algos.linear.memory import weights_of
from aangel.algos.linear.scoring import sparse_scores
from aangel.algos.targets import Targets
from aangel.base.arrays import Array
from aangel.program import SparseTable, Stored, Worker


async def validate(
    worker: Worker,
    table: SparseTable,
    intercepts: Array,
    batches: Stored[Batch],
    targets: Targets,
    log_odds: bool,
) -> dict[str, float]:
    def add_up(batch: Batch, state: Array) -> dict[str, Any]:
        block, weights = batch.block, np.ascontiguousarray(weights_of(state, targets.outputs))
        scores = sparse_scores(block.starts, block.columns, block.values, weights, intercepts)[0]
        if targets.classes is None:
            predictions = scores * targets.scale + targets.centre
            return metrics.regression_sums(predictions[:, 0], block.labels, targets.centre)
        return metrics.sums_of(scores, batch.targets, origin=0, classifies=True, log_odds=log_odds)

    sums: dict[str, Any] = {}
    for batch in batches:
        more = await worker.compute(add_up, batch, await table.pull(batch.keys))
        sums = {name: sums.get(name, 0) + value for name, value in more.items()}
    return metrics.for_history(await worker.reduce(sums), "valid")
