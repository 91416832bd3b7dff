"""From a job's inputs to batches, dealt so that each is a fair sample and merges come often."""

import math
from typing import Any, NamedTuple

import numpy as np

from aangel.algos.linear.batch import Batch, batches_of
from aangel.algos.linear.options import LinearOptions, LogisticOptions
from aangel.algos.linear.rare import ALL_KEYS
from aangel.algos.targets import (
    TRAINING,
    VALIDATION,
    LabelFacts,
    Targets,
    count_labelled,
    open_validation,
)
from aangel.base.arrays import Array
from aangel.program import Stored, Worker

_ROWS_TO_LEARN_FROM = 300_000
_CHEAP_ENTRIES = 2_500_000
_FEW_EPOCHS, _MOST_EPOCHS = 5, 100
_MERGES_PER_LANE = 16
_MOST_MERGES = 64
_MERGES_PER_EPOCH = 4
_UNFAIR_DISPERSION = 10


class Loaded(NamedTuple):
    epochs: int
    """For an online optimizer."""
    targets: Targets
    batches: Stored[Batch]
    held_out: Stored[Batch]
    vocabulary: list[Array] | None


async def load(worker: Worker, options: LinearOptions, arguments: dict[str, Any]) -> Loaded:
    data, labelled_only = await worker.open("train"), options.drop_missing_labels
    facts = LabelFacts.of(arguments, data)
    keyspace = ALL_KEYS if options.min_count > 1 else "keys"
    share = data.rows / (data.rows + (facts.earlier["rows"] if facts.earlier else 0))
    merges, online = 1, options.wants_online or not options.optimizer
    if worker.lanes > 1 and online:
        in_all = min(_MERGES_PER_LANE * worker.lanes, _MOST_MERGES)
        merges = max(_MERGES_PER_EPOCH, -(-in_all // _epochs(options, data.rows, math.inf, share)))
    blocks = await data.load(merges, labelled_only, keyspace)
    entries = await worker.reduce(sum(len(block.columns) for block, _ in blocks.skim()))
    if isinstance(options, LogisticOptions):
        targets = await Targets.of_classes(worker, blocks, facts, options.class_weight)
    else:
        targets = await Targets.of_numbers(worker, blocks, facts, robust=options.loss == "huber")
    batches = await batches_of(worker, blocks, targets, facts.numbered, TRAINING)
    if online and await _classes_are_bunched(worker, targets, batches):
        del blocks, batches
        blocks = await data.load(merges, labelled_only, keyspace, finely=True)
        batches = await batches_of(worker, blocks, targets, facts.numbered, TRAINING)
    held_out, vocabulary = worker.stored(), data.vocabulary
    del data  # A table's rows as they were read.
    if "valid" in worker.inputs:
        valid, numbered = await open_validation(worker, arguments, targets.classes)
        blocks = await valid.load(1, labelled_only)
        await count_labelled(worker, blocks, "validation")
        held_out = await batches_of(worker, blocks, targets, numbered, VALIDATION)
    epochs = _epochs(options, targets.effective_rows, entries, share)
    return Loaded(epochs, targets, batches, held_out, vocabulary)


def _epochs(options: LinearOptions, rows: float, entries: float, share: float) -> int:
    """By default a few passes over few rows and one over many, and more where they cost little.

    These rows are a `share` of all that the model has seen. More passes would crowd out the rest.
    """
    if options.epochs or options.early_stopping_rounds:
        return options.epochs or _MOST_EPOCHS
    cheap = int(min(_CHEAP_ENTRIES / max(entries, 1), _MOST_EPOCHS))
    alone = min(math.ceil(_ROWS_TO_LEARN_FROM / max(rows, 1) - 1e-6), max(_FEW_EPOCHS, cheap))
    return alone if share == 1 else min(alone, round(1 / (1 - share)))


async def _classes_are_bunched(worker: Worker, targets: Targets, batches: Stored[Batch]) -> bool:
    """Whether some class is spread over the batches far less evenly than by chance.

    That happens to a rare class in data sorted by label, and online steps would forget it.
    """
    if targets.class_rows is None or worker.lanes * len(batches) == 1:
        return False
    shares, misfit = np.divide(targets.class_rows, targets.rows), np.zeros(len(targets.class_rows))
    for batch in batches.skim():
        expected = shares * batch.block.height
        counts = np.bincount(batch.targets.astype(np.intp), minlength=len(shares))
        misfit += (counts - expected) ** 2 / np.maximum(expected, 1)
    dispersion = await worker.reduce(misfit) / (worker.lanes * len(batches))
    return bool(dispersion.max() > _UNFAIR_DISPERSION)
