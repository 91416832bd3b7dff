"""Node processes on this machine."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

from aangel.base.children import start_module
from aangel.base.errors import printable
from aangel.base.threads import Compute, available_cpus, from_afar
from aangel.launch.nodes import Nodes
from aangel.launch.supervisor import Listen, Log, Placement, Supervisor
from aangel.net.sockets import UnixNetwork
from aangel.node.settings import LISTENING

_LONGEST_FOLDER = 70  # A socket's whole path must fit in about 100 bytes.
# Lanes are the parallelism; a pool of BLAS threads in each process would fight them.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def print_log(name: str, line: str) -> None:
    print(f"[{name}] {printable(line)}", file=sys.stderr)


class _NodeProcess:
    def __init__(
        self,
        arguments: list[str],
        stdout: int | None,
        on_line: Callable[[str], None],
        on_exit: Callable[[str], None],
    ) -> None:
        """With `stdout` as a pipe, both output streams go to `on_line`."""
        stderr = subprocess.STDOUT if stdout else subprocess.PIPE
        self.process = start_module("aangel.node", arguments, _ENVIRONMENT, stderr, stdout)
        self._watcher = threading.Thread(target=self._watch, args=(on_line, on_exit), daemon=True)
        self._stopping = False
        self._watcher.start()
        threading.Thread(target=self._outlive, daemon=True).start()

    def tell(self, **news: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError, ValueError):  # It has ended, which the watcher reports.
            os.write(self.process.stdin.fileno(), json.dumps(news).encode() + b"\n")

    def kill(self) -> None:
        self._stopping = True
        if self.process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        """With whatever a program started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def _outlive(self) -> None:
        self.process.wait()
        self._kill_group()  # A child would keep the pipe open, and hide the end.

    def reap(self) -> None:
        self.process.wait()
        self._watcher.join(1)  # A child of the node may still hold its standard error.

    def _watch(self, on_line: Callable[[str], None], on_exit: Callable[[str], None]) -> None:
        last = ""
        with self.process:
            for line in self.process.stdout or self.process.stderr or ():
                last = line.decode(errors="replace").rstrip()
                if not self._stopping:
                    on_line(last)
        if (status := self.process.returncode) < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            on_exit(f"was killed by {signal.Signals(-status).name}{hint}")
        else:
            on_exit(f"exited with status {status}" + (f": {last}" if last else ""))


class LocalHost:
    name, replaceable = "this machine", False
    lost: str | None = None
    _on_address: Listen
    _on_exit: Listen
    _on_log: Log

    def __init__(
        self,
        folder: Path,
        flags: list[str],
        secret: str | None = None,
        silent: bool = False,
    ) -> None:
        """The nodes of a `silent` host print only to its listener. Others share our output."""
        self._flags, self._secret, self._silent = [*flags, f"--folder={folder}"], secret, silent
        self._soon = from_afar(asyncio.get_running_loop())
        self.processes: dict[str, _NodeProcess] = {}

    def listen(self, on_address: Listen, on_exit: Listen, on_log: Log) -> None:
        self._on_address, self._on_exit, self._on_log = on_address, on_exit, on_log

    async def start(self, node: Placement) -> None:
        name, generation = node.name, node.generation

        def on_line(line: str) -> None:
            if node.role == "master" and line.startswith(LISTENING):
                self._soon(self._on_address, name, generation, line.removeprefix(LISTENING))
                return
            self._soon(self._on_log, name, line)
            if not self._silent:
                print_log(name, line)

        def on_exit(cause: str) -> None:
            self._soon(self._on_exit, name, generation, f"{name} {cause}")

        self.kill(name)
        threads = node.threads or max(1, available_cpus() // node.sharing)
        facts = {"rank": node.rank, "generation": generation, "threads": threads}
        facts |= {"workers": node.workers, "servers": node.servers, "sharing": node.sharing}
        arguments = [
            node.role,
            *(f"--{flag}={value}" for flag, value in facts.items()),
            *self._flags,
        ]
        stdout = subprocess.PIPE if self._silent else None
        self.processes[name] = _NodeProcess(arguments, stdout, on_line, on_exit)
        self.processes[name].tell(secret=self._secret, master=node.master)

    def kill(self, name: str) -> None:
        if process := self.processes.pop(name, None):
            process.kill()
            process.reap()

    def tell_master(self, address: str) -> None:
        for process in self.processes.values():
            process.tell(master=address)

    async def revive(self) -> None:
        pass

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for name in list(self.processes):
            self.kill(name)


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    parent = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="aangel-", dir=parent) as folder:
        yield Path(folder)


@contextlib.asynccontextmanager
async def launch_local(
    workers: int, servers: int, threads: int, timeout_s: float, _: Compute
) -> AsyncIterator[Nodes]:
    flags = [f"--node-timeout={timeout_s}"]
    with private_folder() as folder, contextlib.closing(LocalHost(folder, flags)) as host:
        supervisor = Supervisor(UnixNetwork(folder, timeout_s), [host])
        await supervisor.start(workers, servers, threads)
        yield supervisor
