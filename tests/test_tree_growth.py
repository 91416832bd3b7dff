"""Splits, leaves and losses, against naive numpy and XGBoost."""

import functools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xgboost
from scipy.special import logsumexp, xlogy
from sklearn.tree import DecisionTreeRegressor

import aangel
from aangel.algos.trees import losses
from aangel.algos.trees.edges import cut_columns, sort_columns
from aangel.api import Training
from aangel.base.threads import Compute, compute_pool
from aangel.launch.cluster import EmbeddedCluster
from aangel.launch.fingerprint import fingerprint as fingerprint_of
from tests import naive_trees
from tests.planted_table import visits
from tests.support import coin_flips, fingerprint, sparse_features

DIVISIONS = ["rows", "features"]


def mixed_columns(random, rows=400):
    """Few enough values for a bin each: dense, sparse, with gaps, and of either sign."""
    x = random.integers(-12, 12, (rows, 6)).astype(np.float32) / 4
    x[:, 1:3] *= random.random((rows, 2)) < 0.12
    x[:, 3] = np.abs(x[:, 3]) * (random.random(rows) < 0.5)
    scores = np.sin(x[:, 0]) + x[:, 1] - x[:, 2] * x[:, 4] + (x[:, 3] > 1)
    x[random.random(rows) < 0.2, 4] = x[random.random(rows) < 0.03, 2] = np.nan
    return x, scores + random.normal(0, 0.5, rows)


def assert_greedy(trees, x, score_of, value_of, max_depth, allowed_of, least_gain=0.0):
    for node, depth, rows in naive_trees.rows_by_node(trees, 0, x):
        score = score_of(rows)
        best = naive_trees.best_gain(x[rows], score, allowed_of(rows))
        assert trees.values[node] == pytest.approx(value_of(rows), rel=1e-4, abs=1e-5)
        if trees.lefts[node]:
            left = naive_trees.goes_left(trees, node, x[rows])
            made = score(left) + score(~left) - score(left | ~left)
            assert (made, trees.gains[node]) == pytest.approx((best, best), rel=1e-4, abs=1e-5)
            assert best >= least_gain - 1e-5
        else:
            assert depth == max_depth or best < least_gain + 1e-5


@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("seed", range(6))
def test_boosting_makes_the_best_split_at_every_node(divide, seed):
    random = np.random.default_rng(seed)
    (x, y), weights = mixed_columns(random), random.random(400) + 0.1
    l1, l2, least_weight, least_gain = random.random(4) * [2, 5, 8, 2]
    least_rows = 1 + seed % 2 * 6
    model = aangel.GBDTRegressor(
        n_estimators=1,
        learning_rate=1,
        max_depth=4,
        divide=divide,
        reg_alpha=l1,
        reg_lambda=l2,
        min_child_weight=least_weight,
        min_split_gain=least_gain,
        min_samples_leaf=least_rows,
        threads=1 + seed // 2,
    ).fit(sp.csr_matrix(x), y, sample_weight=weights)
    errors = weights * (y - np.average(y, weights=weights))

    def step(rows):
        total = errors[rows].sum()
        return (total - total.clip(-l1, l1)) / (weights[rows].sum() + l2)

    assert_greedy(
        model.model_.trees_,
        x,
        lambda rows: lambda side: step(rows[side]) ** 2 * (weights[rows[side]].sum() + l2),
        step,
        4,
        lambda rows: (
            lambda side: weights[rows[side]].sum() >= least_weight and side.sum() >= least_rows
        ),
        least_gain,
    )


