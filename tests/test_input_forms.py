"""The same rows give the same model, however they are stored, packed or split."""

import bz2
import gzip
import io
import lzma
import subprocess
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import aangel
from aangel import InputError
from aangel.api import Training
from aangel.data import delimited
from aangel.data.options import DataOptions
from aangel.launch.cluster import EmbeddedCluster
from aangel.launch.intake import program_inputs
from tests.planted_table import visits
from tests.simulated_crashes import under_crashes
from tests.support import (
    AANGEL,
    coin_flips,
    libsvm_text,
    run_program,
    sparse_features,
    write_libsvm,
)

FRAME, _ = visits()


def fit(data, labels=None, threads=3, **options):
    return Training("logistic", data, labels, threads=threads, **options).wait()


def zipped(data, *others):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("folder/data", "__MACOSX/folder/._data", *others):
            archive.writestr(name, data)
    return file.getvalue()


def in_two(compress):
    return lambda data: compress(data[:1000]) + compress(data[1000:])


PACKERS = {
    "gzip": in_two(gzip.compress),
    "bzip2": in_two(bz2.compress),
    "xz": lzma.compress,
    "zstd": in_two(lambda data: pa.compress(data, "zstd", asbytes=True)),
    "zip": zipped,
}


@pytest.mark.parametrize("density", [0.1, 0.9])
@pytest.mark.parametrize("options", [{}, {"epochs": 2}])
def test_numbers_in_every_form(tmp_path, density, options):
    random = np.random.default_rng(0)
    x = sparse_features(random, 2000, 12, density).toarray()
    y = coin_flips(random, x @ random.normal(size=12))
    x[random.random(x.shape) < 0.01] = np.nan
    frame = pd.DataFrame(x.astype(float), columns=list("abcdefghijkl"))
    labelled = pd.concat([pd.Series(y, name="label"), frame], axis=1)
    labelled.to_csv(tmp_path / "csv", index=False)
    labelled.to_csv(tmp_path / "tsv", sep="\t", index=False, header=False)
    labelled.to_csv(tmp_path / "dense", sep=" ", index=False, header=False, na_rep="nan")
    labelled.to_parquet(tmp_path / "parquet", row_group_size=300)
    write_libsvm(tmp_path / "libsvm", x, y)
    forms = [(path, None) for path in tmp_path.iterdir()]
    forms += [(x, y), (sp.csr_matrix(x), y), (frame, y), (pl.from_pandas(labelled), None)]
    expected = fit(x, y, **options).predict_proba(sp.csr_matrix(x))
    for model in (fit(*form, **options) for form in forms):
        assert (model.predict_proba(sp.csr_matrix(x)) == expected).all()
        for data, _ in forms:
            np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-6)
    backwards = labelled[labelled.columns[::-1]]
    np.testing.assert_allclose(fit(backwards, **options).predict_proba(frame), expected, atol=1e-4)


@pytest.fixture(scope="module")
def expected():
    return fit(FRAME, epochs=2).predict_proba(FRAME)


def assert_usual(data, expected, **options):
    model = fit(data, epochs=2, **options)
    assert (model.predict_proba(FRAME) == expected).all()
    np.testing.assert_allclose(model.predict_proba(data), expected, atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Categorical}),
        lambda frame: pl.from_pandas(frame).cast({"city": pl.Enum([*{*frame.city.dropna()}])}),
        pa.Table.from_pandas,
        lambda frame: frame.to_dict("records"),
        lambda frame: frame.astype({"city": "category", "views": "Int64", "member": "boolean"}),
        lambda frame: frame.astype(object).set_index(frame.index[::-1]),
        lambda frame: frame.assign(time=frame.time.dt.tz_localize("Asia/Tokyo")),
        lambda frame: frame.assign(time=frame.time.dt.strftime("%Y-%m-%dT%H:%M:%S+01:00")),
    ],
)
def test_tables_in_memory(make, expected):
    assert_usual(make(FRAME), expected)


