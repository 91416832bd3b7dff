"""The default merge of weight changes, under which more lanes cost no quality.

Lanes that start from the same weights and each reach a weight's local optimum must be averaged,
or they overshoot. Lanes that each nudge a weight a little must be summed, or it learns slowly.
So each lane divides its change to a key by a number between 1 and the number of lanes, and the
servers add. docs/consistency.md has the reasoning.
"""

from typing import Any

import numpy as np

from aangel.base.kernel import helper

# Correlated features move together, so a group settles several times sooner than one would alone.
_CORRELATION = 5.0


@helper
def merge_divisor(lanes: Any, mass: Any, step: Any, curvature: Any) -> Any:
    """What a lane divides its change to one key by.

    `mass` is the key's mean squared value per row (the share of rows, for a binary feature),
    `step` its learning rate, and `curvature` the loss's second derivative summed over the lane's
    rows in this clock. Their product is the share of the way to its optimum that a lane takes it.
    """
    one = np.float32(1)
    saturation = np.minimum(
        one, mass * np.maximum(one, np.float32(_CORRELATION) * step * curvature)
    )
    return one + (lanes - one) * saturation


@helper
def expected_pushes(lanes: Any, other_uses: Any) -> Any:
    """How many of the lanes' changes a server averages for a key, this lane's included.

    Where servers average, a lane multiplies by this so that the divisor alone decides.
    `other_uses` is how many of its rows another lane can expect to have the key in one clock.
    """
    one = np.float32(1)
    chance = np.minimum(one, other_uses / (one + np.float32(0.5) * other_uses))
    return np.maximum(one + np.float32(0.5) * (lanes - one) * chance, lanes * chance)
