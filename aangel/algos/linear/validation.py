"""Metrics of the current weights on the validation rows of all lanes."""

import numpy as np

from aangel.algos import metrics
from aangel.algos.linear.memory import weights_of
from aangel.algos.linear.scoring import sparse_scores
from aangel.algos.linear.targets import Batch, Targets
from aangel.base.arrays import Array
from aangel.program import SparseTable, Worker


async def validate(
    worker: Worker,
    table: SparseTable,
    intercepts: Array,
    batches: list[Batch],
    targets: Targets,
    log_odds: bool,
) -> dict[str, float]:
    def score(batch: Batch, state: Array) -> Array:
        block, weights = batch.block, np.ascontiguousarray(weights_of(state, targets.outputs))
        return sparse_scores(block.starts, block.columns, block.values, weights, intercepts)[0]

    def add_up(parts: list[Array]) -> dict[str, float]:
        scores = np.concatenate(parts)
        if targets.classes is None:
            labels = np.concatenate([batch.block.labels for batch in batches])
            predictions = scores[:, 0] * targets.scale + targets.centre
            return metrics.regression_sums(predictions, labels, targets.centre)
        classes = np.concatenate([batch.targets for batch in batches]).astype(np.intp)
        sums = metrics.classification_sums(scores, classes, log_odds)
        if targets.outputs == 1:
            sums["ranking"] = metrics.binned_ranking(scores[:, 0], classes)
        return sums

    parts = [await worker.compute(score, batch, await table.pull(batch.keys)) for batch in batches]
    found = metrics.finish(await worker.reduce(await worker.compute(add_up, parts)))
    return {f"valid_{name}": value for name, value in found.items() if name != "rows"}
