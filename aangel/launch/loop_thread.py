"""A cluster's session on an event loop and thread of its own, apart from any loop of the caller."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import uvloop

from aangel.base.errors import JobError
from aangel.base.threads import Compute, compute_pool, from_afar
from aangel.launch.nodes import Launcher
from aangel.launch.session import Session


class LoopThread:
    """Its methods may be called from any thread, and none blocks."""

    def __init__(self, launcher: Launcher, threads: int) -> None:
        self.started: Future[Session] = _uncancellable()
        self._stopped: Future[None] = _uncancellable()
        self._work: set[asyncio.Task[Any]] = set()
        self._loop = uvloop.new_event_loop()
        self._main = self._loop.create_task(self._serve(launcher, threads))
        threading.Thread(target=self._run, name="aangel-loop", daemon=True).start()

    def submit[T](self, work: Callable[[Session], Awaitable[T]]) -> Future[T]:
        async def run() -> T:
            session, task = await asyncio.wrap_future(self.started), asyncio.current_task()
            assert task
            self._work.add(task)
            task.add_done_callback(self._work.discard)
            return await work(session)

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def stop(self) -> Future[None]:
        from_afar(self._loop)(self._main.cancel)
        return self._stopped

    async def _serve(self, launcher: Launcher, threads: int) -> None:
        pool = compute_pool(threads)
        try:
            compute = Compute(pool, threads)
            async with launcher(compute) as nodes:
                session = Session(nodes, compute)
                with contextlib.closing(session.contact):
                    await session.contact.complete()
                    self.started.set_result(session)
                    try:
                        await asyncio.Event().wait()
                    finally:
                        await self._end_work()
        except Exception as error:
            if self.started.done():
                raise
            self.started.set_exception(error)
            await asyncio.Event().wait()  # Work that is submitted later hears the cause too.
        finally:
            if not self.started.done():
                self.started.set_exception(JobError("the cluster was closed"))
            pool.shutdown(cancel_futures=True)

    async def _end_work(self) -> None:
        """Before the nodes go, or a job would replace them."""
        for task in self._work:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._work, return_exceptions=True)

    def _run(self) -> None:
        try:
            with (
                asyncio.Runner(loop_factory=lambda: self._loop) as runner,
                contextlib.suppress(asyncio.CancelledError),
            ):
                runner.get_loop().run_until_complete(self._main)
        finally:
            self._stopped.set_result(None)


def _uncancellable() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