@pytest.mark.parametrize("packing", PACKERS)
def test_packed_files(tmp_path, packing, expected):
    (tmp_path / "table").write_bytes(packed := PACKERS[packing](FRAME.to_csv(index=False).encode()))
    assert_usual(tmp_path / "table", expected)
    (tmp_path / "table").write_bytes(packed[:-100])
    with pytest.raises(InputError, match=f"table: cannot unpack it as {packing}"):
        fit(tmp_path / "table")
    x = sparse_features(np.random.default_rng(0), 500)
    y = np.arange(500) % 2
    (tmp_path / "lines").write_bytes(PACKERS[packing](libsvm_text(x, y).encode()))
    assert (fit(tmp_path / "lines").weights_ == fit(x, y).weights_).all()


def test_uneven_files_in_several_dialects(tmp_path, expected):
    (tmp_path / "0").write_text("")
    FRAME[:1].to_csv(tmp_path / "1", index=False)
    FRAME[:0].to_csv(tmp_path / "2", index=False)
    FRAME[1:2000].iloc[:, ::-1].to_csv(tmp_path / "3", sep=";", decimal=",", index=False)
    FRAME[2000:2500].to_csv(tmp_path / "4.gz", index=False)
    FRAME[2500:].to_csv(tmp_path / "5", index=False, header=False)
    model = fit(tmp_path, epochs=2)
    assert (model.predict_proba(FRAME) == expected).all()
    np.testing.assert_allclose(
        model.predict_proba(tmp_path / "[0-4]*"), expected[:2500], atol=1e-12
    )


@pytest.mark.parametrize("lanes", [2, 7, 31])
def test_splits_that_fall_inside_quoted_lines(tmp_path, lanes, monkeypatch):
    monkeypatch.setattr(delimited.DelimitedFile.pieces, "__defaults__", (700,))
    random = np.random.default_rng(lanes)
    decoys = ["\n".join(["1,2,x"] * count) for count in (2, 30, 900)]
    notes = random.choice([*decoys, 'a "b"\n"c', "d"], 150)
    frame = pd.DataFrame({"label": np.arange(150) % 2, "x": random.random(150), "note": notes})
    frame.to_csv(tmp_path / "data", index=False)
    one, other = (fit(data, threads=lanes) for data in (frame, tmp_path / "data"))
    assert other.data["rows"] == 150 and (one.weights_ == other.weights_).all()


async def rows_read(worker, _):
    return (await worker.open())._staging.first_rows[-1]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_lanes_read_equal_shares_of_unequal_files(tmp_path, form):
    for name, part in enumerate([FRAME[:10], FRAME[10:]]):
        settings = {"row_group_size": 100} if form == "parquet" else {}
        getattr(part, f"to_{form}")(tmp_path / str(name), index=False, **settings)
    inputs = {"train": program_inputs({"train": tmp_path}, DataOptions())["train"].described}
    shares = run_program(EmbeddedCluster(), rows_read, None, 4, inputs)
    assert sum(shares) == 3000 and max(shares) <= 850


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_folder_as_spark_writes_it(tmp_path, form):
    frame = FRAME.assign(city=FRAME.city.str.replace("\n", "/")).sort_values(
        "member", kind="stable"
    )
    frame = frame.assign(member=frame.member.map({False: "a/b", True: None}))
    for name, part in zip(
        ["a%2Fb", "__HIVE_DEFAULT_PARTITION__"],
        [frame.member.notna(), frame.member.isna()],
        strict=True,
    ):
        (folder := tmp_path / "out" / f"member={name}").mkdir(parents=True)
        rows = frame[part].drop(columns="member")
        if form == "csv":
            rows.to_csv(
                folder / "part-1.csv", index=False, doublequote=False, escapechar="\\", quoting=2
            )
            (folder / "part-0.csv").write_text("")
        else:
            rows.to_parquet(folder / "part-1.snappy.parquet", index=False)
            rows[:0].to_parquet(folder / "part-0.snappy.parquet", index=False)
        (folder / ".part-1.crc").write_bytes(b"crc\0\0")
    (tmp_path / "out/_SUCCESS").touch()
    order = np.argsort(frame.member.notna().to_numpy(), kind="stable")  # "_" sorts before "a".
    expected = fit(frame.iloc[order]).predict_proba(frame)
    for pattern in ("out", "out/*/part-*"):
        model = fit(tmp_path / pattern)
        assert {"member=a/b", 'city=The "Big" Smoke'} <= set(model.feature_names_)
        np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-3)
    (tmp_path / "out/_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta table"):
        fit(tmp_path / "out")


