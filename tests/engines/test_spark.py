"""A standalone Spark cluster with two executor processes of two slots each."""

import asyncio
import pickle
import re
import runpy
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from pyspark import TaskContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import CountVectorizer, Tokenizer, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions

import aangel
import aangel.spark
from aangel import InputError, JobError
from aangel.algos.catalogue import ALGORITHMS
from tests.engines import spark_cluster, workloads
from tests.engines.daemons import our_processes, require
from tests.engines.workloads import assert_as_local, struck, table_for, trained
from tests.support import ROOT, coin_flips, sparse_features, wait_until


@pytest.fixture(scope="module")
def spark(daemons):
    require("java")
    spark_cluster.start_standalone(daemons)
    with spark_cluster.session(spark_cluster.MASTER) as session:
        yield session


@pytest.fixture(scope="module")
def cluster(spark):
    with aangel.SparkCluster(spark, workers=2, threads=1) as opened:
        yield opened
    wait_until(lambda: not our_processes())


def frame_of(spark, table, partitions=5):
    rows = spark.sparkContext.parallelize(table.astype(object).values.tolist(), partitions)
    return spark.createDataFrame(rows, list(table.columns))


def executors():
    commands = psutil.process_iter(["cmdline"])
    return [each for each in commands if "--executor-id" in (each.info["cmdline"] or ())]


@pytest.fixture(scope="module")
def vectors(spark):
    """A frame whose rows are dense and sparse in turn, and the same as a matrix and labels."""
    random = np.random.default_rng(0)
    x = sparse_features(random, 2000, 30, 0.3)
    y = coin_flips(random, x @ random.normal(size=30))
    rows = [
        (
            Vectors.sparse(30, row.indices, row.data)
            if at % 2
            else Vectors.dense(row.toarray()[0]),
            float(y[at]),
        )
        for at, row in enumerate(x)
    ]
    return spark.createDataFrame(rows, ["features", "label"]).cache(), x, y


@pytest.mark.parametrize("algorithm", workloads.ALGORITHMS)
def test_the_model_is_that_of_a_local_run(spark, cluster, algorithm):
    assert_as_local(trained(algorithm, frame_of(spark, table_for(algorithm)), cluster), algorithm)


def test_nodes_are_in_both_executors_and_hold_no_slot(spark, cluster):
    places = cluster.wait(lambda session: asyncio.sleep(0, session.nodes.depots()))
    assert {int(each.place.split()[1]) for each in places.values()} == {
        each.pid for each in executors()
    }
    wait_until(lambda: not spark.sparkContext.statusTracker().getActiveJobsIds())


def test_rows_do_not_reach_the_driver_or_stay_behind(spark, cluster, monkeypatch):
    monkeypatch.setattr("aangel.data.frames.Frame.message", None)
    frame = frame_of(spark, table_for("logistic"), 1).union(
        frame_of(spark, table_for("logistic")).limit(0)
    )
    model = aangel.LogisticRegression(cluster=cluster).fit(frame, label="bought", valid=frame)
    assert model.history_[-1]["valid_auc"] > 0.8 and pickle.loads(pickle.dumps(model)).history_
    places = cluster.wait(lambda session: asyncio.sleep(0, session.nodes.depots()))
    wait_until(lambda: not any(list((ROOT / each.folder).iterdir()) for each in places.values()))


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # CrossValidator leaves its threads.
def test_a_pipeline_is_tuned_saved_and_loaded(spark, cluster, tmp_path):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(1500, 2)), columns=["a", "b"])
    frame = frame_of(
        spark, table.assign(label=1.0 * coin_flips(random, 3 * table.a * table.b))
    ).cache()
    trees = aangel.spark.GBDTClassifier(n_estimators=20, cluster=cluster)
    pipeline = Pipeline(stages=[VectorAssembler(inputCols=["a", "b"], outputCol="features"), trees])
    grid = ParamGridBuilder().addGrid(trees.max_depth, [1, 4]).build()
    evaluator = BinaryClassificationEvaluator()
    tuned = CrossValidator(
        estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2
    ).fit(frame)
    assert tuned.avgMetrics[0] < 0.65 and tuned.avgMetrics[1] > 0.75
    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert isinstance(loaded.bestModel, PipelineModel)
    assert loaded.getEstimator().getStages()[1].getNEstimators() == 20
    scored = loaded.transform(frame).collect()
    expected = tuned.bestModel.stages[1].model.predict_proba(table.to_numpy())
    assert np.allclose([row.probability for row in scored], expected)
    assert [row.prediction for row in scored] == expected.argmax(axis=1).tolist()


