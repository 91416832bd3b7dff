"""From a finished job's tables to a model, in the user's own units."""

from typing import Any

import numpy as np

from aangel.algos.linear.descent import weights_of
from aangel.algos.linear.model import LinearModel
from aangel.algos.linear.scaling_kernels import INVERSE_SCALE
from aangel.base.arrays import Array
from aangel.base.errors import JobError
from aangel.base.keymap import narrowest
from aangel.program import Outcome, Part


def export_weights(state: Part, traits: Part, outputs: int, label_scale: float) -> list[Array]:
    """On a server: its features that have a weight, in ascending order, and their weights."""
    keys, weights = state.keys, weights_of(state.values, outputs)
    if traits.values.shape[1] > INVERSE_SCALE:
        weights = weights * traits.values[:, INVERSE_SCALE, None].astype(np.float64)
    with np.errstate(over="ignore"):
        weights = (weights * np.float64(label_scale) if label_scale != 1 else weights).astype(
            np.float32
        )
    if not (used := (weights != 0).any(axis=1)).all():
        keys, weights = keys[used], weights[used]
    return _sorted(keys, weights)


async def collect(outcome: Outcome) -> LinearModel:
    result = outcome.results[0]
    parts = await outcome.run(export_weights, result["tables"], *result["units"])
    return await outcome.compute(_assemble, result, parts)


def _assemble(result: dict[str, Any], parts: list[list[Array]]) -> LinearModel:
    ids, weights = parts[0]
    if len(parts) > 1:
        ids, weights = _sorted(*(np.concatenate(each) for each in zip(*parts, strict=True)))
    intercepts, fill_ids, fills = result["intercepts"], result["fill_ids"], result["fills"]
    if len(ids) and len(fills):
        places = ids.searchsorted(fill_ids).clip(max=len(ids) - 1)
        centres = np.where(ids[places] == fill_ids, fills, 0)
        intercepts = intercepts - (centres[:, None] * weights[places]).sum(axis=0)
    if not (np.isfinite(weights).all() and np.isfinite(intercepts).all()):
        raise JobError("training gave weights that are not finite; try a lower learning_rate")
    arrays = {"ids": ids, "weights": weights, "intercepts": intercepts}
    return LinearModel(result["description"], {**arrays, "fill_ids": fill_ids, "fills": fills})


def _sorted(keys: Array, weights: Array) -> list[Array]:
    """The keys ascending, as uint32 if they fit, and their weights."""
    if narrowest(keys) == np.uint64:
        order = keys.argsort()
        return [keys[order], weights[order]]
    # Sorting words is several times faster than argsort, so their low halves carry the rest.
    single, halves = weights.shape[1] == 1, np.empty((len(keys), 2), np.uint32)
    halves[:, 0] = weights[:, 0].view(np.uint32) if single else np.arange(len(keys))
    halves[:, 1] = keys
    halves.view(np.uint64).ravel().sort()
    carried = halves[:, :1].copy()
    return [halves[:, 1].copy(), carried.view(np.float32) if single else weights[carried[:, 0]]]
