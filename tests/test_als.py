import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import ndcg_score

import aangel
from aangel import InputError
from aangel.api import Training
from tests.behaviour import Behaviour, Planted
from tests.support import command, succeed


def ratings(random, users=150, items=80):
    """Pairs, their ratings, and the noise in those."""
    pairs = np.argwhere(random.random((users, items)) < 0.7)
    random.shuffle(pairs)
    left, right = random.normal(0, 0.8, (users, 2)), random.normal(0, 0.8, (items, 2))
    noise = random.normal(0, 0.4, len(pairs))
    scores = (left[pairs[:, 0]] * right[pairs[:, 1]]).sum(axis=1) + left[pairs[:, 0], 0] / 2
    return pairs, (3 + scores + noise).round(2), noise


class TestExplicit(Behaviour):
    algorithm, estimator, filler, slack = "als", aangel.ALS, "\n", 0.1
    options = (("factors", 2), ("regularization", 1.0), ("epochs", 8))

    def plant(self, random):
        x, y, noise = ratings(random)
        return Planted(x[:7000], y[:7000], x[7000:], y[7000:], noise[7000:].std())

    def cost(self, model, data):
        return model.evaluate(data.test_x, data.test_y)["rmse"]

    def text(self, x, y):
        return "".join(f"{user} {item} {value}\n" for (user, item), value in zip(x, y, strict=True))

    def test_more_workers_than_rows(self, data, processes):
        alone, spread = (
            self.make(**where).fit(data.x[:3], data.y[:3]) for where in ({}, {"cluster": processes})
        )
        assert spread.predict(data.x) == pytest.approx(alone.predict(data.x), abs=1e-4)


@pytest.fixture(scope="module")
def counts():
    random = np.random.default_rng(1)
    return sp.csr_matrix(random.poisson(0.2, (60, 40)) * random.integers(1, 9, (60, 40)))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("confidence", ["log", "linear"])
def test_implicit_factors_solve_the_papers_equations(counts, confidence, threads):
    options = {"factors": 5, "regularization": 2, "alpha": 3, "confidence": confidence}
    model = aangel.ALS(implicit=True, epochs=150, threads=threads, **options).fit(counts)
    users, items, whole = model.user_factors_, model.item_factors_, counts.toarray()
    weights = 1 + 3 * (np.log1p(whole) if confidence == "log" else whole)
    errors = (whole > 0) - users @ items.T
    loss = (weights * errors**2).sum() + 2 * ((users**2).sum() + (items**2).sum())
    assert model.history_[-1]["loss"] == pytest.approx(loss / counts.nnz, rel=1e-4)
    for user, own in enumerate(weights[:5]):
        exact = np.linalg.solve(
            items.T * own @ items + 2 * np.eye(5), items.T * own @ (whole[user] > 0)
        )
        assert users[user] == pytest.approx(exact, abs=0.01)
        assert model.fold_in(counts[user].indices, counts[user].data) == pytest.approx(
            exact, abs=1e-4
        )


def test_small_groups_of_rows_give_the_same_factors(counts, monkeypatch):
    whole = aangel.ALS(implicit=True, factors=5, regularization=1, threads=2).fit(counts)
    monkeypatch.setattr("aangel.algos.als.ratings._ENTRIES_PER_GROUP", 20)
    grouped = aangel.ALS(**whole.get_params()).fit(counts)
    assert grouped.user_factors_ == pytest.approx(whole.user_factors_, abs=1e-3)
    assert grouped.item_factors_ == pytest.approx(whole.item_factors_, abs=1e-3)


