"""Yesterday's model plus today's rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import aangel
from aangel import InputError
from benchmarks import inputs
from tests.support import coin_flips, command, sparse_features, succeed, write_libsvm


@pytest.fixture(scope="module", params=["binary", "valued"])
def days(request):
    """Three days of 6,000 rows. The last 100 features are new on the second."""
    random = np.random.default_rng(0)
    x = sparse_features(random, 18_000, 700, 0.02).toarray()
    x[:6000, 600:] = 0
    if request.param == "binary":
        x = (x != 0).astype(np.float32)
    margins = x @ random.normal(0, 0.7, 700)
    if request.param == "valued":
        x[:, 0] = 5000 + 100 * (noise := random.normal(size=len(x)))
        margins += noise
    x, y = sp.csr_matrix(x), coin_flips(random, margins - margins.mean())
    return [(x[at : at + 6000], y[at : at + 6000]) for at in (0, 6000, 12_000)]


def loss(model, day):
    return model.evaluate(*day)["logloss"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": "ftrl", "l1": 1e-4},
        {"sync": "dynsgd", "staleness": 0},
        {"optimizer": "sgd"},
    ],
)
def test_two_days_in_turn_are_as_good_as_both_at_once(days, options, processes):
    first = aangel.LogisticRegression(**options, epochs=2, threads=1).fit(
        days[0][0][:, :600], days[0][1]
    )
    second = aangel.LogisticRegression(cluster=processes, sync=first.sync, staleness=0).fit(
        *days[1], init_model=first
    )
    both = (sp.vstack([days[0][0], days[1][0]]), np.r_[days[0][1], days[1][1]])
    together, alone = (
        aangel.LogisticRegression(**options, epochs=2).fit(*each) for each in (both, days[1])
    )
    assert loss(second, days[2]) < min(1.025 * loss(together, days[2]), 0.99 * loss(alone, days[2]))
    assert (second.n_iter_, second.n_features_in_) == (2, 700)
    assert second.model_.options["l1"] == options.get("l1", 0)


@pytest.mark.parametrize("options", [{}, {"l1": 3e-4}, {"optimizer": "lbfgs"}])
def test_a_few_rows_of_one_class_change_little(days, options):
    first = aangel.LogisticRegression(**options).fit(*days[0])
    x, y = days[0][0][days[0][1] == 1][:3], [1, 1, 1]
    second = aangel.LogisticRegression(epochs=1).fit(x, y, init_model=first)
    untouched = np.setdiff1d(np.arange(700), x.indices)
    np.testing.assert_allclose(second.coef_[0, untouched], first.coef_[0, untouched], rtol=1e-6)
    assert (second.decision_function(x) > first.decision_function(x)).all()
    assert loss(second, days[2]) == pytest.approx(loss(first, days[2]), rel=0.003)


def test_partial_fit_on_a_stream_is_as_good_as_one_pass(days):
    (x, y), model = days[1], aangel.LogisticRegression()
    model.partial_fit(x[y == 0][:5], [0] * 5, classes=[0, 1])
    for at in range(0, 6000, 200):
        model.partial_fit(x[at : at + 200], y[at : at + 200])
    one_pass = aangel.LogisticRegression(epochs=1).fit(x, y)
    assert loss(model, days[2]) < 1.03 * loss(one_pass, days[2])
    with pytest.raises(InputError, match="label 2, but the classes are 0, 1"):
        model.partial_fit(x[:1], [2])
    assert not hasattr(aangel.LogisticRegression(optimizer="lbfgs"), "partial_fit")


def test_a_regression_that_starts_from_one_row_catches_up():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 3)) * [1, 100, 0.01] + [0, 1000, 5]
    y, model = x @ [30, 0.2, 2000] + random.normal(size=3000), aangel.LinearRegression()
    for start, stop in zip(
        [0, 1, *range(100, 3000, 100)], [1, *range(100, 3001, 100)], strict=True
    ):
        model.partial_fit(x[start:stop], y[start:stop])
    assert model.score(x, y) > 0.99


def test_the_command_line_writes_over_the_model_that_it_read(days, tmp_path):
    paths = [write_libsvm(tmp_path / f"day{at}", *day) for at, day in enumerate(days)]
    model = tmp_path / "m"
    succeed("train", "svm", paths[0], "--model", model, "--l2", 1e-3, "--epochs", 3)
    before = aangel.load(model)
    succeed("train", "svm", paths[1], "--model", model, "--init-model", model, "--epochs", 2)
    after = aangel.load(model)
    assert (after.options["l2"], after.options["epochs"]) == (1e-3, 2)
    assert len(after.feature_ids_) == len(before.feature_ids_) + 100
    assert after.evaluate(paths[2])["auc"] > before.evaluate(paths[2])["auc"]
    refused = command("train", "linear", paths[1], "--model", model, "--init-model", model)
    assert refused.status == 2 and "initial model is svm" in refused.err


def test_values_may_come_after_a_day_of_ones_and_go_again():
    ones, y = sp.csr_matrix(np.eye(4)[[0, 1] * 200]), np.array([0, 1] * 200)
    model = aangel.LogisticRegression().partial_fit(ones, y)
    model.partial_fit(sp.csr_matrix(np.eye(4)[[2, 3] * 200] * 1e4), y).partial_fit(ones, y)
    assert model.predict(np.diag([1, 1, 1e4, 1e4])).tolist() == [0, 1, 0, 1]


def test_columns_match_by_name_from_one_day_to_the_next(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=list("abc"))
    y = frame.a + 2 * frame.c
    aangel.LinearRegression().fit(frame[["a", "b"]], frame.a).save(tmp_path / "m")
    model = aangel.LinearRegression().fit(frame[["c", "b", "a"]], y, init_model=tmp_path / "m")
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    model.save(tmp_path / "m")
    assert aangel.load(tmp_path / "m").evaluate(frame[["b", "c", "a"]], y)["r2"] > 0.99
    with pytest.raises(InputError, match="no column 'c'"):
        model.predict(frame[["a", "b"]])


@pytest.mark.parametrize("new_rows", [50, 300, 3000, 10_000])
def test_defaults_lose_nothing_to_a_small_day(new_rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(40_000, 30))
    y, new = coin_flips(random, x @ random.normal(0, 0.4, 30)), slice(10_000, 10_000 + new_rows)
    first, test = aangel.LogisticRegression().fit(x[:10_000], y[:10_000]), (x[20_000:], y[20_000:])
    second = aangel.LogisticRegression().fit(x[new], y[new], init_model=first)
    assert loss(second, test) < 1.01 * loss(first, test)


@pytest.mark.parametrize("rows", [1, 50, 500])
def test_a_batch_solvers_zeros_survive_an_update(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(5500, 50))
    y = coin_flips(random, x[:, :3].sum(axis=1))
    model = aangel.LogisticRegression(l1=0.02).fit(x[:5000], y[:5000])
    before = model.coef_
    model.partial_fit(x[-rows:], y[-rows:])
    assert np.count_nonzero(model.coef_) == np.count_nonzero(before) == 3
    np.testing.assert_allclose(model.coef_, before, atol=0.1)


def test_a_day_of_one_class_does_little_harm(shared):
    data = inputs.real("a9a")
    first, negatives = aangel.LogisticRegression().fit(data.x, data.y), data.x[data.y == 0][:100]
    second = aangel.LogisticRegression().fit(negatives, np.zeros(100), init_model=first)
    assert loss(second, data[2:]) < 1.03 * loss(first, data[2:])
