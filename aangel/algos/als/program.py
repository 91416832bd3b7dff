"""Alternating least squares: users are fitted to the servers' items, and then items to users."""

import itertools
import math
from typing import Any

import numpy as np

from aangel.algos.algorithm import INITIAL_MODEL, description_of
from aangel.algos.als.objective import ITEMS, SIDE_NAMES, SIDES, USERS, Objective
from aangel.algos.als.options import AlsOptions
from aangel.algos.als.ratings import Ratings, Rearrangement
from aangel.algos.als.survey import Survey
from aangel.algos.als.warm_start import WarmStart
from aangel.base.arrays import Array
from aangel.base.errors import JobError
from aangel.data.converter import category_keys
from aangel.data.schema import LABEL
from aangel.program import Part, Replace, Stored, Worker, functions

_STEPS = 3
_FIRST_SIZE = 0.3
_TABLE_ROWS = 1 << 18
"""A table's row has just one rating, so its blocks need more rows."""


async def train(worker: Worker, arguments: dict[str, Any]) -> dict[str, Any]:
    options = AlsOptions(**arguments["options"])
    data = await worker.open("train")
    schema = data.schema
    read = await (data.load_rows(most_rows=_TABLE_ROWS) if schema else data.load_rows())
    blanks = np.array([category_keys(schema, side, [""])[0] for side in SIDES] if schema else [])
    valued = not schema or bool(schema.having(LABEL))
    survey = await Survey.of(worker, read, valued, blanks)
    objective = survey.objective(options, arguments["initial"])
    rearrangement = Rearrangement(worker, read, survey.ratings, valued, arguments["order"])
    job = Factorisation(
        worker, objective, [await rearrangement.by(side, objective) for side in SIDES]
    )
    del read, rearrangement
    facts = await job.start(survey)
    worker.keep("progress", job, "gram", "records")
    async for epoch in worker.steps(options.epochs):
        await job.epoch(epoch, survey.ratings)
        worker.progress("training", epoch + 1, options.epochs)
    result = {"vocabulary": data.vocabulary, **await job.result()}
    if worker.rank == 0:
        result["description"] = description_of(worker, arguments, facts, job.records)
        result["description"] |= {
            "objective": objective._asdict(),
            "range": [survey.least, survey.most],
        }
    return result


def first_rows(part: Part, side: int, fields: list[Any], seed: int) -> None:
    """Users are solved first, so only items need to differ."""
    objective = Objective(*fields)
    part.values[:] = objective.blank_rows(side, 1)
    if side == ITEMS:
        drawn = part._replace(values=np.empty((len(part.keys), objective.factors), np.float32))
        functions.fill_normal(drawn, _FIRST_SIZE / math.sqrt(objective.factors), seed)
        part.values[:, : objective.factors] = drawn.values


class Factorisation:
    def __init__(self, worker: Worker, objective: Objective, sides: list[Stored[Ratings]]) -> None:
        self._worker, self._objective, self._sides = worker, objective, sides
        self.gram: Any = None
        """Of the side that was solved last."""
        self.records: list[dict[str, float]] = []
        self._warm: WarmStart | None = None

    async def start(self, survey: Survey) -> dict[str, Any]:
        worker, objective = self._worker, self._objective
        self._tables = [
            await worker.table(name, objective.width, keyspace=name, rule=Replace(), sync="bsp")
            for name in SIDE_NAMES
        ]
        for ratings in itertools.chain(*(each.skim() for each in self._sides)):
            ratings.own.register()
        for side, table in enumerate(self._tables):
            await table.run(first_rows, side, objective, worker.seed)
        if INITIAL_MODEL in worker.inputs:
            self._warm = WarmStart(worker, objective)
            await self._warm.load(self._tables, self._sides)
        gram = np.zeros((objective.width, objective.width))
        for ratings in self._sides[ITEMS].skim():
            gram += await worker.compute(
                objective.gram, await self._tables[ITEMS].pull(ratings.own)
            )
        counts = [sum(len(each.own) for each in blocks.skim()) for blocks in self._sides]
        self.gram, users, items = await worker.reduce([gram, *counts])
        mode = "implicit feedback" if objective.implicit else "explicit ratings"
        facts: dict[str, Any] = {"rows": survey.ratings, "users": users, "items": items}
        facts["summary"] = [
            f"read {survey.ratings:,} values from {survey.least:g} to {survey.most:g}, "
            f"for {users:,} users and {items:,} items",
            f"mode: {mode}",
        ]
        if worker.rank == 0:
            worker.report("data", **facts, schema=worker.schema and worker.schema.stored())
        return facts

    async def epoch(self, number: int, ratings: int) -> None:
        await self._solve(USERS)
        penalty = self._objective.ridge(USERS) @ self.gram.diagonal()
        loss = (await self._solve(ITEMS) + float(penalty)) * self._objective.scale**2 / ratings
        if not math.isfinite(loss):
            raise JobError("training overflowed; lower alpha, or give the confidence log")
        self.records.append({"epoch": number + 1, "loss": loss})
        if self._worker.rank == 0:
            self._worker.report("round", record=self.records[-1])

    async def result(self) -> dict[str, Any]:
        """This lane's keys and rows of each side, and the items of its users."""
        found: dict[str, Any] = {}
        for name, table, blocks in zip(SIDE_NAMES, self._tables, self._sides, strict=True):
            found[name] = [
                (np.array(each.own.keys), await table.pull(each.own)) for each in blocks.skim()
            ]
        found["seen"] = [
            (np.array(block.starts), np.array(block.columns), np.array(others.keys))
            for _, block, others in self._sides[USERS]
        ]
        return found

    async def _solve(self, side: int) -> float:
        """Rows are solved as the other side's arrive, and the next block's are on their way."""
        worker = self._worker
        objective = self._objective
        table = self._tables[side]
        blocks = self._sides[side]
        loss, gram = 0.0, np.zeros_like(self.gram)
        pulling = self._warm.whole_gram(side, self.gram) if self._warm else self.gram
        pulls = (
            (each, table.stream(each.own), self._tables[1 - side].stream(each.others))
            for each in blocks
        )
        for place, (current, _) in enumerate(itertools.pairwise(itertools.chain(pulls, [None]))):
            assert current
            (own, block, _), coming, others = current
            rows: Array = await coming
            done = 0
            async for ready in others:
                stop = len(rows) if ready == len(others.values) else block.rows_within(ready, done)
                entries = (block.starts[done : stop + 1], block.columns, block.values)
                work = objective.width * (block.starts[stop] - block.starts[done])
                arguments: Any = (side, entries, others.values, pulling, _STEPS, rows[done:stop])
                loss += await worker.compute(objective.solve, *arguments, work=work)
                done = stop
            if self._warm:
                await worker.compute(self._warm.hold_back, side, place, rows, work=rows.size)
            gram += await worker.compute(objective.gram, rows, work=rows.size)
            await table.push(own, rows, copy=False)
        await table.clock()
        self.gram, total = await worker.reduce((gram, loss))
        return float(total)
