"""Spark MLlib on the click logs: `python -m benchmarks.spark_peer TRAIN TEST`."""

import json
import os
import sys
import time

from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession

ITERATIONS = 5

if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    start = time.perf_counter()
    spark = (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.memory", "14g")
        .config("spark.driver.maxResultSize", "0")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .getOrCreate()
    )
    # Told the width, Spark skips a pass. Few partitions mean few dense gradients to add up.
    spark.conf.set("spark.sql.files.maxPartitionBytes", "1g")
    train, test = (
        spark.read.format("libsvm").load(path, numFeatures=20_000_000) for path in sys.argv[1:]
    )
    learner = LogisticRegression(maxIter=ITERATIONS, regParam=3e-6, standardization=False)
    model = learner.fit(train.cache())
    seconds = time.perf_counter() - start
    loss = MulticlassClassificationEvaluator(metricName="logLoss").evaluate(model.transform(test))
    print(json.dumps({"seconds": seconds, "logloss": loss}))