def test_dense_and_sparse_vectors_are_a_matrix(cluster, vectors):
    frame, x, y = vectors
    fitted = aangel.spark.LinearSVC(l2=0.01, cluster=cluster).fit(frame)
    local = aangel.LinearSVC(l2=0.01, threads=2).fit(x, y)
    moved = fitted.transform(
        frame.withColumnRenamed("features", "x.y"), {fitted.featuresCol: "x.y"}
    )
    scores = np.array([row.rawPrediction for row in moved.collect()])
    assert np.allclose(scores, local.decision_function(x)[:, None] * [-1, 1], atol=0.02)
    absent = frame.sparkSession.createDataFrame([(None,), (Vectors.dense([0] * 30),)], ["features"])
    assert len({row.rawPrediction for row in fitted.transform(absent).collect()}) == 1
    shorter = frame.sparkSession.createDataFrame([(Vectors.dense([1.0]),)], ["features"])
    with pytest.raises(Exception, match="size 30 in training; got 1"):
        fitted.transform(shorter).collect()
    with pytest.raises(InputError, match="has a column 'prediction' already"):
        fitted.transform(frame.withColumn("Prediction", frame.label))


def test_columns_of_any_type_and_validation(spark, cluster):
    table = table_for("logistic").assign(held=lambda rows: rows.index % 4 == 0, w=2.0)
    frame = frame_of(spark, table)
    columns = {"featuresCols": ["site", "age"], "labelCol": "bought", "weightCol": "w"}
    learner = aangel.spark.LogisticRegression(
        validationIndicatorCol="held", cluster=cluster, **columns
    )
    fitted = learner.fit(frame)
    assert fitted.model.data["rows"] == 4500 and "valid_auc" in fitted.model.history_[-1]
    assert [row.prediction for row in fitted.transform(frame).collect()] == fitted.model.predict(
        table
    ).tolist()


def test_timestamps_and_a_feature_called_label(spark, cluster):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame = spark.range(2000).selectExpr("timestamp_seconds(id * 3600) AS time")
    frame = frame.withColumn("label", (functions.hour("time") >= 12).cast("int"))
    fitted = aangel.spark.DecisionTreeClassifier(featuresCols=["time"], cluster=cluster).fit(frame)
    assert "time.hour" in "".join(fitted.model.inspect(5, 0))
    assert not fitted.transform(frame).filter("prediction != label").count()
    centres = aangel.spark.KMeans(featuresCols=["label"], n_clusters=2, cluster=cluster).fit(frame)
    assert sorted(centres.model.cluster_centers_.ravel()) == [0, 1]


def test_the_unsupervised_estimators(spark, cluster, vectors):
    frame, x, _ = vectors
    centres = aangel.spark.KMeans(n_clusters=3, cluster=cluster).fit(frame)
    assert [row.prediction for row in centres.transform(frame).collect()] == centres.model.predict(
        x
    ).tolist()

    ratings = table_for("als")
    factors = aangel.spark.ALS(regularization=1, cluster=cluster).fit(
        frame := frame_of(spark, ratings)
    )
    errors = factors.transform(frame).select(
        functions.avg(functions.abs(frame.rating - functions.col("prediction")))
    )
    assert errors.first()[0] < 0.15

    words = [
        Tokenizer(inputCol="text", outputCol="words"),
        CountVectorizer(inputCol="words", outputCol="features"),
    ]
    frame = frame_of(spark, table_for("lda"))
    topics = Pipeline(stages=[*words, aangel.spark.LDA(n_topics=4, cluster=cluster)]).fit(frame)
    shares = np.array([row.topicDistribution for row in topics.transform(frame).collect()])
    assert shares.shape == (600, 4) and shares.max(axis=1).mean() > 0.9


def test_every_option_of_every_algorithm_is_a_param(spark):
    kinds = [getattr(aangel.spark, name) for name in aangel.spark.__all__]
    kinds = [each for each in kinds if hasattr(each, "_algorithm")]
    assert {each._algorithm for each in kinds} == set(ALGORITHMS)
    for kind in kinds:
        recorded = ALGORITHMS[kind._algorithm].options().as_dict().keys()
        absent = recorded - {param.name for param in kind().params}
        assert absent <= {"task", "text", "user", "item", "value"}
    with pytest.raises(InputError, match="did you mean max_depth"):
        aangel.spark.GBDTRegressor(maxDepth=3)
    with pytest.raises(InputError, match="max_depth must be"):
        aangel.spark.GBDTRegressor().setMaxDepth(-1)


