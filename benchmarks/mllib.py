"""Our pyspark.ml estimators against Spark MLlib's, from the same cached DataFrame.

MLlib runs once, as it takes minutes. We then take the first of our settings that is as good.
Install OpenBLAS first, or MLlib goes without its fastest kernels.
"""

import functools
import os
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp
from sklearn.metrics import log_loss

import aangel
from benchmarks import inputs
from benchmarks.clustering import inertia
from benchmarks.measure import Result, console, race, timed

_CORES = os.cpu_count()


@functools.cache
def _spark():
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.memory": "12g",
        "spark.driver.maxResultSize": "0",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": _CORES,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    spark.sparkContext.setCheckpointDir(str(inputs.CACHE / "spark-checkpoints"))
    return spark


def _vectors(x):
    """As Spark keeps them in Parquet."""
    rows, width = x.shape
    if sp.issparse(x):
        starts = x.indptr.astype(np.int32)
        kind = 0
        indices = pa.ListArray.from_arrays(starts, x.indices.astype(np.int32))
        values = x.data
    else:
        starts = np.arange(rows + 1, dtype=np.int32) * width
        kind, indices, values = 1, pa.nulls(rows, pa.list_(pa.int32())), x.ravel()
    parts = [np.full(rows, kind, np.int8), np.full(rows, width, np.int32), indices]
    parts.append(pa.ListArray.from_arrays(starts, values.astype(float)))
    return pa.StructArray.from_arrays(parts, ["type", "size", "indices", "values"])


