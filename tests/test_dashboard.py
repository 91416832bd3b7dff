import asyncio
import json
import socket
import subprocess
import sys
from urllib.error import HTTPError, URLError

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import aangel
from aangel.launch.cluster import EmbeddedCluster
from aangel.web.board import Board
from tests.support import command, nodes_of, succeed, write_libsvm
from tests.watched import MARKUP, lanes_of, saved_status, watched


def slow_lanes(status):
    return [lane["lane"] for lane in lanes_of(status) if lane["slow"]]


@pytest.fixture
def rows(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 4))
    return write_libsvm(tmp_path / "rows.svm", x, (x[:, 0] > x[:, 1]).astype(int))


def test_real_processes_show_a_straggler_tables_logs_and_a_restart(tmp_path):
    cluster, report = aangel.LocalCluster(3, 2, threads=1), tmp_path / "report.html"
    others = {node.pid for node in nodes_of("master")}
    with watched(cluster, tmp_path, 1, prints=True, report=report, checkpoint_seconds=0.3) as job:
        status = job.status_when(lambda now: slow_lanes(now) == [1] and now["checkpoints"])
        for lane in lanes_of(status):
            waits = lane["peers_s"] / (lane["compute_s"] + lane["peers_s"] + lane["network_s"])
            assert waits < 0.3 if lane["lane"] == 1 else waits > 0.4
        assert sum(server["keys"] for server in status["servers"]) == 1000
        assert [server["partitions"] for server in status["servers"]] == [2048, 2048]
        pushed = 8000 * sum(lane["clock"] for lane in lanes_of(status))
        assert 0.8 * pushed < sum(each["received_bytes"] for each in status["servers"]) < 2 * pushed
        assert status["progress"]["left_s"] > 100

        families = list(text_string_to_metric_families(job.get("/metrics")))
        samples = [sample for family in families for sample in family.samples]
        assert sum(each.value for each in samples if each.name == "aangel_server_keys") == 1000
        assert sum(each.value for each in samples if each.name == "aangel_node_up") == 5
        assert MARKUP in [each.labels.get("name") for each in samples]

        next(node for node in nodes_of("master") if node.pid not in others).kill()
        job.status_when(lambda now: now["restarts"] and lanes_of(now))
    saved = saved_status(report)
    assert (saved["state"], saved["restarts"]) == ("finished", 1)
    assert [each["epoch"] for each in saved["rounds"]] == [*range(1, len(saved["rounds"]) + 1)]
    assert any("master was killed" in each["text"] for each in saved["events"])
    assert ("worker 0", "a line from the program") in [
        (e["source"], e["text"]) for e in saved["logs"]
    ]
    assert job.token not in report.read_text()
    with pytest.raises(URLError):
        job.get("/status")


@pytest.mark.parametrize("sync", ["ssp", "asp"])
def test_a_straggler_lags_under_stale_reads(tmp_path, sync):
    with watched(EmbeddedCluster(4, 1, 1), tmp_path, 2, sync=sync, staleness=3) as job:
        lanes = lanes_of(job.status_when(lambda now: slow_lanes(now) == [2]))
    lead = lanes[0]["clock"] - lanes[2]["clock"]
    assert (lead > 5, lanes[0]["peers_s"] > 0.1) == (sync == "asp", sync == "ssp")


def test_it_is_on_loopback_behind_its_token_and_only_reads(tmp_path):
    with watched(EmbeddedCluster(1, 1, 1), tmp_path, None) as job:
        port = int(job.root.rpartition(":")[2])
        bound = [
            each.laddr for each in psutil.Process().net_connections() if each.laddr.port == port
        ]
        assert bound == [("127.0.0.1", port)]
        for path in (
            "/",
            "/status",
            "/metrics",
            "/updates",
            "/other",
            "/?token=",
            "/?token=%C3%A9",
        ):
            for token in ("", job.token[:-1]):
                with pytest.raises(HTTPError, match="401") as refusal:
                    job.get(path, token)
                refusal.value.close()
        with pytest.raises(HTTPError, match="405") as refusal:
            job.get("/status", method="POST")
        refusal.value.close()
        assert json.loads(job.get(f"/status?token={job.token}", ""))["state"] == "running"


