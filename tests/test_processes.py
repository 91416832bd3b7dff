"""Failures reach the user, and no process or socket outlives its job."""

import asyncio
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

import aangel
from aangel import JobError
from tests.support import AANGEL, run_program, wait_until

ENDLESS = 10**9


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").write_text("1 1:1\n0 2:1\n" * 50)
    return tmp_path / "data"


def gone(processes) -> bool:
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(running, processes))


@pytest.fixture
def job(data):
    """A command that trains for ever: its process, its nodes by role, and its temporary folder."""
    words = ["train", "svm", data, "--model", data.with_name("m"), "--epochs", str(ENDLESS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [*AANGEL, *words, "--workers", "2", "--servers", "2", "--max-restarts", "0"],
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "TMPDIR": folder},
            start_new_session=True,
        ) as client,
    ):
        try:
            while not (line := client.stderr.readline()).startswith("epoch"):
                assert line
            nodes = psutil.Process(client.pid).children(recursive=True)
            assert len(nodes) == 5
            assert [each.stat().st_mode & 0o777 for each in Path(folder).iterdir()] == [0o700]
            yield (
                client,
                {node.cmdline()[node.cmdline().index("aangel.node") + 1]: node for node in nodes},
            )
            wait_until(lambda: gone(nodes))
            assert not [*Path(folder).iterdir(), *data.parent.glob("m")]
        finally:
            client.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_client_leaves_nothing_behind(job, stop):
    client, _ = job
    os.killpg(client.pid, stop)
    assert "Traceback" not in client.stderr.read()
    assert client.wait() == (-stop if stop == signal.SIGKILL else 130)


@pytest.mark.parametrize("role", ["worker", "server", "master"])
def test_without_restarts_a_killed_node_fails_the_job_by_name(job, role):
    client, nodes = job
    nodes[role].kill()
    last_line = client.stderr.read().splitlines()[-1]
    assert client.wait() == 1
    assert last_line.startswith(f"aangel: {role}")
    assert "was killed by SIGKILL" in last_line


def explode(_):
    raise KeyError("on the server")


async def faulty(worker, where):
    table = await worker.table("t")
    if worker.rank == 1 and where == "worker":
        raise KeyError("on the worker")
    if worker.rank == 1 and where == "server":
        await table.ask(explode)
    return await worker.reduce(1)


@pytest.mark.parametrize("where", ["worker", "server"])
def test_an_exception_arrives_with_its_node_and_traceback(cluster, where):
    with pytest.raises(JobError, match=rf"{where} \d: KeyError: 'on the {where}'") as caught:
        run_program(cluster, faulty, where)
    assert "test_processes.py" in caught.value.__notes__[0]
    assert run_program(cluster, faulty, None) == [4] * 4


@pytest.mark.parametrize("cluster", [None, aangel.LocalCluster(workers=2)])
async def test_cancelling_the_task_ends_the_job(data, cluster):
    def own_threads():
        return {each for each in threading.enumerate() if each.name.startswith("aangel")}

    loop, started = asyncio.get_running_loop(), asyncio.Event()
    children, threads = set(psutil.Process().children()), own_threads()
    options = {"epochs": ENDLESS, "cluster": cluster}
    options["on_event"] = lambda _: loop.call_soon_threadsafe(started.set)
    task = asyncio.create_task(aangel.train("logistic", data, **options))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert set(psutil.Process().children()) <= children
    wait_until(lambda: own_threads() <= threads)


async def test_an_open_cluster_runs_jobs_side_by_side_and_survives_a_cancelled_one(data):
    async with aangel.LocalCluster(workers=2) as cluster:
        endless = asyncio.create_task(aangel.train("svm", data, epochs=ENDLESS, cluster=cluster))
        jobs = [aangel.train("svm", data, epochs=epochs, cluster=cluster) for epochs in (3, 5)]
        assert [len(model.history_) for model in await asyncio.gather(*jobs)] == [3, 5]
        endless.cancel()
        model = await aangel.train("svm", data, epochs=2, cluster=cluster)
    assert model.evaluate(data)["accuracy"] == 1