def _cached(name: str, **columns):
    """A DataFrame with a partition for each core."""
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql.types import DoubleType, IntegerType, StructType

    schema, path = StructType(), inputs.CACHE / f"mllib-{name}.parquet"
    for key, values in columns.items():
        kind = IntegerType if values.dtype == np.int32 else DoubleType
        schema.add(key, VectorUDT() if values.ndim == 2 else kind())
    table = pa.table(
        {key: _vectors(each) if each.ndim == 2 else each for key, each in columns.items()}
    )
    pq.write_table(table, path, row_group_size=1 + len(table) // (4 * _CORES))
    frame = _spark().read.schema(schema).parquet(str(path)).coalesce(_CORES).cache()
    frame.count()
    return frame


def _compare(
    work: str, frame, target: float, peer, ours: list, costs: tuple[str, Callable, Callable]
):
    """`costs` has the measure's name, and functions that take MLlib's model and ours."""
    (measure, their_cost, our_cost), fitted = costs, []
    seconds = timed(lambda: fitted.append(peer.fit(frame)))()
    goal = their_cost(fitted.pop())
    console.print(f"  MLlib: {seconds:.1f} s, {goal:.5g}")
    with aangel.SparkCluster(_spark()) as cluster:
        for learner in ours:
            learner.cluster = cluster
            if (cost := our_cost(learner.fit(frame).model)) <= 1.01 * goal:
                break
        started = race({"on an open cluster": timed(lambda: learner.fit(frame))}, 3).popitem()[1]
    learner.cluster = None
    (whole,) = race({"aangel": timed(lambda: learner.fit(frame))}, 3).values()
    _spark().catalog.clearCache()
    note = f"{measure} {cost:.5g} against {goal:.5g}; {started:.1f} s on an open cluster"
    return Result(work, whole, "Spark MLlib", seconds, target, note, sound=cost <= 1.01 * goal)


def _classifying(work: str, data: inputs.Split, target: float, peer, ours, by_errors: bool = False):
    frame = _cached("train", features=data.x, label=data.y.astype(float))

    def cost(chances) -> float:
        if by_errors:
            return float(np.mean(np.argmax(chances, axis=1) != data.test_y))
        return log_loss(data.test_y, chances)

    def theirs(model) -> float:
        test = _cached(
            "test", features=data.test_x, row=np.arange(len(data.test_y), dtype=np.int32)
        )
        rows = model.transform(test).select("row", "probability").orderBy("row").collect()
        return cost(np.array([row.probability.toArray() for row in rows]))

    measure = "error rate" if by_errors else "log loss"
    costs = (measure, theirs, lambda model: cost(model.predict_proba(data.test_x)))
    yield _compare(work, frame, target, peer, ours, costs)


def logistic():
    """Both get the ids numbered from 0 without gaps, as MLlib's cost grows with the largest."""
    from pyspark.ml.classification import LogisticRegression

    from aangel import spark

    x, y, test_x, test_y = inputs.clicks()
    used = np.flatnonzero(x.getnnz(axis=0))
    data, _ = inputs.Split(x[:, used], y, test_x[:, used], test_y), _spark()
    peer = LogisticRegression(maxIter=20, regParam=5e-6, standardization=False)
    yield from _classifying("Logistic, clicks", data, 20, peer, [spark.LogisticRegression()])


def gbdt():
    from pyspark.ml.classification import GBTClassifier

    from aangel import spark

    x, y, test_x, test_y = inputs.table()
    data, _ = inputs.Split(x[::4], y[::4], test_x, test_y), _spark()
    peer = GBTClassifier(maxIter=100, maxDepth=7, stepSize=0.1, cacheNodeIds=True)
    settings = {"n_estimators": 100, "max_depth": 7, "max_bin": 32}
    ours = [spark.GBDTClassifier(learning_rate=rate, **settings) for rate in (0.1, 0.2)]
    yield from _classifying("GBDT, a quarter of table, 100 trees", data, 10, peer, ours)


def forest():
    from pyspark.ml.classification import RandomForestClassifier

    from aangel import spark

    x, y, test_x, test_y = inputs.frames("covtype")
    data, _ = inputs.Split(x.to_numpy(float), y - 1, test_x.to_numpy(float), test_y - 1), _spark()
    peer = RandomForestClassifier(numTrees=100, maxDepth=20, cacheNodeIds=True, maxMemoryInMB=2048)
    ours = [spark.RandomForestClassifier(n_estimators=100, max_depth=20)]
    yield from _classifying("Forest, covtype, 100 trees of depth 20", data, 10, peer, ours, True)


def kmeans():
    from pyspark.ml.clustering import KMeans

    from aangel import spark

    frame = _cached("train", features=(x := inputs.workload("points")["x"]))
    costs = (
        "inertia",
        lambda model: inertia(np.array(model.clusterCenters(), np.float32), x),
        lambda model: inertia(model.cluster_centers_, x),
    )
    peer = KMeans(k=256, maxIter=20, tol=0, initMode="random", solver="block")
    ours = [spark.KMeans(n_clusters=256, max_iter=20, tol=0, init="random")]
    yield _compare("KMeans, points, k=256, 20 iterations", frame, 10, peer, ours, costs)


def als():
    """Each side has 16 numbers for a user or an item; two of ours are for the biases."""
    from pyspark.ml.recommendation import ALS

    from aangel import spark

    cells = inputs.unlabelled("ratings").tocoo()
    held = np.random.default_rng(inputs.SEED).random(cells.nnz) < 0.1
    users, items, stars = cells.row, cells.col, cells.data.astype(float)
    frame = _cached("train", user=users[~held], item=items[~held], rating=stars[~held])

    errors = []

    def error(predictions) -> float:
        return float(np.sqrt(np.mean((predictions.clip(1, 5) - stars[held]) ** 2)))

    def theirs(model) -> float:
        sides = []
        for factors, count in zip((model.userFactors, model.itemFactors), cells.shape, strict=True):
            table = factors.toArrow()
            sides.append(np.zeros((count, model.rank)))
            sides[-1][table["id"].to_numpy()] = table["features"].to_pylist()
        errors.append(error(np.einsum("ij,ij->i", sides[0][users[held]], sides[1][items[held]])))
        return errors[0]

    pairs = np.column_stack([users[held], items[held]])
    costs = ("RMSE", theirs, lambda model: error(model.predict(pairs)))
    peer = ALS(rank=16, maxIter=10, regParam=0.05, numUserBlocks=_CORES, numItemBlocks=_CORES)
    ours = [
        spark.ALS(factors=14, epochs=epochs, implicit=False, regularization=5)
        for epochs in (3, 5, 10)
    ]
    yield (result := _compare("Explicit ALS, ratings", frame, 10, peer, ours, costs))

    x = sp.csr_matrix((stars[~held], (users[~held], items[~held])), cells.shape)
    alone = aangel.ALS(factors=14, epochs=5, implicit=False, regularization=5)
    (seconds,), found = race({"aangel": timed(lambda: alone.fit(x))}, 3).values(), costs[2](alone)
    work, note = "Explicit ALS, ratings, from a matrix and without Spark", f"RMSE {found:.5g}"
    yield Result(
        work, seconds, result.peer, result.theirs, 10, note, sound=found <= 1.01 * errors[0]
    )


def _perplexity(topics: np.ndarray, documents) -> float:
    """Of every second token, given the others. `topics` has a row of weights for each."""
    by_word, total, tokens = (topics / topics.sum(axis=1, keepdims=True)).T, 0.0, 0
    for row in documents:
        words = by_word[row.indices.repeat(row.data.astype(int))]
        shares = np.full(len(topics), 1 / len(topics))
        for _ in range(50):
            shares = 0.1 + shares * (words[::2] / (words[::2] @ shares)[:, None]).sum(axis=0)
            shares /= shares.sum()
        total, tokens = total + np.log(words[1::2] @ shares).sum(), tokens + len(words) // 2
    return float(np.exp(-total / tokens))


def lda():
    from pyspark.ml.clustering import LDA

    from aangel import spark

    x = inputs.unlabelled("corpus")
    x = x[:, np.flatnonzero(x[:-1000].getnnz(axis=0))]
    frame, test = _cached("train", features=x[:-1000]), x[-1000:]
    costs = (
        "perplexity",
        lambda model: _perplexity(model.topicsMatrix().toArray().T, test),
        lambda model: _perplexity(model.components_, test),
    )
    priors = {
        "docConcentration": [0.1],
        "topicConcentration": 0.01,
        "optimizeDocConcentration": False,
    }
    peer = LDA(k=100, maxIter=40, learningOffset=1, **priors)
    ours = [spark.LDA(n_topics=100, epochs=epochs) for epochs in (10, 20, 40, 80)]
    yield _compare("LDA, corpus, 100 topics", frame, 10, peer, ours, costs)
