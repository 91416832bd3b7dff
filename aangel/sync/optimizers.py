"""The arithmetic of the online optimizers, for one weight.

A weight's state is a `total` of its steps, the sum of its squared gradients, and a `threshold`
that gathers the L1 penalty (Tsuruoka et al., 2009). The weight is the total shrunk towards zero by
the threshold, which gives exact zeros, and lets changes to all three be merged by adding.

- SGD steps by the rate.
- AdaGrad (Duchi et al., 2011) divides that by the root of the squared gradients.
- FTRL-Proximal (McMahan et al., 2013) is AdaGrad that also rescales the pending shrinkage as the
  step falls. Without L1 there is none, and the two take the same steps.
- Adam (Kingma and Ba, 2015) keeps running means of the gradient and its square instead.

Lanes step on their own rows with these, and servers on pushed gradients.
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
    optimizer: int,
    rate: Any,
    heft: Any,
    importance: Any,
    gradient: Any,
    weight: Any,
    squares: Any,
    l2: Any,
) -> tuple[Any, Any, Any]:
    """One example's move of the total, the new squares, and the step size that was used.

    `heft` is the example's weight, and `importance` that times any damping of this step.
    """
    if optimizer != SGD:
        squares += (heft * gradient) * (heft * gradient)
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


@helper
def adam(
    rate: Any, betas: tuple[Any, Any], gradient: Any, mean: Any, squares: Any, steps: Any
) -> tuple[Any, Any, Any]:
    """The move, the new mean and the new squares, on step number `steps` from 1."""
    first, second = betas
    mean = first * mean + (1 - first) * gradient
    squares = second * squares + (1 - second) * gradient * gradient
    spread = np.sqrt(squares / (1 - second**steps)) + 1e-8
    return -rate * mean / (1 - first**steps) / spread, mean, squares
