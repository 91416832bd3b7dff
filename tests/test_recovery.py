"""Jobs survive lost nodes, with the model of an unbroken run."""

import asyncio
import collections
import contextlib
import errno
import os
import signal
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

import aangel
from aangel import InputError, JobError
from aangel.api import Training
from aangel.base import shipping
from aangel.base.names import import_name
from aangel.launch.submission import Submission
from aangel.net.secret import write_secret
from aangel.program import Adam, Job, JobOptions
from tests.simulated_crashes import under_crashes
from tests.support import (
    coin_flips,
    fingerprint,
    nodes_of,
    sparse_features,
    wait_until,
    write_libsvm,
)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x = sparse_features(random, 3000, 60, 0.2)
    return x, coin_flips(random, x @ random.normal(size=60))


SOLVERS = {
    "adagrad": {"epochs": 8},
    "ftrl": {"optimizer": "ftrl", "l1": 1e-3, "epochs": 8, "early_stopping_rounds": 5},
    "newton": {"optimizer": "newton", "tol": 1e-12},
    "lbfgs": {"optimizer": "lbfgs", "l1": 1e-3, "early_stopping_rounds": 20},
    "admm": {"optimizer": "admm", "l1": 1e-3, "epochs": 20},
}


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 200), marks=pytest.mark.soak)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_simulated_crashes_change_no_bit(data, solver, seeds):
    def prepare(**options):
        valid = (
            (data[0][:500], data[1][:500]) if "early_stopping_rounds" in SOLVERS[solver] else None
        )
        cluster = aangel.EmbeddedCluster(3, threads=1)
        return Training(
            "logistic", *data, valid=valid, cluster=cluster, **SOLVERS[solver], **options
        ).run

    unbroken, survivors, events = under_crashes(prepare, seeds)
    assert all(fingerprint(model) == fingerprint(unbroken) for model in survivors)
    assert {bool(event["step"]) for event in events if event["kind"] == "restart"} == {False, True}


async def counting(worker, _):
    marks = await worker.table("marks")
    moments = await worker.dense_table("moments", (3, 4), tile=(2, 2), rule=Adam(0.1), sync="bsp")
    await marks.push([1000 + worker.rank], [1], clock=True)  # Before the loop, so done again.
    mostly_still = await worker.table("mostly still", keyspace="other", sync="bsp")
    await mostly_still.push(
        range(20), [1] * 20
    )  # Its clock does not end, and most rows never change.
    state = {"steps": 0, "typed": (np.float32(0), {(1, 2)})}
    state["total"], state["pairs"] = total, pairs = np.zeros(1), collections.Counter()
    worker.keep("state", state)
    async for step in worker.steps(40):
        await marks.pull([0])
        await asyncio.sleep(worker.random(step).exponential(0.003))
        await marks.push([40 * worker.rank + step], [1], clock=True)
        await moments.push(np.cos(await moments.pull() + step), clock=True)
        await mostly_still.push([0], [1], clock=True)
        state["steps"] += 1
        total += 1
        pairs[1, step % 2] += 1
        state["typed"] = (state["typed"][0] + 0.1, state["typed"][1] | {(1, 2)})
    await worker.barrier()
    assert await mostly_still.sum() == 60 * worker.lanes
    assert (total[0], state["total"][0], pairs[1, 0]) == (40, 40, 20)
    assert type(state["typed"]) is tuple and type(state["typed"][0]) is np.float32
    return (
        state["steps"],
        (await marks.items())[1].ravel().tolist(),
        (await moments.pull()).tolist(),
    )


@pytest.mark.parametrize("sync", ["bsp", "ssp", "asp", "dynsgd"])
def test_a_users_program_counts_each_step_once_in_any_mode(sync):
    def prepare(on_event, **options):
        job = Job(import_name(counting), None, {}, 5, sync)
        return lambda session: session.run(Submission(job, {}, on_event, JobOptions(**options)))

    unbroken, survivors, events = under_crashes(prepare, range(12))
    for results in survivors:
        for steps, marks, moments in results:
            assert (steps, marks, moments) == (40, [1] * 205, unbroken[0][2])
    assert any(event["kind"] == "restart" and event["step"] for event in events)


JOBS = {
    "logistic": {"epochs": 40},
    "gbdt": {"n_estimators": 10},
    "kmeans": {"n_clusters": 40, "max_iter": 30},
    "lda": {"epochs": 6},
}


