"""The Python interface."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import aangel
from aangel import InputError
from tests.support import coin_flips, sparse_features, write_libsvm

_STOCHASTIC = "A row of weight 2 and two equal rows have one optimum, but online steps differ."
EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": _STOCHASTIC,
    "check_sample_weight_equivalence_on_sparse_data": _STOCHASTIC,
}


@parametrize_with_checks(
    [aangel.LogisticRegression(), aangel.LinearSVC(), aangel.LinearRegression()],
    expected_failed_checks=lambda _: EXEMPT,
)
@pytest.mark.filterwarnings("default")
def test_sklearn_checks(estimator, check):
    check(estimator)


def _tree_exemptions(estimator):
    name, exempt = type(estimator).__name__, {}
    if name.startswith("RandomForest"):
        exempt |= dict.fromkeys(EXEMPT, "Two equal rows are drawn apart, a row of weight 2 whole.")
    if name == "GBDTRegressor":
        exempt |= dict.fromkeys(EXEMPT, "Rounding to integers settles exact ties differently.")
    if name in ("RandomForestClassifier", "DecisionTreeClassifier"):
        exempt["check_class_weight_classifiers"] = "Weights cannot sway leaves of one class."
    return exempt


@parametrize_with_checks(
    [
        *(
            each(n_estimators=12, learning_rate=0.5)
            for each in (aangel.GBDTClassifier, aangel.GBDTRegressor)
        ),
        *(
            each(n_estimators=8)
            for each in (aangel.RandomForestClassifier, aangel.RandomForestRegressor)
        ),
        aangel.DecisionTreeClassifier(),
        aangel.DecisionTreeRegressor(),
    ],
    expected_failed_checks=_tree_exemptions,
)
@pytest.mark.filterwarnings("default")
def test_sklearn_checks_of_trees(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x = sparse_features(random, 1500, 400)
    y = coin_flips(random, x @ random.normal(0, 0.4, 400))
    return x[:1000], y[:1000], x[1000:], y[1000:]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_validation_on_workers_and_evaluate_agree_with_sklearn(data, processes, kind):
    x, y, test_x, test_y = data
    if kind != "binary":
        y, test_y = (each + np.arange(len(each)) % 2 for each in (y, test_y))
    estimator = aangel.LinearRegression if kind == "regression" else aangel.LogisticRegression
    model = estimator(epochs=3, cluster=processes).fit(x, y, valid=(test_x, test_y))
    predicted = model.predict(test_x)
    if kind == "regression":
        expected = {"rmse": metrics.root_mean_squared_error(test_y, predicted)}
        expected["r2"] = metrics.r2_score(test_y, predicted)
    else:
        expected = {"logloss": metrics.log_loss(test_y, model.predict_proba(test_x))}
        expected["accuracy"] = metrics.accuracy_score(test_y, predicted)
    if kind == "binary":
        expected["auc"] = metrics.roc_auc_score(test_y, model.decision_function(test_x))
    assert model.evaluate(test_x, test_y) == pytest.approx({"rows": 500, **expected})
    found = {name: model.history_[-1][f"valid_{name}"] for name in expected}
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_epoch(data, processes, metric, best):
    x, y, test_x, test_y = data
    options = {"l2": 0, "metric": metric, "early_stopping_rounds": 3, "cluster": processes}
    model = aangel.LogisticRegression(**options).fit(x, y, valid=(test_x, test_y))
    curve = [record[f"valid_{metric}"] for record in model.history_]
    assert model.best_iteration_ == best(curve) == len(curve) - 4
    kept = model.evaluate(test_x, test_y)[metric]
    assert kept == pytest.approx(curve[model.best_iteration_], abs=1e-4)
    assert kept != pytest.approx(curve[-1], abs=1e-4)


def test_every_form_of_a_row_scores_the_same(data, tmp_path):
    x, y, test_x, test_y = data
    model = aangel.LogisticRegression().fit(x, y)
    expected = test_x.toarray() @ model.coef_[0] + model.intercept_[0]
    mappings = [dict(zip(row.indices.tolist(), row.data, strict=True)) for row in test_x]
    forms = [
        test_x,
        test_x.tocsc(),
        sp.coo_array(test_x),
        test_x.toarray(),
        test_x.toarray().tolist(),
    ]
    forms += [mappings, [{str(key): value for key, value in row.items()} for row in mappings]]
    for form in [*forms, write_libsvm(tmp_path / "test", test_x, test_y)]:
        np.testing.assert_allclose(model.decision_function(form), expected, atol=1e-5)
    assert model.decision_function([{2**64 - 1: 5}, {}]).tolist() == [model.intercept_[0]] * 2
    with ThreadPoolExecutor(4) as pool:
        together = np.concatenate(
            list(pool.map(model.decision_function, [[row] for row in mappings]))
        )
    np.testing.assert_allclose(together, expected, atol=1e-5)


@pytest.mark.parametrize("stride", [1, 2**40])
def test_large_batches_keep_their_order(stride, tmp_path):
    random = np.random.default_rng(1)
    x = sparse_features(random, 30_000, 100, 0.4)
    x.data[::1000] = np.nan
    x = sp.csr_matrix(
        (x.data, x.indices.astype(np.int64) * stride, x.indptr), (30_000, 100 * stride)
    )
    path = write_libsvm(tmp_path / "data", x, random.normal(size=30_000))
    model = aangel.LinearRegression(epochs=1).fit(path).model_
    compact = sp.csr_matrix((np.nan_to_num(x.data), x.indices // stride, x.indptr))
    expected = compact @ model.weights_[:, 0].astype(float) + model.intercept_
    for form in (x, path):
        np.testing.assert_allclose(model.predict(form), expected, atol=1e-9)


@pytest.mark.parametrize(
    "names", [["no", "yes"], [False, True], [0.5, 7.0], [-1, 0], [2**62, 2**62 + 1]]
)
def test_labels_come_back_as_given(data, tmp_path, names):
    x, y, test_x, _ = data
    aangel.LinearSVC().fit(x, pd.Series(np.array(names)[y])).save(tmp_path / "m")
    model, plain = aangel.load(tmp_path / "m"), aangel.LinearSVC().fit(x, y)
    assert model.classes_.tolist() == names
    assert (model.predict(test_x) == np.array(names)[plain.predict(test_x)]).all()


def test_missing_labels_are_counted_or_dropped(data):
    x, y = data[0], np.array(["a", "b"], object)[data[1]]
    y[:3] = None, np.nan, pd.NA
    with pytest.raises(InputError, match=r"3 rows have a missing.*--drop-missing-labels"):
        aangel.LogisticRegression().fit(x, y)
    assert aangel.LogisticRegression(drop_missing_labels=True).fit(x, y).model_.data["rows"] == 997


def test_a_cluster_survives_clone_and_serves_a_search(data, processes):
    estimator = aangel.LogisticRegression(cluster=processes, epochs=5)
    assert clone(estimator).cluster is processes
    search = GridSearchCV(estimator, {"l2": [10, 0.01]}, cv=2, scoring="neg_log_loss")
    assert search.fit(*data[:2]).best_params_ == {"l2": 0.01}


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"epoch": 3}, {}, "unknown option epoch; did you mean epochs"),
        ({"epochs": 2.5}, {}, "epochs must be an integer of at least 1; got 2.5"),
        ({"l2": float("nan")}, {}, "l2 must be a number of at least 0"),
        ({"class_weight": {5: 1}}, {}, "class_weight has the label 5"),
        ({"early_stopping_rounds": 2}, {}, "needs validation data"),
        ({"cluster": "local"}, {}, "cluster must be"),
        ({}, {"sample_weight": [1, -1, 1]}, "at least zero"),
        ({}, {"sample_weight": [1, 0, 1]}, "one class"),
        ({}, {"y": [0, 1]}, "one value for each of 3 rows"),
        ({}, {"y": [0.1, 0.2, 0.3]}, "continuous"),
        ({}, {"X": [[0], [1], [np.inf]]}, "found inf"),
        ({}, {"valid": ([[0]], [2])}, "has the label 2, but the classes are 0, 1"),
    ],
)
def test_bad_arguments(options, arguments, message):
    with pytest.raises(InputError, match=message):
        aangel.LogisticRegression(**options).fit(
            **{"X": [[0], [1], [2]], "y": [0, 1, 0], **arguments}
        )