def test_vector_columns(tmp_path):
    random = np.random.default_rng(0)
    x, y = sparse_features(random, 600, 20, 0.3), np.arange(600) % 2
    vectors = [
        {"type": 0, "size": 20, "indices": row.indices.tolist(), "values": row.data.tolist()}
        if number % 3
        else {"type": 1, "size": None, "indices": None, "values": row.toarray()[0].tolist()}
        for number, row in enumerate(x)
    ]
    table, expected = pa.table({"label": y, "features": vectors}), fit(x, y)
    pq.write_table(table, tmp_path / "data", row_group_size=100)
    for data in (tmp_path / "data", pa.table({"label": y, "features": x.toarray().tolist()})):
        assert (fit(data).predict_proba(x) == expected.predict_proba(x)).all()
        np.testing.assert_allclose(expected.predict_proba(data), expected.predict_proba(x))
    mixed = table.append_column("site", pa.array(np.where(y, "a", "b")))
    model = fit(mixed)
    assert {"features[19]", "site=a"} <= set(model.feature_names_)
    assert model.evaluate(mixed)["accuracy"] == 1


@pytest.mark.parametrize("algorithm", ["logistic", "gbdt"])
@pytest.mark.parametrize("beside", ["a category", "a vector", "a number"])
def test_a_vector_of_ones_beside_other_columns(algorithm, beside):
    random = np.random.default_rng(0)
    y, noise = random.integers(2, size=400), random.integers(2, size=400)
    other = {"a category": np.where(noise, "a", "b"), "a vector": [[each + 0.5] for each in noise]}
    ones = [{"type": 0, "size": 2, "indices": [each], "values": [1.0]} for each in y.tolist()]
    table = pa.table({"other": other.get(beside, noise), "one_hot": ones, "label": y})
    assert (Training(algorithm, table).wait().predict(table) == y).all()


@pytest.mark.parametrize("rows", [200, 3000], ids=["long dictionaries", "short ones"])
def test_chunks_whose_dictionaries_do_not_fit_in_one(rows):
    codes = (np.arange(rows) % 100).astype(np.int8)
    chunks = [
        pa.DictionaryArray.from_arrays(codes, [None, *(f"{part}{at}" for at in range(99))])
        for part in "abc"
    ]
    table = pa.table({"site": pa.chunked_array(chunks), "label": np.tile(codes % 2, 3)})
    plain = table.set_column(0, "site", table["site"].cast(pa.string()))
    model = fit(table, threads=2)
    assert (model.predict_proba(table) == fit(plain, threads=2).predict_proba(plain)).all()


def test_categories_in_a_file_from_polars(tmp_path, expected):
    pl.from_pandas(FRAME).cast({"city": pl.Categorical}).write_parquet(tmp_path / "data")
    assert_usual(tmp_path / "data", expected)


@pytest.mark.parametrize(
    "cells",
    [[1, 2, 3], [0.5, 1.5, 2.5], pd.date_range("2025-01-01", periods=3)],
    ids=["integers", "floats", "dates"],
)
def test_a_categorical_of_any_type_stays_one_in_parquet(tmp_path, cells):
    frame = pd.DataFrame({"c": pd.Categorical([*cells] * 100), "label": [0, 1, 0] * 100})
    frame.to_parquet(tmp_path / "data")
    model = fit(tmp_path / "data")
    assert (model.predict(frame) == frame.label).all()
    assert (model.predict_proba(frame) == fit(frame).predict_proba(frame)).all()


@pytest.mark.parametrize(
    "cells",
    [
        pd.cut([1, 5, 9, np.nan], [0, 3, 6, 10]),
        pd.cut([1, 5, 9, np.nan], [0, 3, 6, 10]).astype("interval"),
        pd.Categorical(pd.PeriodIndex(["2025-01", "2025-02", "2025-03", None], freq="M")),
    ],
    ids=["cut", "intervals", "periods"],
)
def test_pandas_spans_are_categories(cells):
    frame = pd.DataFrame({"c": cells.repeat(50), "label": np.repeat([0, 1, 0, 1], 50)})
    model = fit(frame)
    assert f"c={cells[0]}" in model.feature_names_
    for data in (frame, pa.table(frame), frame[:150], frame[:150].to_dict("records")):
        assert (model.predict(data) == frame.label[: len(data)]).all()


