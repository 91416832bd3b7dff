import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import aangel
from aangel import InputError
from aangel.api import Training
from aangel.launch.cluster import EmbeddedCluster
from tests.behaviour import Behaviour, Planted
from tests.support import command, sparse_features, succeed


def blobs(random, rows=4000, count=20):
    """With dense and sparse features."""
    centres = np.hstack([random.normal(0, 3, (count, 5)), 6 * np.eye(count)])
    y = random.integers(count, size=rows)
    x = (centres[y] + random.normal(size=(rows, 5 + count)) * (centres[y] != 0)).astype(np.float32)
    return x, y, centres


class TestLloyd(Behaviour):
    algorithm, estimator, options = "kmeans", aangel.KMeans, (("n_clusters", 20),)

    def plant(self, random):
        x, y, centres = blobs(random)
        best = cdist(x[3000:], centres, "sqeuclidean").min(axis=1).sum()
        return Planted(sp.csr_matrix(x[:3000]), y[:3000], sp.csr_matrix(x[3000:]), y[3000:], best)

    def cost(self, model, data):
        return model.evaluate(data.test_x)["inertia"]

    def outputs(self, model, x):
        return model.transform(x)

    def printed_predictions(self, rows):
        return [int(row["cluster"]) for row in rows]

    def test_more_workers_than_rows(self, data, processes):
        model = aangel.KMeans(n_clusters=3, cluster=processes).fit(data.x[:3])
        assert sorted(model.labels_) == [0, 1, 2]
        assert model.inertia_ == pytest.approx(0, abs=1e-3)


class TestMiniBatchesOnDisk(TestLloyd):
    options = (("n_clusters", 20), ("batch_size", 1000), ("max_iter", 4), ("storage", "disk"))


@parametrize_with_checks(
    [aangel.KMeans(n_clusters=2)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "Seeding draws each row by itself."
        for form in ("dense", "sparse")
    },
)
@pytest.mark.filterwarnings("default")
def test_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["dense", "sparse", "in several panels"])
def test_lloyd_agrees_with_sklearn_from_the_same_start(form, threads, monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 7)).astype(np.float32)
    if form != "dense":
        x = sp.hstack([sp.csr_matrix(x[:, :2]), sparse_features(random, 3000, 200)], "csr")
    if form == "in several panels":
        monkeypatch.setattr("aangel.algos.kmeans.panels._BUDGET_BYTES", 1)
        monkeypatch.setattr("aangel.algos.kmeans.model._KEPT_PANEL_BYTES", 1)
    whole, weights = sp.csr_matrix(x).toarray().astype(float), random.random(3000) + 0.5
    options = {"n_clusters": 40, "init": whole[:40] / 2, "max_iter": 12, "tol": 0}
    ours = aangel.KMeans(**options, threads=threads).fit(x, sample_weight=weights)
    theirs = cluster.KMeans(**options).fit(whole, sample_weight=weights)
    assert (ours.labels_ == theirs.labels_).all()
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_, abs=1e-5)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-5)
    assert ours.transform(x[:50]) == pytest.approx(theirs.transform(whole[:50]), abs=2e-3)
    assert (ours.predict(x) == ours.labels_).all()


