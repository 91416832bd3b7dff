"""The options of KMeans."""

import os
from typing import Any

import numpy as np

from aangel.base.options import Option, declare, integer, real
from aangel.program import JobOptions

PLUS_PLUS = "k-means++"
SEEDINGS = (PLUS_PLUS, "random")
GIVEN = "given"


def _init(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return PLUS_PLUS if value == "k-means||" else os.fsdecode(value)
    centres = value if hasattr(value, "tocsr") else np.asarray(value, np.float64)
    if centres.ndim != 2:
        raise ValueError
    return centres


class KMeansOptions(JobOptions):
    """KMeans clustering"""

    n_clusters: int = integer("Clusters", least=1, most=1_000_000, default=8)
    init: Any = declare(
        Option(
            "The first centres",
            "k-means++ (its parallel form), random, or a matrix or file of centres",
            _init,
            str,
            default=PLUS_PLUS,
        )
    )
    max_iter: int = integer("Most passes over the rows", least=1, default=300)
    tol: float = real(
        "Stop once the centres' squared moves add up to this share of a feature's mean variance, "
        "or a pass of mini-batches lowers the inertia by less than this share",
        default=1e-4,
    )
    batch_size: int | None = integer(
        "Rows, over all lanes, after which the centres move", least=1, unset="all of them"
    )
