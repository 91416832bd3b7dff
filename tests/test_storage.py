"""Rows on disk give the same model as rows in memory, and need far less memory."""

import os
import sys

import numpy as np
import psutil
import pytest

from aangel import InputError
from aangel.api import Training
from aangel.base.memory import available_memory
from aangel.data.libsvm import LineParser
from aangel.launch.cluster import EmbeddedCluster
from aangel.program import store
from benchmarks.measure import peak_megabytes
from tests.planted_table import visits
from tests.support import AANGEL, coin_flips, sparse_features, write_libsvm

FRAME, _ = visits(2000)


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 3, "min_count": 2},
        {"optimizer": "newton"},
        {"optimizer": "lbfgs", "epochs": 4},
        {"optimizer": "admm", "epochs": 3, "l1": 1e-3},
    ],
)
def test_every_store_gives_the_same_model(options, monkeypatch, tmp_path):
    def fit(**storage):
        cluster = EmbeddedCluster(2, 2, threads=1)
        settings = options | storage | {"valid": FRAME[:300], "spill_folder": tmp_path}
        model = Training("logistic", FRAME, cluster=cluster, **settings).wait()
        return model.weights_.tobytes(), model.history_

    expected = fit(storage="memory")
    assert fit(storage="disk") == fit(memory_limit="1MB") == expected
    turns = iter(np.random.default_rng(0).random(10_000) < 0.5)
    monkeypatch.setattr(store.Store, "has_room", property(lambda _: next(turns)))
    assert fit() == expected
    assert not list(tmp_path.iterdir())


def test_later_passes_parse_nothing_and_no_file_stays_open(tmp_path, monkeypatch, processes):
    random = np.random.default_rng(0)
    x = sparse_features(random)
    path = write_libsvm(tmp_path / "data", x, coin_flips(random, x @ random.normal(size=300)))
    parse, sizes = LineParser._parse, []
    monkeypatch.setattr(
        LineParser, "_parse", lambda self, text: sizes.append(len(text)) or parse(self, text)
    )
    (spill := tmp_path / "spill").mkdir()
    options = {"epochs": 5, "storage": "disk", "spill_folder": spill}
    here = Training("logistic", path, threads=4, **options).wait()
    assert sum(sizes) < 1.01 * path.stat().st_size
    apart = Training("logistic", path, cluster=processes, **options).wait()
    assert (apart.weights_ == here.weights_).all()
    if sys.platform == "linux":
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with os.scandir(f"/proc/{process.pid}/fd") as files:
                assert not [file for file in files if str(spill) in os.path.realpath(file)]


def test_a_limit_bounds_the_process(tmp_path):
    line = " ".join(f"{key}:1" for key in range(60)) + "\n"
    with (tmp_path / "data").open("w") as file:
        file.writelines([f"0 {line}1 60:1 {line}" * 1000] * 600)
    words = (*AANGEL, "train", "svm", tmp_path / "data", "--model", tmp_path / "m", "--threads", 2)
    assert peak_megabytes(*words, "--memory-limit", "250MB") < 250 < 350 < peak_megabytes(*words)


def test_a_folder_that_cannot_take_rows(tmp_path):
    with pytest.raises(InputError, match=r"cannot put rows in .*absent.*--spill-folder"):
        Training("logistic", FRAME, storage="disk", spill_folder=tmp_path / "absent").wait()


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/7\n", "jobs/memory.max"), ("4:memory:/jobs\n", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(tmp_path, membership, file):
    files = {"proc/self/cgroup": membership, f"sys/fs/cgroup/{file}": "123456789\n"}
    for name, text in (files | {"sys/fs/cgroup/jobs/7/memory.max": "max\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 123456789
