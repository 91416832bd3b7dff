"""Clusters: a description of where nodes run, which may be opened to serve many jobs."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from aangel.base.errors import InputError
from aangel.base.kernel import link_kernels
from aangel.base.names import import_name, refuse_while_loading_script
from aangel.base.options import Options, integer
from aangel.base.shipping import import_root
from aangel.base.threads import available_cpus
from aangel.data.options import StorageOptions
from aangel.launch.embedded import launch_embedded
from aangel.launch.inputs import Input
from aangel.launch.intake import program_inputs
from aangel.launch.local import launch_local
from aangel.launch.loop_thread import LoopThread
from aangel.launch.own_tables import OwnTables
from aangel.launch.session import Session
from aangel.launch.submission import About, EventHandler, Submission, tell_plainly
from aangel.node.settings import NetworkOptions
from aangel.program import Job, JobOptions, Outcome, Table, Worker
from aangel.ps.client import Client
from aangel.ps.party import Party
from aangel.sync.modes import DEFAULT_STALENESS, Sync, mode_name


class ClusterOptions(Options):
    workers: int | None = integer(
        "Worker processes in all",
        least=1,
        most=1024,
        unset="one for each host; else none, in one process",
    )
    servers: int | None = integer(
        "Server processes in all", least=1, most=1024, unset="one for each host"
    )


class Cluster(Party, ABC):
    """Use `with` or `async with` to keep it open; otherwise each job starts and stops it.

    Inside `async with` it also has tables of its own, whose pushes apply on arrival by default.
    """

    sync, staleness = "asp", DEFAULT_STALENESS

    def __init__(self, workers: int | None, servers: int | None, threads: int | None) -> None:
        """A size that is None is found out when the cluster runs."""
        ClusterOptions.checked({"workers": workers, "servers": servers})
        JobOptions.checked({"threads": threads})
        self.workers, self.servers, self.threads = workers, servers, threads
        self._open: LoopThread | None = None
        self._own: OwnTables | None = None

    @abstractmethod
    def _start(self) -> LoopThread: ...

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def adopt(self, data: Any) -> Any:
        """The data, or a stand-in for it if this cluster's engine holds it. This may block."""
        return data

    async def run[T](
        self,
        program: Callable[[Worker, Any], Awaitable[T]],
        args: Any = None,
        data: Any = None,
        *,
        valid: Any = None,
        tables: Iterable[Table] = (),
        sync: Sync = "bsp",
        on_event: EventHandler | None = None,
        on_results: Callable[[list[T]], object] = lambda _: None,
        include: Sequence[str] = (),
        **options: Any,
    ) -> list[T]:
        """Call `program(worker, args)` in every lane, and return what each returned.

        `data` and `valid` are paths, a table, X or (X, y), which lanes `open` as "train" and
        "valid". They can also open the cluster's `tables` by name. `options` are those of every
        job, such as `threads` and `checkpoint`. Other hosts get the `include` paths beside the
        modules that are loaded and not installed. Checkpoints last until `on_results` has
        returned. Cancelling the task ends the job.
        """

        def prepare() -> dict[str, Input]:
            link_kernels()
            for path in include:
                import_root(Path(path))
            return program_inputs({"train": self.adopt(data), "valid": self.adopt(valid)}, chosen)

        chosen = JobOptions.checked(options)
        inputs = await asyncio.to_thread(prepare)
        job = self.job(program, args, inputs, chosen)._replace(sync=mode_name(sync))
        if lent := list(tables):
            client = self._client
            if chosen.checkpoint:
                raise InputError(
                    "a job that borrows tables cannot resume, so it takes no checkpoint"
                )
            if not all(isinstance(each, Table) and each.belongs_to(client) for each in lent):
                raise InputError("tables must be tables that this cluster made")
            for table in lent:
                await table.flush()
            assert self._own
            job = job._replace(borrowed=(self._own.number, [table.name for table in lent]))

        async def collect(outcome: Outcome) -> list[T]:
            await outcome.compute.to_the_end(on_results, outcome.results)
            return outcome.results

        about = About(job.program.rpartition("/")[2])
        submission = Submission(
            job, inputs, on_event or tell_plainly, chosen, collect, include, about
        )
        results: list[T] = await self.perform(lambda session: session.run(submission))
        return results

    def job(
        self,
        program: Callable[..., Any],
        args: Any,
        inputs: Mapping[str, Input],
        chosen: JobOptions,
    ) -> Job:
        described = {name: each.described for name, each in inputs.items()}
        lanes = (self.workers or 0) * (chosen.threads or self.threads or 0)
        settings = (chosen.sync, chosen.random_state or 0, chosen.staleness)
        return Job(
            import_name(program), args, described, lanes, *settings, chosen.only(StorageOptions)
        )

    def wait[T](self, work: Callable[[Session], Awaitable[T]]) -> T:
        """Run `work` on the cluster's own loop, and wait for it."""
        thread, kept = self._thread()
        running = thread.submit(work)
        try:
            return running.result()
        finally:
            running.cancel()
            if not kept:
                thread.stop().result()

    async def perform[T](self, work: Callable[[Session], Awaitable[T]]) -> T:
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
            self._own = OwnTables(await asyncio.wrap_future(thread.started), self.perform)
            await self._own.open()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        own, self._own = self._own, None
        if own:
            await own.close()
        if thread := self._let_go():
            await asyncio.wrap_future(thread.stop())

    def __deepcopy__(self, _: object) -> Self:
        return self  # So that scikit-learn's clones of an estimator share an open cluster.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": None, "_own": None}

    def __repr__(self) -> str:
        sizes = f"workers={self.workers}, servers={self.servers}, threads={self.threads}"
        return f"{type(self).__name__}({sizes})"

    @property
    def _client(self) -> Client:  # type: ignore[override]
        if not self._own:
            raise InputError("a cluster has tables only inside `async with`")
        return self._own.client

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
        return (self._open, True) if self._open else (self._start(), False)


class _OneMachine(Cluster):
    workers: int
    servers: int
    threads: int

    def __init__(self, workers: int, servers: int, threads: int | None) -> None:
        super().__init__(workers or 0, servers or 0, threads)
        self.threads = threads or max(1, available_cpus() // workers)


class EmbeddedCluster(_OneMachine):
    """Every role in this process. It is what runs when no cluster is given."""

    def __init__(self, workers: int = 1, servers: int = 1, threads: int | None = None) -> None:
        super().__init__(workers, servers, threads)

    def _start(self) -> LoopThread:
        launcher = functools.partial(launch_embedded, self.workers, self.servers)
        return LoopThread(launcher, min(self.workers * self.threads, available_cpus()))


class LocalCluster(_OneMachine):
    """A master, servers and workers as processes on this machine; `threads` is per worker."""

    def __init__(
        self,
        workers: int = 2,
        servers: int = 1,
        threads: int | None = None,
        node_timeout: float = NetworkOptions.node_timeout,
    ) -> None:
        super().__init__(workers, servers, threads)
        self.node_timeout = NetworkOptions.checked({"node_timeout": node_timeout}).node_timeout

    def _start(self) -> LoopThread:
        sizes = (self.workers, self.servers, self.threads)
        return LoopThread(
            functools.partial(launch_local, *sizes, self.node_timeout), available_cpus()
        )


def checked_cluster(cluster: Any) -> Cluster:
    if not isinstance(cluster, Cluster):
        raise InputError(f"cluster must be a cluster such as LocalCluster(); got {cluster!r}")
    return cluster
