"""Nodes in a placement group of the Ray cluster that this process is connected to."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from aangel.base.errors import InputError, JobError
from aangel.launch.depot import Handover, Receipt
from aangel.launch.engine_cluster import EngineCluster
from aangel.launch.engine_hosts import Engine, Reservation
from aangel.launch.engine_task import Invitation, attend
from aangel.launch.supervisor import STARTING_TIMEOUTS


class RayCluster(EngineCluster):
    """By default a worker and a server on each of Ray's nodes, with the smallest one's CPUs.

    `options` are `node_timeout`, `bind`, `ports` and `trusted_network`.
    """

    def __init__(
        self,
        workers: int | None = None,
        servers: int | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(workers, servers, threads, options)

    def adopt(self, data: Any) -> Any:
        if not type(data).__module__.startswith("ray.data"):
            return data
        import pyarrow as pa

        from aangel.data.frames import SpreadFrame

        if self.is_open and not isinstance(data, ray.data.dataset.MaterializedDataset):
            if _unreserved_cpus() < 1:
                raise InputError(
                    "the open cluster holds all of Ray's CPUs, so none could compute the Dataset; "
                    "call its materialize() before opening the cluster, or lower threads"
                )
        bundles = data.materialize().iter_internal_ref_bundles()
        blocks = [block for bundle in bundles for block in bundle.block_refs]
        found = filter(None, (ray.get(_columns.remote(block)) for block in blocks))
        if (schema := next(found, None)) is None:
            raise InputError("the Dataset has no rows")
        return SpreadFrame(pa.schema(schema), functools.partial(_spread, blocks, schema.names))

    def _engine(self) -> Engine:
        if not ray.is_initialized() or ray.util.client.ray.is_connected():
            raise InputError(
                "call ray.init() first, on a machine of the cluster and not through ray://"
            )
        return _Bundles()


class _Bundles:
    name = "Ray"

    @contextlib.asynccontextmanager
    async def reserve(
        self, workers: int | None, threads: int | None, patience_s: float
    ) -> AsyncIterator[Reservation]:
        living = (node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        cpus = [count for count in living if count >= 1] or [1]
        workers = workers or len(cpus)
        share = max(1, int(min(cpus)) // -(-workers // len(cpus)))
        # With no CPU left, the user's own tasks would wait for ever while the cluster is open.
        reserved, threads = threads or max(1, share - 1), threads or share
        self._group = ray.util.placement_group([{"CPU": reserved}] * workers, "SPREAD")
        try:
            await asyncio.wait_for(self._group.ready(), patience_s)
        except TimeoutError:
            raise InputError(
                f"Ray has found no room for {workers} workers of {reserved} CPUs within "
                f"{patience_s:g} s; its nodes have {sum(cpus):g} in all. Lower workers or threads"
            ) from None
        else:
            yield Reservation(workers, threads, ray.util.get_node_ip_address())
        finally:
            if ray.is_initialized():
                ray.util.remove_placement_group(self._group)

    async def place(self, invitation: Invitation, seats: Sequence[int]) -> None:
        tasks = []
        for seat in seats:
            bundle = PlacementGroupSchedulingStrategy(self._group, seat)
            tasks.append(_host.options(scheduling_strategy=bundle).remote(invitation, seat))
        await _results("aangel's hosts", tasks)


def _unreserved_cpus() -> float:
    groups = ray.util.placement_group_table().values()
    living = (group for group in groups if group["state"] != "REMOVED")
    reserved = sum(each.get("CPU", 0) for group in living for each in group["bundles"].values())
    return float(ray.cluster_resources().get("CPU", 0) - reserved)


def _place() -> str:
    return f"Ray node {ray.get_runtime_context().get_node_id()[:8]}"


def _table(block: Any) -> Any:
    """Ray's columns of arrays become lists, which are vectors to us."""
    import pyarrow as pa

    table = ray.data.block.BlockAccessor.for_block(block).to_arrow()
    for place, field in enumerate(table.schema):
        if "tensor" in getattr(field.type, "extension_name", ""):
            lists = pa.chunked_array(
                [each.storage for each in table[place].chunks], field.type.storage_type
            )
            table = table.set_column(place, field.name, lists)
    return table


@ray.remote(num_cpus=1, max_retries=0)
def _host(invitation: Invitation, seat: int) -> None:
    attend(invitation, seat, _place(), os.getpid())


# The placement group may hold every CPU. Ray still runs these beside their blocks.
@ray.remote(num_cpus=0)
def _columns(block: Any) -> Any:
    return table.schema if (table := _table(block)).num_rows else None


@ray.remote(num_cpus=0)
def _hand_over(
    block: Any, partition: int, columns: Mapping[str, str], handover: Handover
) -> Receipt:
    from aangel.data.frames import messages_of

    tables = [table.select([*columns.values()])] if (table := _table(block)).num_rows else []
    return handover(messages_of(tables, list(columns)), partition, _place())


async def _spread(
    blocks: Sequence[Any], names: Sequence[str], places: Mapping[str, int], handover: Handover
) -> list[Receipt]:
    """A few at a time, as Ray sets no limit on tasks that need no CPU."""
    columns = {name: names[place] for name, place in places.items()}
    turns = asyncio.Semaphore(max(1, int(ray.cluster_resources().get("CPU", 1))))

    async def hand_over(partition: int) -> Any:
        async with turns:
            task = _hand_over.remote(blocks[partition], partition, columns, handover)
            result = asyncio.ensure_future(_results("aangel's input", [task]))
            try:
                patience_s = STARTING_TIMEOUTS * handover.timeout_s
                while not (await asyncio.wait([result], timeout=patience_s))[0]:
                    if _unreserved_cpus() < 1:
                        raise JobError(
                            "part of the Dataset is lost, and Ray has no CPU left to compute it "
                            "again; lower workers or threads"
                        )
                return result.result()[0]
            finally:
                result.cancel()

    tasks = [asyncio.create_task(hand_over(partition)) for partition in range(len(blocks))]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def _results(description: str, tasks: Sequence[Any]) -> list[Any]:
    try:
        return await asyncio.gather(*tasks)
    except ray.exceptions.RayError as error:
        raise JobError(f"Ray failed on {description}: {getattr(error, 'cause', error)}") from None
    except asyncio.CancelledError:
        for task in tasks if ray.is_initialized() else ():
            ray.cancel(task)
        raise