class Struck:
    """A cluster of real processes, and a job to run on it while nodes are killed."""

    def __init__(self, cluster, path, others):
        self._cluster, self._path, self._others = cluster, path, others
        self._unbroken = {}

    def fit(self, algorithm="logistic"):
        self.events = []
        options = {"checkpoint_seconds": 0.01, "on_event": self.events.append, **JOBS[algorithm]}
        return fingerprint(Training(algorithm, self._path, cluster=self._cluster, **options).wait())

    def restarts_after(self, role, stop, random, algorithm="logistic"):
        if algorithm not in self._unbroken:
            self.fit(algorithm)
            began = time.monotonic()
            self._unbroken[algorithm] = self.fit(algorithm), time.monotonic() - began
        unbroken, span_s = self._unbroken[algorithm]
        victims = [each for each in nodes_of(role) if each not in self._others]
        victim = victims[random.integers(len(victims))]
        timer = threading.Timer(random.uniform(0, 0.7) ** 2 * span_s, victim.send_signal, [stop])
        timer.start()
        model = self.fit(algorithm)
        timer.join()
        assert model == unbroken
        return [event for event in self.events if event["kind"] == "restart"]


@pytest.fixture(scope="module")
def struck(tmp_path_factory):
    random, others = np.random.default_rng(0), psutil.Process().children(recursive=True)
    x = abs(sparse_features(random, 20_000, 1500, 0.02)).ceil()
    path = write_libsvm(
        tmp_path_factory.mktemp("struck") / "data",
        x,
        coin_flips(random, x @ random.normal(size=1500)),
    )
    with aangel.LocalCluster(workers=2, servers=2, threads=1, node_timeout=3) as cluster:
        yield Struck(cluster, path, others)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("role", ["worker", "server", "master"])
def test_real_processes_are_replaced(struck, role, stop):
    random = np.random.default_rng([len(role), stop])
    while not (restarts := struck.restarts_after(role, stop, random)):
        struck.fit()  # The signal missed the job; this replaces its victim.
    cause = "was killed by SIGKILL" if stop == signal.SIGKILL else "has not answered"
    assert role in restarts[0]["cause"] and cause in restarts[0]["cause"]


@pytest.mark.parametrize("algorithm", list(JOBS)[1:])
def test_every_algorithm_survives_a_real_kill(struck, algorithm):
    random = np.random.default_rng(2)
    for role in ("worker", "server"):
        while not struck.restarts_after(role, signal.SIGKILL, random, algorithm):
            struck.fit()


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_a_hundred_real_kills(struck):
    random, steps = np.random.default_rng(1), []
    while len(steps) < 100:
        role = random.choice(["worker", "server", "master"])
        if restarts := struck.restarts_after(
            role, signal.SIGKILL, random, random.choice(list(JOBS))
        ):
            steps.append(restarts[0]["step"])
        else:
            struck.fit()
    print(f"{len(steps)} kills survived, {steps.count(None)} of them before the first checkpoint")


class Interrupt(Exception):
    pass


def interrupted(data, folder, cluster=None, **options):
    """Leaves two checkpoints."""
    seen = []

    def on_event(event):
        seen.append(event["kind"])
        if seen.count("checkpoint") == 3:
            raise Interrupt
        if event["kind"] == "round" and seen.count("round") > 100:
            time.sleep(0.2)  # Training goes on while a busy disk writes, and must not end first.

    options = {"epochs": 300, "threads": 2, **options, "checkpoint_seconds": 0.001}
    with pytest.raises(Interrupt):
        Training(
            "logistic", *data, checkpoint=folder, cluster=cluster, on_event=on_event, **options
        ).wait()
    return sorted(folder.glob("*.manifest"), key=lambda path: int(path.stem.split("-")[1]))


def rerun(data, folder, **options):
    events, options = [], {"epochs": 300, "threads": 2, **options}
    model = Training("logistic", *data, checkpoint=folder, on_event=events.append, **options).wait()
    return fingerprint(model), [each for each in events if each["kind"] in ("restart", "warning")]


def test_a_rerun_resumes_on_other_numbers_of_servers_and_workers(data, tmp_path, processes):
    (tmp_path / "notes").write_text("mine")
    assert len(interrupted(data, tmp_path, aangel.EmbeddedCluster(servers=3))) == 2
    model, (resumed,) = rerun(data, tmp_path, cluster=processes, threads=None)
    assert resumed["step"] > 0 and model == rerun(data, None)[0]
    assert list(tmp_path.iterdir()) == [tmp_path / "notes"]


