"""Roles, kinds and derived features of a table's columns, on planted data."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import aangel
from aangel import InputError
from aangel.api import Training
from tests.planted_table import visits
from tests.support import coin_flips, command, succeed


def fit(data, labels=None, algorithm="logistic", **options):
    return Training(algorithm, data, labels, **options).wait()


def kinds(model):
    return {column.name: column.kind for column in model.schema.features}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits(500)[0].rename(columns={"label": "bought"}).to_csv("visits.csv", index=False)
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"epochs": 5}])
def test_dates_gaps_and_skewed_counts_are_learned(options):
    (frame, _), (test, margins) = visits(20_000), visits(10_000, seed=1)
    best = log_loss(test.label, expit(margins))
    assert fit(frame, **options).evaluate(test)["logloss"] < 1.02 * best
    assert fit(frame, derive="never", **options).evaluate(test)["logloss"] > 1.2 * best
    assert fit(frame, ignore="time", **options).evaluate(test)["logloss"] > 1.15 * best


def test_a_linear_effect_of_a_skewed_count_survives():
    frame, _ = visits()
    model = fit(frame, 3 * frame.views + 10 * frame.member, "linear")
    assert model.predict(frame[:1].assign(views=10**7, member=False)) == pytest.approx(
        3e7, rel=1e-3
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_the_last_cells_decide_a_kind(tmp_path, threads):
    rows = 1_000_000
    (tmp_path / "data").write_text(
        "label,code,late,zip,size\n" + "0,7,,12,1\n1,8,,13,2\n" * (rows // 2) + "1,A7,x,012,2.5\n"
    )
    with pytest.warns(RuntimeWarning, match="'code' is read as categories.* 1 other cell;"):
        model = fit(tmp_path / "data", threads=threads, epochs=1)
    assert kinds(model) == {**dict.fromkeys(["code", "late", "zip"], "category"), "size": "number"}
    assert {"code=7", "code=A7", "late=x", "zip=12", "zip=012"} <= set(model.feature_names_)


def test_prediction_keeps_the_schema(tmp_path):
    frame = pd.DataFrame(
        {"code": [1545, "01545", "A"] * 20, "none": None, "label": list("abc") * 20}
    )
    model = fit(frame)
    (tmp_path / "data").write_text("extra,code\nx,1545.0\nx,01545\n")
    assert model.predict(tmp_path / "data").tolist() == ["a", "b"]
    for code in (1545, 1545.0, "1545", np.float32(1545)):
        assert (
            model.predict([{"code": code}])
            == model.predict(pd.DataFrame({"Code": [code]}))
            == ["a"]
        )
    unseen = model.decision_function([{"code": "new"}, {"code": None}])
    assert unseen == pytest.approx(np.tile(model.intercept_, (2, 1)))
    for data in ([{"cod": 1}], pd.DataFrame({"cod": [1]})):
        with pytest.raises(InputError, match=r"no column 'code'.*did you mean cod"):
            model.predict(data)
    with pytest.raises(InputError, match="the model needs a table of code"):
        model.evaluate(_write(tmp_path / "lines", "1 1:1\n"))


def _write(path, text):
    path.write_text(text)
    return path


def test_a_cross_learns_what_its_columns_cannot():
    random = np.random.default_rng(0)
    frame, _ = visits(6000)
    frame = frame[["time", "member", "city"]].assign(device=random.integers(0, 2, 6000))
    margins = 6 * ((frame.member ^ frame.device) - 0.5) + 6 * (
        (frame.member ^ (frame.time.dt.day_of_week < 3)) - 0.5
    )
    frame["label"] = coin_flips(random, margins.to_numpy())
    model = fit(frame, cross="member:device,time.weekday:member")
    assert fit(frame).evaluate(frame)["auc"] < 0.6 < 0.88 < model.evaluate(frame)["auc"]
    assert {"member=true & device=1", "time.weekday=05 & member=false"} <= set(model.feature_names_)
    records = frame[:50].to_dict("records")
    assert model.predict_proba(records) == pytest.approx(model.predict_proba(frame[:50]))


@pytest.mark.parametrize("threads", [1, 4])
def test_min_count(threads):
    sites = np.random.default_rng(0).zipf(1.3, 5000).astype(str)
    frame = pd.DataFrame({"site": sites, "label": np.arange(5000) % 2})
    counts = frame.site.value_counts()
    model = fit(frame, min_count=3, threads=threads)
    assert set(model.feature_names_) == {f"site={site}" for site in counts.index[counts >= 3]}
    later = fit(pd.DataFrame({"site": ["1", "new"], "label": [0, 1]}), init_model=model)
    assert set(later.feature_names_) == set(model.feature_names_)


def test_millions_of_distinct_strings():
    users = pa.array(np.arange(2_000_000) * 7919).cast(pa.string())
    table = pa.table({"user": users, "label": np.arange(2_000_000) % 2})
    model = fit(table, threads=2)
    assert model.data["features"] == 2_000_000
    assert model.evaluate(table.slice(1_234_567, 1000))["auc"] > 0.99
    assert all(
        int(name.removeprefix("user=")) % 7919 == 0
        for name in model.feature_names(model.feature_ids_[::50_000])
    )


def test_a_weight_column_is_sample_weight(tmp_path):
    frame, _ = visits(1000)
    weights = np.random.default_rng(0).integers(0, 5, 1000)
    frame.assign(w=weights).to_csv(tmp_path / "data", index=False)
    expected = fit(frame.drop(columns="label"), frame.label, sample_weight=weights)
    model = fit(tmp_path / "data", weight="w", valid=frame)
    assert model.predict_proba(frame) == pytest.approx(expected.predict_proba(frame), abs=1e-5)
    assert model.history_[-1]["valid_logloss"] == pytest.approx(
        expected.evaluate(frame)["logloss"], abs=1e-5
    )
    with pytest.raises(InputError, match=r"row 0 .* weight of at least 0 in 'w', found -1"):
        fit(frame.assign(w=-1), weight="w")


def test_labels_stay_the_users(tmp_path):
    for words in (["false", "true"], ["007", "008"], ["<=50K", ">50K"]):
        path = _write(tmp_path / "data", "x,label\n" + "1,{}\n2,{}\n".format(*words) * 5)
        model = fit(path)
        assert model.predict(path)[:2].tolist() == words and model.evaluate(path)["accuracy"] == 1
    truths = pd.DataFrame({"x": [1, 2] * 5, "label": [False, True] * 5})
    truths.to_csv(tmp_path / "data", index=False)
    for one, other in ((truths, tmp_path / "data"), (tmp_path / "data", truths)):
        model = fit(one, valid=other)
        assert model.evaluate(other)["accuracy"] == model.history_[-1]["valid_accuracy"] == 1
    assert fit(truths).classes_.tolist() == [False, True]
    gaps = _write(tmp_path / "data", "x,label\n1,a\n2,b\n3,\n")
    with pytest.raises(InputError, match="1 row has a missing"):
        fit(gaps)
    assert fit(gaps, drop_missing_labels=True).data["rows"] == 2
    with pytest.raises(InputError, match="line 2: expected a number in 'label', found \"a\""):
        fit(gaps, algorithm="linear")


def test_a_warm_start_keeps_columns_and_admits_new_ones():
    frame, _ = visits()
    first = fit(frame.assign(code="A", later=np.nan).drop(columns="price"), epochs=2)
    later = fit(frame.assign(code=7 + frame.member, later="x").iloc[:, ::-1], init_model=first)
    assert kinds(later) == kinds(first) | {"later": "category", "price": "number"}
    assert {*first.feature_names_, "code=7", "price"} <= set(later.feature_names_)
    assert (
        later.evaluate(frame.assign(code=7, later="x"))["logloss"]
        < first.evaluate(frame.assign(code="A"))["logloss"]
    )


def test_the_command_line_speaks_of_the_users_columns(folder):
    run = command("train", "logistic", "visits.csv", "--model", "m")
    assert run.status == 2 and "time, city, price, views, rating, member, bought" in run.err
    words = ("--label", "Bought", "--ignore", "price", "--categorical", "member", "--model", "m")
    run = command("train", "logistic", "visits.csv", *words)
    lines = [line.split(None, 1) for line in run.err.splitlines()[1:8]]
    assert {name: " ".join(rest.split()) for name, rest in lines} == {
        "time": "feature date",
        "city": "feature category",
        "price": "ignored",
        "views": "feature number, with its logarithm",
        "rating": "feature number, with a mark for gaps",
        "member": "feature category",
        "bought": "label category",
    }
    report = succeed("inspect", "m", "--top", 200)
    for name in (
        "city=Köln",
        "city=two\\nlines",
        "time.weekday=Sunday",
        "log(1 + views)",
        "rating is missing",
    ):
        assert f" {name}  " in report


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--label bougt", "no column 'bougt' for --label; did you mean bought?"),
        ("--label bought --id bought", "--id names 'bought', which is the label column"),
        ("--label bought --cross city", "--cross needs two columns"),
        ("--label bought --cross city:bought", "cannot use 'bought'"),
        ("--label bought --weight city", "expected a number in 'city'"),
        ("--label bought --memory-limit lots", "must be a size"),
    ],
)
def test_wrong_options(folder, words, message):
    run = command("train", "svm", "visits.csv", "--model", "m", *words.split())
    assert run.status == 2 and message in run.err


def test_ids_reach_the_predictions_as_text(folder):
    ids = ["007", "=cmd()", "a,b", "-5", "@x", "", "1.50"]
    frame = pd.DataFrame({"+key": ids, "x": range(7), "label": ["=a", "b"] * 3 + ["b"]})
    frame.to_csv("data.csv", index=False)
    succeed("train", "logistic", "data.csv", "--id", "+key", "--model", "m")
    assert aangel.load("m").feature_names_ == ["x"]
    header, *rows = csv.reader(io.StringIO(succeed("predict", "m", "data.csv")))
    assert header == ["'+key", "prediction", "probability_=a", "probability_b"]
    assert [row[0] for row in rows] == ["007", "'=cmd()", "a,b", "-5", "'@x", "", "1.50"]
    frame[["x"]].to_parquet("bare")
    assert succeed("predict", "m", "bare").startswith("prediction,")
    assert succeed("predict", "m", "bare", "--id", "x").splitlines()[2].startswith("1,")


@pytest.mark.parametrize("cell", ["NA", '"NA"', "NaN", "NULL"])
def test_a_word_for_a_missing_label(tmp_path, cell):
    path = _write(tmp_path / "data", f"x,label\n1,no\n2,yes\n3,{cell}\n")
    with pytest.raises(InputError, match=r"1 row has a missing.*--drop-missing-labels"):
        fit(path)
    model = fit(path, drop_missing_labels=True)
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.evaluate(path, drop_missing_labels=True)["accuracy"] == 1
    classes, model = [cell.strip('"'), "no", "yes"], fit(path, categorical="label", valid=path)
    assert model.classes_.tolist() == classes
    assert model.evaluate(path)["logloss"] == pytest.approx(
        model.history_[-1]["valid_logloss"], abs=1e-5
    )
    assert fit(pd.DataFrame({"x": [3, 1, 2], "label": classes})).classes_.tolist() == classes


@pytest.mark.parametrize("algorithm", ["logistic", "linear"])
def test_a_warm_start_without_the_weight_column_has_weights_of_one(algorithm):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=400), "k": random.integers(0, 9, 400)})
    frame["label"] = coin_flips(random, frame.x.to_numpy())
    first = fit(frame.assign(w=random.integers(1, 9, 400)), algorithm=algorithm, weight="w")
    bare, ones = (
        fit(data, algorithm=algorithm, init_model=first) for data in (frame, frame.assign(w=1))
    )
    assert bare.weights_ == pytest.approx(ones.weights_)


def test_a_block_of_zeros_alone():
    frame = pd.DataFrame({"x": [0, 1, 0, 1, 1], "k": [1, 1, 0, 0, 1], "label": [0, 1, 0, 1, 0]})
    one, two = (fit(frame, threads=threads) for threads in (1, 2))
    assert two.weights_ == pytest.approx(one.weights_, rel=0.1)
