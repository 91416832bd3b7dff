"""The arithmetic of the online optimizers, for one weight.

A weight's state is a `total` of its steps, the sum of its squared gradients, and a `threshold`
that gathers the L1 penalty (Tsuruoka et al., 2009). The weight is the total shrunk towards zero by
the threshold, which gives exact zeros, and lets changes to all three be merged by adding.

- SGD steps by the rate.
- AdaGrad (Duchi et al., 2011) divides that by the root of the squared gradients.
- FTRL-Proximal (McMahan et al., 2013) is AdaGrad that also rescales the pending shrinkage as the
  step falls. Without L1 there is none, and the two take the same steps.
"""

from typing import Any

import numpy as np

from aangel.base.kernel import helper

OPTIMIZERS = ("adagrad", "sgd", "ftrl")
ADAGRAD, SGD, FTRL = range(3)


@helper
def shrink(total: Any, threshold: Any) -> Any:
    # Merged FTRL changes can leave the threshold slightly below zero.
    bound = np.maximum(threshold, np.float32(0))
    return total - np.minimum(np.maximum(total, -bound), bound)


@helper
def step_size(rate: Any, squares: Any, l2: Any) -> Any:
    """L2 is applied implicitly, so that no strength of it overshoots zero."""
    return rate / (np.sqrt(np.float32(1) + squares) + rate * l2)


@helper
def descend(
    optimizer: int, rate: Any, importance: Any, gradient: Any, weight: Any, squares: Any, l2: Any
) -> tuple[Any, Any, Any]:
    """One example's move of the total, the new squares, and the step size that was used."""
    if optimizer != SGD:
        squares += gradient * gradient
    step = step_size(rate, squares, importance * l2)
    return -step * importance * (gradient + l2 * weight), squares, step


@helper
def rescale_shrinkage(
    optimizer: int, total: Any, threshold: Any, old_squares: Any, squares: Any
) -> tuple[Any, Any]:
    """The total and threshold after the squares grew. The weight stays as it is."""
    if optimizer != FTRL:
        return total, threshold
    weight = shrink(total, threshold)
    ratio = np.sqrt((np.float32(1) + old_squares) / (np.float32(1) + squares))
    return weight + (total - weight) * ratio, threshold * ratio
