"""What users do with trees: awkward columns, stopping, going on, and explanations."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import log_loss

import aangel
from aangel import InputError
from aangel.algos.catalogue import ALGORITHMS
from tests import naive_trees
from tests.planted_table import visits
from tests.support import coin_flips, command, succeed, write_libsvm

CLASSIFIERS = [aangel.GBDTClassifier, aangel.RandomForestClassifier, aangel.DecisionTreeClassifier]
everywhere = pytest.mark.parametrize("divide", ["rows", "features"])


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 5)).astype(np.float32)
    y = coin_flips(random, 2 * x[:, 0] * x[:, 1] + x[:, 2])
    x[random.random(x.shape) < 0.1] = np.nan
    return x[:1000], y[:1000], x[1000:], y[1000:]


@everywhere
@pytest.mark.parametrize("estimator", CLASSIFIERS)
def test_constant_and_empty_columns_are_never_split(estimator, divide):
    y = np.arange(300) % 3 == 0
    useless = np.tile([7, 0, np.nan, np.inf], (300, 1))
    model = estimator(divide=divide).fit(np.column_stack([useless, y]), y)
    assert model.feature_importances_.tolist() == [0, 0, 0, 0, 1]
    assert model.predict([[1, 2, 3, 4, 0], [1, 2, 3, 4, 1]]).tolist() == [False, True]
    with warnings.catch_warnings(record=True, action="always") as warned:
        nothing = estimator(divide=divide).fit(useless, y)
    assert len(warned) == (estimator is aangel.GBDTClassifier)
    assert nothing.predict_proba(useless)[:, 1] == pytest.approx(1 / 3, abs=0.02)


@everywhere
def test_infinite_and_missing_values_are_told_apart(divide):
    values = [-np.inf, -3e38, -1, 0, 1e-40, 1, 3e38, np.inf, np.nan]
    x, y = np.array(values * 5)[:, None], np.array([*range(9)] * 5)
    for form in (x, sp.csr_matrix(x), pd.DataFrame({"x": x[:, 0]})):
        assert (aangel.DecisionTreeClassifier(divide=divide).fit(form, y).predict(form) == y).all()


@everywhere
def test_what_training_never_saw_goes_with_most_rows(divide):
    frame = pd.DataFrame({"city": ["a"] * 70 + ["b"] * 30, "size": [1.0, 2, 2, 2] * 25})
    y = 10 * (frame.city == "b") + frame["size"]
    model = aangel.DecisionTreeRegressor(divide=divide).fit(frame, y)
    assert model.predict([{"city": "z", "size": None}, {"city": "b", "size": 1}]) == pytest.approx(
        [2, 11]
    )


@everywhere
def test_thousands_of_categories_help_and_do_not_overfit(divide):
    random = np.random.default_rng(1)
    shops, noise = random.integers(0, 60, 30_000), random.integers(0, 3000, 30_000)
    margins = random.normal(size=60)[shops]
    frame = pd.DataFrame({"shop": shops, "noise": noise}).astype(str)
    y = coin_flips(random, margins)
    model = aangel.GBDTClassifier(divide=divide, n_estimators=50).fit(frame[:20_000], y[:20_000])
    best = log_loss(y[20_000:], 1 / (1 + np.exp(-margins[20_000:])))
    assert model.evaluate(frame[20_000:], y[20_000:])["logloss"] < 1.015 * best


def test_boosting_reads_a_table_as_it_is():
    (frame, _), (test, margins) = visits(8000), visits(seed=1)
    model = aangel.GBDTClassifier(max_depth=3, n_estimators=200).fit(frame, label="label")
    assert model.evaluate(test)["logloss"] < 1.1 * log_loss(test.label, 1 / (1 + np.exp(-margins)))
    assert model.feature_names_ == list(frame.columns[:-1])
    assert (model.feature_importances_ > 0.02).all()


def test_a_weight_counts_like_copies(data):
    x, y, test_x, _ = data
    x, copies = x.round(1), np.arange(1000) % 3 + 1
    weighted = aangel.GBDTClassifier(n_estimators=5, max_depth=3).fit(x, y, copies)
    repeated = aangel.GBDTClassifier(n_estimators=5, max_depth=3).fit(
        x.repeat(copies, 0), y.repeat(copies)
    )
    assert weighted.predict_proba(test_x) == pytest.approx(repeated.predict_proba(test_x), abs=1e-5)


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(data, processes, metric, best):
    x, y, test_x, test_y = data
    options = {"learning_rate": 0.5, "metric": metric, "early_stopping_rounds": 3}
    model = aangel.GBDTClassifier(**options, cluster=processes).fit(x, y, valid=(test_x, test_y))
    curve = [record[f"valid_{metric}"] for record in model.history_]
    assert model.best_iteration_ == best(curve) == len(curve) - 4
    assert model.evaluate(test_x, test_y)[metric] == pytest.approx(curve[-4], abs=1e-4)


@pytest.mark.parametrize("estimator", CLASSIFIERS[:2])
def test_a_warm_start_goes_on_as_if_never_stopped(data, estimator):
    x, y, test_x, _ = data
    whole = estimator(n_estimators=10, subsample=0.8).fit(x, y)
    half = estimator(n_estimators=5, subsample=0.8).fit(x, y)
    resumed = estimator().fit(x, y, init_model=half)
    assert resumed.predict_proba(test_x) == pytest.approx(whole.predict_proba(test_x), abs=1e-5)


@pytest.mark.parametrize("estimator", CLASSIFIERS[:2])
def test_a_warm_start_on_fewer_ids_keeps_the_width(data, estimator, tmp_path):
    x, y = np.nan_to_num(data[0]), data[1]
    wide = write_libsvm(tmp_path / "wide", sp.csr_matrix(x), y)
    narrow = write_libsvm(tmp_path / "narrow", sp.csr_matrix(x[:, :2]), y)
    model = estimator().fit(narrow, init_model=estimator(n_estimators=3).fit(wide))
    np.savetxt(tmp_path / "rows.csv", x, delimiter=",")
    assert (model.predict_proba(tmp_path / "rows.csv") == model.predict_proba(x)).all()


def test_an_option_that_is_given_at_its_default_is_not_inherited(data):
    first = aangel.GBDTClassifier(n_estimators=2, learning_rate=0.5).fit(*data[:2])
    given = aangel.GBDTClassifier(learning_rate=0.1)
    for each in (given, clone(given), aangel.GBDTClassifier().set_params(learning_rate=0.1)):
        options = each.fit(*data[:2], init_model=first).model_.options
        assert (options["learning_rate"], options["n_estimators"]) == (0.1, 2)


@pytest.mark.parametrize(
    "y", [np.append(np.arange(99.0), 1e13), np.exp(np.arange(100) / 4), 1e12 + np.arange(100)]
)
def test_a_full_tree_returns_labels_of_any_range(y):
    x = np.arange(100)[:, None]
    found = aangel.DecisionTreeRegressor().fit(x, y).predict(x)
    assert found - y.min() == pytest.approx(y - y.min(), rel=1e-6, abs=1e-3)


def test_a_huge_label_of_tiny_weight_counts_for_little():
    x, y = np.zeros((100, 1)), np.append(np.zeros(99), 1e15)
    model = aangel.DecisionTreeRegressor().fit(x, y, np.append(np.ones(99), 1e-15))
    assert 0 <= model.predict(x)[0] < 200


@pytest.mark.parametrize("case", ["huge labels", "huge weights", "tiny weights"])
def test_boosting_learns_from_rows_of_any_size(case):
    x = np.random.default_rng(2).integers(0, 50, (20_000, 1))
    y, weights = x[:, 0].astype(float), np.ones(len(x))
    if case == "huge labels":
        x[:2, 0], y[:2] = (60, 70), (1e11, -1e11)
    elif case == "huge weights":
        weights[:2] = 1e11
    else:
        weights /= len(x)
    model = aangel.GBDTRegressor().fit(x, y, weights)
    assert np.median(np.abs(model.predict(x) - y)) < 0.1


def test_the_out_of_bag_score_foretells_the_held_out_one(data, processes):
    x, y, test_x, test_y = data
    model = aangel.RandomForestClassifier(oob_score=True).fit(x, y)
    assert model.oob_score_ == pytest.approx(model.score(test_x, test_y), abs=0.05)
    assert model.score(x, y) > 0.99
    spread = aangel.RandomForestClassifier(oob_score=True, cluster=processes).fit(x, y)
    assert spread.oob_score_ == model.oob_score_


@pytest.mark.parametrize(
    ("model", "share"),
    [
        (aangel.GBDTClassifier(n_estimators=3, max_depth=5), 1),
        (aangel.RandomForestClassifier(n_estimators=2, max_depth=8), 1 / 2),
        (aangel.DecisionTreeRegressor(max_leaves=30), 1),
    ],
)
def test_explanations_are_shapley_values(data, model, share):
    x, y, test_x, _ = data
    found = model.fit(x, y).explain(test_x)
    assert found.sum(axis=-1) == pytest.approx(model.model_.decision_function(test_x))
    assert model.model_.explain(test_x[:0]).shape == (0, *found.shape[1:])
    assert np.ptp(found[..., -1], axis=0) == pytest.approx(0, abs=1e-6)
    for row, own in zip(test_x[:4], found, strict=False):
        expected = share * naive_trees.shapley_values(model.model_.trees_, row).T.squeeze()
        assert own[..., :-1] == pytest.approx(expected, abs=1e-6)


def test_the_command_line_speaks_in_the_users_names(tmp_path):
    frame, data, model = visits()[0], tmp_path / "visits.csv", tmp_path / "m"
    frame.to_csv(data, index=False)
    run = command(
        "train",
        "gbdt",
        data,
        "--label",
        "label",
        "--model",
        model,
        "--max-depth",
        8,
        "--n-estimators",
        3,
    )
    assert "classification" in run.err
    listing = succeed("inspect", model, "--tree", 1)
    assert all(each in listing for each in ("city in {", "Köln", "time.hour <= 5.5", "price > "))
    table = pd.read_csv(io.StringIO(succeed("predict", model, data, "--explain")))
    assert list(table)[3:] == [
        *(f"contribution_{name}" for name in frame.columns[:-1]),
        "expected_value",
    ]
    assert np.allclose(
        1 / (1 + np.exp(-table.iloc[:, 3:].sum(axis=1))), table.probability_yes, atol=1e-5
    )


@pytest.mark.parametrize(
    ("labels", "flags", "columns"),
    [
        ([3, 8], [], 3),
        ([1, 2, 3], [], 1),
        ([1, 2, 3], ["--task", "classification"], 4),
        ([0, 1], ["--task", "regression"], 1),
    ],
)
def test_the_labels_choose_the_task(tmp_path, labels, flags, columns):
    y = np.array(labels * 10)
    data = write_libsvm(tmp_path / "data", y[:, None], y)
    succeed("train", "tree", data, "--model", tmp_path / "m", *flags)
    header, *rows = csv.reader(io.StringIO(succeed("predict", tmp_path / "m", data)))
    assert len(header) == columns
    assert [float(row[0]) for row in rows] == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_has_help(algorithm, capsys):
    with pytest.raises(SystemExit):
        aangel.cli.run(["train", algorithm, "--help"])
    assert ALGORITHMS[algorithm].summary in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (aangel.GBDTClassifier(loss="huber"), "the loss huber is for regression"),
        (aangel.GBDTRegressor(quantile=0.9), "needs the loss quantile"),
        (aangel.GBDTRegressor(loss="poisson"), "labels of at least 0"),
        (aangel.GBDTRegressor(learning_rate=3), "at most 1"),
        (aangel.GBDTRegressor(divide="trees"), "divide must be"),
        (aangel.RandomForestRegressor(bootstrap=False, oob_score=True), "oob_score needs"),
        (aangel.RandomForestRegressor(max_features=1.5), "max_features must be"),
    ],
)
def test_bad_options(model, message):
    with pytest.raises(InputError, match=message):
        model.fit([[0], [1], [2]], [1, -1, 1])
