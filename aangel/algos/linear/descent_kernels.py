"""One lane's online pass over one block.

`pulled` has the optimizer's state, a row for each key and output. `open_rows` copies it to
`local`, beside what a step needs to know of the key; the last rows of `local` are the intercepts.
`train_rows` steps on that, and `close_rows` turns what changed into this lane's share of the merge.

A feature that occurs in n rows pays 1/n of its penalty in each, so the rows' losses add up to the
whole objective while a step touches only the row's own features.
"""

from typing import Any

import numpy as np

from aangel.algos.linear.losses import CURVATURE, GRADIENT, MARGIN, REACH, differentiate
from aangel.base.arrays import F32, F64, I64, U32, F32Matrix, F64Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel
from aangel.program import merge_divisor
from aangel.program.optimizers import descend, rescale_shrinkage, shrink, step_size

STATE_TOTAL, STATE_SQUARES, STATE_THRESHOLD = range(3)
"""Columns of the state. Without L1 there is no threshold."""
TOTAL, SQUARES, STEP, L2, THRESHOLD, L1 = range(6)
"""Columns of `local`. Without L1 there are only four."""
COUNT, MASS, MEAN, INVERSE_SCALE = range(4)
"""Columns of `traits`, a row for each key of the index. Binary data has only the first."""
MAX_PENALTY = 1e30


@kernel
def open_rows(
    pulled: F32Matrix,
    numbers: U32,
    traits: F32Matrix,
    rows: float,
    rate: float,
    l1: float,
    l2: float,
    l2_in_users_units: bool,
    local: F32Matrix,
    moments: F32Matrix,
) -> None:
    """`l1` and `l2` are the penalties summed over all `rows`. Fills each key's mass and mean."""
    outputs, per_row = len(pulled) // len(numbers), np.float32(1 / rows)
    for key in range(len(numbers)):
        prefetch(traits, numbers[min(key + 32, len(numbers) - 1)])
        count = traits[numbers[key], COUNT]
        share = np.float32(1) / count if count > 0 else np.float32(0)
        key_l1, key_l2 = np.float32(l1) * share, np.float32(l2) * share
        mass = mean = count * per_row
        if traits.shape[1] > 1:
            mass, mean = traits[numbers[key], MASS], traits[numbers[key], MEAN]
            unit = np.float64(traits[numbers[key], INVERSE_SCALE])
            key_l1 = np.float32(min(l1 * share * unit, MAX_PENALTY))
            if l2_in_users_units:
                key_l2 = np.float32(min(l2 * share * unit * unit, MAX_PENALTY))
        # What counts for the merge is how often other lanes meet the key, so leave one use out.
        moments[key, 0], moments[key, 1] = mass * max(np.float32(1) - share, np.float32(0)), mean
        for row in range(key * outputs, (key + 1) * outputs):
            squares = max(pulled[row, STATE_SQUARES], np.float32(0))
            local[row, TOTAL], local[row, SQUARES] = pulled[row, STATE_TOTAL], squares
            local[row, STEP], local[row, L2] = step_size(np.float32(rate), squares, key_l2), key_l2
            if local.shape[1] > THRESHOLD:
                local[row, THRESHOLD], local[row, L1] = pulled[row, STATE_THRESHOLD], key_l1


@helper
def _weight(local: F32Matrix, row: Any, with_l1: bool) -> Any:
    return shrink(local[row, TOTAL], local[row, THRESHOLD]) if with_l1 else local[row, TOTAL]


@helper
def _step(
    local: F32Matrix, row: Any, gradient: Any, importance: Any, rate: Any, optimizer: int, l1: bool
) -> None:
    total, old_squares, weight = local[row, TOTAL], local[row, SQUARES], _weight(local, row, l1)
    move, squares, step = descend(
        optimizer, rate, importance, gradient, weight, old_squares, local[row, L2]
    )
    if l1:
        threshold = local[row, THRESHOLD]
        total, threshold = rescale_shrinkage(optimizer, total, threshold, old_squares, squares)
        local[row, THRESHOLD] = threshold + step * importance * local[row, L1]
    local[row, TOTAL], local[row, SQUARES], local[row, STEP] = total + move, squares, step


