"""How a job's lanes divide the work, and the loop in which they grow trees."""

import math
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol

import numpy as np

from aangel.algos.trees.grower import Grower
from aangel.base.arrays import I64, Array
from aangel.program import Worker

ROWS, FEATURES, TREES = "rows", "features", "trees"
_MOST_LISTED_FEATURES = 1 << 22


class Search(Protocol):
    async def open(self) -> None: ...

    def begin(self, grower: Grower, every_row: bool) -> None:
        """Without `every_row`, `leaves` is not wanted."""

    async def find(self) -> Array:
        """The best split of each of the grower's open nodes."""

    async def place(self, parents: I64) -> None:
        """Send these nodes' rows to their new children."""

    def leaves(self) -> Array:
        """For each tree, the node that each row ended in."""


class Team:
    def __init__(self, worker: Worker, division: str) -> None:
        """A lane with several threads shares out its rows, and then no level needs a message."""
        self.worker, self.division, self.threads = worker, division, worker.threads
        self.spread = worker.compute.spread
        self.alone = worker.lanes == 1 or division == TREES
        """Whether this lane needs no other to grow a tree."""
        self.has_all_rows = self.alone or division == FEATURES

    async def total[T](self, sums: T) -> T:
        """Over all rows, from a sum over those that this lane works on."""
        return sums if self.has_all_rows else await self.worker.reduce(sums)

    async def working_rows(self, own: Array) -> Array:
        """For the rows that this lane works on, from an array for those that it read."""
        shared = self.has_all_rows and self.worker.lanes > 1
        return np.concatenate(await self.worker.gather(own)) if shared else own

    async def compute[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """For use within `run`."""
        return (
            function(*arguments) if self.alone else await self.worker.compute(function, *arguments)
        )

    async def run[T](self, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        """`work` waits only for the team. Alone it never does, so it runs whole on a thread."""
        if self.alone:
            return await self.worker.compute(lambda: _finish(work(*arguments)))
        return await work(*arguments)

    async def grow(self, grower: Grower, search: Search, every_row: bool) -> None:
        """For use within `run`."""
        await self.compute(search.begin, grower, every_row)
        while len(grower.open):
            await search.place(grower.accept(await search.find()))

    def shares(self, count: int, most: float = math.inf) -> list[slice]:
        """Of so many things: a share for each thread, but no more than `most` shares."""
        threads = max(1, int(min(self.threads, count, most)))
        return [slice(count * at // threads, count * (at + 1) // threads) for at in range(threads)]


def _finish[T](coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a lane that works alone has waited")


def batches_of(grower: Grower, most_nodes: int) -> Iterator[Array]:
    """The open nodes in order, as many at a time as fit the budget."""
    nodes = grower.open
    if grower.draws_by_node:
        most_nodes = min(most_nodes, 1 + _MOST_LISTED_FEATURES // grower.longest_list())
    return (nodes[first : first + most_nodes] for first in range(0, len(nodes), most_nodes))
