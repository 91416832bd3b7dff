"""Logistic regression as an ordinary Spark loop, with its weights on aangel's servers.

    spark-submit examples/spark_loop.py clicks.svm

Each task pulls only the weights that its rows use, so the model may be larger than any executor.
"""

import sys

import numpy as np
from pyspark.ml.linalg import SparseVector
from pyspark.sql import SparkSession
from scipy.sparse import csr_array
from scipy.special import expit

import aangel
from aangel.program import AdaGrad
from aangel.spark import SharedTables


def packed(rows):
    """A partition as its distinct ids, a matrix with a column for each, and its labels."""
    if rows := list(rows):
        vectors: list[SparseVector] = [row.features for row in rows]
        ids, columns = np.unique(np.concatenate([v.indices for v in vectors]), return_inverse=True)
        starts = np.cumsum([0, *(len(v.indices) for v in vectors)])
        matrix = csr_array((np.concatenate([v.values for v in vectors]), columns, starts))
        yield ids, matrix, np.array([row.label > 0 for row in rows])


def train(cluster, frame, steps=20):
    """The ids and their weights, and the mean loss before each step."""
    blocks, count, losses = frame.rdd.mapPartitions(packed).cache(), frame.count(), []
    with SharedTables(cluster) as tables:
        weights = tables.table("weights", rule=AdaGrad(0.3))

        def learn(block):
            ids, matrix, labels = block
            margins = matrix @ weights.pull(ids)[:, 0]
            weights.push(ids, matrix.T @ (expit(margins) - labels))
            return (np.logaddexp(0, margins) - labels * margins).sum()

        for _ in range(steps):
            losses.append(blocks.map(learn).sum() / count)
            tables.commit()  # One AdaGrad step on the sum, however often Spark retried a task.
        return weights.items(), losses


if __name__ == "__main__":
    spark = SparkSession.builder.getOrCreate()
    with aangel.SparkCluster(spark) as running:
        _, history = train(running, spark.read.format("libsvm").load(sys.argv[1]))
    print(*(f"step {step}: log loss {loss:.4f}" for step, loss in enumerate(history)), sep="\n")
