"""Untouched defaults on public data, against what LIBLINEAR and scikit-learn reach."""

import json

import numpy as np
import pandas as pd
import pytest

import aangel
from benchmarks import inputs
from tests.support import succeed


@pytest.mark.parametrize("workers", [1, 4])
def test_a9a(shared, tmp_path, workers):
    def evaluated(algorithm):
        cluster = ("--workers", workers, "--servers", 2, "--threads", 1)
        succeed("train", algorithm, shared / "a9a/a9a", "--model", tmp_path / "m", *cluster)
        return json.loads(succeed("evaluate", tmp_path / "m", shared / "a9a/a9a.t", "--json"))

    assert evaluated("logistic")["logloss"] <= 0.326
    assert evaluated("svm")["accuracy"] >= 0.847


def test_film_reviews_in_their_own_order(shared, processes):
    data = inputs.reviews()
    for where in ({"threads": 1}, {"cluster": processes}):
        model = aangel.LogisticRegression(**where).fit(data.x, data.y)
        metrics = model.evaluate(data.test_x, data.test_y)
        assert metrics["accuracy"] >= 0.8767 - 0.005
        assert metrics["logloss"] <= 0.30


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(("name", "accuracy"), [("agaricus", 1), ("reuters-acq", 0.97)])
def test_small_sets(shared, name, accuracy, threads):
    train, test = inputs.real_files(name)
    for estimator in (aangel.LogisticRegression, aangel.LinearSVC):
        assert estimator(threads=threads).fit(train).evaluate(test)["accuracy"] >= accuracy


@pytest.mark.parametrize("threads", [1, 4])
def test_unscaled_housing_with_gaps(shared, threads, tmp_path):
    header, *lines = (shared / "housing/housing.csv").read_text().splitlines(keepends=True)
    (tmp_path / "test").write_text("".join([header, *lines[::5]]))
    del lines[::5]
    (tmp_path / "train").write_text("".join([header, *lines]))
    for derive in ("auto", "never"):
        model = aangel.LinearRegression(threads=threads, derive=derive)
        model.fit(tmp_path / "train", label="median_house_value")
        assert model.evaluate(tmp_path / "test")["rmse"] <= 67_465 * 1.01


def test_adult_as_it_is(shared, tmp_path):
    train, test = (shared / f"adult/adult_{part}.csv" for part in ("train", "test"))
    succeed("train", "logistic", train, "--label", "income", "--model", tmp_path / "m")
    assert json.loads(succeed("evaluate", tmp_path / "m", test, "--json"))["auc"] >= 0.90


def test_higgs_has_no_header(shared):
    train, test = (np.loadtxt(shared / f"higgs/binary.{part}") for part in ("train", "test"))
    model = aangel.LogisticRegression().fit(shared / "higgs/binary.train")
    expected = aangel.LogisticRegression().fit(train[:, 1:], train[:, 0]).predict_proba(test[:, 1:])
    assert model.predict_proba(shared / "higgs/binary.test") == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("scale", [0.1, pytest.param(1, marks=pytest.mark.soak)])
def test_synthetic_clicks_on_many_lanes(shared, scale):
    data = inputs.clicks(scale)
    models = [aangel.LogisticRegression(threads=lanes).fit(data.x, data.y) for lanes in (1, 4, 16)]
    alone, *together = (model.evaluate(data.test_x, data.test_y)["logloss"] for model in models)
    assert max(together) <= alone * 1.01
    assert scale < 1 or alone <= 0.540


@pytest.mark.parametrize("name", ["reviews", pytest.param("clicks", marks=pytest.mark.soak)])
def test_many_lanes_cost_little_in_any_mode(shared, name):
    data = getattr(inputs, name)()

    def loss(**options):
        model = aangel.LogisticRegression(**options).fit(data.x, data.y)
        return model.evaluate(data.test_x, data.test_y)["logloss"]

    alone = loss(threads=1)
    assert max(loss(threads=4), loss(threads=16)) <= 1.01 * alone
    assert loss(threads=64) <= 1.03 * alone
    assert max(loss(threads=16, sync=mode) for mode in ("ssp", "asp", "dynsgd")) <= 1.03 * alone
    assert max(loss(threads=64, sync=mode) for mode in ("ssp", "asp", "dynsgd")) <= 1.08 * alone


def test_boosting_on_adult(shared, tmp_path):
    train, test = (shared / f"adult/adult_{part}.csv" for part in ("train", "test"))
    succeed("train", "gbdt", train, "--label", "income", "--model", tmp_path / "m")
    assert json.loads(succeed("evaluate", tmp_path / "m", test, "--json"))["auc"] >= 0.927


def test_a_forest_on_covtype(shared):
    frame = pd.read_csv(shared / "covtype/covtype.csv.gz")
    model = aangel.RandomForestClassifier().fit(frame[frame.index % 5 > 0], label="Cover_Type")
    assert model.evaluate(frame[::5])["accuracy"] >= 0.89
