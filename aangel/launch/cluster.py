"""Clusters: a description of where nodes run, which may be opened to serve many jobs."""

import asyncio
import dataclasses
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from aangel.base.errors import InputError
from aangel.base.options import Options, integer
from aangel.base.threads import available_cpus
from aangel.launch.embedded import launch_embedded
from aangel.launch.local import launch_local
from aangel.launch.loop_thread import LoopThread
from aangel.launch.session import Session
from aangel.program import JobOptions

T = TypeVar("T")
_restarting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class ClusterOptions(Options):
    workers: int | None = integer(
        "Worker processes", least=1, most=1024, unset="none: everything runs in this process"
    )
    servers: int | None = integer("Server processes", least=1, most=1024, unset="1 with --workers")


class Cluster(ABC):
    """Use `with` or `async with` to keep it open; otherwise each job starts and stops it."""

    def __init__(self, workers: int, servers: int, threads: int | None) -> None:
        ClusterOptions.checked({"workers": workers or 0, "servers": servers or 0})
        JobOptions.checked({"threads": threads})
        self.workers, self.servers = workers, servers
        self.threads = threads or max(1, available_cpus() // workers)
        self._open: LoopThread | None = None

    @abstractmethod
    def _start(self) -> LoopThread: ...

    def run(self, work: Callable[[Session], Awaitable[T]]) -> T:
        """Run `work` on the cluster's own loop, and wait for it."""
        thread, kept = self._thread()
        running = thread.submit(work)
        try:
            return running.result()
        finally:
            running.cancel()
            if not kept:
                thread.stop().result()

    async def run_async(self, work: Callable[[Session], Awaitable[T]]) -> T:
        thread, kept = self._thread()
        try:
            return await asyncio.wrap_future(thread.submit(work))
        finally:
            if not kept:
                await asyncio.wrap_future(thread.stop())

    def __enter__(self) -> Self:
        thread = self._keep_open()
        try:
            thread.started.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if thread := self._let_go():
            thread.stop().result()

    async def __aenter__(self) -> Self:
        thread = self._keep_open()
        try:
            await asyncio.wrap_future(thread.started)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if thread := self._let_go():
            await asyncio.wrap_future(thread.stop())

    def __deepcopy__(self, _: object) -> Self:
        return self  # So that scikit-learn's clones of an estimator share an open cluster.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": None}

    def __repr__(self) -> str:
        sizes = f"workers={self.workers}, servers={self.servers}, threads={self.threads}"
        return f"{type(self).__name__}({sizes})"

    def _keep_open(self) -> LoopThread:
        if self._open:
            raise InputError(f"{self} is already open")
        self._open = self._start()
        return self._open

    def _let_go(self) -> LoopThread | None:
        thread, self._open = self._open, None
        return thread

    def _thread(self) -> tuple[LoopThread, bool]:
        """The running cluster, and whether it stays open after this job."""
        with _restarting:
            if self._open and self._open.broken:
                self._open.stop()
                self._open = self._start()
            return (self._open, True) if self._open else (self._start(), False)


class EmbeddedCluster(Cluster):
    """Every role in this process. It is what runs when no cluster is given."""

    def __init__(self, workers: int = 1, servers: int = 1, threads: int | None = None) -> None:
        super().__init__(workers, servers, threads)

    def _start(self) -> LoopThread:
        launcher = functools.partial(launch_embedded, self.workers, self.servers)
        return LoopThread(launcher, min(self.workers * self.threads, available_cpus()))


class LocalCluster(Cluster):
    """A master, servers and workers as processes on this machine; `threads` is per worker."""

    def __init__(self, workers: int = 2, servers: int = 1, threads: int | None = None) -> None:
        super().__init__(workers, servers, threads)

    def _start(self) -> LoopThread:
        launcher = functools.partial(launch_local, self.workers, self.servers, self.threads)
        return LoopThread(launcher, available_cpus())