def test_a_type_that_arrow_lacks_is_refused():
    with pytest.raises(InputError, match="type that Arrow lacks"):
        fit(pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Int128), "label": [0, 1]}))


@pytest.mark.parametrize("algorithm", ["logistic", "gbdt"])
def test_null_vectors_are_zeros_even_where_no_other_shows_the_type(tmp_path, algorithm):
    x = np.random.default_rng(0).normal(size=(300, 2))
    frame = pd.DataFrame({"v": [*x], "site": ["a", "b"] * 150, "label": (x[:, 0] > 0) * 1})
    parts = [frame[:0], frame[:20].assign(v=None), frame, frame[:20].assign(v=np.nan)]
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    model = Training(algorithm, tmp_path).wait()
    assert (model.predict(frame) == frame.label).mean() > 0.9
    dense = {"type": 1, "size": None, "indices": None, "values": [0.0, 0.0]}
    found = [model.predict_proba([{"v": each, "site": "a"}]) for each in ([0.0, 0.0], None, dense)]
    assert (found == found[0]).all()


def test_fixed_size_lists_keep_their_size():
    x = np.random.default_rng(0).normal(size=(100, 2))
    model = fit(pl.DataFrame({"v": x, "label": x[:, 0] > 0}))
    with pytest.raises(InputError, match="size 2 in training; got 7"):
        model.predict(pl.DataFrame({"v": np.ones((2, 7))}))
    with pytest.raises(InputError, match="has 2 columns; got 7"):
        model.predict(np.ones((2, 7)))


def test_dummy_lines(tmp_path):
    x = (sparse_features(np.random.default_rng(0), 500) != 0).astype(np.float32)
    y = np.arange(500) % 2
    (tmp_path / "data").write_text(libsvm_text(x, y).replace(":1.0", ""))
    with pytest.raises(InputError, match="give --format dummy or --format dense"):
        fit(tmp_path / "data")
    model = fit(tmp_path / "data", format="dummy")
    assert (model.predict_proba(tmp_path / "data") == fit(x, y).predict_proba(x)).all()
    (tmp_path / "data").write_text("1 2 3\n0 4 5x\n")
    with pytest.raises(InputError, match='line 2: expected an index, found "5x"'):
        model.predict(tmp_path / "data", format="dummy")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped("a,label\n1,2\n", "other"), "holds 2 files"),
        (zipped("", "xl/workbook.xml"), "Excel workbook"),
        (b'{"a": 1}\n', "is JSON"),
        (b"PAR1\x15\x04 cut short", "cannot read it as Parquet"),
        (bytes(range(256)), "neither text nor Parquet"),
        (b"", "no rows found"),
    ],
    ids=range(6),
)
def test_other_files_are_named(tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "data")


def test_real_processes(tmp_path, processes):
    FRAME.to_csv(tmp_path / "data.gz", index=False)
    expected = fit(FRAME, threads=4, valid=FRAME[:99])
    for data in (FRAME, tmp_path / "data.gz"):
        model = fit(data, threads=None, cluster=processes, valid=FRAME[:99])
        assert (model.weights_ == expected.weights_).all() and model.history_ == expected.history_
        assert model.feature_names_ == expected.feature_names_


def test_crashes_change_nothing(tmp_path):
    FRAME[:600].to_csv(tmp_path / "data", index=False)

    def prepare(**options):
        options |= {"epochs": 1, "storage": "disk", "valid": tmp_path / "data"}
        cluster = EmbeddedCluster(3, threads=1)
        return Training("logistic", tmp_path / "data", cluster=cluster, **options).run

    unbroken, survivors, events = under_crashes(prepare, range(12))
    for model in survivors:
        assert (model.weights_ == unbroken.weights_).all()
        assert model.feature_names_ == unbroken.feature_names_
    assert any(event["kind"] == "restart" for event in events)


