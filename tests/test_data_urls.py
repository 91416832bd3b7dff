"""Training data at a URL."""

import functools
import http.server
import threading
import uuid

import fsspec
import pytest

import aangel
from aangel import InputError
from aangel.api import Training
from tests.planted_table import visits
from tests.support import command, succeed

FRAME, _ = visits(1000)


@pytest.fixture(scope="module")
def expected():
    return Training("logistic", FRAME, threads=4).wait().predict_proba(FRAME)


def test_data_model_and_checkpoints_on_s3(s3, expected):
    root = f"{s3}/{uuid.uuid4().hex}"
    for part in range(2):
        rows = FRAME[500 * part :][:500]
        rows.to_parquet(f"{root}/parquet/part-{part}", index=False, row_group_size=100)
        rows.to_csv(f"{root}/csv/part-{part}.csv{'.gz' * part}", index=False)
    fsspec.filesystem("s3").pipe(f"{root}/csv/_SUCCESS", b"done")
    words = ("--model", f"{root}/m", "--checkpoint", f"{root}/saved", "--checkpoint-seconds", 0.01)
    succeed("train", "logistic", f"{root}/parquet/", "--workers", 2, "--threads", 2, *words)
    model = aangel.load(f"{root}/m")
    assert (model.predict_proba(FRAME) == expected).all()
    for data in (f"{root}/csv", f"{root}/csv/part-*"):
        assert model.predict_proba(data) == pytest.approx(expected, abs=1e-12)
    assert (Training("logistic", f"{root}/csv", threads=4).wait().weights_ == model.weights_).all()
    run = command("predict", f"{root}/m", f"{root}/csv", "--output", f"{root}/csv/part-0.csv")
    assert run.status == 2 and "is one of the inputs" in run.err
    with pytest.raises(InputError, match="absent: no such file or folder"):
        model.predict(f"{root}/absent")


def test_what_only_the_client_can_reach(processes, expected):
    FRAME.to_csv(url := f"memory://{uuid.uuid4().hex}/data", index=False)
    model = Training("logistic", url, cluster=processes).wait()
    assert (model.predict_proba(FRAME) == expected).all()


def test_a_web_server_that_ignores_ranges(tmp_path, expected):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "bad").write_text("1 1:1\n0 2:x\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        site = f"http://127.0.0.1:{server.server_port}"
        try:
            model = Training("logistic", f"{site}/data.csv?signature=secret", threads=4).wait()
            with pytest.raises(InputError, match=f"{site}/bad, line 2: expected index:value"):
                Training("logistic", f"{site}/bad?signature=secret").wait()
        finally:
            server.shutdown()
    assert (model.predict_proba(FRAME) == expected).all()
