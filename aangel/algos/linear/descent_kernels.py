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
from aangel.algos.linear.memory import STATE_SQUARES, STATE_THRESHOLD, STATE_TOTAL
from aangel.algos.linear.problem import MAX_PENALTY
from aangel.algos.linear.scaling_kernels import COUNT, INVERSE_SCALE, MASS, MEAN
from aangel.base.arrays import F32, F64, I64, U32, F32Matrix, F64Matrix
from aangel.base.intrinsics import prefetch
from aangel.base.kernel import helper, kernel
from aangel.program import expected_pushes, merge_divisor, optimizers

TOTAL, SQUARES, STEP, L2, THRESHOLD, L1 = range(6)
"""Columns of `local`. Without L1 there are only four."""
_CACHED_CELLS = 1 << 17


@helper
def _is_plain(local: F32Matrix, outputs: int) -> bool:
    """The commonest shape: one output and no L1. Passing it as constants gives it its own loops."""
    return outputs == 1 and local.shape[1] == 4


@helper
def _share_per_use(traits: F32Matrix, key: int) -> Any:
    return np.float32(1) / traits[key, COUNT] if traits[key, COUNT] > 0 else np.float32(0)


@helper
def _open(
    pulled: F32Matrix,
    traits: F32Matrix,
    settings: tuple[Any, Any, Any, bool],
    local: F32Matrix,
    shape: tuple[int, bool, bool],
) -> None:
    rate, l1, l2, l2_in_users_units = settings
    outputs, with_l1, binary = shape
    for key in range(len(traits)):
        unit = np.float32(1) if binary else traits[key, INVERSE_SCALE]
        l2_unit, share = unit if l2_in_users_units else np.float32(1), _share_per_use(traits, key)
        key_l2 = min(l2 * share * l2_unit * l2_unit, np.float32(MAX_PENALTY))
        for output in range(outputs):
            row = np.uint64(key * outputs + output)
            squares = max(pulled[row, STATE_SQUARES], np.float32(0))
            local[row, TOTAL], local[row, SQUARES] = pulled[row, STATE_TOTAL], squares
            local[row, STEP], local[row, L2] = optimizers.step_size(rate, squares, key_l2), key_l2
            if with_l1:
                local[row, THRESHOLD] = pulled[row, STATE_THRESHOLD]
                local[row, L1] = min(l1 * share * unit, np.float32(MAX_PENALTY))


@kernel
def open_rows(
    pulled: F32Matrix,
    traits: F32Matrix,
    rate: float,
    l1: float,
    l2: float,
    l2_in_users_units: bool,
    local: F32Matrix,
) -> None:
    """`l1` and `l2` are the penalties summed over all rows."""
    settings = (np.float32(rate), np.float32(l1), np.float32(l2), l2_in_users_units)
    outputs, binary = len(pulled) // len(traits), traits.shape[1] == 1
    if _is_plain(local, outputs) and pulled.shape[1] == 2 and binary:
        _open(pulled, traits, settings, local, (1, False, True))
    elif _is_plain(local, outputs) and pulled.shape[1] == 2 and traits.shape[1] == 4:
        _open(pulled, traits, settings, local, (1, False, False))
    else:
        _open(pulled, traits, settings, local, (outputs, local.shape[1] > THRESHOLD, binary))


@helper
def _weight(local: F32Matrix, row: Any, with_l1: bool) -> Any:
    return (
        optimizers.shrink(local[row, TOTAL], local[row, THRESHOLD])
        if with_l1
        else local[row, TOTAL]
    )


@helper
def _step(
    local: F32Matrix,
    row: Any,
    gradient: Any,
    weights: tuple[Any, Any],
    rate: Any,
    optimizer: int,
    l1: bool,
) -> None:
    heft, importance = weights
    total, old_squares, weight = local[row, TOTAL], local[row, SQUARES], _weight(local, row, l1)
    move, squares, step = optimizers.descend(
        optimizer, rate, heft, importance, gradient, weight, old_squares, local[row, L2]
    )
    if l1:
        threshold = local[row, THRESHOLD]
        total, threshold = optimizers.rescale_shrinkage(
            optimizer, total, threshold, old_squares, squares
        )
        local[row, THRESHOLD] = threshold + step * importance * local[row, L1]
    local[row, TOTAL], local[row, SQUARES], local[row, STEP] = total + move, squares, step


