"""Models, predictions and checkpoints at a URL."""

import asyncio
import contextlib
import io
import os
import re
import subprocess
import sys
import threading
import uuid

import fsspec
import numpy as np
import psutil
import pytest
from fsspec.implementations.memory import MemoryFile

import aangel
from aangel import InputError, JobError
from aangel.api import Training
from aangel.base.atomic import replacing
from aangel.base.places import same_file
from aangel.base.urls import without_secrets
from aangel.launch import checkpoint_traffic
from aangel.launch.checkpoint_files import Checkpoints
from aangel.node.checkpoint_stores import Remote, store_at
from aangel.node.server import ServerNode
from tests.s3 import READING_KEY
from tests.support import (
    AANGEL,
    Run,
    coin_flips,
    command,
    fingerprint,
    nodes_of,
    sparse_features,
    succeed,
    wait_until,
    write_libsvm,
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    random = np.random.default_rng(0)
    x = sparse_features(random, 3000, 60, 0.2)
    y = coin_flips(random, x @ random.normal(size=60))
    return write_libsvm(tmp_path_factory.mktemp("urls") / "data", x, y)


@pytest.fixture(scope="module")
def model(data):
    return Training("logistic", data, epochs=1).wait()


@pytest.fixture
def prefix(s3):
    return f"{s3}/{uuid.uuid4().hex}"


@pytest.fixture(params=["s3", "memory", "file"])
def folder(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("prefix")
    return f"{request.param}://{tmp_path}"


def contents(url):
    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache()
    return {name.rpartition("/")[2]: system.cat_file(name) for name in system.find(path)}


def put(url, content):
    with fsspec.open(url, "wb") as file:
        file.write(content)


def refusal(*words):
    run = command(*words)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1), run.err
    return run.err


def test_every_command_takes_a_model_at_a_url(data, folder, tmp_path_factory):
    local, url = tmp_path_factory.mktemp("local") / "model", f"{folder}/model"
    for path in (local, url):
        succeed("train", "logistic", data, "--epochs", 1, "--model", path)
        succeed("train", "logistic", data, "--model", path, "--init-model", path)
    assert succeed("inspect", url) == succeed("inspect", local)
    assert succeed("evaluate", url, data) == succeed("evaluate", local, data)
    succeed("predict", url, data, "--output", f"{folder}/out.csv")
    predictions = succeed("predict", local, data).encode()
    found = contents(folder)
    assert found.pop("model.html").startswith(b"<!doctype html>")
    assert found == {"model": local.read_bytes(), "out.csv": predictions}


def test_a_failure_while_writing_leaves_the_earlier_file(data, model, folder, tmp_path_factory):
    model.save(f"{folder}/model")
    put(f"{folder}/out.csv", b"earlier")
    before, broken = contents(folder), tmp_path_factory.mktemp("broken") / "data"
    with pytest.raises(KeyboardInterrupt), replacing(f"{folder}/model") as file:
        file.write(b"half")
        assert contents(folder)["model"] == before["model"]
        raise KeyboardInterrupt
    broken.write_text(data.read_text() + "1 2;3\n")
    words = ("predict", f"{folder}/model", broken, "--output", f"{folder}/out.csv")
    assert "2;3" in command(*words).err
    assert contents(folder) == before


def test_only_a_model_is_replaced_by_one_and_never_by_predictions(data, model, folder):
    put(f"{folder}/notes", b"mine")
    put(f"{folder}/other", b"")
    for name in ("model", "other"):
        model.save(f"{folder}/{name}")
    before, predict = contents(folder), ("predict", f"{folder}/model", data, "--output")
    with pytest.raises(InputError, match="folder's name has"):
        model.save("memory://run[1]/model")
    with pytest.raises(InputError, match="notes exists and is not an aangel model"):
        model.save(f"{folder}/notes")
    assert "it is a folder" in refusal("train", "logistic", data, "--model", folder)
    assert "is one of the inputs" in refusal(*predict, f"{folder}/model")
    assert "is one of the inputs" in refusal(*predict, f"file://{data}")
    assert "is a model" in refusal(*predict, f"{folder}/other")
    assert "is not an aangel model" in refusal("inspect", f"{folder}/notes")
    assert "o such file" in refusal("inspect", f"{folder}/absent")
    assert contents(folder) == before


def test_a_back_end_may_take_a_buffers_length_for_its_size(model, monkeypatch):
    def write_as_sftp_does(file, data):
        return io.BytesIO.write(file, bytes(data)[: len(data)])

    monkeypatch.setattr(MemoryFile, "write", write_as_sftp_does)
    model.save(url := f"memory://{uuid.uuid4().hex}")
    assert fingerprint(aangel.load(url)) == fingerprint(model)


def test_one_object_has_several_urls(s3):
    assert same_file(f"{s3}/a", f"simplecache::{s3.replace('s3:', 's3a:')}/a")
    assert not same_file(f"{s3}/a", f"{s3}/b")


@pytest.mark.parametrize("flag", ["--model", "--checkpoint"])
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        # SeaweedFS answers a write to such a bucket as if it had been asked to make one.
        ("s3://no-such-bucket/a", "bucket or folder does not exist|Access Denied"),
        ("s3://me:hunter2@bucket/a", "Invalid bucket name"),
        ("s3://me:hunter2/hunter3@bucket/a", "Invalid bucket name"),
        ("nonesuch://me:hunter2@host/a?signature=hunter3", "Protocol not known"),
        ("oci://bucket/a", "Install ocifs"),
    ],
)
def test_a_url_that_cannot_be_written_is_refused_before_training(
    data, s3, tmp_path, flag, url, cause
):
    message = refusal("train", "logistic", data, "--model", tmp_path / "m", flag, url)
    assert re.search(cause, message) and "hunter" not in message
    assert not fsspec.filesystem("s3", skip_instance_cache=True).exists("no-such-bucket")