def test_an_estimator_takes_a_path_and_a_label(tmp_path):
    FRAME.rename(columns={"label": "bought"}).to_parquet(tmp_path / "data")
    model = aangel.LogisticRegression().fit(tmp_path / "data", label="bought")
    assert model.feature_names_in_.tolist() == list(FRAME.columns[:-1])
    assert model.coef_.shape == (1, len(model.feature_names_))
    assert model.score(FRAME, FRAME.label) == model.evaluate(tmp_path / "data")["accuracy"]
    assert (model.predict(FRAME.to_numpy()[:, :-1]) == model.predict(FRAME)).all()


TIMES = pd.Series(pd.to_datetime(["2025-01-02", "2025-02-03 03:00:00.25", None], format="ISO8601"))
TYPED = {
    "time": (TIMES.dt.time, "00:00:00", "03:00:00.25"),
    "day": (TIMES.dt.normalize(), "2025-01-02", "2025-02-03"),
    "moment": (TIMES, "2025-01-02", "2025-02-03 03:00:00.25"),
    "zone": (
        TIMES.dt.tz_localize("UTC"),
        "2025-01-02 00:00:00+00:00",
        "2025-02-03 03:00:00.25+00:00",
    ),
    "month": (TIMES.dt.to_period("M"), "2025-01", "2025-02"),
    "float32": (np.float32([0.1, 1e-7, np.nan]), "0.1", "0.0000001"),
    "widened": (np.float32([0.1, -2.7, np.nan]).astype(float), "0.1", "-2.7"),
    "float64": ([1000000.25, 0.1 + 0.2, None], "1000000.25", "0.30000000000000004"),
    "duration": (pd.to_timedelta([5, 1.5, None], unit="s"), "5", "1.5"),
}


@pytest.mark.parametrize("kind", TYPED)
def test_typed_categories_match_in_every_form(tmp_path, kind):
    values, *names = TYPED[kind]
    frame = pd.DataFrame({"a": values, "b": ["x", "yy", "x"], "label": ["p", "q", "r"]})
    frame.to_parquet(tmp_path / "parquet")
    forms = [frame, frame.to_dict("records"), pa.table(frame), tmp_path / "parquet"]
    if kind != "duration":
        frame.to_csv(tmp_path / "pandas", index=False)
        forms.append(tmp_path / "pandas")
    if kind not in ("duration", "month"):
        pl.from_pandas(frame).write_csv(tmp_path / "polars")
        forms += [pl.from_pandas(frame), tmp_path / "polars"]
    for model in (fit(data, threads=1, categorical="a", cross="a:b") for data in forms):
        assert {*(f"a={name}" for name in names), "b=yy"} <= set(model.feature_names_)
        for data in forms:
            assert model.predict_proba(data) == pytest.approx(model.predict_proba(frame))


@pytest.mark.parametrize("threads", [1, 4])
def test_a_column_of_later_files_alone_is_mentioned_once(tmp_path, threads):
    (tmp_path / "0").write_text("x,label\n" + "1,0\n2,1\n" * 20)
    (tmp_path / "1").write_text(",X,late,label\n" + "0,a,5,0\n1,b,6,1\n" * 20)
    (tmp_path / "2").write_text("x,late,later,label\n" + "a,5,7,0\n" * 20)
    events = []
    fit(tmp_path, threads=threads, valid=tmp_path / "2", on_event=events.append)
    (message,) = [event["message"] for event in events if event["kind"] == "warning"]
    assert f"left out: late, later (see {tmp_path / '1'})" in message


def test_periods_in_parquet_before_pandas_is_imported(tmp_path):
    frame = pd.DataFrame({"month": TIMES.dt.to_period("M"), "label": list("pqr")})
    frame.to_parquet(data := tmp_path / "data")
    subprocess.run([*AANGEL, "train", "logistic", data, "--model", tmp_path / "m"], check=True)
    assert {"month=2025-01", "month=2025-02"} <= set(aangel.load(tmp_path / "m").feature_names_)


def test_a_table_without_a_header_keeps_the_columns_whose_weights_are_zero(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    model = aangel.LinearRegression(l1=0.2).fit(write_libsvm(tmp_path / "a", x, x[:, :3].sum(1)))
    assert model.coef_.tolist()[3:] in ([], [0])
    np.savetxt(tmp_path / "b.csv", x, delimiter=",")
    assert model.predict(tmp_path / "b.csv") == pytest.approx(model.predict(x), abs=1e-5)
