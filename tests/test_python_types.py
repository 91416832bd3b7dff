"""The types that pandas, Polars, Arrow and numpy give users, against their plain equivalents."""

import datetime
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse as sp

import aangel
from aangel import InputError
from tests.support import succeed

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(2, size=200)
FRAME = pd.DataFrame({"a": RANDOM.normal(size=200) + 3 * Y, "b": RANDOM.normal(size=200)})
USERS, ITEMS = np.divmod(RANDOM.choice(400, 200, replace=False), 20)
RATINGS = pd.DataFrame({"user": USERS, "item": ITEMS, "rating": RANDOM.integers(1, 6, 200) * 1.0})
MATRIX = sp.csr_array((RATINGS.rating, (USERS, ITEMS)))


def chances(*data, **options):
    return aangel.LogisticRegression().fit(*data, **options).predict_proba(FRAME)


@pytest.mark.parametrize("form", [pd.Series, pl.Series, lambda y: [*y.to_pytimedelta()]])
def test_durations_as_labels_are_seconds(form):
    y = pd.to_timedelta((600 + 60 * FRAME.a.to_numpy()).round(), "s")
    model = aangel.LinearRegression().fit(FRAME, form(y))
    assert model.predict(FRAME) == pytest.approx(y.total_seconds(), abs=2)
    with pytest.raises(InputError, match="1 row has a missing"):
        model.fit(FRAME, form(y.insert(0, pd.NaT)[:-1]))


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pl.Series(Y), [0, 1]),
        ([Decimal(f"{each}.1") for each in Y], [0.1, 1.1]),
        (pd.cut(Y, [-1, 0, 1]), ["(-1, 0]", "(0, 1]"]),
    ],
)
def test_other_labels(y, classes):
    model = aangel.LogisticRegression().fit(FRAME, y)
    assert model.classes_.tolist() == classes
    assert (model.predict_proba(FRAME) == chances(FRAME, Y)).all()


def test_dates_are_no_labels():
    with pytest.raises(InputError, match="got dates"):
        aangel.LinearRegression().fit(FRAME, pd.date_range("2025", periods=200))


@pytest.mark.parametrize("estimator", [aangel.LogisticRegression, aangel.GBDTClassifier])
def test_masked_values_and_pandas_gaps_are_missing(estimator):
    gaps = FRAME.to_numpy() > 3.5
    plain = np.where(gaps, np.nan, FRAME)
    expected = estimator().fit(plain, Y).predict_proba(plain)
    masked = np.ma.array(np.where(gaps, -9999, FRAME), mask=gaps)
    for x in (masked, np.where(gaps, pd.NA, FRAME), plain.astype(np.longdouble)):
        model = estimator().fit(x, Y)
        assert (model.predict_proba(x) == expected).all()
        assert (model.model_.predict_proba(x) == expected).all()
    with pytest.raises(InputError, match="missing or NaN label"):
        estimator().fit(plain, np.ma.array(Y, mask=gaps[:, 0]))


@pytest.mark.parametrize("names", [[5, 3], pd.MultiIndex.from_tuples([("a", "min"), ("a", "max")])])
def test_columns_whose_names_are_not_text_match_by_name(names):
    frame = FRAME.set_axis(names, axis=1)
    model = aangel.LogisticRegression().fit(frame, Y)
    assert (model.predict_proba(frame.iloc[:, ::-1]) == chances(FRAME, Y)).all()


def test_a_named_index_is_no_feature_in_any_form(tmp_path):
    frame = FRAME.assign(label=Y, row=Y * 1000 + np.arange(200)).set_index("row")
    frame.to_parquet(tmp_path / "data")
    for data in (tmp_path / "data", pa.table(frame)):
        assert (chances(data) == chances(frame)).all()


def test_each_object_keeps_its_own_hour():
    tokyo, lima = (ZoneInfo(each) for each in ("Asia/Tokyo", "America/Lima"))
    times = [
        datetime.datetime(2025, 1, 2, hour, tzinfo=zone) for hour, zone in ((3, tokyo), (9, lima))
    ]
    for cells in (times, [datetime.date(2025, 1, 2), times[1].replace(tzinfo=None)]):
        frame = pd.DataFrame({"time": pd.Series([cells[each] for each in Y], dtype=object)})
        assert "time.hour=9" in aangel.LogisticRegression().fit(frame, Y).feature_names_


def test_run_end_encoding():
    table = pa.table({"a": pc.run_end_encode(pa.array(FRAME.a)), "b": FRAME.b})
    assert (chances(table, Y) == chances(FRAME, Y)).all()


def test_uuids_are_carried_as_text(tmp_path):
    ids = [uuid.UUID(int=each) for each in range(200)]
    data, model = tmp_path / "data", tmp_path / "model"
    FRAME.assign(label=Y, id=ids).to_parquet(data)
    succeed("train", "logistic", data, "--id", "id", "--model", model)
    assert succeed("predict", model, data).splitlines()[8].startswith(f"{ids[7]},")


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (pl.from_pandas(FRAME).lazy(), "collect it"),
        (pd.DataFrame({"a": pd.Series(["a\udc80"] * 200, dtype=object)}), "not valid text"),
    ],
)
def test_tables_that_cannot_be_read(x, message):
    with pytest.raises(InputError, match=message):
        aangel.LogisticRegression().fit(x, Y)


