"""Jobs over SSH, on hosts that are network namespaces."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import aangel
from tests.hosts import Hosts, unavailable
from tests.planted_table import visits
from tests.support import (
    AANGEL,
    ROOT,
    coin_flips,
    sparse_features,
    succeed,
    wait_until,
    write_libsvm,
)
from tests.test_batch_prediction import read_parts

EPOCHS = 150


@pytest.fixture(scope="module")
def all_hosts(tmp_path_factory):
    if reason := unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with Hosts(tmp_path_factory.mktemp("hosts"), 3) as made:
        random = np.random.default_rng(0)
        x = sparse_features(random, 5000, 1000, 0.02)
        y = coin_flips(random, x @ random.normal(size=1000))
        made.data, made.hidden = (
            write_libsvm(each / "it's a $(file)", x, y) for each in (made.folder, made.private)
        )
        cluster = aangel.LocalCluster(3, 3, 1)
        made.expected = (
            aangel.LogisticRegression(epochs=EPOCHS, cluster=cluster).fit(made.data).coef_
        )
        yield made


@pytest.fixture
def hosts(all_hosts):
    """Afterwards no process, socket or file may remain, unless a host had no time to clean up."""
    all_hosts.killed = None
    yield all_hosts
    for name in ("client", *all_hosts.names):
        wait_until(lambda name=name: not all_hosts.pids(name), 30)
    for name in all_hosts.names:
        left = list((all_hosts.folder / f"{name}-tmp").iterdir())
        for folder in left if name == all_hosts.killed else ():
            folder.rmdir()  # It must be empty: the secret never was on disk.
        assert not left or name == all_hosts.killed


def training(hosts, *options, data=None, epochs=EPOCHS, **where):
    model = hosts.private / "model"
    model.unlink(missing_ok=True)
    words = (
        "train",
        "logistic",
        data or hosts.data,
        "--model",
        model,
        "--epochs",
        epochs,
        "--threads",
        1,
    )
    return hosts.aangel(*words, *options, **where)


def assert_usual_model(hosts):
    assert (aangel.load(hosts.private / "model").coef_ == hosts.expected).all()


def under_way(words):
    client = subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not (line := client.stderr.readline()).startswith("epoch"):
        assert line
    return client


def test_three_hosts_train_the_model_of_local_processes(hosts):
    subprocess.run(training(hosts), check=True)
    assert_usual_model(hosts)


def test_hosts_need_no_shared_disk_and_the_client_no_route_to_them(hosts):
    route = f"blackhole {hosts.address('h2')}"
    hosts.ip("client", f"route add {route}")
    try:
        options = ("--trusted-network", "--ports", "7000-7005")
        subprocess.run(
            training(hosts, *options, data=hosts.hidden, names=["behind", "h1", "h3"]), check=True
        )
    finally:
        hosts.ip("client", f"route del {route}")
    assert_usual_model(hosts)


@pytest.mark.parametrize("name", ["h1", pytest.param("h3", marks=pytest.mark.soak)])
@pytest.mark.parametrize("fault", ["killed", "frozen", "cut"])
def test_a_lost_hosts_nodes_move_and_the_old_ones_change_nothing(hosts, name, fault):
    with under_way(training(hosts, "--node-timeout", 4, "--checkpoint-seconds", 0.1)) as client:
        hosts.killed = name if fault == "killed" else None
        if fault == "cut":
            hosts.link(name, "down")
        else:
            hosts.signal_all(name, signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        while "restarting" not in (line := client.stderr.readline()):
            assert line
        hosts.link(name, "up")
        hosts.signal_all(name, signal.SIGCONT)
        rest = client.stderr.read()
    assert client.returncode == 0, rest
    assert f"host {name} is lost" in line
    assert_usual_model(hosts)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_client_leaves_nothing_on_the_hosts(hosts, stop):
    with under_way(training(hosts, epochs=10**9)) as client:
        commands = [
            " ".join(psutil.Process(pid).cmdline())
            for name in hosts.names
            for pid in hosts.pids(name)
        ]
        assert sum("aangel.node" in each for each in commands) == 7
        assert not any("PRIVATE KEY" in each for each in commands)
        (os.killpg if stop == signal.SIGINT else os.kill)(client.pid, stop)
        assert "Traceback" not in client.stderr.read()


def test_the_dashboard_is_on_the_clients_machine_and_sees_every_host(hosts):
    words = training(hosts, epochs=10**9)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as client:
        try:
            while not (line := client.stderr.readline()).startswith("dashboard at "):
                assert line
            script = "import sys, tests.watched as w; print(w.Watched(sys.argv[1]).get('/status'))"
            visit = hosts.inside("client", sys.executable, "-c", script, line.split()[-1])

            def busy_servers():
                status = json.loads(subprocess.check_output(visit, cwd=ROOT))
                return [server["name"] for server in status["servers"] if server["keys"]]

            assert wait_until(busy_servers, 60) == ["server 0", "server 1", "server 2"]
        finally:
            client.terminate()


def test_hosts_predict_with_no_shared_disk(hosts):
    model, output = hosts.private / "scoring", hosts.private / "parts"
    aangel.LogisticRegression().fit(hosts.data).save(model)
    words = ("predict", model, hosts.hidden, "--output", output, "--weights", "servers")
    subprocess.run(hosts.aangel(*words), check=True)
    assert read_parts(output) == succeed("predict", model, hosts.hidden)


def test_one_host_listens_only_to_itself(hosts):
    with under_way(training(hosts, epochs=10**9, names=["h1"])) as client:
        lines = subprocess.check_output(hosts.inside("h1", "ss", "-Hltn"), text=True).splitlines()
        client.terminate()
    places = [line.split()[3] for line in lines if not line.split()[3].endswith(":22")]
    assert len(places) == 2 and all(each.startswith("127.0.0.1:") for each in places)


SCRIPT = """
from neighbour import doubled

