"""The built-in algorithms, by the name that users type.

Only their options are imported at first, so a job compiles and links the kernels of its own alone.
"""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from aangel.algos.als.options import AlsOptions
from aangel.algos.kmeans.options import KMeansOptions
from aangel.algos.lda.options import LdaOptions
from aangel.algos.linear.options import OPTIONS as LINEAR
from aangel.algos.trees.options import OPTIONS as TREES
from aangel.algos.trees.options import is_narrow
from aangel.base.errors import InputError
from aangel.program import JobOptions


class Algorithm(NamedTuple):
    options: type[JobOptions]
    program: str
    """Its arguments are the algorithm's name, the options, and the client's facts on the data."""
    collect: str
    """Makes the model from the job's outcome and any initial model."""
    model: str
    entries_per_lane: int
    """With less than this to do, a lane costs more in messages than it saves."""
    raw: bool = False
    """Whether it takes features as they are: infinite ones too, and none derived."""
    takes: str = "labelled"
    """Or points, ratings or documents."""
    suits_one_lane: Callable[[dict[str, Any]], bool] = lambda _: False
    """From the program's arguments: whether one lane with all threads beats a lane for each."""

    @property
    def summary(self) -> str:
        return self.options.__doc__ or ""


def imported(name: str) -> Any:
    module, _, member = name.rpartition(".")
    return getattr(importlib.import_module(f"aangel.algos.{module}"), member)


_LINEAR = ("linear.program.train", "linear.export.collect", "linear.model.LinearModel", 400_000)
_TREES = ("trees.model.collect", "trees.model.TreeModel")
ALGORITHMS = {
    **{name: Algorithm(options, *_LINEAR) for name, options in LINEAR.items()},
    "gbdt": Algorithm(
        TREES["gbdt"],
        "trees.boosting.train",
        *_TREES,
        1_000_000,
        raw=True,
        suits_one_lane=is_narrow,
    ),
    "forest": Algorithm(TREES["forest"], "trees.bagging.train", *_TREES, 10_000, raw=True),
    "tree": Algorithm(TREES["tree"], "trees.bagging.train", *_TREES, 1_000_000, raw=True),
    "kmeans": Algorithm(
        KMeansOptions,
        "kmeans.program.train",
        "kmeans.model.collect",
        "kmeans.model.KMeansModel",
        200_000,
        takes="points",
    ),
    "als": Algorithm(
        AlsOptions,
        "als.program.train",
        "als.assembly.collect",
        "als.model.AlsModel",
        10_000,
        takes="ratings",
    ),
    "lda": Algorithm(
        LdaOptions,
        "lda.program.train",
        "lda.model.collect",
        "lda.model.LdaModel",
        50_000,
        takes="documents",
    ),
}


def algorithm_named(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise InputError(f"the algorithm must be one of {', '.join(ALGORITHMS)}; got {name!r}")
    return ALGORITHMS[name]


def model_class(algorithm: str) -> Any:
    return imported(algorithm_named(algorithm).model)