def test_a_command_prints_the_address_first_and_saves_a_report(rows, tmp_path, monkeypatch):
    monkeypatch.setenv("AANGEL_DASHBOARD_TOKEN", "mine")
    run = command("train", "gbdt", rows, "--valid", rows, "--model", tmp_path / "m")
    assert run.dashboard.startswith("dashboard at http://127.0.0.1:") and "=mine\n" in run.dashboard
    saved = saved_status(tmp_path / "m.html")
    assert saved["rounds"] == aangel.load(tmp_path / "m").history_
    assert saved["kept"] == saved["rounds"][-1]
    assert saved["data"][0] == "read 300 rows with 4 features"
    assert lanes_of(saved)[0]["step"] == 100
    quiet = ("--dashboard", "off", "--report", "off")
    assert not command("train", "svm", rows, "--model", tmp_path / "n", *quiet).dashboard
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m", "m.html", "n", "rows.svm"]


def test_the_web_server_is_not_imported_without_a_visitor(rows, tmp_path):
    words = ["train", "svm", str(rows), "--model", str(tmp_path / "m")]
    script = f"import sys, aangel.cli; aangel.cli.run({words}); print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).endswith(b"False\n")


def test_a_report_replaces_only_a_report(rows, tmp_path):
    train, page = ("train", "svm", rows, "--model", tmp_path / "m"), tmp_path / "m.html"
    page.write_text("<!doctype html>my own page")
    run = command(*train, "--report", page)
    assert run.status == 2 and "is not an aangel report" in run.err and "read 300" not in run.err
    run = command(*train)
    assert run.status == 0 and "the report was not saved" in run.err
    assert page.read_text() == "<!doctype html>my own page"
    assert command(*train, "--report", tmp_path / "m").status == 2


def test_a_failed_job_leaves_the_earlier_models_report(rows, tmp_path):
    train = ("train", "svm", rows, "--model", tmp_path / "m")
    succeed(*train)
    rows.write_text(rows.read_text() + "1 2:x\n")
    assert command(*train).status == command(*train, "--report", tmp_path / "why").status == 2
    assert saved_status(tmp_path / "m.html")["state"] == "finished"
    assert saved_status(tmp_path / "why")["state"] == "failed"
    assert "line 301" in saved_status(tmp_path / "why")["error"]


def test_a_port_that_is_taken_is_named(rows, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        run = command("train", "svm", rows, "--model", tmp_path / "m", "--dashboard", port)
    assert run.status == 2
    assert run.err.endswith(f"cannot listen at 127.0.0.1:{port}: Address already in use\n")


def test_estimators_are_quiet_unless_asked(rows, tmp_path, capsys):
    aangel.LogisticRegression().fit(rows)
    assert not capsys.readouterr().err
    model = aangel.LogisticRegression(dashboard=True, report=tmp_path / "r.html").fit(rows)
    assert capsys.readouterr().err.startswith("dashboard at ")
    assert saved_status(tmp_path / "r.html")["rounds"] == model.history_
    assert not {"dashboard", "report"} & model.model_.options.keys()


def test_time_left_follows_the_stages_own_pace():
    now = [0.0]
    board = Board("job", "bsp", lambda: now[0])
    for now[0], stage, done in [(1, "loading", 100), (50, "training", 10), (70, "training", 30)]:
        board.hear({"kind": "progress", "stage": stage, "done": done, "total": 100})
    assert board.status()["progress"] == {
        "stage": "training",
        "done": 30,
        "total": 100,
        "left_s": 70,
    }


def test_a_status_is_bounded_strict_json_without_passwords():
    board = Board("job", "bsp")
    for epoch in range(10_000):
        board.hear({"kind": "round", "record": {"epoch": epoch, "loss": np.nan, "note": "text"}})
        board.log("worker 0", "https://me:hunter2@store/x " + "y" * 5000)
    board.log("worker 0", "y" * 1980 + " https://me:hunter2secret@store/x")
    board.end(asyncio.CancelledError())
    status = board.status()
    assert len(status["rounds"]) <= 2000 and status["rounds"][-1] == {"epoch": 9999, "loss": None}
    assert len(text := json.dumps(status, allow_nan=False)) < 2e6 and "hunter2" not in text
    assert status["state"] == "stopped"


def test_a_node_that_stops_answering_keeps_its_last_reading():
    board, node = Board("job", "bsp"), {"name": "worker 0", "memory_bytes": 5, "lanes": []}
    board.take([node])
    board.take([])
    assert board.status()["workers"] == [node | {"answering": False}]
