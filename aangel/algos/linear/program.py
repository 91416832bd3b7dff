"""The training program of the linear models, which every lane runs."""

import math
from typing import Any

from aangel.algos.linear.descent import STATE_TABLE, Descent, Settings
from aangel.algos.linear.options import OPTIONS, LinearOptions, LogisticOptions
from aangel.algos.linear.scaling import standardise
from aangel.algos.linear.targets import Batch, Targets, count_labelled
from aangel.algos.linear.validation import validate
from aangel.algos.supervised import History
from aangel.base.errors import JobError
from aangel.program import Part, Worker

BEST_TABLE = "best weights"
_ROWS_TO_LEARN_FROM = 300_000
_CHEAP_ENTRIES = 2_500_000
_FEW_EPOCHS, _MOST_EPOCHS = 5, 100
_MERGES_PER_LANE = 16
_MOST_MERGES = 64
_MERGES_PER_EPOCH = 4


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any] | None:
    options = OPTIONS[arguments["algorithm"]](**arguments["options"])
    epochs, targets, batches, held_out = await _load(worker, options, arguments)
    scaling = await standardise(worker, targets.rows, batches, held_out)
    data = {**targets.summary(), "features": scaling.features}
    if worker.rank == 0:
        worker.report("data", **data)

    settings = Settings.of(options, targets, scaling, worker.lanes)
    descent = Descent(worker, settings, targets, scaling.traits, clocks=epochs * len(batches))
    await descent.open_tables()
    best = await worker.table(BEST_TABLE, descent.state.spec.width)
    history = History(options.metric, options.early_stopping_rounds)
    for epoch in range(epochs):
        loss = await descent.epoch(batches, worker.random(epoch).permutation(len(batches)).tolist())
        loss = await worker.reduce(loss) * settings.loss_unit / targets.rows
        if not math.isfinite(loss):
            raise JobError(f"training diverged in epoch {epoch + 1}; try a lower learning_rate")
        record = {"epoch": epoch + 1, "loss": loss}
        if held_out:
            record |= await validate(worker, descent, held_out, targets, options.loss == "log")
        improved = history.add(record)
        if worker.rank == 0:
            worker.report("round", record=record, rounds=epochs)
            if improved:
                intercepts = (await descent.intercepts())[:, 0].copy()
                if options.early_stopping_rounds:
                    await descent.state.run(copy_values, best)
        if history.exhausted:
            break

    if worker.rank > 0:
        return None
    description = {name: arguments[name] for name in ("algorithm", "options", "width")}
    description |= {"data": data, "history": history.records, "best_iteration": history.best}
    return {
        "description": description,
        "tables": [
            BEST_TABLE if options.early_stopping_rounds else STATE_TABLE,
            scaling.traits.name,
        ],
        "intercepts": intercepts * targets.scale + targets.centre,
        "units": [targets.outputs, targets.scale],
        "fill_ids": scaling.centred_keys,
        "fills": scaling.centres,
    }


def copy_values(source: Part, target: Part) -> None:
    target.values[:] = source.values


def _epochs(options: LinearOptions, rows: int, entries: float) -> int:
    """By default a few passes over few rows and one over many, and more where they cost little."""
    if options.epochs or options.early_stopping_rounds:
        return options.epochs or _MOST_EPOCHS
    cheap = int(min(_CHEAP_ENTRIES / max(entries, 1), _MOST_EPOCHS))
    return min(-(-_ROWS_TO_LEARN_FROM // rows), max(_FEW_EPOCHS, cheap))


async def _load(
    worker: Worker, options: LinearOptions, arguments: dict[str, Any]
) -> tuple[int, Targets, list[Batch], list[Batch]]:
    """The number of epochs, the labels' facts, and this lane's training and validation batches."""
    data = await worker.open("train")
    merges = 1
    if worker.lanes > 1:
        in_all = min(_MERGES_PER_LANE * worker.lanes, _MOST_MERGES)
        merges = max(_MERGES_PER_EPOCH, -(-in_all // _epochs(options, data.rows, math.inf)))
    blocks = await data.load(merges, options.drop_missing_labels)
    entries = await worker.reduce(sum(len(block.columns) for block, _ in blocks))
    epochs = _epochs(options, data.rows, entries)
    if isinstance(options, LogisticOptions):
        targets = await Targets.of_classes(
            worker, blocks, arguments["classes"], options.class_weight
        )
    else:
        targets = await Targets.of_numbers(worker, blocks, robust=options.loss == "huber")
    numbered = arguments["numbered"]  # The inputs whose labels are class numbers already.
    batches = await worker.compute(
        targets.batches, blocks, "train" in numbered, "the training data"
    )
    if "valid" not in worker.inputs:
        return epochs, targets, batches, []
    blocks = await (await worker.open("valid")).load(1, options.drop_missing_labels)
    await count_labelled(worker, blocks, "validation")
    held_out = await worker.compute(
        targets.batches, blocks, "valid" in numbered, "the validation data"
    )
    return epochs, targets, batches, held_out
