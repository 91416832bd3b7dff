"""Long-lived tables that a Spark driver owns and its tasks use."""

from collections.abc import Awaitable, Callable
from typing import Any, Self

from pyspark import AccumulatorParam

from aangel.base.errors import InputError, JobError
from aangel.base.kernel import link_kernels
from aangel.launch.engine_hosts import EngineNodes
from aangel.launch.own_tables import OwnTables
from aangel.launch.session import Session
from aangel.launch.spark import SparkCluster
from aangel.net.failures import ConnectionLost
from aangel.ps.party import Party
from aangel.spark.task_tables import Route, TaskTable, staged_push

_DRIVER = (-1, 0, 0)
"""In place of a task's stage, partition and attempt."""


class _Pushers(AccumulatorParam):
    """The attempt that succeeded, by stage and partition."""

    def zero(self, value: Any) -> dict[Any, Any]:
        return {}

    def addInPlace(self, known: dict[Any, Any], more: dict[Any, Any]) -> dict[Any, Any]:
        known.update(more)
        return known


def _fault(finished: set[Any], staged: set[Any]) -> Exception | None:
    if not finished <= staged:
        return JobError("some tasks pushed to a server that has since been lost")
    partitions = {each[:2] for each in staged - {_DRIVER}}
    if len({stage for stage, _ in partitions}) > 1:
        return InputError(
            "two Spark stages have pushed since the last commit, which could count rows twice, so "
            "all is dropped; commit after each action, or discard after a failed one"
        )
    if partitions - {each[:2] for each in finished}:
        return InputError(
            "a task pushed but did not run to its end, as under limit() or in a failed action, so "
            "all is dropped"
        )
    return None


class _Driver(Party):
    sync, staleness = "bsp", 0

    def __init__(self, own: OwnTables) -> None:
        self._client = own.client


class SharedTables:
    """Use it in `with`, inside that of an open `SparkCluster`."""

    def __init__(self, cluster: SparkCluster) -> None:
        if not isinstance(cluster, SparkCluster) or not cluster.is_open:
            raise InputError("shared tables need a SparkCluster that is open, in `with`")
        self._cluster = cluster
        self._tables: dict[str, Any] = {}
        self._pushers = cluster.spark.sparkContext.accumulator({}, _Pushers())
        self._own: OwnTables | None = None
        self._ended: set[int] = set()

    def __enter__(self) -> Self:
        async def start(session: Session) -> None:
            assert isinstance(session.nodes, EngineNodes) and session.nodes.network.timeout_s
            self._trust = (session.nodes.secret, session.nodes.network.timeout_s)
            self._own = OwnTables(session, lambda work: work(session))
            await self._own.open()

        link_kernels()
        self._cluster.wait(start)
        return self

    def __exit__(self, *_: object) -> None:
        async def stop(session: Session) -> None:
            own, self._own = self._opened(), None
            await own.close()
            if session.contact.master:
                session.contact.master.notify("release", own.number)

        self._cluster.wait(stop)

    def table(self, name: str, *shape: Any, **details: Any) -> SharedTable:
        """With the arguments of a program's `worker.table`."""
        return self._shared(lambda own: _Driver(own).table(name, *shape, **details))

    def dense_table(self, name: str, *shape: Any, **details: Any) -> SharedTable:
        """With the arguments of a program's `worker.dense_table`."""
        return self._shared(lambda own: _Driver(own).dense_table(name, *shape, **details))

    def commit(self, durable: bool = True) -> None:
        """Apply, as one clock, what the driver and one attempt at each partition have pushed.

        If it is `durable`, the driver keeps a copy, which the tables go back to after a lost
        server.
        """

        async def apply(own: OwnTables) -> None:
            finished, staged = await self._take(own)
            if fault := _fault(finished, staged):
                await own.client.call_all("accept", 0, [])
                raise fault
            await own.client.call_all("accept", 0, sorted({*finished, *staged & {_DRIVER}}))
            for table in self._tables.values():
                await table.clock()
                await table.flush()
            if durable and own.client.commit:
                await own.client.commit()

        self.perform(apply)

    def discard(self) -> None:
        """Drop what has been pushed since the last commit."""

        async def drop(own: OwnTables) -> None:
            await self._take(own)
            await own.client.call_all("accept", 0, [])

        self.perform(drop)

    async def _take(self, own: OwnTables) -> tuple[set[Any], set[Any]]:
        """The attempts that succeeded, and all that pushed, but for stragglers of old stages."""
        finished, self._pushers.value = set(self._pushers.value.values()), {}
        staged = set.intersection(
            *({*map(tuple, each)} for each in await own.client.call_all("staged"))
        )
        ended, self._ended = self._ended, self._ended | {each[0] for each in staged - {_DRIVER}}
        old = {each for each in finished | staged if each[0] in ended}
        return finished - old, staged - old

    def perform[T](self, work: Callable[[OwnTables], Awaitable[T]]) -> T:
        async def run(_: Session) -> T:
            generation = own.client.generation
            try:
                return await work(own)
            except ConnectionLost:
                await own.recovery(generation)
                raise

        own = self._opened()
        return self._cluster.wait(run)

    def for_tasks(self, table: Any) -> tuple[Any, ...]:
        route = Route(self._opened().number, self._opened().addresses, *self._trust)
        return type(table), table.spec, table.manner, route, self._pushers

    def _shared(self, make: Callable[[OwnTables], Awaitable[Any]]) -> SharedTable:
        table = self.perform(make)
        self._tables[table.name] = table
        return SharedTable(self, table)

    def _opened(self) -> OwnTables:
        if not self._own:
            raise InputError("shared tables last only inside their `with`")
        return self._own


class SharedTable:
    """Tasks that refer to it get one that can `pull` and `push`."""

    def __init__(self, owner: SharedTables, table: Any) -> None:
        self._owner, self._table = owner, table

    def pull(self, *which: Any) -> Any:
        return self._owner.perform(lambda _: self._table.pull(*which))

    def push(self, *arguments: Any) -> None:
        self._owner.perform(lambda own: staged_push(own.client, self._table, _DRIVER, arguments))

    def items(self) -> Any:
        """Every key of a sparse table, ascending, and its row."""
        return self._owner.perform(lambda _: self._table.items())

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskTable, self._owner.for_tasks(self._table)
