"""A job's rows as trees need them: as they came, with what all lanes know of their labels."""

from typing import Any, NamedTuple

import numpy as np

from aangel.algos import targets as label_facts
from aangel.algos.targets import (
    TRAINING,
    VALIDATION,
    LabelFacts,
    Targets,
    count_labelled,
    open_validation,
)
from aangel.algos.trees.options import TreeOptions
from aangel.base.arrays import F64, I64, Array
from aangel.program import NumberedRows, Stored, Worker


class Labelled(NamedTuple):
    """One lane's rows. The arrays run through all its blocks."""

    blocks: Stored[NumberedRows]
    labels: F64
    """Class numbers, or the labels as they came."""
    weights: F64
    """With the class weights, in the user's units."""
    numbers: I64


class Loaded(NamedTuple):
    targets: Targets
    training: Labelled
    held_out: Labelled | None
    vocabulary: list[Array] | None


async def load(worker: Worker, options: TreeOptions, arguments: dict[str, Any]) -> Loaded:
    data = await worker.open("train")
    facts = LabelFacts.of(arguments, data)
    blocks, vocabulary = await data.load_rows(options.drop_missing_labels), data.vocabulary
    classifies = bool(facts.classes) or arguments["classifies"]
    if classifies is None:
        await count_labelled(worker, blocks, "training")
        classifies = len(await label_facts.distinct(worker, blocks, 3)) == 2
    if classifies:
        targets = await Targets.of_classes(worker, blocks, facts, options.class_weight)
    else:
        targets = await Targets.of_numbers(worker, blocks, facts, robust=False)
    training = await worker.compute(
        _labelled, blocks, targets, facts.numbered, TRAINING, facts.weight_unit
    )
    if "valid" not in worker.inputs:
        return Loaded(targets, training, None, vocabulary)
    data, numbered = await open_validation(worker, arguments, targets.classes)
    blocks = await data.load_rows(options.drop_missing_labels)
    await count_labelled(worker, blocks, "validation")
    held_out = await worker.compute(_labelled, blocks, targets, numbered, VALIDATION, 1)
    return Loaded(targets, training, held_out, vocabulary)


def _labelled(
    blocks: Stored[NumberedRows], targets: Targets, numbered: bool, what: str, unit: float
) -> Labelled:
    parts = [
        (
            np.array(rows.labels),
            rows.weights * unit if len(rows.weights) else np.ones(rows.height),
            np.array(numbers),
        )
        for rows, numbers in blocks.skim()
    ]
    labels, weights, numbers = map(np.concatenate, zip(*parts, strict=True))
    if targets.classes and targets.class_weights is not None:
        classes = labels.astype(np.intp) if numbered else targets.classes.numbers(labels, what)
        # Rounded, so that the order in which balanced weights were summed does not show.
        labels = classes.astype(np.float64)
        weights = weights * targets.class_weights.astype(np.float32)[classes]
    return Labelled(blocks, labels, weights, numbers)
