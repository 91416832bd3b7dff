"""A job as the client describes it, and what the client has when it ends."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from aangel.base.options import Options, choice, integer
from aangel.ps.client import Client
from aangel.ps.tables import run_on_servers
from aangel.sync.modes import CONTROLLERS


@dataclasses.dataclass(frozen=True)
class JobOptions(Options):
    random_state: int | None = integer(
        "Seed for every random choice", least=0, unset="0", flag="--seed"
    )
    threads: int | None = integer(
        "Threads in each worker", least=1, most=1024, unset="the cores, divided among the workers"
    )
    sync: str = choice("When a lane sees the other lanes' updates", *CONTROLLERS)


class Job(NamedTuple):
    program: str
    """The import name of an `async def main(worker, args)`."""
    arguments: Any
    inputs: dict[str, dict[str, Any]]
    """By name: {"files": [(path, size)]}, or {"rows", "entries"} of a matrix at the client."""
    lanes: int
    """How many copies of the program run. They are dealt out to the worker processes."""
    sync: str = "bsp"
    seed: int = 0


class Outcome:
    """A finished job. Its tables last until the client lets go of this."""

    def __init__(self, results: list[Any], client: Client) -> None:
        self.results = results
        """What each lane's program returned."""
        self.compute = client.compute
        self._client = client

    async def run(self, function: Callable[..., Any], tables: list[str], *args: Any) -> list[Any]:
        """Like `SparseTable.run`, with the tables given by name."""
        return await run_on_servers(self._client, function, tables, args)
