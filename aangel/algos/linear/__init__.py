"""Logistic regression, linear SVM and linear regression."""

from aangel.algos.algorithm import Algorithm
from aangel.algos.linear.export import collect
from aangel.algos.linear.model import LinearModel
from aangel.algos.linear.options import OPTIONS
from aangel.algos.linear.program import train

ALGORITHMS = [
    Algorithm(name, options.__doc__ or "", options, name != "linear", train, collect, LinearModel)
    for name, options in OPTIONS.items()
]
