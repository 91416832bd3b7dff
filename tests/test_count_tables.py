"""Tables of counts, and the rotation that keeps a group's members apart."""

import asyncio
import itertools

import numpy as np
import pytest
import scipy.sparse as sp

from aangel import InputError
from aangel.program import Counts, Rotation
from tests.support import run_program


async def random_counts(worker, _):
    table, random = await worker.count_table("counts", 50), worker.random()
    own, keys = np.zeros((30, 50), int), np.arange(30, dtype=np.uint64) << np.uint64(58)
    for _ in range(25):
        rows, lengths = random.permutation(30)[:12], random.integers(0, 40, 12)
        cells = random.integers((0, -2), (50, 3), (lengths.sum(), 2), np.int32)
        np.add.at(own, (rows.repeat(lengths), cells[:, 0]), cells[:, 1])
        await table.push(keys[rows], Counts(np.append(0, lengths.cumsum()), cells), clock=True)
        starts, cells = await table.pull(np.append(keys, np.uint64(5)))
        found = sp.csr_matrix((cells[:, 1], cells[:, 0], starts), (31, 50))
        assert (found[:30] == (expected := await worker.reduce(own))).all()
        assert len(cells) == np.count_nonzero(expected)
    with pytest.raises(InputError, match="columns must be from 0 to 49"):
        await table.push([1], Counts(np.array([0, 1]), np.array([[50, 1]], np.int32)))
    return await table.pull(np.empty(0, int))


def test_counts_add_up_and_zeros_are_not_held(cluster):
    assert run_program(cluster, random_counts)[0][0].tolist() == [0]


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize(
    ("lanes", "size", "lag"), [*itertools.product([1, 5, 8], [1, 3, 8], [0, 3])]
)
def test_members_never_hold_the_same_slice(lanes, size, lag, early):
    rotation = Rotation(lanes, size, lag, least_slices=5, early=early)
    orders = [rotation.slices_of(lane) for lane in range(lanes)]
    assert all(sorted(order) == list(range(max(5, rotation.slices))) for order in orders)
    for one, other in itertools.permutations(range(lanes), 2):
        if one // size == other // size:
            # In use and on its way, against all that a member within the lag may not have pushed.
            held = {*orders[one][: 1 + early]}
            assert not held & {orders[other][-behind] for behind in range(lag + 1)}


async def visits_in_rotation(worker, _):
    """Each visit reads a slice a clock early, and adds one to it."""
    lag = worker.staleness * (worker.sync == "ssp")
    table, order = (
        await worker.table("visits", dtype=np.int64),
        Rotation(worker.lanes, 4, lag).slices_of(worker.rank) * 2,
    )
    coming, seen, random = table.stream(order[:1]), [], worker.random()
    for own, following in itertools.pairwise([*order, 0]):
        current, coming = coming, table.stream([following])
        seen.append([own, (await current).item()])
        await asyncio.sleep(random.exponential(0.001))
        await table.push([own], [1], clock=True)
    return seen


@pytest.mark.parametrize("sync", ["bsp", "ssp"])
async def test_a_member_sees_every_earlier_visit(processes, sync):
    lanes = await processes.run(visits_in_rotation, None, sync=sync)
    visits = sorted(tuple(visit) for seen in lanes for visit in seen)
    assert visits == list(itertools.product(range(len(visits) // 8), range(8)))
