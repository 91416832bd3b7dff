"""aangel: a parameter server on asyncio for wide, sparse machine learning."""

import importlib
from typing import TYPE_CHECKING, Any

from aangel.base.errors import AangelError, InputError, JobError, needing_extras
from aangel.base.version import __version__

if TYPE_CHECKING:
    from aangel.api import load, predict, train
    from aangel.estimators.linear import LinearRegression, LinearSVC, LogisticRegression
    from aangel.estimators.trees import (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        GBDTClassifier,
        GBDTRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from aangel.estimators.unsupervised import ALS, LDA, KMeans
    from aangel.exports import export
    from aangel.launch.cluster import EmbeddedCluster, LocalCluster
    from aangel.launch.ray import RayCluster as RayCluster
    from aangel.launch.remote_clusters import RunningCluster, SSHCluster
    from aangel.launch.spark import SparkCluster as SparkCluster

# Imported on first use, so that each process loads only what its role needs.
_HOMES = {
    "export": "exports",
    "load": "api",
    "predict": "api",
    "train": "api",
    "LinearRegression": "estimators.linear",
    "LinearSVC": "estimators.linear",
    "LogisticRegression": "estimators.linear",
    "DecisionTreeClassifier": "estimators.trees",
    "DecisionTreeRegressor": "estimators.trees",
    "GBDTClassifier": "estimators.trees",
    "GBDTRegressor": "estimators.trees",
    "RandomForestClassifier": "estimators.trees",
    "RandomForestRegressor": "estimators.trees",
    "ALS": "estimators.unsupervised",
    "KMeans": "estimators.unsupervised",
    "LDA": "estimators.unsupervised",
    "EmbeddedCluster": "launch.cluster",
    "LocalCluster": "launch.cluster",
    "RayCluster": "launch.ray",
    "SparkCluster": "launch.spark",
    "RunningCluster": "launch.remote_clusters",
    "SSHCluster": "launch.remote_clusters",
}

# Without the clusters that need an extra, so that `from aangel import *` works without it.
__all__ = [
    "ALS",
    "LDA",
    "AangelError",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "EmbeddedCluster",
    "GBDTClassifier",
    "GBDTRegressor",
    "InputError",
    "JobError",
    "KMeans",
    "LinearRegression",
    "LinearSVC",
    "LocalCluster",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RunningCluster",
    "SSHCluster",
    "__version__",
    "export",
    "load",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aangel' has no attribute {name!r}")
    with needing_extras():
        return getattr(importlib.import_module(f"aangel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