@pytest.mark.parametrize("flag", ["--model", "--checkpoint"])
def test_a_key_that_only_reads_is_refused_before_training(data, prefix, tmp_path, flag):
    words = [*AANGEL, "train", "logistic", data, "--model", tmp_path / "m", flag, f"{prefix}/a"]
    reader = os.environ | {"AWS_ACCESS_KEY_ID": READING_KEY}
    done = subprocess.run(words, env=reader, capture_output=True, text=True)
    run = Run.of(done.returncode, done.stdout, done.stderr)
    assert (run.status, run.err) == (2, f"aangel: cannot write {prefix}/a: Access Denied.\n")


def test_a_signed_url_is_read_and_not_shown(model, prefix):
    model.save(f"{prefix}/model")
    signed = fsspec.filesystem("s3").sign(f"{prefix}/model")
    assert fingerprint(aangel.load(signed)) == fingerprint(model)
    message = refusal("inspect", signed.replace("/model", "/other"))
    assert "/other" in message and "Signature" not in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at sftp://me:pass@host:22/a, then", "at sftp://host:22/a, then"),
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("https://host:8443/a@b?sig=x/y", "https://host:8443/a@b"),
    ],
)
def test_secrets_are_left_out(text, expected):
    assert without_secrets(text) == expected


def test_a_password_reaches_neither_the_output_nor_a_detached_jobs_records(data, tmp_path):
    words = ["train", "logistic", data, "--model", "memory://me:hunter2@host/m", "--detach"]
    subprocess.run([*AANGEL, *words], env=os.environ | {"XDG_STATE_HOME": tmp_path}, check=True)
    wait_until((tmp_path / "aangel/1/status").exists)
    records = "".join(path.read_text() for path in (tmp_path / "aangel/1").iterdir())
    assert "saved memory://host/m" in records and "hunter2" not in records


