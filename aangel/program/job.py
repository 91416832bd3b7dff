"""A job as the client describes it, and what the client has when it ends."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aangel.base.names import import_name
from aangel.base.options import Option, Options, choice, declare, integer, real, switch, text
from aangel.base.shipping import Code
from aangel.data.options import DataOptions, StorageOptions
from aangel.ps.client import Client
from aangel.sync.modes import CONTROLLERS, DEFAULT_STALENESS

_LOOPBACK = "127.0.0.1"
ANY_LOCAL_PORT = f"{_LOOPBACK}:0"


class RecoveryOptions(Options):
    checkpoint: str | None = text(
        "Where to keep checkpoints, from which the same job resumes",
        "a folder on this machine or a URL",
        unset="temporary files, for a job of several processes",
    )
    checkpoint_seconds: float | None = real(
        "Time between checkpoints",
        positive=True,
        unset="15, or 30 times what the last one took if that is more",
    )
    fresh: bool = switch("Start over, whatever checkpoints the folder has")
    max_restarts: int = integer(
        "Restarts allowed with no checkpoint between them", least=0, default=3
    )


def _dashboard_address(value: Any) -> str | bool:
    if isinstance(value, bool) or value in ("on", "off"):
        return value in (True, "on") and ANY_LOCAL_PORT
    host, _, port = str(value).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError
    return f"{host or _LOOPBACK}:{port}"


def _report_path(value: Any) -> str | bool:
    if not value and value is not False:
        raise ValueError
    return False if value in (False, "off") else os.fsdecode(value)


class WatchOptions(Options):
    dashboard: str | bool | None = declare(
        Option(
            "Serve a live page about the job",
            "on, off, a port or HOST:PORT",
            _dashboard_address,
            str,
            unset="on for a command, and off in Python",
        )
    )
    report: str | bool | None = declare(
        Option(
            "Where to save that page when the job ends",
            "a file, a URL or off",
            _report_path,
            str,
            unset="MODEL.html for `aangel train`, and otherwise off",
        )
    )


class JobOptions(WatchOptions, RecoveryOptions, StorageOptions, DataOptions):
    random_state: int | None = integer(
        "Seed for every random choice", least=0, unset="0", flag="--seed"
    )
    threads: int | None = integer(
        "Threads in each worker", least=1, most=1024, unset="the cores, divided among the workers"
    )
    sync: str = choice("When a lane sees the other lanes' updates", *CONTROLLERS)
    staleness: int = integer(
        "Clocks by which a lane may lead the slowest, under ssp and dynsgd",
        least=0,
        most=1 << 30,
        default=DEFAULT_STALENESS,
    )

    def as_dict(self) -> dict[str, Any]:
        """Those that a program is given, and that a model records."""
        kinds = (WatchOptions, RecoveryOptions, StorageOptions, DataOptions)
        others = {name for kind in kinds for name in kind.declared()}
        return {name: value for name, value in vars(self).items() if name not in others}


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
