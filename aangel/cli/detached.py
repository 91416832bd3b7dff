"""Jobs that outlive the command that started them: `--detach`, `status`, `logs` and `stop`.

Each has a folder, and holds a lock there for as long as it runs.
"""

import contextlib
import fcntl
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from aangel.base.errors import InputError, JobError, printable
from aangel.base.urls import without_secrets

_FOLDER = "AANGEL_JOB_FOLDER"
_STOP_TIMEOUT_S = 60
_ENDINGS = {"0": "done", "130": "stopped"}


def _home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "aangel")


def start(arguments: Sequence[str]) -> None:
    """Run the same command in a session of its own, and print the job's number."""
    _home().mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count(max(_numbers(), default=0) + 1):
        with contextlib.suppress(FileExistsError):
            (folder := _home() / str(number)).mkdir()
            break
    own = list(arguments)
    own.remove("--detach")
    (folder / "command").write_bytes(
        os.fsencode(shlex.join(["aangel", *map(without_secrets, own)]))
    )
    with (folder / "log").open("ab") as log, (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "aangel", *own],
            env={**os.environ, _FOLDER: str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        (folder / "pid").write_text(str(job.pid))
    print(number)
    print(f"follow it with `aangel logs {number} --follow`", file=sys.stderr)


def own_folder() -> Path | None:
    """In a detached job, where its exit status goes. Its children must not take that for theirs."""
    return Path(folder) if (folder := os.environ.pop(_FOLDER, None)) else None


def status(args: Namespace) -> None:
    for number in _numbers() if args.job is None else [args.job]:
        command = os.fsdecode((_folder(number) / "command").read_bytes())
        print(f"{number:<5}{_state(_folder(number)):<9}{printable(command)}")


def logs(args: Namespace) -> None:
    folder = _folder(args.job)
    with (folder / "log").open("rb") as log:
        while True:
            running = args.follow and _state(folder) == "running"
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.flush()
            if not running:
                return
            time.sleep(0.2)


def stop(args: Namespace) -> None:
    folder, deadline = _folder(args.job), time.monotonic() + _STOP_TIMEOUT_S
    if _state(folder) == "running":
        with contextlib.suppress(ProcessLookupError):
            os.kill(int((folder / "pid").read_text()), signal.SIGTERM)
    while _state(folder) == "running":
        if time.monotonic() > deadline:
            raise JobError(f"job {folder.name} has not stopped within {_STOP_TIMEOUT_S} s")
        time.sleep(0.05)


def _numbers() -> list[int]:
    return sorted(int(path.parent.name) for path in _home().glob("[0-9]*/pid"))


def _folder(number: int | None) -> Path:
    """By default that of the newest job."""
    numbers = _numbers()
    if not numbers or number not in (None, *numbers):
        raise InputError(f"there is no detached job {number or 'yet'}; `aangel status` lists them")
    return _home() / str(number or numbers[-1])


def _state(folder: Path) -> str:
    with (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
    ending = folder / "status"
    return _ENDINGS.get(ending.read_text(), "failed") if ending.exists() else "killed"
