"""Tables and collectives, through programs on real nodes."""

import asyncio
import contextlib

import numpy as np
import pytest

from aangel import InputError, JobError
from aangel.launch.cluster import EmbeddedCluster
from aangel.ps.partition import DenseSpec, dense_pieces, places_by_server
from tests.support import run_program

POOL = np.concatenate([np.arange(3000, dtype=np.uint64), np.array([2**63, 2**64 - 1], np.uint64)])


def draw(lane, clock):
    random = np.random.default_rng([lane, clock])
    places = random.integers(len(POOL) - 2 * (clock == 0), size=random.choice([0, 5, 60_000]))
    return places, random.integers(-5, 6, (len(places), 3))


async def sparse_sums(worker, dtype):
    table, seen = await worker.table("t", 3, dtype), []
    everything = worker.index(POOL)
    for clock in range(4):
        places, change = draw(worker.rank, clock)
        change = change.astype(dtype)
        await table.push(worker.index(POOL[places]) if clock % 2 else POOL[places], change)
        change[:] = 99  # The push has its own copy.
        seen.append(await table.pull(everything if clock % 2 else POOL))
        await table.clock()
    return seen


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sparse_pulls_see_the_sum_of_earlier_clocks(cluster, dtype):
    results, expected = run_program(cluster, sparse_sums, dtype), np.zeros((len(POOL), 3))
    for clock in range(4):
        for lane, seen in enumerate(results):
            assert seen[clock].dtype == dtype
            assert (seen[clock] == expected).all(), (lane, clock)
        for lane in range(4):
            np.add.at(expected, *draw(lane, clock))


