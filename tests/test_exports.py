"""Exported models, in onnxruntime and in XGBoost itself."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import xgboost

import aangel
from aangel import InputError
from aangel.api import Training
from tests.support import command, succeed, write_libsvm

TREES = {"n_estimators": 8, "max_depth": 4}
CASES = {
    "logistic": ("logistic", "two", {}),
    "softmax": ("logistic", "three", {}),
    "svm": ("svm", "two", {}),
    "svm of three": ("svm", "three", {}),
    "linear": ("linear", "number", {}),
    "gbdt": ("gbdt", "two", TREES),
    "gbdt of three": ("gbdt", "three", TREES),
    "gbdt of numbers": ("gbdt", "number", TREES),
    "poisson": ("gbdt", "number", TREES | {"loss": "poisson"}),
    "quantile": ("gbdt", "number", TREES | {"loss": "quantile"}),
    "forest": ("forest", "two", TREES),
    "forest of three": ("forest", "three", TREES),
    "forest of numbers": ("forest", "number", TREES),
    "tree": ("tree", "three", {}),
    "kmeans": ("kmeans", None, {"n_clusters": 5}),
}
BOOSTED = [name for name, case in CASES.items() if case[0] == "gbdt"]


def visits(seed, rows=3000, sites=("", "a", "b,c", "=d", "007", *"01234567")):
    random = np.random.default_rng(seed)

    def gappy(values):
        return pd.Series(values).mask(random.random(rows) < 0.1)

    site = random.integers(len(sites), size=rows)
    frame = pd.DataFrame(
        {
            "age": gappy(random.integers(-4, 9, rows) / 2),
            "site": np.array(sites)[site],
            "views": gappy((1 / random.random(rows) ** 0.7).round()),
            "new": random.random(rows) < 0.3,
            "device": random.choice(["phone", "desk"], rows),
            "time": gappy(random.integers(-3e9, 3e9, rows).astype("datetime64[s]")),
        }
    )
    parts = frame.time.dt
    score = (
        frame.age.fillna(9) / 3
        + np.sin(site)
        + frame.new
        + frame.views.isna()
        + random.normal(0, 0.3, rows)
    )
    score += (
        1.0 * (parts.hour > 11) + (parts.day_of_week > 4) + (parts.day > 20) - (parts.month > 6)
    )
    labels = {"two": np.where(score > 2, "yes", "no"), "three": np.digitize(score, [1, 3]) * 5}
    return frame, labels | {"number": np.exp(score / 3).to_numpy(), None: None}


def trained(case, x, labels, **more):
    algorithm, kind, options = CASES[case]
    return Training(algorithm, x, labels[kind], **options, **more).wait()


def on_thresholds(model, x):
    """With some cells on the thresholds of their columns, and some on the floats beside them."""
    x, random = x.astype(np.float32), np.random.default_rng(0)
    if trees := getattr(model, "trees_", None):
        for node in np.flatnonzero((trees.lefts > 0) & np.isfinite(trees.thresholds))[:300]:
            at = trees.thresholds[node]
            around = np.nextafter(at, np.float32([-np.inf, at, np.inf])).repeat(20)
            x[random.choice(len(x), 60, replace=False), trees.ids[trees.features[node]]] = around
    return x


def assert_onnx_agrees(model, data, feed, path):
    aangel.export(model, "onnx", path)
    onnx.checker.check_model(path, full_check=True)
    first, *others = onnxruntime.InferenceSession(path).run(None, feed)
    if model.algorithm == "kmeans":
        assert np.allclose(others[0], model.transform(data).min(axis=1), rtol=1e-4, atol=1e-3)
        assert (first == model.predict(data)).all()
    elif others:
        details = model.decision_function if model.algorithm == "svm" else model.predict_proba
        assert np.allclose(others[0].squeeze(), details(data), atol=1e-5)
        assert (first == model.predict(data)).all()
    else:
        assert np.allclose(first, model.predict(data), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_onnx_on_a_table(case, tmp_path):
    model = trained(case, *visits(0), cross=["site:device", "device:time.weekday"])
    frame = visits(1, sites=("", "a", "b,c", "007", "3", "unseen"))[0]
    feed = {name: frame[name].to_numpy(np.float32) for name in ("age", "views", "new")}
    feed |= {name: frame[name].to_numpy(object) for name in ("site", "device")}
    feed["time"] = frame.time.to_numpy("datetime64[s]").view(np.int64)
    assert_onnx_agrees(model, frame, feed, tmp_path / "model.onnx")


@pytest.mark.parametrize("case", CASES)
def test_onnx_on_a_matrix(case, tmp_path):
    frame, labels = visits(0)
    model = trained(case, x := frame[["age", "views", "new"]].to_numpy(float), labels)
    x = on_thresholds(model, x)
    assert_onnx_agrees(model, x, {"features": x}, tmp_path / "model.onnx")


@pytest.mark.parametrize("others", [{}, {"site": ["a", "b"] * 100}])
def test_onnx_leaves_out_a_column_that_was_empty(others, tmp_path):
    frame = pd.DataFrame({"age": np.arange(200, dtype=np.float32), "new": np.nan, **others})
    model = trained("kmeans", frame, {None: None})
    frame["new"] = np.float32(30)
    feed = {name: frame[name].to_numpy() for name in frame}
    feed = feed if others else {"features": frame.to_numpy()}
    assert_onnx_agrees(model, frame, feed, tmp_path / "model.onnx")


@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("case", ["linear", "gbdt of numbers", "kmeans"])
def test_onnx_takes_lists_of_any_length(case, alone, tmp_path):
    rows = np.random.default_rng(0).random((200, 5), np.float32)
    others = {} if alone else {"aangel/0": rows[:, 4].copy()}  # Named like a value of the graph.
    frame = pd.DataFrame({"list": list(rows[:, :4] * [1, 1, 0, 0]), **others})
    model = trained(case, frame, {"number": rows[:, 0], None: None})
    for length in (1, 4, 5):
        frame["list"] = list(lists := rows[:, :length])
        assert_onnx_agrees(model, frame, {"list": lists, **others}, tmp_path / "model.onnx")


def test_onnx_refuses_a_cross_with_a_whole_date(tmp_path):
    model = trained("gbdt", *visits(0, 300), cross=["site:time"])
    with pytest.raises(InputError, match="cross with the date column 'time'"):
        aangel.export(model, "onnx", tmp_path / "model.onnx")


def assert_xgboost_agrees(model, data, converted, path, **options):
    aangel.export(model, "xgboost", path, **options)
    booster = xgboost.Booster(model_file=path)
    found = booster.predict(xgboost.DMatrix(converted(booster), enable_categorical=True))
    expected = model.predict_proba(data) if hasattr(model, "classes_") else model.predict(data)
    assert np.allclose(found, expected[:, 1] if expected.ndim > found.ndim else expected, atol=1e-5)


@pytest.mark.parametrize("first_site", ["a", "é"])
@pytest.mark.parametrize("case", BOOSTED)
def test_xgboost_on_a_table(case, first_site, tmp_path):
    frame, labels = visits(0, sites=("", first_site, *"01234567"))
    model = trained(case, frame.drop(columns="time"), labels)
    frame = visits(1, sites=("", first_site, "3", "4", "unseen"))[0].drop(columns="time")

    def converted(booster):
        lists = json.loads(booster.attr("aangel_categories"))
        codes = {name: pd.Index(own).get_indexer(frame[name]) for name, own in lists.items()}
        return frame.assign(
            **{name: pd.Categorical.from_codes(codes[name], lists[name]) for name in lists}
        )

    assert_xgboost_agrees(model, frame, converted, tmp_path / "model.json")

    def in_another_order(booster):
        own = converted(booster)
        return own.assign(site=own.site.cat.reorder_categories(own.site.cat.categories[::-1]))

    assert_xgboost_agrees(model, frame, in_another_order, tmp_path / "model.json")


@pytest.mark.parametrize("case", BOOSTED)
def test_xgboost_on_dense_and_sparse_rows(case, tmp_path):
    (frame, labels), path = visits(0), tmp_path / "model.json"
    model = trained(case, x := frame[["age", "views", "new"]].to_numpy(float), labels)
    with pytest.raises(InputError, match="--absent zero"):
        aangel.export(model, "xgboost", path)
    x = on_thresholds(model, x)
    assert_xgboost_agrees(model, x, lambda _: x, path, absent="missing")
    x = sp.csr_matrix(np.nan_to_num(x))
    assert_xgboost_agrees(model, x, lambda _: x, path, absent="zero")


def test_a_model_of_libsvm_takes_sparse_rows(tmp_path):
    frame, labels = visits(0)
    x = sp.csr_matrix(frame[["age", "views", "new"]].fillna(0).to_numpy(float))
    model = Training("gbdt", write_libsvm(tmp_path / "data", x, labels["number"]), **TREES).wait()
    assert_xgboost_agrees(model, x, lambda _: x, tmp_path / "model.json")
    assert_onnx_agrees(model, x, {"features": x.toarray().astype(np.float32)}, tmp_path / "m.onnx")


def test_spark_vectors_keep_their_size(tmp_path):
    x = np.random.default_rng(0).random((200, 4), np.float32) * np.float32([1, 1, 0, 0])
    vectors = [{"type": 0, "size": 4, "indices": [0, 1], "values": row[:2].tolist()} for row in x]
    table = pa.table({"vector": vectors})
    model = Training("gbdt", table, x[:, 0], **TREES).wait()
    assert_xgboost_agrees(model, table, lambda _: x, tmp_path / "model.json", absent="missing")
    assert_onnx_agrees(model, table, {"vector": x}, tmp_path / "model.onnx")


def test_trees_without_a_split(tmp_path):
    x = np.ones((9, 2), np.float32)
    with pytest.warns(RuntimeWarning, match="no tree found a split"):
        model = Training("gbdt", x, np.arange(9.0), n_estimators=2).wait()
    assert_xgboost_agrees(model, x, lambda _: x, tmp_path / "model.json")
    assert_onnx_agrees(model, x, {"features": x}, tmp_path / "model.onnx")


@pytest.fixture(params=["csv", "parquet"])
def exported(request, tmp_path):
    def read(model):
        model.save(tmp_path / "model")
        succeed("export", tmp_path / "model", "--to", request.param, "--output", tmp_path / "table")
        return getattr(pd, f"read_{request.param}")(tmp_path / "table")

    return read


def test_weights_give_the_scores(exported):
    frame, labels = visits(0)
    frame = frame[["age", "device"]].rename(columns={"device": "=device"})
    model = trained("linear", frame, labels)
    table = exported(model)
    table = table.set_index(table.feature.str.removeprefix("'"))
    age = frame.age.fillna(table.if_missing["age"]) * table.weight["age"]
    gaps = frame.age.isna() * table.weight["age is missing"]
    devices = table.weight["=device=" + frame["=device"]].to_numpy()
    assert np.allclose(table.weight["(intercept)"] + age + gaps + devices, model.predict(frame))


def test_factors_give_the_ratings(exported):
    random = np.random.default_rng(0)
    pairs = random.integers(20, size=(300, 2))
    model = aangel.ALS(factors=3, regularization=1).fit(pairs, random.random(300) + pairs[:, 0] % 3)
    table = exported(model).astype({"id": int}).set_index(["side", "id"])
    users = table.loc["user"].loc[pairs[:, 0]].values
    items = table.loc["item"].loc[pairs[:, 1]].values
    found = users[:, 0] + items[:, 0] + (users * items)[:, 1:].sum(axis=1)
    assert (
        np.allclose(found, model.predict(pairs), atol=0.1)
        and np.median(abs(found - model.predict(pairs))) < 1e-5
    )


def test_centres_and_topics(exported):
    centres = aangel.KMeans(n_clusters=2).fit(pd.DataFrame({"a": [1, 1, 5, 5], "b": [0, 0, 2, 2]}))
    assert sorted(exported(centres)[["feature", "value"]].values.tolist()) == [
        ["a", 1],
        ["a", 5],
        ["b", 2],
    ]
    topics = exported(aangel.LDA(n_topics=1).fit(["cup tea", "tea"]))
    assert topics.values.tolist() == [[0, "tea", 2], [0, "cup", 1]]


def test_a_table_without_rows_keeps_its_types(tmp_path):
    aangel.export(aangel.KMeans(n_clusters=1).fit(np.zeros((5, 2))), "parquet", tmp_path / "table")
    assert pq.read_schema(tmp_path / "table").types == [pa.int32(), pa.string(), pa.float32()]


@pytest.mark.parametrize(
    ("case", "to", "message"),
    [
        ("gbdt", "xgboost", "no dates"),
        ("forest", "xgboost", "for gbdt models"),
        ("tree", "csv", "export it to onnx"),
        ("logistic", "onnx", "cross with the number column 'age'"),
    ],
)
def test_what_a_format_cannot_express_is_refused(case, to, message, tmp_path):
    trained(case, *visits(0, 300), cross=["age:site"]).save(model := tmp_path / "model")
    run = command("export", model, "--to", to, "--output", tmp_path / "out")
    assert run.status == 2 and message in run.err and list(tmp_path.iterdir()) == [model]
    assert "is a model" in command("export", model, "--to", to, "--output", model).err


def test_huge_ids_are_refused(tmp_path):
    (tmp_path / "data").write_text(f"1 {2**40}:1\n0 1:1\n" * 50)
    model = Training("gbdt", tmp_path / "data", **TREES).wait()
    for to in ("onnx", "xgboost"):
        with pytest.raises(InputError, match="1,099,511,627,77"):
            aangel.export(model, to, tmp_path / "out")


@pytest.mark.parametrize("to", ["onnx", "xgboost", "parquet", "csv"])
def test_an_export_replaces_only_an_export(to, tmp_path):
    table, path = pd.DataFrame({"y": range(50), "x": range(50)}), tmp_path / "file"
    kind = aangel.GBDTRegressor if to == "xgboost" else aangel.LinearRegression
    model = kind().fit(table, label="y")
    for _ in range(2):
        aangel.export(model, to, path)
    for write in (table.to_csv, table.to_parquet):
        write(path)
        before = path.read_bytes()
        with pytest.raises(aangel.InputError, match="not an earlier export"):
            aangel.export(model, to, path)
        assert path.read_bytes() == before
