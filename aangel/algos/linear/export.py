"""From a finished job's tables to a model, in the user's own units."""

from typing import Any

import numpy as np

from aangel.algos.linear.descent import weights_of
from aangel.algos.linear.model import LinearModel
from aangel.algos.linear.scaling import STATISTICS_TABLE, Columns
from aangel.base import scatter
from aangel.base.arrays import U32, U64, Array
from aangel.base.errors import JobError
from aangel.program import Outcome, Part


def export_weights(
    state: Part, statistics: Part, outputs: int, rows: int, shared_scale: float | None, unit: float
) -> dict[str, Array]:
    """Runs on each server: its features that have a weight, and those that were centred."""
    keys, weights = state.keys, weights_of(state.values, outputs)
    centred, centres = np.empty(0, np.intp), np.empty(0)
    if shared_scale is not None:
        columns = Columns.of(statistics.values, rows, shared_scale)
        centred = np.flatnonzero(columns.centred)
        centres = columns.centres[centred]
        weights = weights * (unit / columns.scales)[:, None]
    elif unit != 1:
        weights = weights * np.float64(unit)
    with np.errstate(over="ignore"):
        weights = weights.astype(np.float32)
    centring = {
        "centred_ids": keys[centred],
        "centres": centres,
        "centred_weights": weights[centred],
    }
    if not (used := weights.any(axis=1)).all():
        keys, weights = keys[used], weights[used]
    return {"ids": keys, "weights": weights, **centring}


async def collect(outcome: Outcome) -> LinearModel:
    result = outcome.results[0]
    tables = [result["table"], STATISTICS_TABLE]
    parts = await outcome.run(export_weights, tables, *result["units"])
    return await outcome.compute(_assemble, result, parts)


def _assemble(result: dict[str, Any], parts: list[dict[str, Array]]) -> LinearModel:
    joined = parts[0]
    if len(parts) > 1:
        joined = {name: np.concatenate([part[name] for part in parts]) for name in joined}
    ids, order = _sorted(joined["ids"])
    weights = scatter.gather(joined["weights"], order)
    order = joined["centred_ids"].argsort().astype(np.uint32)
    centres, centred_ids = joined["centres"][order], joined["centred_ids"][order]
    intercepts = result["intercepts"] - (centres[:, None] * joined["centred_weights"][order]).sum(0)
    if not (np.isfinite(weights).all() and np.isfinite(intercepts).all()):
        raise JobError("training gave weights that are not finite; try a lower learning_rate")
    arrays = {"ids": ids, "weights": weights, "intercepts": intercepts}
    return LinearModel(result["description"], {**arrays, "fill_ids": centred_ids, "fills": centres})


def _sorted(keys: U64) -> tuple[Array, U32]:
    """The keys ascending, as uint32 if they fit, and where each came from."""
    if len(keys) and keys.max() >> 32:
        order = keys.argsort()
        return keys[order], order.astype(np.uint32)
    # A key and its place share one word, because sort is several times faster than argsort.
    halves = np.empty((len(keys), 2), np.uint32)
    halves[:, 0], halves[:, 1] = np.arange(len(keys), dtype=np.uint32), keys
    halves.view(np.uint64).ravel().sort()
    return halves[:, 1].copy(), halves[:, 0].copy()
