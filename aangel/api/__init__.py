"""Train and load models. The command line and the estimators both come through here."""

import asyncio
import os
from typing import Any

from aangel.algos import model_file
from aangel.algos.algorithm import Model
from aangel.algos.catalogue import algorithm_named
from aangel.api.training import Training
from aangel.base.errors import InputError

__all__ = ["Training", "load", "train"]


async def train(algorithm: str, features: Any, labels: Any = None, **options: Any) -> Model:
    """Train on LIBSVM files, folders or globs, or on a matrix and its labels.

    `options` are the algorithm's, and `sample_weight`, `valid`, `cluster` and `on_event`. The work
    happens away from the caller's loop, and cancelling the task ends the job.
    """
    training = await asyncio.to_thread(Training, algorithm, features, labels, **options)
    return await training.cluster.run_async(training.run)


def load(path: str | os.PathLike[str]) -> Model:
    description, arrays = model_file.read(path)
    try:
        return algorithm_named(description["algorithm"]).model(description, arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
