"""`aangel predict` on a cluster must write what it writes alone."""

import asyncio
import gzip
import threading
import uuid

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem

import aangel
from aangel.api import Training
from aangel.data.batches import in_order
from aangel.launch.cluster import EmbeddedCluster
from aangel.program.part_folder import PartFolder
from tests.engines.workloads import OPTIONS, table_for
from tests.support import coin_flips, command, nodes_of, sparse_features, succeed, write_libsvm
from tests.watched import saved_status


def joined(texts):
    headers, bodies = zip(*(text.split("\n", 1) for text in texts), strict=True)
    assert len(set(headers)) == 1
    return f"{headers[0]}\n{''.join(bodies)}"


def read_parts(folder):
    names = sorted(each.name for each in folder.iterdir())
    assert names == ["_SUCCESS", *(f"part-{at:05}.csv" for at in range(len(names) - 1))]
    return joined([(folder / name).read_bytes().decode() for name in names[1:]])


def predicted(model, data, output, cluster=None, **options):
    cluster = cluster or EmbeddedCluster(3, 2, 1)
    return asyncio.run(aangel.predict(model, data, output, cluster, **options))


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """A model of three classes, and rows with gaps and with ids that it has not seen."""
    folder, random = tmp_path_factory.mktemp("clicks"), np.random.default_rng(0)
    x = sparse_features(random, 3000, 400).tolil()
    x[:, 0] = random.normal(5, 1, (3000, 1))
    y = sum(coin_flips(random, x @ random.normal(size=400)) for _ in range(2))
    aangel.LogisticRegression(epochs=2).fit(write_libsvm(folder / "a", x[:, :300], y)).save(
        folder / "m"
    )
    x[::7, 0] = np.nan
    data = write_libsvm(folder / "rows.svm", x, y)
    return folder / "m", data, succeed("predict", folder / "m", data)


@pytest.mark.parametrize("algorithm", ["logistic", "svm", "gbdt", "kmeans", "als", "lda"])
def test_every_kind_of_model(algorithm, tmp_path, processes):
    table, data, model = table_for(algorithm, 1500), tmp_path / "rows.csv", tmp_path / "m"
    Training(algorithm, table, **OPTIONS[algorithm]).wait().save(model)
    table.assign(row=[f"=r{at}" for at in range(len(table))]).to_csv(data, index=False)
    explain = algorithm == "gbdt"
    written = predicted(model, data, tmp_path / "out", processes, id="row", explain=explain)
    assert (written.rows, len(written.files)) == (len(table), 4)
    alone = succeed("predict", model, data, "--id", "row", *["--explain"] * explain)
    assert read_parts(tmp_path / "out") == alone


def test_weights_on_the_servers_through_the_command(clicks, tmp_path):
    model, data, alone = clicks
    words = ("--workers", 2, "--servers", 2, "--weights", "servers", "--report", tmp_path / "r")
    assert succeed("predict", model, data, "--output", tmp_path / "out", *words).startswith(
        "wrote 3,000 rows"
    )
    assert read_parts(tmp_path / "out") == alone
    held = [server["keys"] for server in saved_status(tmp_path / "r")["servers"]]
    assert min(held) > 0 and sum(held) == len(aangel.load(model).feature_ids_)


@pytest.mark.parametrize(("limit", "on_servers"), [("1MB", True), (None, False)])
def test_weights_go_to_the_servers_when_they_do_not_fit(tmp_path, limit, on_servers):
    data = tmp_path / "wide.svm"
    data.write_text("".join(f"{at % 2} {at * 10**12}:1 {at + 1}:1\n" for at in range(20_000)))
    aangel.LogisticRegression().fit(data).save(tmp_path / "m")
    predicted(tmp_path / "m", data, tmp_path / "out", memory_limit=limit, report=tmp_path / "r")
    assert bool(saved_status(tmp_path / "r")["servers"][0]["keys"]) == on_servers
    assert read_parts(tmp_path / "out") == succeed("predict", tmp_path / "m", data)


@pytest.mark.parametrize("weights", ["workers", "servers"])
def test_a_damaged_model_is_refused(clicks, tmp_path, weights):
    content = bytearray(clicks[0].read_bytes())
    content[content.index(aangel.load(clicks[0]).weights_[150].tobytes())] ^= 1
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(aangel.InputError, match="its weights fail their checksum"):
        predicted(tmp_path / "m", clicks[1], tmp_path / "out", weights=weights)
    assert not (tmp_path / "out").exists()


def test_cells_that_span_lines_stretches_and_steps(tmp_path):
    """Their inner lines look like rows, or like broken ones."""
    random, model = np.random.default_rng(1), tmp_path / "m"
    notes = ["plain", "a\n1,2,b\n" * 3000, 'x\n,"\n' * 90_000]
    table = pd.DataFrame({"y": random.normal(size=400), "x": random.normal(size=400)})
    aangel.LinearRegression().fit(table, label="y").save(model)
    chosen = random.choice(3, 400, p=[0.7, 0.28, 0.02])
    table.assign(note=[notes[at] for at in chosen]).to_csv(data := tmp_path / "a.csv", index=False)
    written = predicted(model, data, tmp_path / "out", part_size="1MB", id="note")
    assert written.rows == 400 and len(written.files) > 3
    assert read_parts(tmp_path / "out") == succeed("predict", model, data, "--id", "note")