@pytest.fixture(scope="module")
def rated():
    return aangel.ALS().fit(RATINGS)


@pytest.mark.parametrize("index", ["user", ["user", "item"]])
def test_ratings_may_have_their_ids_in_the_index(rated, index, tmp_path):
    frame = RATINGS.assign(week=1).set_index(index)
    frame.to_parquet(tmp_path / "data")
    for data in (frame, frame[frame.columns[0]] if len(index) == 2 else frame, tmp_path / "data"):
        model = aangel.ALS().fit(data)
        assert (model.predict(frame) == rated.predict(RATINGS)).all()


@pytest.mark.parametrize(
    "data",
    [
        RATINGS.rename_axis("id"),
        RATINGS.pivot(index="user", columns="item", values="rating").fillna(0).add_prefix("film"),
        pd.DataFrame.sparse.from_spmatrix(MATRIX),
        pa.table({f"film{each}": [1.0] for each in range(20_000)}),
    ],
    ids=["an index of rows", "a pivot", "a sparse frame", "a whole catalogue"],
)
def test_doubtful_tables_of_ratings_need_names(data):
    with pytest.raises(InputError, match="Give --user and --item"):
        aangel.ALS().fit(data)


@pytest.mark.parametrize(
    "ids",
    [
        pd.Series([f"x{each}".encode() for each in USERS]),
        pd.Series(np.float32(USERS) / 10),
        pd.Series(pd.to_datetime(USERS * 12, unit="h").as_unit("ns")),
        pd.Series([uuid.UUID(int=int(each)) for each in USERS]),
        pd.Series([Decimal(int(each)).quantize(Decimal("1e-10")) for each in USERS]),
        pd.Series(np.where(USERS[0] == USERS, "TRUE", USERS.astype(str))),
    ],
    ids=["bytes", "float32", "times", "UUIDs", "decimals", "true"],
)
def test_ids_from_training_are_known(ids):
    model = aangel.ALS().fit(frame := RATINGS.assign(user=ids))
    assert (model.predict([*zip(ids, ITEMS, strict=True)]) == model.predict(frame)).all()
    items, scores = model.recommend(ids, 1, exclude_seen=False)
    best = model.predict(frame.assign(item=items[:, 0]))
    assert scores[:, 0].clip(1, 5) == pytest.approx(best, abs=1e-4)
    assert model.recommend(ids[0], 1, exclude_seen=False)[1].tolist() == [
        pytest.approx(scores[0, 0])
    ]


@pytest.mark.parametrize("form", [lambda ids: pd.Series(ids, dtype="Int64"), pl.Series, pa.array])
def test_large_ids_beside_a_null_keep_their_digits(form):
    model, ids = aangel.ALS().fit(RATINGS.assign(user=USERS + 2**60)), [2**60 + 1, 2**60 + 2, None]
    assert (model.recommend(form(ids))[1] == model.recommend(ids)[1]).all()
    assert (model.recommend(ids)[1][:2] == model.recommend(np.array(ids[:2]))[1]).all()


def test_a_new_user_may_be_a_mapping_or_a_sparse_row(rated):
    row = MATRIX[[3]]
    for items in (row, MATRIX[3], dict(zip(row.indices, row.data, strict=True))):
        assert (rated.fold_in(items) == rated.fold_in(row.indices, row.data)).all()
    for call, data in ((rated.fold_in, MATRIX), (rated.predict, MATRIX[3])):
        with pytest.raises(InputError, match=r"list of ids|row for each user"):
            call(data)


@pytest.mark.parametrize("y", [RATINGS.rating, RATINGS.rating.to_numpy()])
def test_values_that_came_apart_are_found_in_a_table(rated, y):
    model = aangel.ALS().fit(RATINGS[["user", "item"]], y)
    assert model.evaluate(RATINGS) == rated.evaluate(RATINGS)


def test_evaluation_adds_up_a_matrixs_repeats(rated):
    halves = sp.coo_array((np.tile(RATINGS.rating / 2, 2), (np.tile(USERS, 2), np.tile(ITEMS, 2))))
    assert rated.evaluate(halves) == pytest.approx(rated.evaluate(MATRIX))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
def test_a_column_of_lists_of_words(form):
    documents = [["tea", "coffee"], ["rail", "train", "rail"], None]
    model = aangel.LDA(n_topics=2, min_df=1).fit(form({"text": documents}))
    assert set(model.vocabulary_) == {"tea", "coffee", "rail", "train"}


@pytest.mark.parametrize(
    ("data", "message"),
    [({"text": ["tea coffee"]}, "got a dict"), (None, "NoneType"), ([[7, 7], [9]], "equally long")],
)
def test_what_is_not_documents(data, message):
    with pytest.raises(InputError, match=message):
        aangel.LDA(n_topics=2).fit(data)
