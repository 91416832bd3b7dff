"""Blocks with their labels in the form to learn."""

from typing import NamedTuple

import numpy as np

from aangel.algos.targets import Targets
from aangel.base.arrays import F32, Array
from aangel.program import Block, Index, IndexedBlock, Stored, Worker

_UNIFORM: F32 = np.empty(0, np.float32)


class Batch(NamedTuple):
    block: Block
    keys: Index
    targets: F32
    """Class numbers, or standardised labels."""
    weights: F32
    """Their mean over all lanes is 1. Empty if each is."""
    traits: Array | None = None
    """A row for each key, once they have been pulled."""


async def batches_of(
    worker: Worker, blocks: Stored[IndexedBlock], targets: Targets, numbered: bool, what: str
) -> Stored[Batch]:
    """`numbered` says that the labels are class numbers already."""
    made: Stored[Batch] = worker.stored()
    for block, keys in blocks.skim():
        learned = await worker.compute(
            _learned, block, targets, numbered, what, work=4 * block.height
        )
        await made.append(Batch(block, keys, *learned))
    return made


def _learned(block: Block, targets: Targets, numbered: bool, what: str) -> tuple[F32, F32]:
    weights = block.weights if len(block.weights) else np.ones(block.height)
    if targets.classes is None or targets.class_weights is None:
        values: Array = ((block.labels - targets.centre) / targets.scale).clip(-1e30, 1e30)
    else:
        values = (
            block.labels.astype(np.intp)
            if numbered
            else targets.classes.numbers(block.labels, what)
        )
        if (targets.class_weights != 1).any():
            weights = weights * targets.class_weights[values]
    narrow = (weights / targets.mean_weight).astype(np.float32)
    return values.astype(np.float32), _UNIFORM if (narrow == 1).all() else narrow
