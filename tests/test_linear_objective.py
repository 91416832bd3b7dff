"""The linear models minimise the stated objective, as independent solvers do."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn import linear_model

import aangel
from aangel.algos.linear import losses
from aangel.program import optimizers
from tests.support import coin_flips, sparse_features

MEAN_LOSSES = {
    "log": lambda margins, y: np.logaddexp(0, -y * margins),
    "hinge": lambda margins, y: np.maximum(0, 1 - y * margins),
    "squared_hinge": lambda margins, y: np.maximum(0, 1 - y * margins) ** 2,
    "squared": lambda margins, y: (margins - y) ** 2 / 2,
    "huber": lambda margins, y: np.where(
        abs(margins - y) < 2, (margins - y) ** 2 / 2, 2 * (abs(margins - y) - 1)
    ),
}
ESTIMATORS = {"log": aangel.LogisticRegression, "squared": aangel.LinearRegression}
ESTIMATORS |= {"hinge": aangel.LinearSVC, "squared_hinge": aangel.LinearSVC}
ESTIMATORS |= {"huber": lambda **options: aangel.LinearRegression(huber_delta=2, **options)}


@pytest.fixture(scope="module")
def problem():
    """Sparse and dense features in odd units, half of them useless, with row weights."""
    random = np.random.default_rng(0)
    sparse = sparse_features(random, 2000, 16, 0.15).toarray()
    x = np.hstack([sparse, random.normal(size=(2000, 4))])
    margins = x @ (random.normal(size=20) * (np.arange(20) % 2))
    x = x * random.choice([0.3, 1, 8], 20) + np.r_[np.zeros(16), 5, -3, 0, 1]
    labels = 2 * coin_flips(random, margins + 1) - 1
    numbers = 5 * margins + 20 + random.standard_t(3, 2000)
    return x, labels, numbers, random.uniform(0.2, 3, 2000)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("optimizer", optimizers.OPTIMIZERS)
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.02), (0.01, 0.001)])
@pytest.mark.parametrize("loss", MEAN_LOSSES)
def test_reaches_the_optimum_that_scipy_finds(problem, loss, l1, l2, optimizer, threads):
    x, labels, numbers, weights = problem
    y = numbers if loss in ("squared", "huber") else labels

    def objective(w, intercept):
        mean_loss = np.average(MEAN_LOSSES[loss](x @ w + intercept, y), weights=weights)
        return mean_loss + l1 * np.abs(w).sum() + l2 / 2 * w @ w

    options = {"loss": loss, "l1": l1, "l2": l2, "optimizer": optimizer, "threads": threads}
    model = ESTIMATORS[loss](epochs=60, **options).fit(x, y, sample_weight=weights)
    w, intercept = model.coef_.ravel(), np.ravel(model.intercept_)[0]
    # As a difference of two non-negative vectors, the L1 term is smooth.
    start = np.r_[np.maximum(w, 0), np.maximum(-w, 0), intercept]
    best = minimize(
        lambda v: objective(v[:20] - v[20:40], v[40]) + 2 * l1 * np.minimum(v[:20], v[20:40]).sum(),
        start,
        method="L-BFGS-B",
        bounds=[(0, None)] * 40 + [(None, None)],
    )
    assert objective(w, intercept) < best.fun * 1.01


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("optimizer", optimizers.OPTIMIZERS)
def test_l1_gives_the_exact_zeros_of_liblinear(optimizer, threads):
    random = np.random.default_rng(1)
    x = (sparse_features(random, 6000, 200, 0.1) != 0).astype(float)
    y = coin_flips(random, x[:, :10] @ np.tile([2, -2], 5))
    model = aangel.LogisticRegression(l1=0.003, optimizer=optimizer, threads=threads).fit(x, y)
    assert (model.coef_[0, :10] != 0).all()
    assert np.count_nonzero(model.coef_) <= 20


def test_multinomial_agrees_with_sklearn(problem):
    x, _, numbers, _ = problem
    y = np.digitize(numbers, np.quantile(numbers, [0.2, 0.5, 0.9]))
    ours = aangel.LogisticRegression(l2=0.01, epochs=100).fit(x, y)
    theirs = linear_model.LogisticRegression(alpha=0.01 * len(y), max_iter=5000).fit(x, y)
    assert np.abs(ours.predict_proba(x) - theirs.predict_proba(x)).mean() < 0.005


@pytest.mark.parametrize("class_weight", ["balanced", {-1: 1, 1: 0.1}])
def test_class_weights_agree_with_sklearn(problem, class_weight):
    x, y = problem[:2]
    total = len(y) if class_weight == "balanced" else np.where(y == 1, 0.1, 1).sum()
    ours = aangel.LogisticRegression(l2=0.01, class_weight=class_weight, threads=2).fit(x, y)
    theirs = linear_model.LogisticRegression(
        alpha=total / 100, class_weight=class_weight, max_iter=999
    )
    assert np.abs(ours.predict_proba(x) - theirs.fit(x, y).predict_proba(x)).mean() < 0.005


def test_rows_of_weight_zero_do_not_count(problem):
    x, _, y, _ = problem
    spoiled, weights = np.where(np.arange(2000) % 2, 1e9, y), 1 - np.arange(2000) % 2
    model = aangel.LinearRegression().fit(x, spoiled, sample_weight=weights)
    expected = linear_model.LinearRegression().fit(x[::2], y[::2]).predict(x)
    assert np.abs(model.predict(x) - expected).mean() < 0.01 * y.std()


@pytest.mark.parametrize("loss", range(len(losses.LOSSES)))
@pytest.mark.parametrize("outputs", [1, 3])
def test_gradients_agree_with_differences(loss, outputs):
    def value(margins):
        terms[:, losses.MARGIN] = margins
        return losses.differentiate(loss, terms, 1, 0.7)

    terms = np.zeros((outputs, 4))
    for margins in np.random.default_rng(2).normal(0, 2, (20, outputs)):
        slopes = [
            (value(margins + step) - value(margins - step)) / 2e-6
            for step in np.eye(outputs) * 1e-6
        ]
        found = value(margins)
        np.testing.assert_allclose(terms[:, losses.GRADIENT], slopes, atol=1e-5)
        if loss == losses.LOG and outputs > 1:
            assert found == pytest.approx(logsumexp(margins) - margins[1])


def test_ftrl_follows_the_papers_recurrence():
    rate, l1, z, n = 0.3, 0.05, 0.0, 0.0
    total = squares = threshold = 0.0
    for seen, gradient in enumerate(np.random.default_rng(3).normal(0.1, 1, 200)):
        expected = -np.sign(z) * max(abs(z) - seen * l1, 0) * rate / np.sqrt(1 + n)
        z += gradient - (np.sqrt(1 + n + gradient**2) - np.sqrt(1 + n)) / rate * expected
        n += gradient**2
        weight, old = optimizers.shrink(total, threshold), squares
        assert weight == pytest.approx(expected, abs=1e-6)
        move, squares, step = optimizers.descend(
            optimizers.FTRL, rate, 1, 1, gradient, weight, old, 0
        )
        total, threshold = optimizers.rescale_shrinkage(
            optimizers.FTRL, total, threshold, old, squares
        )
        total, threshold = total + move, threshold + step * l1


@pytest.mark.parametrize("threads", [1, 4])
def test_defaults_ignore_units(problem, threads):
    x, y = problem[0][:, 12:], problem[1]
    odd = x * np.r_[1e-6, 1, 1e3, 1e9, 1e-12, 1e12, 5, 1] + np.r_[np.zeros(6), 3e4, -2e3]
    plain, scaled = (aangel.LogisticRegression(threads=threads).fit(each, y) for each in (x, odd))
    assert np.abs(plain.predict_proba(x) - scaled.predict_proba(odd)).mean() < 0.01


def test_huber_shrugs_off_outliers(problem):
    x, _, y, _ = problem
    spoiled = np.where(np.arange(2000) % 25, y, 1e7)
    model = aangel.LinearRegression(loss="huber").fit(x, spoiled)
    assert np.abs(model.predict(x) - y).mean() < 1.3


def test_a_huge_learning_rate_does_not_overflow(problem):
    x, _, y, _ = problem
    model = aangel.LinearRegression(learning_rate=1e6, optimizer="sgd").fit(x, y)
    assert model.score(x, y) > 0.9


def test_missing_values_stand_for_the_mean_of_a_dense_feature(problem):
    x, _, y, _ = problem
    holes = np.where(np.random.default_rng(4).random(x.shape) < 0.1, np.nan, x)
    model = aangel.LinearRegression(threads=2).fit(holes, y)
    filled = np.where(
        np.isnan(holes), np.r_[np.zeros(16), np.nanmean(holes[:, 16:], axis=0)], holes
    )
    for same in (holes, sp.csr_matrix(holes)):
        np.testing.assert_allclose(model.predict(same), model.predict(filled), atol=1e-4)
    assert model.score(filled, y) > linear_model.Ridge().fit(filled, y).score(filled, y) - 0.002


@pytest.mark.parametrize("lanes", [4, 16, 64])
def test_correlated_sparse_features_merge_without_overshooting(lanes):
    random = np.random.default_rng(5)
    causes = random.integers(0, 100, (60_000, 3))
    ids = np.repeat(causes, 10, axis=1) + 100 * np.arange(30)
    x = sp.csr_matrix((np.ones(ids.size), ids.ravel(), np.arange(60_001) * 30))
    y = x @ random.normal(size=3000) + random.normal(size=60_000)
    assert aangel.LinearRegression(threads=lanes).fit(x, y).evaluate(x, y)["rmse"] < 1.02
