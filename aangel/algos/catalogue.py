"""The built-in algorithms, by the name that users type."""

from aangel.algos import linear
from aangel.algos.algorithm import Algorithm
from aangel.base.errors import InputError

ALGORITHMS = {algorithm.name: algorithm for algorithm in linear.ALGORITHMS}


def algorithm_named(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise InputError(f"the algorithm must be one of {', '.join(ALGORITHMS)}; got {name!r}")
    return ALGORITHMS[name]
