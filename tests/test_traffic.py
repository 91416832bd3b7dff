"""What crosses the sockets between real processes, and when."""

import numpy as np
import pytest

import aangel
from aangel.algos.linear import descent, program
from aangel.algos.linear.options import OPTIONS
from aangel.data.options import DataOptions
from aangel.launch.intake import program_inputs
from aangel.net.sockets import SocketLink
from tests.support import run_program

HEADERS = 2000
"""More than the frames of one round need beside their arrays."""


def traffic(worker) -> np.ndarray:
    links = [server.link for server in worker._client.servers]
    return np.sum([[link.bytes_sent, link.bytes_received] for link in links], axis=0)


async def rounds(worker, budget):
    table, costs = await worker.table("t", 2), []
    if worker.rank == 0:
        await table.push(np.arange(1_000_000) << 33, np.ones((1_000_000, 2)))
    await table.clock()
    worker._client.index_budget_bytes = budget
    keys = worker.index(np.arange(worker.rank, 40_000, 4) << 33)
    for _ in range(3):
        before = traffic(worker)
        await table.push(keys, await table.pull(keys), clock=True)
        costs.append(traffic(worker) - before)
    return costs, (await table.pull(keys)).min()


def test_a_worker_sends_its_keys_once_and_receives_only_their_rows(processes):
    keys, rows = 10_000 * 8, 10_000 * 2 * 4
    for costs, value in run_program(processes, rounds, 1 << 20):
        extra = np.array(costs) - [[keys + rows, rows], [rows, rows], [rows, rows]]
        assert ((extra > 0) & (extra < HEADERS)).all()
        assert value == 8


def test_past_its_budget_an_index_still_works_by_sending_keys(processes):
    for costs, value in run_program(processes, rounds, 100):
        assert all(sent > 3 * 80_000 for sent, _ in costs)
        assert value == 8


def job_arguments(epochs):
    options = OPTIONS["logistic"](epochs=epochs).as_dict()
    return {
        "algorithm": "logistic",
        "options": options,
        "classes": None,
        "numbered": [],
        "weight_unit": 1,
        "partial": False,
        **dict.fromkeys(("width", "schema", "format", "initial")),
    }


@pytest.fixture(scope="module")
def wide_file(tmp_path_factory):
    """8,000 rows of 50 features each, no two of them the same."""
    path = tmp_path_factory.mktemp("wide") / "data"
    rows = np.arange(400_000).reshape(8000, 50).tolist()
    path.write_text("".join(f"{row[0] % 3 % 2} {':1 '.join(map(str, row))}:1\n" for row in rows))
    return {"train": program_inputs({"train": path}, DataOptions())["train"].described}


async def measured_training(worker, arguments):
    await program.train(worker, arguments)
    return traffic(worker)


def test_training_moves_only_the_values_of_each_workers_own_keys(processes, wide_file):
    shorter, longer = (
        np.array(run_program(processes, measured_training, job_arguments(epochs), 4, wide_file))
        for epochs in (16, 17)
    )
    own_rows = 100_000 * 2 * 4
    assert ((longer - shorter >= own_rows) & (longer - shorter < own_rows + 4 * HEADERS)).all()
    # Beside the epochs: its keys, their counts going out, and their totals coming back.
    assert (shorter - 16 * own_rows < np.array([2, 1]) * 100_000 * 4 + 40 * HEADERS).all()


async def training_with_the_last_chunk_held(worker, arguments):
    """Holds back all but the first chunk of weights, until some rows have been learned.

    Other calls go through, as the server may answer an earlier one after that chunk.
    """
    connection = worker._client.servers[0].link.connection
    learn, receive, log, held = descent.Descent._learn, connection.receive, [], []

    def hold(kind, call, body):
        if held and log == [call]:
            held.append((kind, call, body))
            return
        if getattr(body, "shape", None) == (SocketLink.chunk_bytes // 8, 2) and not log:
            log.append(call)
            held.append(None)
        receive(kind, call, body)

    def release(learned):
        log.append(learned)
        for frame in held[1:]:
            receive(*frame)
        held.clear()

    def learn_and_release(self, visit, pulled, ready):
        learn(self, visit, pulled, ready)
        connection._loop.call_soon_threadsafe(release, [visit.rows_done, ready, len(pulled)])

    connection.receive, descent.Descent._learn = hold, learn_and_release
    await program.train(worker, arguments)
    return log[1]


def test_learning_begins_before_the_last_chunk_arrives(wide_file):
    cluster = aangel.LocalCluster(workers=1, servers=1)
    (result,) = run_program(
        cluster, training_with_the_last_chunk_held, job_arguments(1), 1, wide_file
    )
    rows_learned, keys_arrived, keys = result
    assert keys_arrived < keys == 400_000
    assert rows_learned == keys_arrived // 50 > 0
