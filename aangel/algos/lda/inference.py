"""A new document's topics, by expectation maximisation with the fitted topics held still."""

import math

import numpy as np

from aangel.base.arrays import F64, I64, U32, F64Matrix, I32Matrix
from aangel.base.kernel import helper, kernel

_MOST_STEPS, _SETTLED = 100, 1e-3


@helper
def _mix(cells: I32Matrix, first: int, stop: int, leanings: F64) -> float:
    total = 0.0
    for cell in range(max(0, first), stop):
        total += cells[cell, 1] * leanings[np.uint32(cells[cell, 0])]
    return total


@helper
def _lean(shares: F64, scales: F64, leanings: F64) -> float:
    total = 0.0
    for topic in range(len(shares)):
        leanings[topic] = shares[topic] * scales[topic]
        total += leanings[topic]
    return total


@kernel
def infer(
    starts: I64,
    words: U32,
    counts: U32,
    held_out: U32,
    word_starts: I64,
    cells: I32Matrix,
    scales: F64,
    alpha: float,
    eta: float,
    room: F64Matrix,
    found: F64Matrix,
) -> float:
    """Returns the log likelihood of any `held_out` counts. `scales` is 1 over each topic's size and
    prior."""
    leanings, pulls, likelihood = room[0], room[1], 0.0
    for row in range(len(found)):
        shares, entries = found[row], range(starts[row], starts[row + 1])
        for topic in range(len(shares)):
            shares[topic], pulls[topic] = 1 / len(shares), 0
        for _ in range(_MOST_STEPS):
            smoothing = eta * _lean(shares, scales, leanings)
            common = 0.0
            whole = alpha * len(shares)
            moved = 0.0
            for entry in entries:
                if counts[entry]:
                    first, stop = word_starts[words[entry]], word_starts[words[entry] + 1]
                    weight = counts[entry] / (smoothing + _mix(cells, first, stop, leanings))
                    common, whole = common + eta * weight, whole + counts[entry]
                    for cell in range(max(0, first), stop):
                        pulls[np.uint32(cells[cell, 0])] += weight * cells[cell, 1]
            for topic in range(len(shares)):
                share = (leanings[topic] * (pulls[topic] + common) + alpha) / whole
                moved, shares[topic], pulls[topic] = moved + abs(share - shares[topic]), share, 0
            if moved < _SETTLED:
                break
        if len(held_out):
            smoothing = eta * _lean(shares, scales, leanings)
            for entry in entries:
                first, stop = word_starts[words[entry]], word_starts[words[entry] + 1]
                likelihood += held_out[entry] * math.log(
                    smoothing + _mix(cells, first, stop, leanings)
                )
    return likelihood
