"""Clusters: a description of where nodes run, which may be opened to serve many jobs."""

import asyncio
import contextlib
import dataclasses
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self, TypeVar

from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.names import import_name, refuse_while_loading_script
from aangel.base.options import Options, integer
from aangel.base.threads import available_cpus
from aangel.launch.embedded import launch_embedded
from aangel.launch.inputs import Input
from aangel.launch.local import launch_local
from aangel.launch.loop_thread import LoopThread
from aangel.launch.session import EventHandler, Session
from aangel.program import Job, JobOptions, Table, Worker
from aangel.ps.client import Client
from aangel.ps.party import Party
from aangel.sync.modes import DEFAULT_STALENESS, Sync, mode_name

T = TypeVar("T")
_restarting = threading.Lock()


@dataclasses.dataclass(frozen=True)
class ClusterOptions(Options):
    workers: int | None = integer(
        "Worker processes", least=1, most=1024, unset="none: everything runs in this process"
    )
    servers: int | None = integer("Server processes", least=1, most=1024, unset="1 with --workers")


@dataclasses.dataclass
class _OwnJob:
    """The job without a program that holds a cluster's own tables."""

    number: int
    client: Client
    stack: contextlib.AsyncExitStack
    used: bool = False


class Cluster(Party, ABC):
    """Use `with` or `async with` to keep it open; otherwise each job starts and stops it.

    Inside `async with` it also has tables of its own, whose pushes apply on arrival by default.
    """

    sync, staleness = "asp", DEFAULT_STALENESS

    def __init__(self, workers: int, servers: int, threads: int | None) -> None:
        ClusterOptions.checked({"workers": workers or 0, "servers": servers or 0})
        JobOptions.checked({"threads": threads})
        self.workers, self.servers = workers, servers
        self.threads = threads or max(1, available_cpus() // workers)
        self._open: LoopThread | None = None
        self._own_job: _OwnJob | None = None

    @abstractmethod
    def _start(self) -> LoopThread: ...

    async def run(
        self,
        program: Callable[[Worker, Any], Awaitable[T]],
        args: Any = None,
        data: Any = None,
        *,
        valid: Any = None,
        tables: Iterable[Table] = (),
        sync: Sync = "bsp",
        on_event: EventHandler | None = None,
        **options: Any,
    ) -> list[T]:
        """Call `program(worker, args)` in every lane, and return what each returned.

        `data` and `valid` are paths, X or (X, y), which lanes `open` as "train" and "valid". They
        can also open the cluster's `tables` by name. `options` are `threads`, `staleness` and
        `random_state`. Cancelling the task ends the job.
        """

        def prepare() -> dict[str, Input]:
            link_kernels()
            named = {"train": data, "valid": valid}
            return {name: Input.of(each) for name, each in named.items() if each is not None}

        chosen, inputs = JobOptions.checked(options), await asyncio.to_thread(prepare)
        job = self.job(program, args, inputs, chosen)._replace(sync=mode_name(sync))
        if lent := list(tables):
            client = self._client
            if not all(isinstance(each, Table) and each.belongs_to(client) for each in lent):
                raise InputError("tables must be tables that this cluster made")
            for table in lent:
                await table.flush()
            assert self._own_job
            job = job._replace(borrowed=(self._own_job.number, [table.name for table in lent]))

        async def work(session: Session) -> list[T]:
            async with session.run(job, inputs, on_event) as outcome:
                return outcome.results

        return await self.perform(work)

    def job(
        self,
        program: Callable[..., Any],
        args: Any,
        inputs: Mapping[str, Input],
        chosen: JobOptions,
    ) -> Job:
        described = {name: each.described for name, each in inputs.items()}
        lanes = self.workers * (chosen.threads or self.threads)
        settings = (chosen.sync, chosen.random_state or 0, chosen.staleness)
        return Job(import_name(program), args, described, lanes, *settings)

    def wait(self, work: Callable[[Session], Awaitable[T]]) -> T:
        """Run `work` on the cluster's own loop, and wait for it."""
        thread, kept = self._thread()
        running = thread.submit(work)
        try:
            return running.result()
        finally:
            running.cancel()
            if not kept:
                thread.stop().result()

    async def perform(self, work: Callable[[Session], Awaitable[T]]) -> T:
        """Like `wait`, without blocking the caller's loop."""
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
        refuse_while_loading_script()
        await asyncio.to_thread(link_kernels)
        thread = self._keep_open()
        try:
            session = await asyncio.wrap_future(thread.started)
            number = await self.perform(Session.open_tables)
            stack = contextlib.AsyncExitStack()
            client = await stack.enter_async_context(session.client(number))
            self._own_job = _OwnJob(number, client, stack)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        own_job, self._own_job = self._own_job, None
        if own_job:
            await own_job.stack.aclose()
        if thread := self._let_go():
            await asyncio.wrap_future(thread.stop())

    def __deepcopy__(self, _: object) -> Self:
        return self  # So that scikit-learn's clones of an estimator share an open cluster.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": None, "_own_job": None}

    def __repr__(self) -> str:
        sizes = f"workers={self.workers}, servers={self.servers}, threads={self.threads}"
        return f"{type(self).__name__}({sizes})"

    @property
    def _client(self) -> Client:  # type: ignore[override]
        if not self._own_job:
            raise InputError("a cluster has tables only inside `async with`")
        self._own_job.used = True
        return self._own_job.client

    def _keep_open(self) -> LoopThread:
        refuse_while_loading_script()
        if self._open:
            raise InputError(f"{self} is already open")
        self._open = self._start()
        return self._open

    def _let_go(self) -> LoopThread | None:
        thread, self._open = self._open, None
        return thread

    def _thread(self) -> tuple[LoopThread, bool]:
        """The running cluster, and whether it stays open after this job."""
        refuse_while_loading_script()
        with _restarting:
            # Fresh nodes would not have the cluster's own tables.
            if self._open and self._open.broken and not (self._own_job and self._own_job.used):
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