def double(part):
    part.values[:] = doubled(part.values)

async def main(worker, args):
    print("hello from lane", worker.rank)
    table = await worker.table("t")
    await table.push(range(20), [1] * 20, clock=True)
    await table.run(double)
    import lazy
    if args:
        raise KeyError(args[0])
    return [await table.sum(), lazy.WORD, (await worker.open()).rows]
"""


def test_a_script_is_shipped_and_its_logs_and_failures_are_labelled(hosts):
    (library := hosts.private / "my lib").mkdir()
    (library / "lazy.py").write_text("WORD = 'included'")
    (hosts.private / "neighbour.py").write_text("def doubled(values): return 2 * values")
    (script := hosts.private / "a 'job'.py").write_text(SCRIPT)
    words = hosts.aangel("run", script, hosts.hidden, "--include", library, "--threads", 1)
    done = subprocess.run(words, capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [120, "included", 5000], done.stderr
    assert "[worker 2 on h3] hello from lane 2" in done.stderr
    failed = subprocess.run([*words, "--", "oops"], capture_output=True, text=True)
    assert failed.returncode == 1 and "KeyError: 'oops'" in failed.stderr.splitlines()[-1]


def test_the_example_trains_on_arrays_in_the_clients_memory(hosts):
    words = [sys.executable, ROOT / "examples/many_hosts.py", *hosts.names, *hosts.login]
    assert json.loads(subprocess.check_output(hosts.inside("client", *words)))["accuracy"] > 0.8


def test_each_host_is_checked_first(hosts):
    (old := hosts.folder / "old python").write_text(
        "#!/bin/sh\necho; echo 'aangel agent 0.0.1'; cat"
    )
    old.chmod(0o700)
    for names, options, message in (
        (["h1", "stranger"], (), "cannot log in to stranger: .*Host key verification failed"),
        (["h1"], ("--remote-python", "/bin/false"), "cannot start aangel on h1"),
        (
            ["h1"],
            ("--remote-python", old),
            f"h1 has aangel 0.0.1, but this machine has {aangel.__version__}",
        ),
    ):
        done = subprocess.run(
            training(hosts, *options, names=names), capture_output=True, text=True
        )
        assert done.returncode == 2 and re.search(message, done.stderr), done.stderr


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 12))]
)
def test_a_host_dies_at_a_random_moment(hosts, seed):
    """From when its nodes start: so also while they join, load or write a checkpoint."""
    random = np.random.default_rng(seed)
    name = hosts.killed = random.choice(hosts.names)
    words = training(hosts, "--checkpoint-seconds", 0.01, data=hosts.hidden)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as client:
        wait_until(lambda: hosts.runs_nodes(name), 60)
        time.sleep(random.uniform(0, 4))
        hosts.signal_all(name, signal.SIGKILL)
        log = client.stderr.read()
    assert client.returncode == 0, log
    assert_usual_model(hosts)


def test_a_hosts_stale_copy_is_not_used(hosts):
    rows, path = ["1 1:1\n", "0 2:1\n"] * 500_000, hosts.private / "edited"
    path.write_text("".join(rows))
    shutil.copy(path, hosts.private_of("h1"))
    rows[5001] = "1 2:1\n"  # Between two samples.
    path.write_text("".join(rows))
    done = subprocess.run(
        training(hosts, data=path, epochs=1, names=["h1"]), capture_output=True, text=True
    )
    assert "1 (500,001 rows)" in done.stderr


def test_a_disk_that_is_really_full_loses_nothing(hosts):
    disk, earlier = hosts.folder / "disk", hosts.folder / "earlier"
    disk.mkdir()
    aangel.LinearSVC().fit(np.eye(2), [0, 1]).save(earlier)
    script = """
        disk=$0 earlier=$1; shift
        mount -t tmpfs -o size=12k none "$disk" && cp "$earlier" "$disk/model" || exit 9
        "$@"; echo "status $?"; cmp "$earlier" "$disk/model" && ls -A "$disk"
    """
    words = ["train", "logistic", hosts.data, "--model", disk / "model", "--workers", "2"]
    words += ["--epochs", "100", "--checkpoint", disk, "--checkpoint-seconds", "0.05"]
    command = hosts.inside("client", "sh", "-c", script, disk, earlier, *AANGEL, *words)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "status 1\nmodel\n", done.stderr
    assert "a checkpoint failed, and training goes on: No space left" in done.stderr
    assert re.search("cannot write .*model: No space left", done.stderr.splitlines()[-1])


def test_a_table_that_only_the_client_has(hosts):
    frame, _ = visits(2000)
    frame.to_parquet(hosts.private / "visits", index=False, row_group_size=300)
    words = training(hosts, "--storage", "disk", data=hosts.private / "visits", epochs=2)
    subprocess.run(words, check=True)
    expected = aangel.LogisticRegression(epochs=2, threads=3).fit(frame)
    assert (aangel.load(hosts.private / "model").coef_ == expected.coef_).all()
