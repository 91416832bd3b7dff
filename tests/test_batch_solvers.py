"""The batch solvers reach the optimum, and the defaults use one where online steps would not."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model, svm
from sklearn.metrics import balanced_accuracy_score

import aangel
from aangel import InputError
from benchmarks import inputs
from benchmarks.solvers import objective
from tests.support import coin_flips, sparse_features


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(("name", "c"), [("a9a", 1), ("reuters-acq", 30)])
def test_liblinears_objective_is_reached(shared, processes, name, c, penalty):
    data = inputs.real(name)
    penalties = {"l1": 0, "l2": 0, penalty: 1 / (c * len(data.y))}
    with warnings.catch_warnings(action="ignore"):
        # A large constant feature frees its intercept from the penalty; a9a's features span one.
        reference = linear_model.LogisticRegression(
            alpha=1 / c,
            l1_ratio=int(penalty == "l1"),
            solver="liblinear",
            tol=1e-5,
            random_state=0,
            intercept_scaling=1 if name == "a9a" else 100,
        ).fit(data.x, data.y)
    for optimizer in ("lbfgs", "admm"):
        for where in ({"threads": 1}, {"cluster": processes}):
            model = aangel.LogisticRegression(optimizer=optimizer, **penalties, **where)
            model.fit(data.x, data.y)
            gap = objective(model, data, **penalties) / objective(reference, data, **penalties) - 1
            assert abs(gap) < 0.001, (optimizer, where)
            assert model.n_iter_ < 1000  # Its rule stopped it, not the ceiling.
            assert np.count_nonzero(model.coef_) < 1.15 * np.count_nonzero(reference.coef_)


@pytest.fixture(scope="module")
def problem():
    random = np.random.default_rng(0)
    x = np.c_[sparse_features(random, 1500, 12, 0.2).toarray(), random.normal(2, 3, (1500, 3))]
    scores = (x - x.mean(axis=0)) @ random.normal(0, 0.5, (15, 3)) + random.gumbel(size=(1500, 3))
    return x, scores, random.uniform(0.1, 3, 1500)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("optimizer", ["newton", "lbfgs", "admm"])
def test_weighted_multinomial_coefficients(problem, optimizer, threads):
    x, scores, weights = problem
    y, l2 = scores.argmax(axis=1), 0.01
    exact = linear_model.LogisticRegression(alpha=l2 * weights.sum(), tol=1e-9, max_iter=5000)
    ours = aangel.LogisticRegression(optimizer=optimizer, l2=l2, threads=threads)
    np.testing.assert_allclose(
        ours.fit(x, y, weights).coef_, exact.fit(x, y, weights).coef_, atol=0.01
    )


@pytest.mark.parametrize("optimizer", ["newton", "lbfgs"])
def test_ridge_and_squared_hinge_coefficients(problem, optimizer):
    x, scores, _ = problem
    y, l2 = 100 * scores[:, 0] + 5000, 0.05
    ours = aangel.LinearRegression(optimizer=optimizer, l2=l2, threads=2).fit(x, y)
    np.testing.assert_allclose(
        ours.coef_, linear_model.Ridge(l2 * len(y)).fit(x, y).coef_, atol=0.5
    )
    exact = svm.LinearSVC(C=1 / (l2 * len(y)), intercept_scaling=1000, tol=1e-9).fit(x, y > 5050)
    ours = aangel.LinearSVC(optimizer=optimizer, l2=l2, threads=2).fit(x, y > 5050)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=0.005)


def test_lasso_has_the_same_zeros(problem):
    x, y = problem[0], problem[1][:, 0]
    ours, exact = aangel.LinearRegression(l1=0.05).fit(x, y), linear_model.Lasso(0.05).fit(x, y)
    np.testing.assert_allclose(ours.coef_, exact.coef_, atol=0.01)
    assert ((ours.coef_ == 0) == (exact.coef_ == 0)).all() and (ours.coef_ == 0).any()


@pytest.mark.parametrize("optimizer", ["newton", "lbfgs", "admm"])
def test_early_stopping_keeps_the_round_that_it_reports(problem, optimizer):
    x, y = problem[0], problem[1][:, 0] > 0.5
    model = aangel.LogisticRegression(optimizer=optimizer, l2=0, early_stopping_rounds=2, threads=2)
    best = model.fit(x[:60], y[:60], valid=(x[60:], y[60:])).history_[model.best_iteration_]
    assert model.evaluate(x[60:], y[60:])["logloss"] == pytest.approx(
        best["valid_logloss"], rel=1e-4
    )


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        ("LogisticRegression", {"optimizer": "lbfgs", "sync": "ssp"}, "lbfgs .* not ssp"),
        ("LogisticRegression", {"optimizer": "admm", "sync": "dynsgd"}, "admm .* not dynsgd"),
        ("LinearRegression", {"optimizer": "admm"}, "for logistic regression"),
        ("LinearSVC", {"optimizer": "lbfgs", "loss": "hinge"}, "smooth loss"),
        ("LinearSVC", {"optimizer": "newton", "l1": 1}, "takes no l1"),
        ("LinearSVC", {"sync": "dynsgd", "merge": "sum"}, "dynsgd averages"),
        ("LinearSVC", {"optimizer": "sgd", "tol": 0.1}, "tol is for"),
        ("LinearRegression", {"huber_delta": 1}, "needs the loss huber"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(estimator, options, message):
    with pytest.raises(InputError, match=message):
        getattr(aangel, estimator)(**options).fit(np.eye(2), [0, 1])


def awkward_regressions(random, rows=8000):
    price, year = random.uniform(50, 500, rows), random.integers(1990, 2021, rows)
    start, duration = 1.7e9 + random.uniform(0, 3e7, rows), random.uniform(0, 2e4, rows)
    cost, day = price * random.uniform(0.95, 1, rows), random.integers(14, size=rows)
    factor = random.normal(size=(rows, 1)) + 0.05 * random.normal(size=(rows, 20))
    few = random.normal(size=(140, 100))
    return {
        "margin": (np.c_[price, cost], price - cost),
        "duration": (np.c_[start, start + duration], duration),
        "parabola": (np.c_[year, year**2], (year - 2005.0) ** 2),
        "date": (20240102 + 2 * day[:, None], day),
        "one factor": (factor, factor[:, 0] - factor[:, 1]),
        "few rows": (few, few.sum(axis=1)),
    }


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("name", awkward_regressions(np.random.default_rng(0), 9))
def test_defaults_fit_awkward_columns(name, threads):
    x, y = awkward_regressions(np.random.default_rng(0))[name]
    cut = len(y) * 9 // 10
    model = aangel.LinearRegression(threads=threads).fit(x[:cut], y[:cut])
    assert model.score(x[cut:], y[cut:]) > 0.999
    for dtype in (np.float32, np.float64):
        dense = model.predict(x.astype(dtype))
        np.testing.assert_allclose(dense, model.predict(sp.csr_matrix(x)), atol=1e-4 * y.std())


def test_defaults_fit_heavy_tails():
    random = np.random.default_rng(0)
    x = random.lognormal(0, 3, (20_000, 5))
    margins = (x @ [1, -1, 0.5, -0.5, 0.1]).clip(-50, 50)
    y = coin_flips(random, margins)
    best = np.logaddexp(0, np.where(y, -margins, margins)).mean()
    assert aangel.LogisticRegression().fit(x, y).evaluate(x, y)["logloss"] < 1.02 * best


@pytest.mark.parametrize("optimizer", [None, "adagrad"])
@pytest.mark.parametrize("threads", [1, 8])
def test_balanced_weights_find_a_very_rare_class(optimizer, threads):
    random = np.random.default_rng(0)
    x = random.normal(size=(200_000, 5))
    y = coin_flips(random, 1.5 * x[:, 0] - 8.5)
    model = aangel.LogisticRegression(class_weight="balanced", optimizer=optimizer, threads=threads)
    assert balanced_accuracy_score(y, model.fit(x, y).predict(x)) > 0.74


def test_online_steps_learn_a_rare_class_that_is_sorted_to_the_end():
    random = np.random.default_rng(0)
    x = random.normal(size=(400_000, 3))
    y = coin_flips(random, x[:, 0] - 7)
    order = y.argsort(kind="stable")
    exact = aangel.LogisticRegression().fit(x, y).evaluate(x, y)["logloss"]
    for seed in range(3):
        model = aangel.LogisticRegression(optimizer="adagrad", threads=1, random_state=seed)
        assert model.fit(x[order], y[order]).evaluate(x, y)["logloss"] < 1.02 * exact


@pytest.mark.parametrize("optimizer", [None, "adagrad"])
def test_rows_of_tiny_weight_count_for_nothing(optimizer):
    random = np.random.default_rng(0)
    x, junk = random.normal(size=(5000, 1)), np.arange(5000) % 10 == 0
    model = aangel.LinearRegression(optimizer=optimizer)
    model.fit(x, np.where(junk, 1e4, x[:, 0]), np.where(junk, 1e-30, 1))
    assert model.coef_[0] == pytest.approx(1, abs=0.005)


def test_a_feature_that_is_only_ever_missing_takes_no_others_place():
    random = np.random.default_rng(0)
    x = np.c_[np.where(random.random(3000) < 0.02, np.nan, 0), random.normal(size=(3000, 2))]
    for columns in ([0, 1, 2], [1, 2, 0]):
        model = aangel.LinearRegression().fit(x[:, columns], x[:, 1:] @ [3, -2])
        np.testing.assert_allclose(model.coef_, np.array([0, 3, -2])[columns], atol=1e-4)


@pytest.mark.parametrize(("width", "noise"), [(20, 0.002), (20, 0.1), (100, 1)])
@pytest.mark.parametrize("penalties", [{"l1": 1e-4, "l2": 0}, {"l1": 0, "l2": 1e-4}])
def test_admm_on_correlated_columns(width, noise, penalties):
    random = np.random.default_rng(0)
    own = random.normal(size=(2000, width))
    data = inputs.Split(
        random.normal(size=(2000, 1)) + noise * own,
        coin_flips(random, own[:, 0] - own[:, 1]),
        None,
        None,
    )
    admm = aangel.LogisticRegression(optimizer="admm", **penalties).fit(data.x, data.y)
    exact = aangel.LogisticRegression(optimizer="lbfgs", tol=1e-8, **penalties).fit(data.x, data.y)
    assert objective(admm, data, **penalties) < 1.002 * objective(exact, data, **penalties)


def test_reaching_the_default_ceiling_is_a_warning(problem):
    with pytest.warns(RuntimeWarning, match="admm has not converged"):
        aangel.LogisticRegression(optimizer="admm", tol=0).fit(problem[0][:20], np.arange(20) % 2)


def test_defaults_fit_hundreds_of_correlated_columns():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 1)) + 0.2 * random.normal(size=(3000, 600))
    weights = random.normal(size=600)
    y = x @ (weights - weights.mean()) + random.normal(size=3000)
    assert aangel.LinearRegression().fit(x[:2250], y[:2250]).score(x[2250:], y[2250:]) > 0.93