def with_a_rare_feature(x):
    """Some blocks and centres have it, and others do not."""
    return np.column_stack([x, np.eye(len(x), 40, dtype=np.float32)])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        lambda x: x * 1e-16,
        lambda x: x * 1e15,
        lambda x: x * np.geomspace(1e-3, 1e4, 37),
        lambda x: x * np.geomspace(1e-6, 1e6, 3000)[:, None],
        lambda x: x + 1000 * (np.arange(3000) % 2)[:, None],
        lambda x: np.sign(x),
        with_a_rare_feature,
    ],
    ids=["plain", "tiny", "huge", "by column", "by row", "far apart", "ties", "sparse"],
)
@pytest.mark.parametrize("options", [{}, {"batch_size": 1500}], ids=["Lloyd", "mini-batches"])
def test_sketches_change_no_result(change, options, monkeypatch):
    x = change(np.random.default_rng(5).normal(size=(3000, 37))).astype(np.float32)
    monkeypatch.setattr("aangel.algos.kmeans.panels._BUDGET_BYTES", 10 * 64 * x.shape[1])
    settings = {"n_clusters": 300, "max_iter": 6, "tol": 0, "threads": 2, **options}
    sketched = aangel.KMeans(**settings).fit(x)
    assert sketched.model_._prepared.whole._sketches is None
    found, distances = sketched.predict(x[100:]), sketched.transform(x[100:])
    assert sketched.model_._prepared.whole._sketches is not None
    assert (distances[np.arange(2900), found] == distances.min(axis=1)).all()
    monkeypatch.setattr("aangel.algos.kmeans.sketches._LEAST_ROWS", np.inf)
    measured = aangel.KMeans(**settings).fit(x)
    assert (sketched.cluster_centers_ == measured.cluster_centers_).all()
    assert (sketched.labels_ == measured.labels_).all()
    assert (found == measured.predict(x[100:])).all()


def test_seeding_is_as_good_as_sklearns_and_finds_tiny_far_clusters():
    random = np.random.default_rng(1)
    x = np.vstack([random.normal(size=(5000, 8)), 500 * np.eye(8)]).astype(np.float32)
    ours, theirs = (
        np.mean([kind(n_clusters=30, random_state=seed).fit(x).inertia_ for seed in range(3)])
        for kind in (aangel.KMeans, cluster.KMeans)
    )
    assert ours < 1.01 * theirs


def test_close_clusters_far_from_the_origin_and_from_others_stay_apart():
    random = np.random.default_rng(2)
    centres = np.array([[40.70, -74], [40.71, -74], [-33.9, 151], [-33.9, 151.01]])
    y = np.arange(2000) % 4
    x = np.column_stack([centres[y] + random.normal(0, 0.001, (2000, 2)), np.full(2000, 1.7e9)])
    assert adjusted_rand_score(aangel.KMeans(n_clusters=4, threads=3).fit_predict(x), y) == 1


def test_an_empty_cluster_takes_the_farthest_row():
    x = np.array([[0.0], [1], [2], [10], [11], [30]])
    model = aangel.KMeans(n_clusters=3, init=[[1], [10], [-500]], threads=2).fit(x)
    assert model.cluster_centers_.ravel().tolist() == [1, 10.5, 30]


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_fewer_distinct_rows_than_clusters(init):
    with pytest.warns(RuntimeWarning, match="only 2 of the 5 clusters"):
        model = aangel.KMeans(n_clusters=5, init=init).fit([[1.0, 2], [3, 4]] * 20)
    assert model.inertia_ == 0


def test_a_missing_value_is_its_columns_mean_and_weight_zero_is_absent():
    x = np.array([[0, 1], [0, 3], [0, np.nan], [10, 2], [1000, 1000]])
    model = aangel.KMeans(n_clusters=2).fit(x, sample_weight=[1, 1, 1, 1, 0])
    assert sorted(model.cluster_centers_.tolist()) == [[0, 2], [10, 2]]
    assert len(model.labels_) == 5


def test_huge_ids_and_a_warm_start():
    x, y, _ = blobs(np.random.default_rng(3))
    rows = sp.csr_matrix(x)
    rows = sp.csr_matrix((rows.data, rows.indices.astype(np.int64) << 40, rows.indptr))
    first = aangel.KMeans(n_clusters=20).fit(rows)
    assert adjusted_rand_score(first.labels_, y) > 0.98
    again = aangel.KMeans(cluster=EmbeddedCluster(2, 2)).fit(rows, init_model=first)
    assert again.n_iter_ == 1
    assert (again.labels_ == first.labels_).all()