def test_recommendations_are_the_best_unseen_scores(counts):
    model = aangel.ALS(implicit=True, regularization=1, factors=6).fit(counts)
    scores = np.where(counts.toarray() > 0, -np.inf, model.user_factors_ @ model.item_factors_.T)
    items, found = model.recommend(range(60), n=7)
    assert (items == np.argsort(-scores, axis=1)[:, :7]).all()
    assert found == pytest.approx(-np.sort(-scores, axis=1)[:, :7], abs=1e-5)
    everything = model.recommend(3, n=99)[0].tolist()
    assert everything[-counts[3].nnz :] == [None] * counts[3].nnz
    assert sorted(model.recommend(3, 99, exclude_seen=False)[0]) == list(range(40))
    unit = model.item_factors_ / np.linalg.norm(model.item_factors_, axis=1, keepdims=True)
    assert (model.similar_items(5, 4)[0] == np.argsort(-unit @ unit[5])[1:5]).all()
    wanted = (np.random.default_rng(2).random((60, 40)) < 0.4) & np.isfinite(scores)
    metrics = model.evaluate(np.argwhere(wanted))
    assert metrics["ndcg"] == pytest.approx(ndcg_score(wanted, scores.clip(min=-9), k=10))
    hits = np.take_along_axis(wanted, model.recommend(range(60))[0], 1).sum(axis=1)
    assert metrics["recall"] == pytest.approx(np.mean(hits / wanted.sum(axis=1)))


def test_unknown_ids_get_a_fallback():
    x, y, _ = ratings(np.random.default_rng(3))
    y += x[:, 1] == 7
    model = aangel.ALS().fit(x, y)
    nobody, of_item = model.predict([("x", -1), (10**30, 7)])
    assert nobody == pytest.approx(y.mean(), abs=1e-6)
    assert of_item == pytest.approx(y[x[:, 1] == 7].mean(), abs=0.15)
    assert model.recommend("new")[0][0] == model.recommend_new(["unheard of"], [5])[0][0] == 7
    assert np.isfinite(model.similar_items([-5, 7])[1]).all()


def test_a_folded_in_user_is_recommended_what_a_trained_twin_is():
    x, y, _ = ratings(np.random.default_rng(4))
    model, own = aangel.ALS(epochs=60, regularization=3).fit(x, y), x[:, 0] == 9
    for new, trained in zip(
        model.recommend_new(x[own, 1], y[own]), model.recommend(9), strict=True
    ):
        assert new == pytest.approx(trained, abs=0.02)


@pytest.mark.parametrize("implicit", [False, True])
def test_repeats_average_or_add_up(implicit):
    merged = [("a", "x", 4.0), ("a", "y", 0.0), ("b", "x", 1.0), ("b", "y", 2.0)]
    repeated = [("a", "x", 3.0), *merged[1:], ("a", "x", 1.0 if implicit else 5.0)]
    one, other = (
        aangel.ALS(implicit=implicit, regularization=0.1, epochs=40).fit(each)
        for each in (merged, repeated)
    )
    assert one.predict(merged) == pytest.approx(other.predict(merged), abs=0.06)
    assert one.predict(merged)[1] < 0.6


def test_a_stored_zero_is_a_rating():
    matrix = sp.csr_matrix(([0.0, 0, 4.5, 4.5], [0, 1, 0, 1], [0, 2, 2, 4]), (3, 5))
    model = aangel.ALS(regularization=0.01).fit(matrix)
    assert model.predict(matrix) == pytest.approx([0, 0, 4.5, 4.5], abs=0.05)
    assert (model.user_factors_.shape, model.item_factors_.shape) == ((3, 32), (5, 32))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("delimiter", [",", "\t", " ", "::"])
@pytest.mark.parametrize(
    "users", [[2**64 - 1, 2**53 + 1, 2**53], ["007", "7", "=ann"], [10, -2, 9]]
)
def test_files_keep_the_users_own_ids(tmp_path, users, delimiter, header):
    rows = [
        (user, item, 1.5 + at, 1424380312) for at, user in enumerate(users) for item in (at, at + 1)
    ]
    lines = [("user", "film", "stars", "time")] * header + rows
    (data := tmp_path / "data").write_text(
        "".join(delimiter.join(map(str, line)) + "\n" for line in lines)
    )
    assert "mode: explicit" in command("train", "als", data, "--model", tmp_path / "m").err
    model = aangel.load(tmp_path / "m")
    assert model.user_ids_.tolist() == sorted(users)
    assert (model.predict(data) == model.predict([row[:2] for row in rows])).all()
    assert len(set(model.predict([(user, 1) for user in users]))) == 3
    table = pd.read_csv(io.StringIO(succeed("recommend", tmp_path / "m", "-n", 3)), dtype=str)
    assert list(table) == ["user", "rank", "item", "score"]
    assert table.user.tolist() == [
        str(user).replace("=", "'=") for user in sorted(users) for _ in range(2)
    ]


