"""Train and load models. The command line and the estimators both come through here."""

import asyncio
from typing import Any

from aangel.algos.algorithm import Model
from aangel.api.loading import load
from aangel.api.prediction import Prediction, Written
from aangel.api.training import Training
from aangel.launch.cluster import Cluster

__all__ = ["Training", "load", "predict", "train"]


async def train(algorithm: str, features: Any, labels: Any = None, **options: Any) -> Model:
    """Train on files, folders, globs or URLs, on a data frame, or on a matrix and its labels.

    `options` are the algorithm's, and `sample_weight`, `valid`, `init_model`, `classes`, `cluster`
    and `on_event`. The work happens away from the caller's loop, and cancelling the task ends it.
    """
    training = await asyncio.to_thread(Training, algorithm, features, labels, **options)
    return await training.cluster.perform(training.run)


async def predict(model: Any, data: Any, output: Any, cluster: Cluster, **options: Any) -> Written:
    """Score files with a saved model on a cluster, into a folder of CSV parts in input order.

    `options` are those of `aangel predict`, and `on_event`.
    """
    prediction = await asyncio.to_thread(Prediction, model, data, output, cluster, **options)
    return await cluster.perform(prediction.run)