@pytest.mark.parametrize("header", [True, False])
def test_every_column_of_a_csv_is_a_feature(tmp_path, header):
    x = blobs(np.random.default_rng(4))[0][:, :5].round(2)
    for name, rows in (("data.csv", x), ("init.csv", x[:3])):
        pd.DataFrame(rows, columns=list("abcde")).to_csv(
            tmp_path / name, index=False, header=header
        )
    flags = ("--model", tmp_path / "m", "--n-clusters", 3, "--init", tmp_path / "init.csv")
    succeed("train", "kmeans", tmp_path / "data.csv", *flags)
    found = pd.read_csv(io.StringIO(succeed("predict", tmp_path / "m", tmp_path / "data.csv")))
    expected = aangel.KMeans(n_clusters=3, init=x[:3]).fit(x)
    assert found.cluster.tolist() == expected.labels_.tolist()
    assert found.distance.to_numpy() == pytest.approx(expected.transform(x).min(axis=1), abs=1e-5)


def test_categories_are_one_hot_and_named(tmp_path):
    frame = pd.DataFrame({"who": range(40), "city": ["Lima", "Oslo"] * 20, "size": 0.5})
    frame.to_csv(tmp_path / "data.csv", index=False)
    words = ("train", "kmeans", tmp_path / "data.csv", "--model", tmp_path / "m", "--id", "who")
    assert "valid_inertia 0" in command(*words, "--n-clusters", 2, "--valid", words[2]).out
    assert "1  city=Oslo" in succeed("inspect", tmp_path / "m")
    assert succeed("predict", tmp_path / "m", words[2]).startswith("who,cluster,distance\n0,")


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1.0], [2]], {"n_clusters": 3}, "3 clusters need as many rows"),
        ([[1e30], [-1e30]], {"n_clusters": 2}, "too large"),
        ([[1.0], [np.inf]], {"n_clusters": 2}, "found inf"),
        ([[1.0], [2]], {"n_clusters": 2, "init": [[1]]}, r"n_clusters \(2\) rows"),
        ([[1.0], [2]], {"n_clusters": 1, "init": [[1, 2]]}, "1 columns; got 2"),
        ([[1.0], [2]], {"init": "best"}, "init must be k-means"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(InputError, match=message):
        Training("kmeans", x, **options).wait()


@pytest.mark.parametrize("others", [0, 100])
def test_a_rare_feature_with_large_values_keeps_its_small_differences(others):
    noise = sp.random(1000, others, 0.02, rng=0).toarray() / 100
    x = np.column_stack([np.repeat([0, 1e5, 1e5 + 10], [800, 100, 100]), noise])
    model = aangel.KMeans(n_clusters=3).fit(x)
    assert sorted(model.model_.sizes_) == [100, 100, 800] and model.inertia_ < 1


def test_empty_clusters_take_different_rows():
    x = np.random.default_rng(0).normal(size=(60, 3)).repeat(100, axis=0)
    model = aangel.KMeans(n_clusters=50, init=np.full((50, 3), 9.0), max_iter=10).fit(x)
    assert model.model_.sizes_.all()


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, ["b", "a"]])
def test_a_file_as_pandas_saves_it(tmp_path, names, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=names)
    frame.to_csv(tmp_path / "points.csv", index=index)
    saved, direct = (aangel.KMeans(n_clusters=3).fit(x) for x in (tmp_path / "points.csv", frame))
    assert np.allclose(saved.cluster_centers_, direct.cluster_centers_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_at_a_time_gives_the_batchs_clusters(dtype):
    x = np.random.default_rng(0).normal(3, 1, (300, 5)).astype(dtype)
    model = aangel.KMeans(n_clusters=20).fit(x).model_
    x[::7, 2] = np.nan
    assert [model.predict(row[None]).item() for row in x] == model.predict(x).tolist()
    with pytest.raises(aangel.InputError):
        model.predict(np.full((1, 5), np.inf, dtype))