def test_columns_by_name_and_a_list_of_users(tmp_path):
    x, y, _ = ratings(np.random.default_rng(5))
    frame = pd.DataFrame({"stars": y, "film": x[:, 1], "who": [f"u{each}" for each in x[:, 0]]})
    model = aangel.ALS().fit(frame, user="who", item="film", value="stars")
    assert model.evaluate(frame)["rmse"] < 0.6
    assert (
        model.predict(frame[["film", "who"]]) == model.predict(frame[["who", "film"]].to_numpy())
    ).all()
    model.save(tmp_path / "m")
    (tmp_path / "users").write_text("who\nu3\nstranger\n")
    table = pd.read_csv(
        io.StringIO(succeed("recommend", tmp_path / "m", "--users", tmp_path / "users", "-n", 2))
    )
    assert table.user.tolist() == ["u3", "u3", "stranger", "stranger"]
    assert table.item.tolist() == model.recommend(["u3", "stranger"], 2)[0].ravel().tolist()


def test_a_warm_start_keeps_users_that_the_new_data_lacks():
    x, y, _ = ratings(np.random.default_rng(6))
    first = aangel.ALS(regularization=3).fit(x[x[:, 0] < 100], y[x[:, 0] < 100])
    second = aangel.ALS(epochs=2).fit(x[x[:, 0] >= 50], y[x[:, 0] >= 50], init_model=first)
    assert len(second.user_ids_) == 150
    assert second.evaluate(x, y)["rmse"] < 0.42
    for user in (0, 70, 120):
        assert set(second.recommend(user, 80)[0]) - {None} == set(range(80)) - set(
            x[x[:, 0] == user, 1]
        )


def test_two_columns_are_implicit():
    assert (
        aangel.ALS().fit([(1, 2), (1, 3), (2, 2)]).model_.data["summary"][1]
        == "mode: implicit feedback"
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([(1, 1, 1), (1, 2, 70)], {}, "--implicit or --no-implicit"),
        ([(1, 1, -1.0)], {"implicit": True}, "at least 0"),
        ([(1, 1, 2.5), (1, 2, None)], {}, "1 of the ratings have no value"),
        ([(1, 1, 2.5), (None, 2, 1.0)], {}, "no user or item"),
        ([(1, 1, "good")], {}, "good"),
        ([(1,), (2,)], {}, "a column each for users and items"),
        (sp.csr_matrix((3, 3)), {}, "no ratings"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        Training("als", data, **options).wait()


def test_filmtrust(shared, tmp_path):
    lines = [
        line
        for part in sorted((shared / "filmtrust").iterdir())
        for line in part.read_bytes().splitlines(True)
    ]
    (tmp_path / "test").write_bytes(b"".join(lines[::5]))
    del lines[::5]
    (tmp_path / "train").write_bytes(b"".join(lines))
    assert aangel.ALS().fit(tmp_path / "train").evaluate(tmp_path / "test")["rmse"] <= 0.788


@pytest.mark.parametrize("implicit", [False, True])
def test_a_warm_start_on_a_small_batch_does_no_harm(implicit):
    x, y, _ = ratings(np.random.default_rng(7))
    order = np.random.default_rng(0).permutation(len(y))
    x, y = x[order], np.abs(y[order])
    first = aangel.ALS(implicit=implicit, regularization=3).fit(x[100:], y[100:])
    second = aangel.ALS().fit(x[:100], y[:100], init_model=first)
    before, after = first.predict(x[100:]), second.predict(x[100:])
    assert 0 < np.abs(after - before).mean() < 0.04


def test_a_new_user_in_a_warm_start_is_as_if_folded_in():
    x = ratings(np.random.default_rng(7))[0]
    first = aangel.ALS(implicit=True, regularization=3).fit(x)
    second = aangel.ALS().fit([(999, 1), (999, 2), (999, 3)], init_model=first)
    assert np.corrcoef(second.user_factors_[-1], first.fold_in([1, 2, 3]))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("A1,3,4.5\n1,4,4.5\n2,3,1\n", 3),
        ("A1,dune,.5\n1,emma,4.5\n2,dune,1\n", 3),
        ("A1,dune,1e-1\n1,emma,4.5\n2,dune,1\n", 3),
        ("A1,dune,true\n1,emma,false\n2,dune,false\n", "numbers from 0 to 1"),
        ("0,1,2\nann,dune,4.5\nbo,emma,2.5\n", 2),
        (",0,1,2\n0,7,3,4.5\n1,1,4,4.5\n2,2,3,1\n", 3),
        ("who,what,stars\nann,dune,4.5\nbo,emma,2\n", 2),
        ("user,title\nann,dune\nbo,emma\n", 2),
        ("ann,dune\ncy,emma\nbo,x\nbo,ivan\n", "--header yes or no"),
        ("item_id,user_id,rating\nemma,bo,2.5\n", "give --user and --item"),
    ],
)
def test_a_first_row_is_never_lost(tmp_path, text, found):
    (path := tmp_path / "ratings.csv").write_text(text)
    if isinstance(found, int):
        assert aangel.ALS().fit(path).model_.data["rows"] == found
    else:
        with pytest.raises(InputError, match=found):
            aangel.ALS().fit(path)


