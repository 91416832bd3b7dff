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


async def reservation(
    context: Any, workers: int | None, threads: int | None, patience_s: float
) -> Reservation:
    """Spark removes idle executors under dynamic allocation, so there our tasks keep their
    slots."""
    settings = dict(context.getConf().getAll())

    def number(name: str, default: float) -> float:
        return float(settings.get(f"spark.{name}", default))

    is_local, task_cores = context.master.startswith("local"), number("task.cpus", 1)
    is_local &= not context.master.startswith("local-cluster")
    dynamic = settings.get("spark.dynamicAllocation.enabled", "").lower() == "true" and not is_local
    found = capacity(context)
    each = max(number("executor.cores", 1) // task_cores, found.slots // found.executors)
    most = number("cores.max", math.inf) / task_cores
    if dynamic:
        most = min(most, each * number("dynamicAllocation.maxExecutors", math.inf))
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
        cores = each * task_cores
    else:
        if not context.master.startswith("spark:"):
            most = each * number("executor.instances", math.inf)
        most = found.slots if is_local else most
        deadline = time.monotonic() + patience_s
        settled = context.startTime / 1000 + (_REGISTERING_S if most == math.inf else patience_s)
        # With fewer executors than workers, some would share one while others are on their way.
        while found.slots < most >= (workers or 0) and time.monotonic() < deadline:
            if found.slots and workers and found.executors >= workers:
                break
            if found.slots and time.time() > settled:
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
        cores = found.slots * task_cores / max(workers, found.executors)
    address = settings["spark.driver.host"]
    bind = settings.get("spark.driver.bindAddress")
    return Reservation(workers, threads or max(1, int(cores)), address, bind, dynamic)
