"""The supervisor of node processes on this machine."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from aangel.base.children import start_module
from aangel.base.errors import JobError
from aangel.base.threads import Compute, available_cpus
from aangel.launch.launcher import Nodes
from aangel.net.sockets import UnixNetwork

_LONGEST_FOLDER = 70  # A socket's whole path must fit in about 100 bytes.


class _NodeProcess:
    def __init__(self, name: str, arguments: list[str], on_exit: Callable[[str], None]) -> None:
        # Lanes are the parallelism; a pool of BLAS threads in each process would fight them.
        environment = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        self._process = start_module("aangel.node", arguments, environment, subprocess.PIPE)
        self._watcher = threading.Thread(target=self._watch, args=(name, on_exit), daemon=True)
        self._stopping = False
        self._watcher.start()

    def kill(self) -> None:
        self._stopping = True
        self._process.kill()

    def reap(self) -> None:
        self._process.wait()
        self._watcher.join(1)  # A child of the node may still hold its standard error.

    def _watch(self, name: str, on_exit: Callable[[str], None]) -> None:
        last_lines: deque[str] = deque(maxlen=1)
        with self._process:
            for line in self._process.stderr or ():
                last_lines.append(line.decode(errors="replace").rstrip())
                if not self._stopping:
                    print(f"[{name}] {last_lines[-1]}", file=sys.stderr)
        status = self._process.returncode
        if status < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            on_exit(f"{name} was killed by {signal.Signals(-status).name}{hint}")
        elif status or name == "master":
            on_exit(": ".join([f"{name} exited with status {status}", *last_lines]))


@contextlib.asynccontextmanager
async def launch_local(
    workers: int, servers: int, threads: int, _: Compute
) -> AsyncIterator[Nodes]:
    loop = asyncio.get_running_loop()
    lost: asyncio.Future[JobError] = loop.create_future()

    def record(cause: str) -> None:
        if not lost.done():
            lost.set_result(JobError(cause))

    def on_exit(cause: str) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(record, cause)

    commands = {"master": ["master", f"--workers={workers}", f"--servers={servers}"]}
    server_threads = max(1, min(available_cpus(), workers * threads) // servers)
    for role, count, pool in (("worker", workers, threads), ("server", servers, server_threads)):
        for rank in range(count):
            commands[f"{role} {rank}"] = [role, f"--rank={rank}", f"--threads={pool}"]
    parent = None if len(tempfile.gettempdir().encode()) <= _LONGEST_FOLDER else "/tmp"
    processes = []
    with tempfile.TemporaryDirectory(prefix="aangel-", dir=parent) as folder:
        try:
            for name, command in commands.items():
                processes.append(_NodeProcess(name, [*command, f"--folder={folder}"], on_exit))
            yield Nodes(UnixNetwork(Path(folder)), lost)
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.reap()
