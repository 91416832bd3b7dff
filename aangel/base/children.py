"""Child interpreters that import what their parent imports and never outlive it."""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

_PARENT = "AANGEL_PARENT"


def start_module(
    module: str,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    stderr: int,
    stdout: int | None = None,
) -> subprocess.Popen[bytes]:
    """Run `python -m module`. Its own session keeps Ctrl-C for the parent to handle."""
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    inherited = {"PYTHONPATH": search_path, _PARENT: str(os.getpid())}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**os.environ, **inherited, **environment},
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )


def exit_with_parent(
    clean_up: Callable[[], None] = lambda: None, on_line: Callable[[bytes], None] = lambda _: None
) -> None:
    """In a child of `start_module`: exit once the parent dies or closes our standard input."""
    parent = os.environ.pop(_PARENT, None)
    if parent is None:
        return

    def watch() -> None:
        pending = b""
        # A fork of the parent holds the pipe open too, so the pipe alone is not enough.
        while os.getppid() == int(parent):
            if select.select([0], [], [], 0.5)[0]:
                if not (more := os.read(0, 1 << 16)):
                    break
                *lines, pending = (pending + more).split(b"\n")
                for line in lines:
                    on_line(line)
        clean_up()
        os.killpg(0, signal.SIGKILL)  # Its own group, with whatever it started.

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