@helper
def _learn_row(
    columns: U32,
    values: F32,
    target: Any,
    importance: float,
    settings: tuple[int, float, int, Any],
    local: F32Matrix,
    terms: F64Matrix,
    curvatures: F64,
    shape: tuple[int, bool],
) -> float:
    loss, delta, optimizer, rate = settings
    outputs, with_l1 = shape
    intercepts, one = len(local) - outputs, np.float32(1)
    for output in range(outputs):
        margin, reach = local[intercepts + output, TOTAL], local[intercepts + output, STEP]
        for entry in range(len(columns)):
            row = np.uint64(columns[entry] * outputs + output)
            value = values[entry] if len(values) else one
            margin += _weight(local, row, with_l1) * value
            reach += local[row, STEP] * value * value
        terms[output, MARGIN], terms[output, REACH] = margin, reach
    row_loss = differentiate(loss, terms, target, delta)
    # An implicit step (Kulis and Bartlett, 2010): no rate, weight or outlier makes it overshoot.
    stiffness = 0.0
    for output in range(outputs):
        stiffness = max(stiffness, terms[output, REACH] * terms[output, CURVATURE])
    damped = np.float32(importance / (1 + importance * stiffness))
    for output in range(outputs):
        gradient = np.float32(terms[output, GRADIENT])
        curvatures[output] += damped * terms[output, CURVATURE]
        for entry in range(len(columns)):
            row = np.uint64(columns[entry] * outputs + output)
            value = values[entry] if len(values) else one
            _step(local, row, gradient * value, damped, rate, optimizer, with_l1)
        _step(local, intercepts + output, gradient, damped, rate, optimizer, with_l1)
    return row_loss


@kernel
def train_rows(
    starts: I64,
    columns: U32,
    values: F32,
    targets: F32,
    weights: F32,
    first: int,
    stop: int,
    loss: int,
    delta: float,
    optimizer: int,
    rate: float,
    fade: float,
    fade_per_row: float,
    local: F32Matrix,
    terms: F64Matrix,
    curvatures: F64,
    losses: F64,
) -> None:
    """Learn from rows `first` to `stop`, adding to `losses[0]` each row's loss before its step.

    Row r counts for its weight times `fade - r * fade_per_row`, or times 1 if that is less.
    """
    settings = (loss, delta, optimizer, np.float32(rate))
    outputs, with_l1 = len(terms), local.shape[1] > THRESHOLD
    for row in range(first, stop):
        weight = weights[row] if len(weights) else np.float32(1)
        importance = weight * min(1.0, fade - row * fade_per_row)
        row_columns, row_values = (
            columns[starts[row] : starts[row + 1]],
            values[starts[row] : starts[row + 1]],
        )
        example = (row_columns, row_values, targets[row], importance)
        # Constants let the compiler make the commonest case a loop of its own.
        if outputs == 1 and not with_l1 and local.shape[1] == 4:
            value = _learn_row(*example, settings, local, terms, curvatures, (1, False))
        else:
            value = _learn_row(*example, settings, local, terms, curvatures, (outputs, with_l1))
        losses[0] += weight * value


@kernel
def close_rows(
    pulled: F32Matrix,
    local: F32Matrix,
    moments: F32Matrix,
    curvatures: F64,
    lanes: int,
    drifts: F64,
) -> None:
    """Overwrite `pulled` with the change to push.

    All features push the mean margin the same way, so there sums would overshoot. `drifts` gets
    what each intercept must add so that the mean margin moves by the lanes' average.
    """
    outputs, with_l1, one = len(curvatures), local.shape[1] > THRESHOLD, np.float32(1)
    for output in range(outputs):
        curvature, drift = np.float32(curvatures[output]), 0.0
        for key in range(len(moments)):
            row = key * outputs + output
            mass, mean = moments[key, 0], moments[key, 1]
            # The penalty also pulls the weight towards a local optimum.
            stiffness = curvature + local[row, L2]
            share = one / merge_divisor(np.float32(lanes), mass, local[row, STEP], stiffness)
            before = pulled[row, STATE_TOTAL]
            pulled[row, STATE_TOTAL] = share * (local[row, TOTAL] - before)
            pulled[row, STATE_SQUARES] = share * (local[row, SQUARES] - pulled[row, STATE_SQUARES])
            if with_l1:
                threshold = pulled[row, STATE_THRESHOLD]
                pulled[row, STATE_THRESHOLD] = share * (local[row, THRESHOLD] - threshold)
                before = shrink(before, threshold)
            drift += (
                mean * (_weight(local, row, with_l1) - before) * (np.float32(1 / lanes) - share)
            )
        drifts[output] = drift
