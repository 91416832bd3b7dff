"""Every mode under delays and stragglers. Each checker is also shown to catch a fault."""

import asyncio
import math

import numpy as np
import pytest

from aangel import JobError
from aangel.base.names import import_name
from aangel.launch.submission import Submission
from aangel.program import Apply, Job
from aangel.sync.stale import SSP, DynSGD
from tests.simulator import Conditions, Deadlock, simulate

CLOCKS = 8
MODES = [("bsp", 0), ("ssp", 0), ("ssp", 2), ("dynsgd", 0), ("dynsgd", 3), ("asp", math.inf)]


async def marking(worker, lengths):
    """Each push marks a cell of its own, so that a read shows exactly which it has seen."""
    table, random, reads = await worker.table("marks"), worker.random(), []
    shared = await worker.table("shared", keyspace="other", dtype="float64")
    await shared.push([0], [2.0 ** (worker.rank % 40)], clock=True)
    await worker.barrier()
    total = (await shared.pull([0])).item()
    cells = worker.index(np.arange(worker.lanes * CLOCKS))
    slowness, length = random.choice([1, 1, 1, 5]), lengths[worker.rank]
    pulls = table.streams([cells] * length)
    for clock in range(length):
        seen = await (next(pulls) if worker.rank % 2 else table.pull(cells))
        reads.append(seen.reshape(worker.lanes, CLOCKS).astype(np.int8))
        await asyncio.sleep(0.01 * slowness * (20 if random.random() < 0.05 else 1))
        await table.push([worker.rank * CLOCKS + clock], [1], clock=True)
    if worker.rank % 3 == 1:
        return reads, None, total  # Others wait in the barrier; these just leave.
    await worker.barrier()
    return reads, (await table.pull(cells)).reshape(worker.lanes, CLOCKS), total


def run(sync, staleness, workers, seed):
    random = np.random.default_rng(seed)
    lengths = np.where(random.random(workers) < 0.7, CLOCKS, random.integers(CLOCKS, size=workers))
    job = Job(import_name(marking), lengths, {}, workers, sync, seed, min(staleness, 99))
    conditions = Conditions(jitter_s=0.004, chunk_bytes=64 * workers // 8, seed=seed)
    results, trace = simulate(
        lambda session: session.run(Submission(job)), workers, 1 + seed % 3, conditions
    )
    return results, np.arange(CLOCKS) < lengths[:, None], trace


def check_each_push_counts_once(results, pushed, averaged=False):
    """A mean hides a repeat unless lanes push different values to one key."""
    assert all(final is None or (final == pushed).all() for _, final, _ in results), "miscounted"
    expected = (np.mean if averaged else np.sum)(2.0 ** (np.arange(len(results)) % 40))
    assert results[0][2] == pytest.approx(expected, rel=1e-12), "miscounted"


def check_reads(results, pushed, staleness, exact):
    """Returns the most clocks by which any read was behind."""
    lag = 0
    for reads, *_ in results:
        for clock, seen in enumerate(reads):
            behind = clock - np.flatnonzero((pushed & (seen == 0)).any(axis=0)).min(initial=clock)
            assert behind <= staleness, "too stale"
            assert not (exact and seen[:, clock:].any()), "too fresh"
            lag = max(lag, behind)
    return lag


@pytest.mark.parametrize(("sync", "staleness"), MODES)
@pytest.mark.parametrize("workers", [3, 16, 256])
def test_pushes_count_once_reads_keep_their_bound_and_the_job_ends(sync, staleness, workers):
    lags = []
    for seed in range({3: 12, 16: 4, 256: 1}[workers]):
        results, pushed, _ = run(sync, staleness, workers, seed)
        check_each_push_counts_once(results, pushed, sync == "dynsgd")
        lags.append(check_reads(results, pushed, staleness, exact=sync == "bsp"))
    assert max(lags) >= min(staleness, 4)  # The mode used its freedom.


@pytest.mark.soak
@pytest.mark.parametrize(("sync", "staleness"), MODES)
@pytest.mark.parametrize("seed", range(100))
def test_many_seeds(sync, staleness, seed):
    results, pushed, _ = run(sync, staleness, 2 + seed % 63, seed)
    check_each_push_counts_once(results, pushed, sync == "dynsgd")
    check_reads(results, pushed, staleness, exact=sync == "bsp")


def test_a_seed_replays_exactly():
    (first, _, trace), (again, _, same), (_, _, other) = (run("asp", 0, 16, s) for s in (1, 1, 4))
    assert trace == same != other
    np.testing.assert_equal(first, again)


class Twice(SSP):
    def push(self, lane, update):
        return [Apply([update] * (1 + (lane == 2)))]


class TwiceInTheMean(DynSGD):
    def push(self, lane, update):
        return super().push(lane, update) * (1 + (lane == 2))


class Lax(SSP):
    def may_read(self, clock):
        return super().may_read(clock - 1)


class Forgetful(SSP):
    def read(self, *_):
        return []


def test_the_checkers_catch_broken_controllers():
    with pytest.raises(AssertionError, match="miscounted"):
        check_each_push_counts_once(*run(import_name(Twice), 2, 16, 0)[:2])
    with pytest.raises(AssertionError, match="miscounted"):
        check_each_push_counts_once(*run(import_name(TwiceInTheMean), 2, 16, 0)[:2], averaged=True)
    with pytest.raises(AssertionError, match="too stale"):
        check_reads(*run(import_name(Lax), 2, 16, 0)[:2], 2, exact=False)
    with pytest.raises(AssertionError, match="too fresh"):
        check_reads(*run("ssp", 2, 16, 0)[:2], 2, exact=True)
    with pytest.raises(Deadlock):
        run(import_name(Forgetful), 0, 3, 0)


async def unclocked(worker, _):
    table, bias = await worker.table("t"), await worker.table("b")
    for _ in range(4):
        await table.pull([1])
        await bias.pull([0])
        await table.push([1], [1], clock=True)
        if worker.rank == 0:
            await bias.push([0], [1], clock=True)


def test_lanes_that_all_wait_for_each_other_are_told_why():
    submission = Submission(Job(import_name(unclocked), None, {}, 2))
    with pytest.raises(
        JobError, match="lane 0 waits to read table b at clock 1, where lane 1 has not"
    ):
        simulate(lambda session: session.run(submission), 2, servers=3)
