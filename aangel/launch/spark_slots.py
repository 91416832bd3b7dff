"""Whether a Spark application has room for our hosts."""

import asyncio
import math
import time
from typing import Any, NamedTuple

from aangel.base.errors import InputError
from aangel.launch.engine_hosts import Reservation

_POLL_S, _REGISTERING_S = 0.2, 15
"""Executors come for some seconds after an application starts, and its settings may not say how
many."""


class Capacity(NamedTuple):
    executors: int
    slots: int


def capacity(context: Any) -> Capacity:
    """PySpark has no calls of its own for these."""
    scala = context._jsc.sc()
    profile = scala.resourceProfileManager().defaultResourceProfile()
    slots = scala.maxNumConcurrentTasks(profile)
    return Capacity(max(1, len(scala.statusTracker().getExecutorInfos()) - 1), slots)


class _Settings:
    def __init__(self, context: Any) -> None:
        self.all = dict(context.getConf().getAll())
        master = context.master
        self.is_local = master.startswith("local") and not master.startswith("local-cluster")
        self.is_standalone = master.startswith("spark:")
        enabled = self.all.get("spark.dynamicAllocation.enabled", "").lower() == "true"
        self.is_dynamic = enabled and not self.is_local
        self.task_cores = self.number("task.cpus", 1)
        self.most_slots = self.number("cores.max", math.inf) / self.task_cores

    def number(self, name: str, default: float) -> float:
        return float(self.all.get(f"spark.{name}", default))

    def slots_per_executor(self, found: Capacity) -> float:
        """A standalone application need not set its executors' cores, and may have none yet."""
        declared = self.number("executor.cores", 1) // self.task_cores
        return max(1, declared, found.slots // found.executors)


async def reservation(
    context: Any, workers: int | None, threads: int | None, patience_s: float
) -> Reservation:
    """Dynamic allocation removes idle executors, so there our tasks keep their slots."""
    settings = _Settings(context)
    if settings.is_dynamic:
        workers, cores = _dynamic_room(capacity(context), settings, workers)
    else:
        workers, cores = await _fixed_room(context, settings, workers, patience_s)
    return Reservation(
        workers,
        threads or max(1, int(cores)),
        address=settings.all["spark.driver.host"],
        bind=settings.all.get("spark.driver.bindAddress"),
        keeps_tasks=settings.is_dynamic,
    )


def _dynamic_room(found: Capacity, settings: _Settings, workers: int | None) -> tuple[int, float]:
    """The workers, and the cores of each."""
    number, each = settings.number, settings.slots_per_executor(found)
    most = min(settings.most_slots, each * number("dynamicAllocation.maxExecutors", math.inf))
    asked = (number(f"dynamicAllocation.{name}Executors", 0) for name in ("min", "initial"))
    usual = max(found.executors, number("executor.instances", 0), *asked)
    workers = workers or max(1, int(min(usual, most - 1)))
    if most <= workers:
        raise InputError(
            f"under dynamic allocation each of the {workers} workers keeps a task slot, and "
            f"reading needs one more, but Spark may have only {most:g}; raise "
            "spark.dynamicAllocation.maxExecutors, lower workers, or set "
            "spark.dynamicAllocation.enabled=false"
        )
    return workers, each * settings.task_cores


async def _fixed_room(
    context: Any, settings: _Settings, workers: int | None, patience_s: float
) -> tuple[int, float]:
    """The workers and the cores of each, once the executors that are due have registered."""
    found = capacity(context)
    if settings.is_local:
        most: float = found.slots
    elif settings.is_standalone:
        most = settings.most_slots
    else:
        most = settings.slots_per_executor(found) * settings.number("executor.instances", math.inf)
    could_fit, deadline = most >= (workers or 0), time.monotonic() + patience_s
    settled = context.startTime / 1000 + (_REGISTERING_S if most == math.inf else patience_s)
    while could_fit and found.slots < most and time.monotonic() < deadline:
        # With fewer executors than workers, some would share one while others are on their way.
        has_one_each = workers and found.executors >= workers
        if found.slots and (has_one_each or time.time() > settled):
            break
        await asyncio.sleep(_POLL_S)
        found = capacity(context)
    workers = workers or found.executors
    if found.slots < workers:
        raise InputError(
            f"{workers} workers need as many task slots, but Spark has "
            f"{most if most < workers else found.slots:g}; lower workers, or give the "
            "application more executors or cores"
        )
    return workers, found.slots * settings.task_cores / max(workers, found.executors)
