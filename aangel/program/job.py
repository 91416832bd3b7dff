"""A job as the client describes it, and what the client has when it ends."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aangel.base.names import import_name
from aangel.base.shipping import Code
from aangel.ps.client import Client
from aangel.sync.modes import DEFAULT_STALENESS


class Job(NamedTuple):
    program: str
    """The import name of an `async def main(worker, args)`."""
    arguments: Any
    inputs: dict[str, dict[str, Any]]
    """By name: its "kind", and the "files" or the "rows" that the client has."""
    lanes: int
    """How many copies of the program run. 0 means one for each of the workers' threads."""
    sync: str = "bsp"
    seed: int = 0
    staleness: int = DEFAULT_STALENESS
    storage: Mapping[str, Any] = {}
    borrowed: tuple[int, list[str]] | None = None
    """Another job's number, and those of its tables that this one may open by name."""
    identity: int | None = None
    """Shared by all attempts at a job that can restart, so that workers find their data."""
    resumes: bool = False
    code: Code | None = None
    lane_threads: int | None = 1
    """How many threads a lane may keep busy; None is all that its worker has."""


class Outcome:
    """A finished job. Its tables last until the client lets go of this."""

    def __init__(self, results: list[Any], client: Client) -> None:
        self.results = results
        """What each lane's program returned."""
        self.compute = client.compute
        self._client = client

    async def ask(self, function: Callable[..., Any], tables: list[str], *args: Any) -> list[Any]:
        """Like `Table.ask`, with the tables given by name."""
        request = (self._client.lane, import_name(function), tables, args)
        return [
            each for results in await self._client.call_all("ask", *request) for each in results
        ]