def test_faults_name_their_cause(spark, cluster):
    frame = frame_of(spark, table_for("logistic"))
    with pytest.raises(InputError, match="no column 'features'"):
        aangel.spark.LogisticRegression(cluster=cluster).fit(frame)
    with pytest.raises(InputError, match="no rows"):
        trained("logistic", frame.limit(0), cluster)
    with pytest.raises(InputError, match="give no y"):
        aangel.LogisticRegression(cluster=cluster).fit(frame, [0, 1])
    with pytest.raises(JobError, match="of the user's own"):
        broken = functions.raise_error("a fault of the user's own").cast("double")
        trained("logistic", frame.withColumn("age", broken), cluster)
    with pytest.raises(InputError, match="5 workers need as many task slots, but Spark has 4"):
        trained("logistic", frame, aangel.SparkCluster(spark, workers=5))


def test_a_retried_task_counts_once(spark, cluster):
    with aangel.spark.SharedTables(cluster) as tables:
        counts, grid = tables.table("counts", dtype=np.int64), tables.dense_table("grid", (1, 2))

        def count(partition):
            task = TaskContext.get()
            seen = int(counts.pull([partition])[0, 0])
            counts.push([partition, 99], [1, 1])
            if partition % 2 and not task.attemptNumber():
                raise RuntimeError("after a push")
            grid.push([1, partition])
            return seen

        tasks = spark.sparkContext.parallelize(range(4), 4).map(count)
        for done in range(2):
            assert tasks.collect() == [done] * 4 and counts.pull([99]) == 4 * done
            tables.commit()
        assert counts.items()[1].ravel().tolist() == [2, 2, 2, 2, 8]
        assert grid.pull().tolist() == [[8, 12]]

        tasks.collect(), tasks.collect()
        with pytest.raises(InputError, match="two Spark stages"):
            tables.commit()
        tables.commit()
        assert counts.pull([99]) == 8

        counts.push([99], [100])
        tables.discard()
        counts.push([98], [1])
        tables.commit()
        assert counts.pull([98, 99]).ravel().tolist() == [1, 8]

        pushing = functions.udf(lambda _: counts.push([99], [1]), "int")
        spark.range(0, 1000, 1, 2).limit(20).select(pushing("id")).collect()
        with pytest.raises(InputError, match="did not run to its end"):
            tables.commit()

        spark.sparkContext.parallelize(range(4), 4).map(count).collect()
        next(each for each in our_processes() if "server" in each.cmdline()).kill()
        with pytest.raises(JobError, match="back at their last commit"):
            tables.commit()
        assert spark.sparkContext.parallelize(range(4), 4).map(count).collect() == [2] * 4
        tables.commit()
        assert counts.pull([99]) == 12


def test_the_example_loop_takes_numpys_steps(spark, cluster, vectors):
    _, x, y = vectors
    rows = [
        (Vectors.sparse(30, row.indices, row.data), float(label))
        for row, label in zip(x, y, strict=True)
    ]
    train = runpy.run_path(str(ROOT / "examples/spark_loop.py"))["train"]
    (_, found), losses = train(cluster, spark.createDataFrame(rows, ["features", "label"]), steps=4)
    weights, squares = np.zeros((2, 30))
    for _ in range(4):
        gradient = x.T @ (1 / (1 + np.exp(-(x @ weights))) - y)
        squares += gradient**2
        weights -= 0.3 * gradient / np.sqrt(squares)
    assert np.allclose(found[:, 0], weights, atol=0.02) and losses == sorted(losses, reverse=True)


def test_a_job_survives_a_killed_executor(spark, cluster):
    place = cluster.wait(lambda session: asyncio.sleep(0, session.nodes.depots()))[0].place
    frame = frame_of(spark, table_for("logistic"))
    model, events = struck(
        "logistic", frame, cluster, psutil.Process(int(place.split()[1])).kill, epochs=600
    )
    restart = next(event for event in events if event["kind"] == "restart")
    assert restart["step"] and "executor" in restart["cause"]
    assert_as_local(model, "logistic", epochs=600)


def test_rows_that_come_back_in_another_order_start_the_job_over(spark, cluster):
    shuffled = functions.udf(lambda: time.monotonic(), "double").asNondeterministic()
    frame = frame_of(spark, table_for("logistic")).sortWithinPartitions(functions.hash(shuffled()))

    def strike():
        next(each for each in our_processes() if "engine_agent" in each.cmdline()[3]).kill()

    model, events = struck("logistic", frame, cluster, strike, epochs=600)
    assert any("starts over" in event.get("message", "") for event in events)
    table = table_for("logistic")
    expected = trained("logistic", table, epochs=600).evaluate(table)
    assert model.evaluate(table) == pytest.approx(expected, rel=0.01)


def test_the_docs_snippets(spark, capsys):
    page = (ROOT / "docs" / "engines.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {"__name__": "__main__"})
    assert "[[41.]]" in capsys.readouterr().out