def test_plain_paths_do_not_load_fsspec(data, tmp_path):
    model, checkpoints, out = (str(tmp_path / name) for name in "abc")
    train = ["train", "logistic", str(data), "--model", model, "--checkpoint", checkpoints]
    script = (
        f"import sys; from aangel.cli import run; assert run({train}) == 0;"
        f"assert run({['predict', model, str(data), '--output', out]}) == 0;"
        "assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


class Interrupt(Exception):
    pass


def interrupt():
    raise Interrupt


async def counting(worker, steps):
    counts = await worker.table("counts")
    async for step in worker.steps(steps):
        await counts.push(range(step, step + 20), [step + 1] * 20, clock=True)
        await asyncio.sleep(0.01)
    await worker.barrier()
    return (await counts.pull(range(steps + 20))).ravel().tolist()


class Counter:
    """A job that is slow enough to take checkpoints on any machine."""

    STEPS = 100

    def __init__(self, url, *after_each_checkpoint):
        self._url, self._actions, self.events = url, list(after_each_checkpoint), []

    def run(self, cluster=None, steps=STEPS, **options):
        cluster = cluster or aangel.EmbeddedCluster(workers=2, threads=1)
        options |= {"checkpoint": self._url, "checkpoint_seconds": 0.01, "on_event": self._hear}
        results = asyncio.run(cluster.run(counting, steps, **options))
        expected = 2 * np.convolve(np.arange(1, steps + 1), np.ones(20))
        assert results[0] == [*expected, 0] and not self._actions
        return self

    def said(self, kind, field):
        return [event[field] for event in self.events if event["kind"] == kind]

    def _hear(self, event):
        self.events.append(event)
        if event["kind"] == "checkpoint" and self._actions and (action := self._actions.pop(0)):
            action()


def leave_two_checkpoints(url, cluster=None):
    job = Counter(url, None, None, interrupt)
    with pytest.raises(Interrupt):
        job.run(cluster)
    return job.said("checkpoint", "step")[1:3]


@pytest.fixture(scope="module")
def others():
    return psutil.Process().children(recursive=True)


@pytest.fixture(scope="module")
def nodes(s3, others):
    with aangel.LocalCluster(workers=2, servers=2, threads=1) as cluster:
        yield cluster


@pytest.fixture
def written_by_client(monkeypatch):
    parts, write_shard = set(), checkpoint_traffic.write_shard

    def noting(store, name, *rest):
        parts.add(name.rpartition(".")[2])
        return write_shard(store, name, *rest)

    monkeypatch.setattr(checkpoint_traffic, "write_shard", noting)
    return parts


def test_a_killed_server_resumes_from_s3_to_the_same_bits(
    data, prefix, nodes, others, written_by_client
):
    events = []

    def on_event(event):
        events.append(event)
        if event["kind"] == "checkpoint" and len(kinds("checkpoint")) == 1:
            next(each for each in nodes_of("server") if each not in others).kill()

    def kinds(kind):
        return [event for event in events if event["kind"] == kind]

    options = {"epochs": 300, "cluster": nodes, "save_as": f"{prefix}/model"}
    unbroken = Training("logistic", data, **options | {"save_as": None}).wait()
    options |= {"checkpoint": prefix, "checkpoint_seconds": 0.01, "on_event": on_event}
    Training("logistic", data, **options).wait()
    assert fingerprint(aangel.load(f"{prefix}/model")) == fingerprint(unbroken)
    assert kinds("restart")[0]["step"] > 0 and not kinds("warning")
    assert written_by_client == {"lanes"} and list(contents(prefix)) == ["model", "model.html"]


def test_a_killed_client_is_resumed_on_other_servers(data, prefix):
    options = ["--epochs", "600", "--checkpoint", prefix, "--checkpoint-seconds", "0.05"]
    train = ["train", "logistic", data, "--model", f"{prefix}/model", *options]
    cluster = ["--workers", "1", "--servers", "2", "--threads", "2"]
    with subprocess.Popen([*AANGEL, *train, *cluster]) as client:
        try:
            wait_until(lambda: any(name.endswith("manifest") for name in store_at(prefix).names()))
        finally:
            client.kill()
    assert "from other options (l2)" in refusal(*train, "--l2", 0.1)
    run = command(*train)
    assert run.status == 0 and "resuming" in run.err
    unbroken = Training("logistic", data, epochs=600, threads=2).wait()
    assert fingerprint(aangel.load(f"{prefix}/model")) == fingerprint(unbroken)
    assert list(contents(prefix)) == ["model", "model.html"]


@pytest.mark.parametrize("harm", ["cut", "remove"])
def test_a_damaged_checkpoint_falls_back_and_a_late_shard_spoils_nothing(prefix, harm):
    earlier, _ = leave_two_checkpoints(prefix)
    files = contents(prefix)
    shard = next(name for name in files if name.startswith("_aangel-3-") and "server" in name)
    if harm == "cut":
        put(f"{prefix}/{shard}", files[shard][:-1])
    else:
        store_at(prefix).remove(shard)
    put(f"{prefix}/_aangel-2-0123456789ab.server-0", b"from a server that was given up for lost")
    job = Counter(prefix).run()
    assert job.said("restart", "step") == [earlier] and not contents(prefix)
    assert ["damaged" in message for message in job.said("warning", "message")] == [True]


def test_the_name_of_an_abandoned_checkpoint_is_not_used_again(prefix):
    files = Checkpoints(store_at(prefix), {})
    files.claim(fresh=False)
    files.abandon(first := files.new_label())
    assert files.new_label().file("server-0") != first.file("server-0")


def test_servers_that_cannot_see_the_url_go_through_the_client(nodes, written_by_client):
    url = f"memory://{uuid.uuid4().hex}"
    _, latest = leave_two_checkpoints(url, nodes)
    job = Counter(url).run(nodes)
    assert job.said("restart", "step") == [latest] and not contents(url)
    assert written_by_client == {"lanes", "server-0", "server-1"}
    assert [each.partition(":")[0] for each in job.said("warning", "message")] == [
        f"server {rank} sends its checkpoints through the client" for rank in (0, 1)
    ]


def test_a_job_that_ends_while_servers_write_leaves_nothing(monkeypatch):
    url, write = f"memory://{uuid.uuid4().hex}", Remote.writing
    begun, stopped = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def held_up(store, name):
        begun.set()
        assert stopped.wait(20)
        with write(store, name) as append:
            yield append

    async def stop_writing(server, *request):
        asyncio.get_running_loop().call_soon(stopped.set)
        await real_stop(server, *request)

    real_stop = ServerNode.on_stop_writing
    monkeypatch.setattr(Remote, "writing", held_up)
    monkeypatch.setattr(ServerNode, "on_stop_writing", stop_writing)
    job = Counter(url).run()
    assert begun.is_set() and stopped.is_set()
    assert not job.said("warning", "message") and not contents(url)


def break_method(monkeypatch, name):
    def down(*_, **__):
        raise ConnectionError("the store is down")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), name, down)