def test_packed_files_parquet_and_more_workers_than_rows(tmp_path):
    table, model = table_for("logistic", 300).assign(key=range(300)), tmp_path / "m"
    aangel.LogisticRegression().fit(table, label="bought", id="key").save(model)
    (tmp_path / "packed").mkdir()
    for name, rows in {
        "a": table[:10],
        "b": table[:0],
        "c": table[10:].drop(columns="key"),
    }.items():
        (tmp_path / f"packed/{name}.csv.gz").write_bytes(gzip.compress(rows.to_csv().encode()))
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    table[:1].to_csv(tmp_path / "one.csv")
    for name in ("rows.parquet", "packed", "one.csv"):  # Each replaces more parts than it has.
        predicted(model, tmp_path / name, tmp_path / "out", EmbeddedCluster(5, 1, 1))
        assert read_parts(tmp_path / "out") == succeed("predict", model, tmp_path / name)


def test_parts_reach_a_folder_that_only_the_client_has(clicks, tmp_path, monkeypatch):
    monkeypatch.setattr(PartFolder, "is_reachable", lambda _: False)
    predicted(*clicks[:2], tmp_path / "out")
    assert read_parts(tmp_path / "out") == clicks[2]


def test_a_bad_row_is_named_and_earlier_predictions_stay(clicks, tmp_path):
    model, data, alone = clicks
    predicted(model, data, tmp_path / "out")
    (tmp_path / "bad.svm").write_text(data.read_text() + "1 2;5\n")
    with pytest.raises(aangel.InputError, match=r"bad\.svm, line 3001"):
        predicted(model, tmp_path / "bad.svm", tmp_path / "out")
    assert read_parts(tmp_path / "out") == alone


def test_outputs_that_would_lose_something_are_refused(clicks, tmp_path):
    model, data, _ = clicks
    (tmp_path / "theirs").mkdir()
    for name in ("part-00000.csv", "_SUCCESS"):
        (tmp_path / "theirs" / name).write_text("")
    predicted(model, data, tmp_path / "ours")
    for given, output, cause in [
        (data, tmp_path / "theirs", "holds more than aangel's predictions"),
        (data, data, "is a file"),
        (data, tmp_path / "no" / "such", "its folder does not exist"),
        (tmp_path / "ours", tmp_path / "ours", "holds inputs"),
        (data, "-", "give --output FOLDER"),
    ]:
        run = command("predict", model, given, "--workers", 2, "--output", output)
        assert run.status == 2 and cause in run.err
    assert "needs a cluster" in command("predict", model, data, "--weights", "servers").err


@pytest.mark.parametrize("role", ["worker", "server"])
def test_a_killed_node_costs_no_row(clicks, tmp_path, role):
    model, data, alone = clicks
    (tmp_path / "many.svm").write_bytes(data.read_bytes() * 30)
    others, events = {node.pid for node in nodes_of(role)}, []

    def strike(event):
        events.append(event["kind"])
        if event["kind"] == "checkpoint" and events.count("checkpoint") == 1:
            next(node for node in nodes_of(role) if node.pid not in others).kill()

    options = {"part_size": "1MB", "checkpoint_seconds": 0.01, "weights": "servers"}
    cluster = aangel.LocalCluster(2, 1, 1)
    predicted(model, tmp_path / "many.svm", tmp_path / "out", cluster, on_event=strike, **options)
    assert "restart" in events
    assert read_parts(tmp_path / "out") == joined([alone] * 30)


def test_model_data_and_parts_on_s3(clicks, s3):
    root, store = f"{s3}/{uuid.uuid4().hex}", fsspec.filesystem("s3")
    for path in clicks[:2]:
        store.pipe(f"{root}/{path.name}", path.read_bytes())
    for workers in (3, 2):
        cluster = EmbeddedCluster(workers, 1, 1)
        files = predicted(f"{root}/m", f"{root}/rows.svm", f"{root}/out", cluster).files
    store.invalidate_cache()
    assert len(store.find(f"{root}/out")) == 1 + len(files) == 3
    assert joined([store.cat(each).decode() for each in files]) == clicks[2]


def test_parts_survive_a_failure_while_they_move(clicks, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError("not now")

    with monkeypatch.context() as patch, pytest.raises(aangel.JobError, match=r"are in .*\.parts"):
        patch.setattr(LocalFileSystem, "mv", refuse)
        predicted(*clicks[:2], tmp_path / "out")
    assert joined([each.read_text() for each in sorted(tmp_path.glob("out/.*/[0-9]"))]) == clicks[2]
    predicted(*clicks[:2], tmp_path / "out")


def test_a_file_that_appears_meanwhile_costs_nothing(clicks, tmp_path):
    notes = tmp_path / "out" / "notes"
    assert predicted(*clicks[:2], notes.parent, on_event=lambda _: notes.touch()).rows == 3000
    assert notes.exists()


def test_abandoned_batches_do_not_wait_for_their_threads():
    release = threading.Event()
    batches = in_order(lambda item: item and release.wait(20), range(10))
    next(batches)
    closing = threading.Thread(target=batches.close)
    closing.start()
    closing.join(10)
    assert not closing.is_alive()
    release.set()
