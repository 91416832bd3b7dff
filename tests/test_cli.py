import csv
import io
import json
import os
import pty
import subprocess

import numpy as np
import pytest

import aangel
from benchmarks.measure import peak_megabytes
from tests.support import AANGEL, command, succeed

GOOD = "+1 1:1 3:2\n-1 2:1\n+1 1:2\n-1 2:2 3:1\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with `good` data and a `model` of it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").write_text(GOOD)
    succeed("train", "logistic", "good", "--model", "model")
    return tmp_path


def test_results_go_to_stdout_and_progress_to_stderr(folder):
    run = command("train", "logistic", "good", "--model", "m", "--valid", "good", "--json")
    assert run.err.startswith("read 4 rows with 3 features\nlabels: -1 (2 rows), 1 (2 rows)\n")
    assert json.loads(run.out)["valid_accuracy"] == 1
    assert list(json.loads(succeed("evaluate", "m", "good", "--json"))) == [
        *("rows", "logloss", "auc", "accuracy")
    ]
    lines = [line.split() for line in succeed("inspect", "m", "--top", 2).splitlines()]
    assert {(key, weight[0]) for key, weight in lines[-2:]} == {("1", "+"), ("2", "-")}


@pytest.mark.parametrize(
    ("algorithm", "extra", "header"),
    [
        ("logistic", "", "prediction,probability_-1,probability_1"),
        ("logistic", "5 4:1", "prediction,probability_-1,probability_1,probability_5"),
        ("svm", "", "prediction,score"),
        ("svm", "5 4:1", "prediction,score_-1,score_1,score_5"),
        ("linear", "", "prediction"),
    ],
)
def test_predictions_need_no_labels_and_keep_their_order(folder, algorithm, extra, header):
    (folder / "train").write_text(GOOD + extra)
    (folder / "new").write_text("2:2\n1:2 99:4\n")
    succeed("train", algorithm, "train", "--model", "m")
    succeed("predict", "m", "new", "--output", "out.csv")
    first, *rows = (folder / "out.csv").read_text().splitlines()
    assert first == header
    assert [np.sign(float(row.split(",")[0])) for row in rows] == [-1, 1]


def test_zero_and_minus_one_are_both_the_negative_class(folder):
    (folder / "zeros").write_text(GOOD.replace("-1", "0"))
    assert succeed("evaluate", "model", "zeros") == succeed("evaluate", "model", "good")


def test_labels_stay_text_in_a_spreadsheet_and_a_terminal(folder):
    labels = ["=1+1", 'a,"b"\n', "\x1b[2J", "-5"]
    aangel.LogisticRegression().fit(np.eye(4), labels).save("m")
    (folder / "new").write_text("0:1\n1:1\n2:1\n3:1\n")
    _, *rows = csv.reader(io.StringIO(succeed("predict", "m", "new")))
    assert [row[0] for row in rows] == ["'=1+1", *labels[1:]]
    assert "\x1b" not in succeed("inspect", "m")


@pytest.mark.parametrize("cluster", [[], ["--workers", 2]])
@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (None, [], "bad: no such file or folder"),
        ("", [], "bad: no rows found"),
        ("# only this\n\n", [], "bad: no rows found"),
        (
            GOOD * 300 + "1 12;0.5\n" + "x\n" * 300,
            [],
            'line 1201: expected index:value, found "12;0.5"',
        ),
        (GOOD + "nan 1:1\n", [], "1 row has a missing or NaN label in the training data; --drop-"),
        ("1 1:1\n1 2:1\n", [], "one class only (1)"),
        (GOOD, ["--epoch", 3], "unknown option --epoch; did you mean --epochs?"),
        (GOOD, ["--l2", "-1"], "--l2: must be a number of at least 0"),
        (GOOD, ["--class-weight", "7:2"], "class_weight has the label '7'"),
        (GOOD, ["--valid", "absent"], "absent: no such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_one_message_and_harms_no_model(folder, text, flags, message, cluster):
    if text is not None:
        (folder / "bad").write_text(text)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    run = command("train", "logistic", "bad", "--model", "model", *flags, *cluster)
    assert (run.status, run.out, len(run.err.splitlines())) == (2, "", 1)
    assert message in run.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train logistic good --model good", "good exists and is not an aangel model"),
        ("train logistic good --model no/m", "folder does not exist"),
        ("train logistic good --model .", "it is a folder"),
        ("train jungle good --model m", "invalid choice"),
        ("predict model good --output good", "one of the inputs"),
        ("predict model good --output model", "one of the inputs"),
        ("predict good model", "good is not an aangel model"),
        ("predict model model --output kept", "line 1"),
        ("evaluate absent good", "absent: No such file"),
        ("", "required"),
    ],
)
def test_bad_usage_loses_nothing(folder, words, message):
    (folder / "kept").write_text("earlier output")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    run = command(*words.split())
    assert (run.status, len(run.err.splitlines())) == (2, 1)
    assert message in run.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_real_command_exits_with_status_2_and_no_traceback(folder):
    (folder / "cut").write_bytes((folder / "model").read_bytes()[:-70])
    done = subprocess.run([*AANGEL, "evaluate", "cut", "good"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("aangel: cut is truncated")
    assert done.stderr.count("\n") == 1


def test_a_closed_pipe_ends_prediction_quietly(folder):
    (folder / "many").write_text(GOOD * 100_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AANGEL, "predict", "model", "many"], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_terminal_gets_progress_bars(folder):
    ours, theirs = pty.openpty()
    words = [*AANGEL, "train", "logistic", "good", "--model", "m"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        while b"100%" not in shown or b"loading" not in shown:
            shown += (more := os.read(ours, 1 << 16))
            assert more
    os.close(ours)


def test_a_huge_id_costs_no_more_than_a_small_one(folder):
    peaks = []
    for key in (3, 2**63):
        (folder / "one").write_text(f"1 {key}:1\n0\n")
        peaks.append(peak_megabytes(*AANGEL, "train", "logistic", "one", "--model", "m"))
        peaks.append(peak_megabytes(*AANGEL, "evaluate", "m", "one"))
        assert (folder / "m").stat().st_size < 10_000
        assert aangel.load("m").predict([{key: 1}, {key + 1: 1}]).tolist() == [1, 0]
    assert peaks[2] < peaks[0] + 5
    assert peaks[3] < peaks[1] + 5
