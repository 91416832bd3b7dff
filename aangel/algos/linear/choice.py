"""The default optimizer.

Measured features can correlate too closely for online steps to converge, so they go to a batch
solver wherever that takes about as long. Indicators and sparse counts do well online.
"""

from aangel.algos.linear.options import LinearOptions
from aangel.algos.linear.scaling import Scaling
from aangel.algos.targets import Targets
from aangel.base.errors import InputError

_NEWTON_WEIGHTS, _NEWTON_DENSE_WEIGHTS, _MOST_NEWTON_WEIGHTS = 512, 2048, 4096
_CHEAP_PASS = 20_000_000
"""Rows × dense features × outputs."""


def choose_optimizer(options: LinearOptions, scaling: Scaling, targets: Targets, warm: bool) -> str:
    outputs = targets.outputs
    weights = scaling.features * outputs
    if options.optimizer == "newton" and weights > _MOST_NEWTON_WEIGHTS:
        raise InputError(
            f"the optimizer newton takes up to {_MOST_NEWTON_WEIGHTS:,} weights; "
            f"this model has {weights:,}, so use lbfgs"
        )
    if options.optimizer:
        return options.optimizer
    dense = 2 * len(scaling.centres) >= scaling.features
    if outputs > 1:
        most = _NEWTON_WEIGHTS // 2
    else:
        most = _NEWTON_DENSE_WEIGHTS if dense else _NEWTON_WEIGHTS
    affordable = weights <= most or (dense and targets.rows * weights <= _CHEAP_PASS)
    binary = scaling.shared is None
    if options.tol is None and (options.wants_online or warm or binary or not affordable):
        return "adagrad"
    return "newton" if weights <= most and not options.l1 else "lbfgs"
