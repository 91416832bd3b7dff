"""The training program of the linear models, which every lane runs."""

import contextlib
import math
from typing import Any

from aangel.algos.linear.admm import Admm
from aangel.algos.linear.batch import Batch
from aangel.algos.linear.choice import choose_optimizer
from aangel.algos.linear.descent import Descent
from aangel.algos.linear.lbfgs import Lbfgs
from aangel.algos.linear.loading import Loaded, load
from aangel.algos.linear.memory import Memory
from aangel.algos.linear.newton import Newton
from aangel.algos.linear.options import BATCH_SOLVERS, OPTIONS
from aangel.algos.linear.problem import Objective, Problem, Solver
from aangel.algos.linear.rare import drop_rare
from aangel.algos.linear.scaling import standardise
from aangel.algos.linear.validation import validate
from aangel.algos.supervised import History
from aangel.base.errors import JobError
from aangel.program import Stored, Worker

_BEST_TABLE = "best weights"


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    options = OPTIONS[arguments["algorithm"]](**arguments["options"])
    _, targets, batches, held_out, vocabulary = loaded = await load(worker, options, arguments)
    memory = await Memory.fetch(worker, arguments["initial"])
    if options.min_count > 1:
        await drop_rare(worker, batches, options.min_count, memory)
    scaling = await standardise(worker, targets.rows, batches, held_out, memory)
    data = {**targets.summary(), "features": scaling.features}
    if worker.rank == 0:
        worker.report("data", **data, schema=worker.schema and worker.schema.stored())

    optimizer = choose_optimizer(options, scaling, targets, warm=memory is not None)
    rows = targets.rows + (memory.rows if memory else 0)
    objective = Objective.of(
        options, targets, scaling, targets.rows if optimizer in BATCH_SOLVERS else rows
    )
    problem = Problem(worker, options, objective, targets, scaling, batches, memory)
    solver = _solver(optimizer, problem, loaded)
    history, kept = await _run_rounds(solver, problem, held_out, optimizer)
    if worker.rank > 0:
        return {"vocabulary": vocabulary}
    if optimizer in BATCH_SOLVERS and not options.epochs:
        if len(history.records) == (most := options.most_rounds(optimizer)):
            message = (
                f"{optimizer} has not converged in {most:,} rounds; raise epochs or the penalty"
            )
            worker.report("warning", message=message)

    description = targets.description(worker, arguments, data)
    description |= {
        "history": history.records,
        "best_iteration": history.best,
        "optimizer": optimizer,
    }
    intercepts, squares = kept["intercepts"].T
    description["memory"] |= {
        "shared": scaling.shared,
        "squared_length": scaling.squared_length,
        "intercept_squares": squares.tolist() if squares.any() else None,
    }
    return {
        "description": description,
        "vocabulary": vocabulary,
        "tables": [kept["table"], scaling.traits.name],
        "intercepts": intercepts * targets.scale + targets.centre,
        "fill_ids": scaling.centred_keys,
        "fills": scaling.centres,
    }


async def _run_rounds(
    solver: Solver, problem: Problem, held_out: Stored[Batch], optimizer: str
) -> tuple[History, dict[str, Any]]:
    """The history, and the table and intercepts of the round to keep."""
    worker, options, objective, targets, *_ = problem
    history, kept = History(options.metric, options.early_stopping_rounds), dict[str, Any]()
    worker.keep("history", history, "records", "best")
    worker.keep("best round", kept)
    async with contextlib.aclosing(solver.rounds()) as rounds:
        async for loss in rounds:
            epoch = len(history.records) + 1
            record = {"epoch": epoch, "loss": loss * objective.loss_unit / targets.rows}
            if not math.isfinite(loss):
                raise JobError(f"training diverged in epoch {epoch}; try a lower learning_rate")
            if held_out:
                intercepts = await solver.publish()
                model = (solver.state, intercepts[:, 0].copy())
                record |= await validate(worker, *model, held_out, targets, options.loss == "log")
            if history.add(record) and options.early_stopping_rounds:
                best = await worker.table(_BEST_TABLE, solver.state.spec.width)
                await best.copy_from(solver.state)
                kept.update(table=best.name, intercepts=intercepts)
            if worker.rank == 0:
                worker.report("round", record=record)
            if optimizer in BATCH_SOLVERS:
                worker.progress("training", epoch, None)
            if history.exhausted:
                break
    return history, kept or {"table": solver.state.name, "intercepts": await solver.publish()}


def _solver(optimizer: str, problem: Problem, loaded: Loaded) -> Solver:
    if optimizer not in BATCH_SOLVERS:
        return Descent(problem, loaded.epochs, in_step=bool(loaded.held_out))
    solvers: dict[str, Any] = {"newton": Newton, "lbfgs": Lbfgs, "admm": Admm}
    solver: Solver = solvers[optimizer](problem)
    return solver