@helper
def _learn_row(
    columns: U32,
    values: F32,
    target: Any,
    heft: Any,
    importance: Any,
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
        other_margin = other_reach = np.float32(0)
        for entry in range(len(columns)):
            row = np.uint64(columns[entry] * outputs + output)
            value = values[entry] if len(values) else one
            # Two sums take turns, so that each addition need not wait for the last.
            margin, other_margin = other_margin + _weight(local, row, with_l1) * value, margin
            reach, other_reach = other_reach + local[row, STEP] * value * value, reach
        terms[output, MARGIN], terms[output, REACH] = margin + other_margin, reach + other_reach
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
            _step(local, row, gradient * value, (heft, damped), rate, optimizer, with_l1)
        _step(local, intercepts + output, gradient, (heft, damped), rate, optimizer, with_l1)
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
        row_columns = columns[starts[row] : starts[row + 1]]
        row_values = values[starts[row] : starts[row + 1]]
        if local.size > _CACHED_CELLS:
            for coming in columns[starts[row + 1] : starts[min(row + 2, len(starts) - 1)]]:
                prefetch(local, coming * outputs)
        example = (row_columns, row_values, targets[row], weight, importance)
        # Constants let the compiler make the commonest case a loop of its own.
        if _is_plain(local, outputs):
            value = _learn_row(*example, settings, local, terms, curvatures, (1, False))
        else:
            value = _learn_row(*example, settings, local, terms, curvatures, (outputs, with_l1))
        losses[0] += weight * value


@helper
def _close(
    pulled: F32Matrix,
    traits: F32Matrix,
    settings: tuple[Any, Any, Any, Any, F32],
    local: F32Matrix,
    drifts: F32,
    shape: tuple[int, bool, bool],
) -> None:
    per_row, block_share, lanes, averaged, curvatures = settings
    outputs, with_l1, binary = shape
    zero, one = np.float32(0), np.float32(1)
    for key in range(len(traits)):
        mean = traits[key, COUNT] * per_row if binary else traits[key, MEAN]
        # What counts is how often the other lanes meet the key, so leave one use out.
        mass = (mean if binary else traits[key, MASS]) * max(
            one - _share_per_use(traits, key), zero
        )
        gain = expected_pushes(averaged, max(traits[key, COUNT] - one, zero) * block_share)
        for output in range(outputs):
            row = np.uint64(key * outputs + output)
            # The penalty also pulls the weight towards a local optimum.
            stiffness = curvatures[output] + local[row, L2]
            share = one / merge_divisor(lanes, mass, local[row, STEP], stiffness)
            before, drift, share = pulled[row, STATE_TOTAL], one / lanes - share, share * gain
            pulled[row, STATE_TOTAL] = share * (local[row, TOTAL] - before)
            pulled[row, STATE_SQUARES] = share * (local[row, SQUARES] - pulled[row, STATE_SQUARES])
            if with_l1:
                threshold = pulled[row, STATE_THRESHOLD]
                pulled[row, STATE_THRESHOLD] = share * (local[row, THRESHOLD] - threshold)
                before = optimizers.shrink(before, threshold)
            drifts[row] = mean * (_weight(local, row, with_l1) - before) * drift


@kernel
def close_rows(
    pulled: F32Matrix,
    traits: F32Matrix,
    rows: float,
    block_share: float,
    lanes: int,
    averaged: int,
    curvatures: F32,
    local: F32Matrix,
    drifts: F32,
) -> None:
    """Overwrite `pulled` with the change to push.

    `lanes` change the weights at once, and the servers average the changes of `averaged` lanes.
    All features push the mean margin the same way, so there sums would overshoot. `drifts` gets
    each row's term of what its intercept must add for that mean to move by the lanes' average.
    """
    settings = (
        np.float32(1 / rows),
        np.float32(block_share),
        np.float32(lanes),
        np.float32(averaged),
        curvatures,
    )
    outputs, binary = len(curvatures), traits.shape[1] == 1
    if _is_plain(local, outputs) and pulled.shape[1] == 2 and binary:
        _close(pulled, traits, settings, local, drifts, (1, False, True))
    elif _is_plain(local, outputs) and pulled.shape[1] == 2 and traits.shape[1] == 4:
        _close(pulled, traits, settings, local, drifts, (1, False, False))
    else:
        _close(
            pulled, traits, settings, local, drifts, (outputs, local.shape[1] > THRESHOLD, binary)
        )
