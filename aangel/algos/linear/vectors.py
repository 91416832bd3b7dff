"""Vectors as long as the model. Servers hold the features' rows, and every lane the intercepts'."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from aangel.algos.linear.batch import Batch
from aangel.algos.linear.problem import STATE_TABLE, Objective, Problem
from aangel.algos.linear.scaling import inverse_scales, masses
from aangel.base.arrays import Array
from aangel.program import Part, SparseTable

WEIGHTS, L1, L2, MASSES = STATE_TABLE, "l1", "l2", "masses"
"""Vectors that always exist. A mass is a feature's standardised squares, summed over the rows."""


class Vectors:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._worker = problem, problem.worker
        self.tables: dict[str, SparseTable] = {}
        self.intercepts: dict[str, Array] = {}
        self._pushed = np.zeros(problem.targets.outputs)

    async def open(self, names: Iterable[str]) -> None:
        problem, outputs, rows = self._problem, len(self._pushed), self._problem.targets.rows
        for name in (WEIGHTS, L1, L2, MASSES, *names):
            self.tables[name] = await self._worker.table(name, outputs)
            self.intercepts[name] = np.zeros((1, outputs), np.float32)
        self._worker.keep("intercepts", self.intercepts)
        await problem.start(self.tables[WEIGHTS])
        tables = (self.tables[name] for name in (L1, L2, MASSES))
        await problem.scaling.traits.run(write_terms, *tables, problem.objective, rows)
        self.intercepts[WEIGHTS][:], self.intercepts[MASSES][:] = problem.first_intercepts(), rows

    async def run(self, function: Callable[..., Any], names: list[str], *arguments: Any) -> Array:
        """Apply a server-side function to whole vectors, and add up the numbers that it returns."""
        first, *others = (self.tables[name] for name in names)
        results = await first.run(function, *others, *arguments)
        parts = [Part(np.zeros(1, np.uint32), self.intercepts[name]) for name in names]
        total = np.sum([*results, function(*parts, *arguments)], axis=0)
        # Rounding hides the order in which keys reached the servers, so that runs repeat.
        return np.asarray(total, np.float32).astype(np.float64)

    async def pull(self, name: str, batch: Batch) -> tuple[Array, Array]:
        return await self.tables[name].pull(batch.keys), self.intercepts[name][0]

    async def push(self, name: str, batch: Batch, rows: Array) -> None:
        """`rows` ends with the intercepts'. It is added by the next `clock`."""
        await self.tables[name].push(batch.keys, rows[:-1], copy=False)
        self._pushed += rows[-1]

    async def clock(self, name: str, sums: Any) -> Any:
        """Apply all lanes' pushes, and add up their `sums` on the way."""
        await self.tables[name].clock()
        pushed, sums = await self._worker.reduce([self._pushed, sums])
        self.intercepts[name] += pushed
        self._pushed[:] = 0
        return sums

    def final_intercepts(self) -> Array:
        return np.column_stack([self.intercepts[WEIGHTS][0], np.zeros(len(self._pushed))])


def write_terms(traits: Part, l1: Part, l2: Part, mass: Part, objective: Any, rows: int) -> None:
    penalties = Objective(*objective).penalties(inverse_scales(traits.values))
    l1.values[:], l2.values[:] = (each[:, None] for each in penalties)
    mass.values[:] = rows * masses(traits.values, rows)[:, None]
