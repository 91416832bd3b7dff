"""Nodes in the executors of the user's Spark application."""

import asyncio
import contextlib
import functools
import json
import re
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyspark.sql import DataFrame, functions, types
from pyspark.sql.pandas.types import to_arrow_type

from aangel.base.errors import InputError, JobError
from aangel.launch import spark_tasks
from aangel.launch.depot import Handover, Receipt
from aangel.launch.engine_cluster import EngineCluster
from aangel.launch.engine_hosts import Engine, Reservation
from aangel.launch.engine_task import Invitation
from aangel.launch.spark_slots import capacity, reservation

_CAUSE = re.compile(r"^(?:\w+\.)*\w+(?:Error|Exception): .*", re.MULTILINE)
_RETRY_S, _SPREADING_S, _POOL = 0.5, 20, "spark.scheduler.pool"


class SparkCluster(EngineCluster):
    """By default a worker and a server in each executor of `spark`, with the executor's cores.

    `options` are `node_timeout`, `bind`, `ports` and `trusted_network`.
    """

    def __init__(
        self,
        spark: Any,
        workers: int | None = None,
        servers: int | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if not hasattr(spark, "sparkContext"):
            raise InputError(
                f"expected a SparkSession with its own driver, not Spark Connect's; got {spark!r}"
            )
        super().__init__(workers, servers, threads, options)
        self.spark = spark

    def adopt(self, data: Any) -> Any:
        import pyarrow as pa

        from aangel.data.frames import SpreadFrame

        if not isinstance(data, DataFrame):
            return data
        fields = [(each.name, to_arrow_type(each.dataType, timezone="UTC")) for each in data.schema]
        return SpreadFrame(pa.schema(fields), functools.partial(_spread, _Jobs(self.spark), data))

    def __getstate__(self) -> dict[str, Any]:
        """So that a fitted estimator can be pickled. A session cannot."""
        return super().__getstate__() | {"spark": None}

    def _engine(self) -> Engine:
        if self.spark is None:
            raise InputError("a SparkCluster loses its session when it is pickled; make a new one")
        return _Executors(self.spark)


class _Executors:
    name = "Spark"

    def __init__(self, spark: Any) -> None:
        self._context, self._jobs = spark.sparkContext, _Jobs(spark)

    @contextlib.asynccontextmanager
    async def reserve(
        self, workers: int | None, threads: int | None, patience_s: float
    ) -> AsyncIterator[Reservation]:
        self._room = await reservation(self._context, workers, threads, patience_s)
        if not self._room.keeps_tasks:
            await self._wait_for_spread(self._room.workers)

        async def confirm() -> None:
            probe = self._context.parallelize([], 1).count
            try:
                await asyncio.wait_for(self._jobs.run("aangel's spare slot", probe), patience_s)
            except TimeoutError:
                raise InputError(
                    f"the workers hold all the task slots that Spark got within {patience_s:g} s, "
                    "and reading needs one; lower workers, or set "
                    "spark.dynamicAllocation.enabled=false"
                ) from None

        yield self._room._replace(confirm=confirm) if self._room.keeps_tasks else self._room

    async def _wait_for_spread(self, workers: int) -> None:
        """Spark counts a new executor some time before it gives it tasks."""
        wanted = min(workers, capacity(self._context).executors)
        deadline, seats = time.monotonic() + _SPREADING_S, range(workers)
        while wanted > 1 and time.monotonic() < deadline:
            probe = self._context.parallelize(seats, workers).map(spark_tasks.place).collect
            try:
                running = self._jobs.run("aangel's probe", probe)
                found = await asyncio.wait_for(running, _SPREADING_S)
            except TimeoutError, JobError:
                return  # `place` reports what is wrong.
            if len(set(found)) >= wanted:
                return
            await asyncio.sleep(_RETRY_S)

    async def place(self, invitation: Invitation, seats: Sequence[int]) -> None:
        task = functools.partial(spark_tasks.host, invitation, self._room.keeps_tasks)
        tasks = self._context.parallelize(seats, len(seats))
        await self._jobs.run("aangel's hosts", lambda: tasks.foreachPartition(task))


def column_named(name: str) -> str:
    """So that dots and backquotes in it stay text."""
    return "`" + name.replace("`", "``") + "`"


def for_arrow(frame: Any, place: int) -> Any:
    """A column, with any vectors as plain structs.

    A dense vector has null for its indices, and Spark's time to write a batch grows with the square
    of a run of null lists. So they become empty.
    """
    field = frame.schema[place]
    column, kind = frame[column_named(field.name)], field.dataType
    if not isinstance(kind, types.UserDefinedType):
        return column
    plain = functions.unwrap_udt(column)
    if kind.simpleString() != "vector":
        return plain
    none = functions.array().cast("array<int>")
    return plain.withField("indices", functions.coalesce(plain["indices"], none))


async def _spread(
    jobs: _Jobs, frame: Any, places: Mapping[str, int], handover: Handover
) -> list[Receipt]:
    def action() -> Any:
        numbered = frame.toDF(*(f"column{place}" for place in range(len(frame.columns))))
        chosen = numbered.select(
            [for_arrow(numbered, place).alias(f"column{place}") for place in places.values()]
        )
        task = functools.partial(spark_tasks.hand_over, handover, list(places))
        return chosen.mapInArrow(task, "receipt string").collect()

    rows = await jobs.run("aangel's input", action)
    return [Receipt(*fields) for _, *fields in sorted(json.loads(row.receipt) for row in rows)]


class _Jobs:
    def __init__(self, spark: Any) -> None:
        """On the user's thread, whose scheduler pool our jobs take."""
        self._context = spark.sparkContext
        self._pool = self._context.getLocalProperty(_POOL)

    async def run[T](self, description: str, action: Callable[[], T]) -> T:
        """On a thread of its own, since the job's group belongs to the thread."""
        context = self._context
        group, pool = f"aangel-{secrets.token_hex(8)}", ThreadPoolExecutor(1)

        def in_group() -> T:
            context.setJobGroup(group, description, interruptOnCancel=True)
            context.setLocalProperty(_POOL, self._pool)
            try:
                return action()
            except Exception as error:
                causes = _CAUSE.findall(str(error).partition("\n\tat ")[0])
                failure = JobError(
                    f"Spark failed on {description}: {causes[-1] if causes else error}"
                )
                failure.add_note(str(error))
                raise failure from None

        running = asyncio.get_running_loop().run_in_executor(pool, in_group)
        pool.shutdown(wait=False)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            while not running.done():  # The job may not have been submitted yet.
                with contextlib.suppress(Exception):  # Spark may have stopped.
                    context.cancelJobGroup(group)
                await asyncio.wait([running], timeout=_RETRY_S)
            running.exception()
            raise
