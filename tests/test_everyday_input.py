"""Input as people really give it: the same result as clean input, or a message."""

import os

import numpy as np
import pandas as pd
import pytest

import aangel
from aangel import InputError
from tests.support import command, succeed

ROWS = "1 1:1 3:1\n-1 2:1 3:1\n" * 20


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").write_text(ROWS)
    return tmp_path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# note\r1 1:1\r0 2:1\r", "not in CR alone"),
        ("1:1\r2:1\r", "not in CR alone"),
        ("1 1:1 # note\r0 2:1\r", "not in CR alone"),
        ("1 1:3e38 1:3e38\n0 2:1\n", "more than 3.4e38"),
        ("1e45 1:1\n0 2:1\n", "labels must be within"),
    ],
)
def test_refusals_name_their_cause(folder, text, message):
    (folder / "bad").write_bytes(text.encode())
    run = command("train", "linear", "bad", "--model", "m")
    assert run.status == 2 and message in run.err


def test_a_glob_skips_what_a_folder_skips(folder):
    (folder / "d/_temporary").mkdir(parents=True)
    for name in ("d/a.svm", "d/_temporary/b.svm"):
        (folder / name).write_text(ROWS)
    for pattern in ("d", "d/**", "d/**/*.svm", "d/_temporary/*.svm"):
        assert aangel.LinearSVC().fit(pattern).model_.data["rows"] == 40


def test_a_name_that_is_not_utf8_reaches_other_processes(folder, processes):
    (path := folder / os.fsdecode(b"caf\xe9")).write_text(ROWS)
    assert aangel.LinearSVC(cluster=processes).fit(path).model_.data["rows"] == 40


def test_predictions_do_not_replace_a_model(folder):
    for name in "mn":
        succeed("train", "svm", "good", "--model", name, "--class-weight", "-1:1,1:5")
    assert command("predict", "m", "good", "--output", "n").status == 2
    assert aangel.load("n").options["class_weight"] == [["-1", 1], ["1", 5]]


def test_validation_values_do_not_change_the_model(folder):
    (folder / "valid").write_text("1 1:2 3:nan\n-1 2:1\n")
    plain, validated = (
        aangel.LogisticRegression().fit("good", valid=each) for each in (None, "valid")
    )
    assert (plain.coef_ == validated.coef_).all()
    assert validated.history_[-1]["valid_logloss"] == pytest.approx(
        plain.evaluate("valid")["logloss"]
    )


def test_labels():
    x = np.eye(2)[[0, 1, 0, 1]]
    assert aangel.LinearSVC().fit(x, [-1, 1, -1, 1]).score(x, [0, 1, 0, 1]) == 1
    with pytest.raises(InputError, match="1 row has a missing"):
        aangel.LinearSVC().fit(x, ["a", np.nan, "a", "b"])


def test_data_frames(folder):
    frame = pd.DataFrame({"a": pd.array([1, None, 3, 4], "Int64"), "b": [0.5, 1, 0, 2]})
    y = [1, 2, 3, 4]
    model = aangel.LinearRegression().fit(frame, y, valid=(frame[["b", "a"]], y))
    model.save("m")
    assert (aangel.load("m").predict(frame[["b", "a"]]) == model.predict(frame)).all()
    assert model.history_[-1]["valid_rmse"] == pytest.approx(
        model.evaluate(frame, y)["rmse"], abs=1e-5
    )


@pytest.mark.parametrize("optimizer", [None, "adagrad"])
def test_huber_with_a_crowd_of_nearly_equal_labels(optimizer):
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 1)) * np.where(np.arange(5000) % 5 < 3, 1e-6, 1)[:, None]
    model = aangel.LinearRegression(loss="huber", optimizer=optimizer).fit(x, 1000 * x[:, 0])
    assert model.coef_[0] == pytest.approx(1000, rel=0.01)