@pytest.mark.parametrize("header", ["", "user,item\n"])
def test_unknown_ids_in_a_first_row_are_answered(tmp_path, header):
    aangel.ALS().fit([("Ann Lee", "dune", 4.5), ("Bo Yu", "emma", 2)]).save(model := tmp_path / "m")
    (pairs := tmp_path / "pairs").write_text(f"{header}zed,new\nAnn Lee,dune\n")
    assert len(succeed("predict", model, pairs).splitlines()) == 3
    for users in (["zed"], ["Ann Lee", "Bo Yu"]):
        (path := tmp_path / "users").write_text("\n".join([*header.split(",")[:-1], *users]))
        lines = succeed("recommend", model, "--users", path, "-n", 1).splitlines()
        assert [line.partition(",")[0] for line in lines] == ["user", *users]


def test_listed_ids_are_spelled_as_a_tables():
    times = pd.to_datetime(["2020-01-02 03:04:05", "2021-01-01 00:00:00"])
    for ids in ([True, False], times, times.date, ["1.0", "2.50"]):
        frame = pd.DataFrame({"user": ids, "item": [1, 2], "rating": [2.5, 4]})
        model = aangel.ALS().fit(frame)
        assert (model.predict(list(zip(ids, [1, 2], strict=True))) == model.predict(frame)).all()


def test_each_unknown_item_is_a_miss():
    model = aangel.ALS().fit([(1, 1), (1, 2), (2, 1)])
    assert model.evaluate([(2, 2), *((2, item) for item in range(10, 19))])["recall"] == 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.score([(7, 1)]), "none of these users"),
        (lambda model: model.recommend(None), "expected an id"),
        (lambda model: model.recommend([[1, 2]]), "expected an id"),
        (lambda model: model.evaluate([(1, 1, "good")]), "numbers"),
        (lambda model: model.fit([(1, 1)], ["good"]), "number"),
        (lambda model: model.fold_in([1], [1e300]), "too large"),
        (lambda model: model.fit(np.ones((4, 4))), "must be sparse"),
    ],
)
def test_misuse_names_its_cause(call, message):
    model = aangel.ALS(confidence="linear").fit([(1, 1), (1, 2), (2, 1)])
    with pytest.raises(InputError, match=message):
        call(model)
