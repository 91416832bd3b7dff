"""Starts the engines' own processes, and ends them."""

import contextlib
import os
import shutil
import socket
import subprocess

import psutil
import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs):
    if absent := [each for each in programs if not shutil.which(each)]:
        unavailable(f"needs {', '.join(absent)}")


def require_confinement():
    if [name for name, state in psutil.net_if_stats().items() if state.isup] != ["lo"]:
        unavailable("needs a network with only loopback, as `make engines` makes")


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()


class Daemons(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, name, *words, **environment):
        """Its output goes to `name`.log."""
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [*map(str, words)],
                cwd=self.folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.enter_context(process)
        self.callback(kill_tree, found := psutil.Process(process.pid))
        return found


def our_processes():
    """Nodes and agents. In `confined.sh` every process is of this run."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        if {"aangel.node", "aangel.launch.engine_agent"} & {*(process.info["cmdline"] or ())}:
            found.append(process)
    return found
