"""Spark MLlib on the click logs: `python -m benchmarks.spark_peer TRAIN RESULT.npz`."""

import os
import sys
import time

import numpy as np
from pyspark.ml.classification import LogisticRegression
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
    train = spark.read.format("libsvm").load(sys.argv[1], numFeatures=20_000_000)
    learner = LogisticRegression(maxIter=ITERATIONS, regParam=3e-6, standardization=False)
    model = learner.fit(train.cache())
    seconds = time.perf_counter() - start
    weights = np.r_[0, model.coefficients.toArray()]  # Spark counts ids from 1.
    np.savez(sys.argv[2], seconds=seconds, weights=weights, intercept=model.intercept)
