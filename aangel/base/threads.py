"""How many cores we may use, and the pool that keeps computation off the event loop."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Sequence
from concurrent import futures
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

# A trip to a thread and back takes about as long as touching this many array elements.
SMALL_WORK = 40_000


def available_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPU affinity, capped by a container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
        except OSError:
            continue
        if quota.isdigit():
            return min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def compute_pool(threads: int) -> Executor:
    return ThreadPoolExecutor(threads, "aangel-compute", _defer_to_the_loop)


def _defer_to_the_loop() -> None:
    """A thread that took the loop's core as it woke would keep the next lane's work from
    starting."""
    with contextlib.suppress(
        AttributeError, OSError
    ):  # Only Linux has this, and a sandbox may not.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def from_afar(loop: asyncio.AbstractEventLoop) -> Callable[..., None]:
    """The loop's `call_soon` for other threads. It does nothing once the loop has closed."""

    def soon(*call: Any) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(*call)

    return soon


class Compute:
    """Runs functions on an executor's threads, or on the spot when the work is small."""

    def __init__(self, executor: Executor | None, threads: int) -> None:
        self._executor = executor
        self.threads = threads

    def submit[*Arguments, R](
        self, function: Callable[[*Arguments], R], *arguments: *Arguments
    ) -> asyncio.Future[R]:
        return asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    async def __call__[*Arguments, R](
        self, function: Callable[[*Arguments], R], *arguments: *Arguments, work: float = math.inf
    ) -> R:
        """`work` is roughly the number of array elements that the call touches."""
        if work < SMALL_WORK:
            return function(*arguments)
        return await self.submit(function, *arguments)

    def spread[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Like `map`, for a function that is already on a thread: idle threads help it.

        It takes back whatever no other thread has begun, so it never waits for a busy pool.
        """
        if len(items) < 2 or not self._executor:
            return [function(item) for item in items]
        offers = [self._executor.submit(function, item) for item in items[1:]]
        try:
            first = function(items[0])
            own = {at: function(items[at]) for at, offer in enumerate(offers, 1) if offer.cancel()}
        except BaseException:
            futures.wait([offer for offer in offers if not offer.cancel()])
            raise
        return [
            first,
            *(own[at] if at in own else each.result() for at, each in enumerate(offers, 1)),
        ]

    async def to_the_end[R](self, function: Callable[..., R], *arguments: Any) -> R:
        """Like a call, but cancellation waits for the function, so nothing is left half done."""
        running = self.submit(function, *arguments)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await asyncio.wait([running])
            raise


WAITING = Compute(None, 1)
"""The loop's own threads: for calls that wait on a network, and must not hold up computation."""