@pytest.mark.parametrize("part", ["manifest", "lanes", "server-0"])
@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, tmp_path, part, harm):
    path = interrupted(data, tmp_path)[-1].with_suffix(f".{part}")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink() if harm == "remove" else path.write_bytes(
        content[: None if harm == "flip" else 20]
    )
    model, events = rerun(data, tmp_path)
    assert events[-1]["step"] > 0 and model == rerun(data, None)[0]
    assert (part, harm) == ("manifest", "remove") or "damaged" in events[0]["message"]


def test_a_checkpoint_from_another_job_is_refused_and_kept(data, tmp_path):
    manifests = interrupted(data, tmp_path)
    with pytest.raises(InputError, match=r"from other options \(l2\); --fresh"):
        rerun(data, tmp_path, l2=0.1)
    with pytest.raises(InputError, match="from other data"):
        rerun((data[0], data[1][::-1]), tmp_path)
    assert all(path.exists() for path in manifests)
    assert rerun(data, tmp_path, l2=0.1, fresh=True)[1] == []


def test_a_full_disk_loses_no_checkpoint(data, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    interrupted(data, folder := tmp_path / "checkpoints")
    before, events = {path: path.read_bytes() for path in folder.iterdir()}, []
    monkeypatch.setattr(os, "fsync", full)
    options = {
        "epochs": 300,
        "checkpoint": folder,
        "checkpoint_seconds": 0.01,
        "on_event": events.append,
    }
    with pytest.raises(JobError, match=r"cannot write .* No space left"):
        Training("logistic", *data, save_as=str(tmp_path / "m"), **options).wait()
    assert any("No space left" in event.get("message", "") for event in events)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


async def crashing(worker, _):
    if worker.rank == 1:
        os._exit(3)
    await worker.barrier()


async def test_a_fault_that_repeats_ends_the_job_with_its_cause():
    async with aangel.LocalCluster(workers=2, threads=1) as cluster:
        with pytest.raises(
            JobError, match="worker 1 exited with status 3; gave up after 2 restarts"
        ):
            await cluster.run(crashing, max_restarts=2)
        assert [steps for steps, *_ in await cluster.run(counting)] == [40, 40]


LOADED = []


async def reading_once(worker, path):
    LOADED.append((await (await worker.open()).load())[0].block.columns)
    await worker.barrier()
    if worker.rank == 1 and not os.path.exists(path):  # noqa: PTH110
        os.close(os.open(path, os.O_CREAT))
        os._exit(1)
    await worker.barrier()
    return [each is LOADED[0] for each in LOADED]


async def test_survivors_keep_their_data(data, tmp_path):
    cluster = aangel.LocalCluster(workers=2, threads=1)
    assert await cluster.run(reading_once, str(tmp_path / "died"), data) == [[True, True], [True]]


@pytest.mark.parametrize("role", ["server", "master"])
async def test_an_applications_tables_go_back_to_their_last_commit_and_say_so(role):
    others = psutil.Process().children(recursive=True)
    async with aangel.LocalCluster(workers=1, servers=2) as cluster:
        table, keys = await cluster.table("t"), cluster.index(range(50))
        await table.push(keys, np.ones(50))
        await table.commit()
        await table.push(keys, np.ones(50))
        next(each for each in nodes_of(role) if each not in others).kill()
        while not cluster._client.generation:
            await asyncio.sleep(0.01)
        with pytest.raises(JobError, match="back at their last commit"):
            await table.pull(keys)
        await table.push(keys, np.full(50, 10))
        assert (await table.pull(keys) == 11).all()


async def starting_a_child(worker, _):
    return subprocess.Popen(["sleep", "60"]).pid


async def test_what_a_program_starts_ends_with_the_cluster():
    (pid,) = await aangel.LocalCluster(workers=1, threads=1).run(starting_a_child)
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_an_included_folder_ships_no_secret(tmp_path):
    (tmp_path / "wanted.py").write_text("")
    write_secret(str(tmp_path / "cluster.secret"))
    shipped = shipping.pack([str(tmp_path)])["files"]
    assert "modules/wanted.py" in shipped and "modules/cluster.secret" not in shipped
