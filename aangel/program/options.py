"""The options that every job takes."""

import os
from typing import Any

from aangel.base.options import Option, Options, choice, declare, integer, real, switch, text
from aangel.data.options import DataOptions, StorageOptions
from aangel.net.network import host_and_port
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
    address = str(value) if ":" in str(value) else f"{_LOOPBACK}:{value}"
    host_and_port(address)
    return address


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
