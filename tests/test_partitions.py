"""The parts of training inside an engine that need no engine."""

import asyncio

import numpy as np
import pyarrow as pa
import pytest

import aangel
from aangel import InputError
from aangel.api import Training
from aangel.data.frames import messages_of
from aangel.data.stretches import Stretches
from aangel.launch.depot import Depot, DepotPlace, Handover
from aangel.net.secret import new_secret
from aangel.net.tcp import Listening, TcpNetwork
from aangel.node.master_file import MasterFile
from aangel.node.ranks import own_part


@pytest.mark.parametrize("seed", range(30))
def test_rows_that_lanes_read_in_any_stretches_go_back_in_order(seed):
    random = np.random.default_rng(seed)
    lanes, lengths = random.integers(3, size=12), random.integers(9, size=12)
    stretches, readers = Stretches(lanes, lengths), lanes.repeat(lengths)
    edges = np.arange(len(readers) + 1)
    for lane in range(3):
        assert (
            stretches.rows_before(edges, lane) == np.append(0, (readers == lane).cumsum())
        ).all()
    cuts = np.sort(random.choice(edges, 7, replace=False))
    spans = np.stack([cuts[:-1], cuts[1:]], axis=1)[[0, 1, 3, 5]]
    rows = np.concatenate([np.arange(*span) for span in spans])
    by_lane = rows[readers[rows].argsort(kind="stable")]
    restored = [by_lane[start:stop] for start, stop in stretches.places_by_lane(spans)]
    assert (np.concatenate(restored) == rows).all()


async def test_a_partition_far_from_every_worker_goes_over_tls(tmp_path):
    secret = new_secret()
    messages = [(np.full(size, size % 7, np.uint8), 5) for size in (3, 3_000_000)]
    listener = await TcpNetwork(secret, 10, Listening("127.0.0.1")).listen("host", Depot(tmp_path))
    handover = Handover(7, [DepotPlace("far", listener.address, "/not/here")], secret, 10)
    receipt = await asyncio.to_thread(handover, messages, 0, "elsewhere")
    listener.close()
    await asyncio.sleep(0.05)
    assert (tmp_path / receipt.name).read_bytes() == b"".join(
        each.tobytes() for each, _ in messages
    )
    assert (receipt.sizes, receipt.heights) == ([3, 3_000_000], [5, 5])


def test_roles_by_slurms_ranks(monkeypatch):
    with pytest.raises(InputError, match="srun or mpirun"):
        own_part(None)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "3(x12),2")
    parts = []
    for rank in range(8):
        monkeypatch.setenv("SLURM_PROCID", str(rank))
        parts.append(own_part(None))
    assert [each[:2] for each in parts[:3]] == [("server", 0), ("server", 1), ("worker", 0)]
    assert {each[2:] for each in parts} == {(6, 2, 3)} and sum(
        each.has_master for each in parts
    ) == 1
    with pytest.raises(InputError, match="leaves no worker"):
        own_part(8)


def test_a_master_file_replaces_only_its_like(tmp_path):
    file = MasterFile(str(tmp_path / "master"))
    assert file.read() is None
    for address in ("a:1", "[::1]:2"):
        file.write(address)
        assert file.read() == address
    file.path.write_text("my data")
    with pytest.raises(InputError, match="not a master file"):
        file.write("a:1")
    assert file.path.read_text() == "my data"


@pytest.mark.parametrize("algorithm", ["linear", "gbdt", "kmeans", "lda"])
@pytest.mark.parametrize("sparse_rows", [0, 50, 600])
def test_vectors_train_as_their_matrix_however_many_are_sparse(algorithm, sparse_rows):
    random = np.random.default_rng(0)
    x, y = random.poisson(0.7, (600, 6)).astype(float), random.normal(size=600)
    cells = [
        {"type": 0, "size": 6, "indices": row.nonzero()[0], "values": row[row > 0]}
        if at < sparse_rows
        else {"type": 1, "size": None, "indices": None, "values": row}
        for at, row in enumerate(x)
    ]
    fields = [("type", pa.int8()), ("size", pa.int32())]
    fields += [("indices", pa.list_(pa.int32())), ("values", pa.list_(pa.float64()))]
    table, labels = pa.table({"features": pa.array(cells, pa.struct(fields))}), y + x[:, 1]
    labels = labels if algorithm in ("linear", "gbdt") else None
    found, expected = (Training(algorithm, each, labels, threads=3).wait() for each in (table, x))
    assert np.allclose(found.predict(table), expected.predict(x), atol=0.01)
    if algorithm != "lda":
        shorter = pa.array([{"type": 1, "values": [1.0]}], pa.struct(fields))
        with pytest.raises(InputError, match="size 6 in training; got 1"):
            found.predict(pa.table({"features": shorter}))


def test_small_batches_share_messages_and_keep_their_order():
    numbers = np.arange(700_000)
    batches = (pa.table({"x": each}) for each in np.split(numbers, 70))
    messages = [pa.ipc.open_stream(each).read_all() for each, _ in messages_of(batches, ["n"])]
    assert len(messages) == 3
    assert (pa.concat_tables(messages)["n"].to_numpy() == numbers).all()


async def block_heights(worker, most_rows):
    blocks = await (await worker.open()).load_rows(most_rows=most_rows)
    return [rows.height for rows, _ in blocks]


async def test_most_rows_bounds_a_block():
    cluster, x = aangel.EmbeddedCluster(threads=1), np.ones((1000, 2))
    (heights,) = await cluster.run(block_heights, 256, x)
    assert (len(heights), sum(heights)) == (4, 1000)
    with pytest.raises(InputError, match="most_rows must be"):
        await cluster.run(block_heights, 0, x)