@pytest.mark.parametrize("divide", [*DIVISIONS, "trees"])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_makes_the_best_split_at_every_node(divide, criterion):
    random = np.random.default_rng(1)
    (x, scores), weights = mixed_columns(random), random.random(400) + 0.1
    y = np.digitize(scores, [-0.5, 1])
    options = {"criterion": criterion, "max_depth": 4, "min_samples_leaf": 3, "divide": divide}
    model = aangel.DecisionTreeClassifier(**options, threads=2).fit(x, y, sample_weight=weights)

    def shares(rows):
        return np.bincount(y[rows], weights[rows], 3) / weights[rows].sum()

    def purity(rows):
        own = shares(rows)
        each = own**2 if criterion == "gini" else xlogy(own, own) / np.log(2)
        return weights[rows].sum() * each.sum()

    assert_greedy(
        model.model_.trees_,
        x,
        lambda rows: lambda side: purity(rows[side]),
        shares,
        4,
        lambda _: lambda side: side.sum() >= 3,
    )


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (aangel.GBDTClassifier, {"n_estimators": 12, "learning_rate": 0.7, "subsample": 0.8}),
        (aangel.GBDTClassifier, {"n_estimators": 4, "min_child_weight": 0, "reg_lambda": 0}),
        (aangel.GBDTRegressor, {"n_estimators": 4, "reg_alpha": 3, "reg_lambda": 20}),
        (aangel.GBDTRegressor, {"n_estimators": 4, "min_samples_leaf": 2, "colsample_bytree": 0.5}),
        (aangel.DecisionTreeRegressor, {}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_sieve_keeps_each_rare_column_that_histograms_choose(
    estimator, options, weighted, monkeypatch
):
    monkeypatch.setattr("aangel.algos.trees.column_scan._LEAST_RARE_SHARE", 0)
    random = np.random.default_rng(7)
    x = random.choice([-1, 1, 2, np.nan], (3000, 300)).astype(np.float32)
    x[random.random(x.shape) > np.geomspace(0.05, 0.001, 300)] = 0
    y = np.nan_to_num(x) @ (random.normal(size=300) * np.geomspace(0.3, 30, 300))
    y = coin_flips(random, y) if estimator is aangel.GBDTClassifier else 1000 + y
    weights = random.lognormal(size=3000) if weighted else None
    models = (estimator(**options, max_depth=7, divide=each) for each in DIVISIONS)
    by_rows, by_features = (each.fit(sp.csr_matrix(x), y, weights).model_.trees_ for each in models)
    assert ((x[:, by_features.ids] != 0).mean(axis=0) < 0.01).sum() > 2
    assert [each.tobytes() for each in by_rows] == [each.tobytes() for each in by_features]


def test_the_sieve_keeps_rare_columns_of_categories(monkeypatch):
    monkeypatch.setattr("aangel.algos.trees.column_scan._LEAST_RARE_SHARE", 0)
    monkeypatch.setattr("aangel.algos.trees.column_scan._RARE_ONE_IN", 1)  # So all are rare.
    random = np.random.default_rng(8)
    codes = random.integers(12, size=(3000, 6))
    y = random.normal(size=(6, 12))[np.arange(6), codes].sum(axis=1) + random.normal(size=3000)
    table = pd.DataFrame(codes, columns=list("abcdef")).astype("category")
    models = (aangel.GBDTRegressor(n_estimators=5, divide=each) for each in DIVISIONS)
    by_rows, by_features = (each.fit(table, y).model_.trees_ for each in models)
    assert by_features.category_counts.max() > 1
    assert [each.tobytes() for each in by_rows] == [each.tobytes() for each in by_features]


@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_boosting_agrees_with_xgboost(divide, task):
    random = np.random.default_rng(2)
    x, y = mixed_columns(random, 3000)
    options = {"n_estimators": 8, "learning_rate": 0.3, "max_depth": 4, "reg_lambda": 2}
    options |= {"reg_alpha": 0.5, "min_child_weight": 3}
    if task == "regression":
        ours = aangel.GBDTRegressor(**options, divide=divide).fit(x, y).predict(x)
        theirs = xgboost.XGBRegressor(**options, base_score=y.mean(), n_jobs=1).fit(x, y)
    else:
        y = coin_flips(random, y)
        ours = aangel.GBDTClassifier(**options, divide=divide).fit(x, y).decision_function(x)
        theirs = xgboost.XGBClassifier(**options, base_score=y.mean(), n_jobs=1).fit(x, y)
    assert ours == pytest.approx(theirs.predict(x, output_margin=True), abs=1e-3)


@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("leaves", [2, 7, 40])
def test_a_leaf_limit_grows_the_best_gain_first(divide, leaves):
    x, y = mixed_columns(np.random.default_rng(3), 1000)
    x = np.nan_to_num(x)
    ours = aangel.DecisionTreeRegressor(max_leaves=leaves, divide=divide).fit(x, y)
    theirs = DecisionTreeRegressor(max_leaf_nodes=leaves).fit(x, y)
    assert ours.predict(x) == pytest.approx(theirs.predict(x), abs=1e-5)


def test_an_unlimited_tree_learns_what_no_single_split_helps_with():
    x = np.array(np.meshgrid(*[[0, 1]] * 4)).reshape(4, -1).T
    y = x.sum(axis=1) % 2
    assert (aangel.DecisionTreeClassifier().fit(x, y).predict(x) == y).all()


@pytest.mark.parametrize(
    ("estimator", "options", "divide"),
    [
        *(
            (aangel.GBDTClassifier, {"subsample": 0.7, "colsample_bytree": 0.7}, each)
            for each in DIVISIONS
        ),
        (aangel.GBDTRegressor, {"loss": "quantile", "max_leaves": 9}, "rows"),
        (aangel.GBDTRegressor, {"loss": "poisson", "min_samples_leaf": 4}, "features"),
        *(
            (aangel.RandomForestClassifier, {"max_depth": 7}, each)
            for each in [*DIVISIONS, "trees"]
        ),
    ],
)
@pytest.mark.parametrize("form", ["table", "wide"])
def test_the_same_trees_on_any_cluster(estimator, options, divide, form, processes):
    random = np.random.default_rng(4)
    if form == "table":
        x = visits()[0]
        y = (x.pop("label") == "yes").astype(int)
    else:
        x = sparse_features(random, 1500, 2500, 0.01)
        y = coin_flips(random, x @ random.normal(size=2500))
    weights, found = random.random(len(y)), []
    for cluster in (EmbeddedCluster(threads=1), EmbeddedCluster(3, 3, threads=1), processes):
        model = estimator(n_estimators=4, divide=divide, cluster=cluster, **options)
        found.append([each.tobytes() for each in model.fit(x, y, weights).model_.trees_])
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("seed", range(5))
def test_bins_hold_their_values_in_about_equal_numbers(seed):
    random = np.random.default_rng(seed)
    values = (random.standard_cauchy(5000) + seed - 2).astype(np.float32)
    values[:5] = np.nan, np.inf, -np.inf, 1e-42, -3e38
    numbers, rows = np.zeros(5000, np.uint32), np.arange(5000, dtype=np.uint32)
    starts = np.array([0, 5000])
    words = sort_columns(numbers, rows, values, starts[:1].copy(), starts)
    order, bins, _, edges = cut_columns(words, starts, 6000, 32, np.zeros(1, bool))
    assert (order == values.argsort(kind="stable")).all()
    assert (bins[:-1] == edges.searchsorted(values[order[:-1]])).all()
    assert bins[-1] == len(edges) + 1 <= 32
    sizes = np.bincount(bins[:-1])
    assert sizes[edges.searchsorted(0)] == 0
    assert sizes.max() < 1.2 * 5000 / 30


def naive_loss(name, scores, labels):
    errors = labels - scores[:, 0]
    if name == "log":
        scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
        return logsumexp(scores, axis=1) - scores[np.arange(len(labels)), labels.astype(int)]
    return {
        "squared": errors**2 / 2,
        "huber": np.where(np.abs(errors) < 0.3, errors**2 / 2, 0.3 * np.abs(errors) - 0.045),
        "quantile": np.maximum(0.3 * errors, -0.7 * errors),
        "poisson": np.exp(scores[:, 0]) - labels * scores[:, 0] + xlogy(labels, labels) - labels,
    }[name]


@pytest.mark.parametrize(("name", "outputs"), [*((each, 1) for each in losses.LOSSES), ("log", 4)])
def test_slopes_are_those_of_the_loss(name, outputs):
    random = np.random.default_rng(5)
    scores, weights = random.normal(0, 2, (200, outputs)), random.random(200)
    labels = random.integers(0, max(2, outputs) if name == "log" else 6, 200).astype(float)
    steps, curvatures = np.empty((2, outputs, 200), np.float32)
    rows = (scores, labels, weights, np.empty(0, np.uint8), steps, curvatures)
    total = losses.differentiate(losses.LOSSES.index(name), 0.3, *rows)
    assert total == pytest.approx(weights @ naive_loss(name, scores, labels), rel=1e-6)
    for output, nudge in enumerate(1e-6 * np.eye(outputs)):
        fall = naive_loss(name, scores - nudge, labels) - naive_loss(name, scores + nudge, labels)
        assert steps[output] == pytest.approx(weights * fall / 2e-6, rel=1e-4, abs=1e-6)
    assert (curvatures > 0).all()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_the_quantile_loss_finds_each_groups_quantile(share):
    random = np.random.default_rng(6)
    x = random.integers(0, 3, (3000, 1))
    y = 1e4 * x[:, 0] + random.lognormal(x[:, 0] + 3)
    options = {"loss": "quantile", "quantile": share, "learning_rate": 0.5, "n_estimators": 40}
    model = aangel.GBDTRegressor(**options, threads=2).fit(x, y)
    expected = [np.quantile(y[x[:, 0] == group], share) for group in range(3)]
    assert model.predict([[0], [1], [2]]) == pytest.approx(expected, rel=0.01)


def test_poisson_finds_means_and_huber_ignores_outliers():
    random = np.random.default_rng(7)
    x, groups = random.integers(0, 3, (6000, 1)), [[0], [1], [2]]
    y = random.poisson(np.array([0.05, 3, 900])[x[:, 0]])
    means = [y[x[:, 0] == group].mean() for group in range(3)]
    model = aangel.GBDTRegressor(loss="poisson", learning_rate=0.5).fit(x, y)
    assert model.predict(groups) == pytest.approx(means, rel=0.02)
    y = x[:, 0] + random.normal(0, 0.1, 6000) + 1e6 * (random.random(6000) < 0.02)
    model = aangel.GBDTRegressor(loss="huber").fit(x, y)
    assert model.predict(groups) == pytest.approx([0, 1, 2], abs=0.05)


def test_of_equal_columns_the_first_wins_however_they_are_grouped(monkeypatch):
    monkeypatch.setattr("aangel.algos.trees.preparation._ENTRIES_PER_GROUP", 20)
    for seed in range(60):
        random = np.random.default_rng(seed)
        x = sparse_features(random, 200, 1, 0.1).toarray().repeat(6, axis=1)
        model = aangel.GBDTRegressor(n_estimators=1, max_depth=1, divide="features")
        assert model.fit(x, random.normal(size=200)).model_.trees_.ids.tolist() == [0]


@pytest.mark.parametrize("classes", [2, 3])
def test_one_lane_on_several_threads_grows_the_trees_of_several_lanes(classes):
    """The column of many categories takes two bytes in a row."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60_000, 3)), columns=["a", "b", "c"])
    codes = random.integers(700, size=len(table))
    table["code"] = [f"c{each}" for each in codes]
    y = (table.a * table.b + 2 * np.sin(codes) + random.normal(size=len(table))).rank() * classes
    options = {"n_estimators": 6, "subsample": 0.9, "min_child_weight": 5}
    fit = functools.partial(Training, "gbdt", table, (y // (len(y) + 1)).astype(str), **options)
    lanes = fit(cluster=EmbeddedCluster(2, 2, 1)).wait()
    shared = fit(threads=3)
    assert shared.submission.job.lanes == 1
    assert fingerprint(shared.wait())[0] == fingerprint(lanes)[0]
    assert lanes.trees_.category_counts.any()
    one, other = (fingerprint_of(fit(threads=count).submission) for count in (1, 2))
    assert one == other  # So that either resumes from the other's checkpoint.


def test_work_that_no_thread_takes_is_done_by_the_caller():
    with compute_pool(1) as pool:
        assert pool.submit(Compute(pool, 1).spread, abs, [-1, -2, 3]).result(10) == [1, 2, 3]
