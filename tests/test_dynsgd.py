"""DynSGD's arithmetic and memory, against the paper's definition."""

import asyncio

import numpy as np
import pytest

from aangel.launch.cluster import EmbeddedCluster
from aangel.program import Mean
from aangel.ps.rules import Tally
from aangel.sync.controller import Apply, Forget, Proceed
from aangel.sync.stale import DynSGD
from tests.support import run_program


async def three_six_nine(worker, _):
    table, seen = await worker.table("t", sync="dynsgd"), []
    await table.pull([0, 1])
    for turn in range(3):
        await worker.barrier()
        if worker.rank == turn:
            await table.push([0, 10 + turn], [3 * (turn + 1), 8])
        await worker.barrier()
        seen.append((await table.items())[1].ravel().tolist())
    return seen


def test_later_pushes_revise_earlier_ones_key_by_key(cluster):
    assert run_program(cluster, three_six_nine, lanes=3)[0] == [[3, 8], [4.5, 8, 8], [6, 8, 8, 8]]


def local_step(weights, lane, clock):
    return np.cos(weights + lane) - 0.1 * clock * weights


async def lockstep(worker, staleness):
    table = await worker.dense_table(
        "t", (5, 7), "float64", (2, 3), sync="dynsgd", staleness=staleness
    )
    for clock in range(6):
        weights = await table.pull()
        await worker.barrier()
        await table.push(local_step(weights, worker.rank, clock), clock=True)
        await worker.barrier()
    return await table.pull()


@pytest.mark.parametrize("staleness", [0, 3])
def test_equal_workers_in_lockstep_average_their_models(cluster, staleness):
    weights = np.zeros((5, 7))
    for clock in range(6):
        weights = np.mean([weights + local_step(weights, lane, clock) for lane in range(4)], axis=0)
    np.testing.assert_allclose(run_program(cluster, lockstep, staleness)[0], weights, rtol=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_the_model_is_the_sum_of_each_versions_mean_and_few_versions_are_kept(seed):
    random, lanes, staleness = np.random.default_rng(seed), 4, seed % 4
    controller, values, tallies = DynSGD(lanes, staleness), np.zeros((6, 1)), {}
    ready, waiting, by_version, freed = {}, set(), {}, set()

    def follow(instructions):
        for each in instructions:
            if isinstance(each, Proceed):
                waiting.remove(each.read)
                ready[each.read] = controller.fastest
            elif isinstance(each, Forget):
                freed.add(each.version)
                del tallies[each.version]
            else:
                assert isinstance(each, Apply) and each.version not in freed
                Mean().apply(
                    values, None, each.updates, tallies.setdefault(each.version, Tally(values))
                )

    for lane in random.choice(lanes, 400, p=[0.4, 0.3, 0.25, 0.05]).tolist():
        if lane in ready:
            rows = random.integers(6, size=3).astype(np.uint32)
            change, summed = random.normal(size=(3, 1)), np.full(6, np.nan)
            summed[rows] = np.bincount(rows, change[:, 0], 6)[rows]
            by_version.setdefault(ready.pop(lane), []).append(summed)
            follow(controller.push(lane, (rows, change)) + controller.clock(lane))
        elif lane not in waiting:
            waiting.add(lane)
            follow(controller.read(lane, lane))
        assert len(tallies) <= staleness + 2
    means = [np.ma.masked_invalid(pushes).mean(axis=0).filled(0) for pushes in by_version.values()]
    np.testing.assert_allclose(values[:, 0], np.sum(means, axis=0), atol=1e-12)
    for lane in range(lanes):
        follow(controller.finish(lane))
    assert not tallies


async def prefetching(worker, _):
    table, seen = await worker.table("t", sync="dynsgd", staleness=1), []
    for pull in table.streams([[0]] * 4):
        await asyncio.sleep(0)
        seen.append((await pull).item())
        await table.push([0], [1], clock=True)
    return seen, (await table.pull([0])).item()


def test_a_prefetched_read_leaves_the_current_updates_version_alone():
    assert list(run_program(EmbeddedCluster(), prefetching, lanes=1)[0]) == [[0, 0, 1, 2], 4]