def test_training_outlasts_a_store_that_fails(monkeypatch):
    url = f"memory://{uuid.uuid4().hex}"
    job = Counter(url, lambda: break_method(monkeypatch, "ls")).run()
    *during, last = job.said("warning", "message")
    assert set(during) == {f"a checkpoint failed, and training goes on: {url}: the store is down"}
    assert last.startswith("old checkpoints could not be removed")


def test_a_store_that_fails_is_not_taken_for_damage(monkeypatch):
    leave_two_checkpoints(url := f"memory://{uuid.uuid4().hex}")
    files = Checkpoints(store_at(url), {})
    files.claim(fresh=False)
    break_method(monkeypatch, "_open")
    with pytest.raises(JobError, match="the store is down"):
        files.latest()


def test_a_job_whose_prefix_is_taken_over_says_so_and_touches_nothing(prefix):
    def newcomer():
        Remote(prefix, "another").claim()
        put(f"{prefix}/_aangel-9-0123456789ab.lanes", b"theirs")
        theirs.update(contents(prefix))

    theirs = {}
    (message,) = Counter(prefix, newcomer, None).run().said("warning", "message")
    assert message.startswith(f"another job has taken over {prefix}")
    assert contents(prefix) == theirs


def test_a_job_that_is_refused_takes_nothing_over(prefix):
    def newcomer():
        with pytest.raises(InputError, match="from other options"):
            Checkpoints(store_at(prefix), {"options": "other"}).claim(fresh=False)

    assert not Counter(prefix, newcomer, None).run().said("warning", "message")


def test_fresh_starts_over_and_a_cached_url_is_refused(prefix):
    leave_two_checkpoints(prefix)
    assert not Counter(prefix).run(steps=3, fresh=True).said("restart", "step")
    assert not contents(prefix)
    with pytest.raises(InputError, match="no cache or archive"):
        Counter(f"simplecache::{prefix}").run()