async def dense_sums(worker, layout):
    shape, tile = layout
    table = await worker.dense_table("t", shape, np.float64, tile)
    ramp = np.arange(np.prod(shape), dtype=float).reshape(shape)
    await table.push(ramp, clock=True)
    first = await table.pull()
    await table.push(np.ones((1, shape[1])), start=shape[0] - 1, clock=True)
    last = await table.pull(shape[0] // 2, out=np.empty_like(ramp[shape[0] // 2 :]))
    expected = ramp * worker.lanes
    sound = (first == expected).all()
    expected[-1] += worker.lanes
    return bool(sound and (last == expected[shape[0] // 2 :]).all())


@pytest.mark.parametrize("layout", [((1, 1), None), ((1, 700_000), None), ((17, 11), (4, 3))])
def test_dense_tables_add_up_whatever_their_tiles(cluster, layout):
    assert run_program(cluster, dense_sums, layout) == [True] * 4


def test_partitions_spread_evenly():
    row = DenseSpec("t", "float32", 1, 12_000, 1, 1000)
    assert [len(dense_pieces(row, 0, 1, server, 3)) for server in range(3)] == [4, 4, 4]
    for keys in (np.arange(30_000, dtype=np.uint64) << np.uint64(shift) for shift in (0, 12, 40)):
        assert all(9500 < len(places) < 10_500 for places in places_by_server(keys, 3))


def double(part, factor):
    part.values[:] *= factor
    return len(part.keys)


async def server_side(worker, _):
    table = await worker.table("t")
    await table.push([worker.rank, 100], [1, 1], clock=True)
    counts = await table.run(double, 2)
    return sum(counts), (await table.pull([100, 0, 77])).ravel().tolist()


def test_functions_run_on_the_servers(cluster):
    assert list(run_program(cluster, server_side)[3]) == [5, [8, 2, 0]]


async def collectives(worker, _):
    rank, own = worker.rank, np.full(2, float(worker.rank))
    total = await worker.reduce({"all": own, rank % 2: [1, rank]})
    total["all"] += rank  # Each lane has its own copy.
    outgoing = [(lane, np.full(50_000, turn)) for turn in range(12) for lane in range(rank + 1)]
    received = {}
    async for sender, value in worker.exchange(outgoing):
        received.setdefault(sender, []).append(int(value[-1]))
    found = [await worker.gather(f"lane {rank}"), await worker.broadcast(rank, root=2)]
    return [*found, await worker.reduce(rank, "max"), total.pop("all").tolist(), total, received]


def test_collectives(cluster):
    for rank, result in enumerate(run_program(cluster, collectives)):
        names = [f"lane {lane}" for lane in range(4)]
        received = {sender: list(range(12)) for sender in range(rank, 4)}
        assert result == [names, 2, 3, [6 + rank] * 2, {0: [2, 2], 1: [2, 4]}, received]


async def uneven(worker, _):
    table = await worker.table("t")
    for _ in range(3 * worker.rank):
        await table.push([0], [1], clock=True)
    return (await table.pull([0])).item()


def test_a_lane_that_finishes_early_blocks_nobody(cluster):
    assert run_program(cluster, uneven) == [0, 9, 15, 18]


async def running_ahead(worker, _):
    table, pushed = await worker.table("t"), []
    if worker.rank == 1:
        await worker.reduce_later(0)
        return None

    async def push_on():
        for clock in range(20):
            await table.push(np.arange(1000), np.ones(1000), clock=True)
            pushed.append(clock)

    worker._client.push_budget_bytes = 30_000
    pushing = asyncio.create_task(push_on())
    await asyncio.sleep(0.1)
    ahead = len(pushed)
    await worker.reduce_later(0)
    await pushing
    return ahead, len(pushed)


def test_pushes_return_at_once_until_their_budget_is_spent():
    ahead, in_all = run_program(EmbeddedCluster(), running_ahead, lanes=2)[0]
    assert 3 <= ahead <= 5
    assert in_all == 20


async def misuse(worker, mistake):
    table, dense = await worker.table("t", 2), await worker.dense_table("d", (2, 2))
    server = worker._client.servers[0]
    mistakes = {
        "flat": lambda: worker.dense_table("e", 5),
        "shape": lambda: table.push([1, 2], [1, 2, 3]),
        "negative": lambda: table.pull([-1]),
        "fraction": lambda: table.pull([0.5]),
        "rows": lambda: dense.pull(1, 3),
        "spec": lambda: worker.table("t", 3),
        "keyspace": lambda: table.pull(worker.index([1], "other")),
        "mismatch": lambda: worker.reduce(1, "min" if worker.rank else "max"),
        "abandoned": lambda: worker.gather(1) if worker.rank else asyncio.sleep(0),
        "raw list": lambda: server.call("pull", 0, "t", [5, 10]),
        "raw rows": lambda: server.call(
            "push", 0, "t", np.arange(9, dtype="u8"), np.ones(2), False
        ),
        "raw lane": lambda: server.call("push", 7, "t", None, None, True),
    }
    await mistakes[mistake]()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        ("shape", InputError, r"needs shape \(2, 2\)"),
        ("flat", InputError, "rows, columns"),
        ("negative", InputError, "from 0 to 2"),
        ("fraction", InputError, "integers"),
        ("rows", InputError, "has 2 rows"),
        ("spec", InputError, "exists as"),
        ("keyspace", InputError, "keyspace"),
        ("mismatch", JobError, "where others called"),
        ("abandoned", JobError, "lane 0 finished while others wait"),
        ("raw list", JobError, "registered no key list"),
        ("raw rows", JobError, r"expected an array of float32 \(9, 2\)"),
        ("raw lane", JobError, "has 4 lanes"),
    ],
)
def test_mistakes_are_named_and_nothing_hangs(cluster, mistake, error, message):
    with pytest.raises(error, match=message):
        run_program(cluster, misuse, mistake)


async def uneven_epochs(worker, sync):
    table, seen = await worker.table("t", sync=sync, staleness=1), []
    for _ in range(3):
        for _ in range(4 * worker.rank):
            await table.pull([0])
            await table.push([0], [1], clock=True)
        await worker.reduce(1)
        seen.append((await table.pull([0])).item())
        await worker.barrier()
    return seen


@pytest.mark.parametrize("sync", ["bsp", "ssp", "asp"])
def test_a_lane_with_less_to_do_blocks_nobody_while_it_waits_in_a_collective(cluster, sync):
    assert run_program(cluster, uneven_epochs, sync) == [[24, 48, 72]] * 4


async def leaving_an_exchange(worker, count):
    async with contextlib.aclosing(worker.exchange([(0, 1)] * count)) as received:
        async for _ in received:
            break
    await asyncio.sleep(60)


@pytest.mark.parametrize("count", [2, 100])
def test_leaving_an_exchange_early_is_an_error_and_no_hang(count):
    with pytest.raises(JobError, match="lane 0 left an exchange"):
        run_program(EmbeddedCluster(), leaving_an_exchange, count, lanes=16)


async def voting(worker, _):
    return await worker.reduce([True, np.array([True, worker.rank > 0])])


def test_a_sum_counts_booleans(cluster):
    np.testing.assert_equal(run_program(cluster, voting)[0], [4, [4, 3]])
