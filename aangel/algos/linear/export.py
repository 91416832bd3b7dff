"""From a finished job's tables to a model, in the user's own units."""

from typing import Any

import numpy as np

from aangel.algos.algorithm import Model, merged_vocabulary
from aangel.algos.linear.memory import (
    STATE_SQUARES,
    STATE_THRESHOLD,
    STATE_TOTAL,
    centring,
    weights_of,
)
from aangel.algos.linear.model import LinearModel
from aangel.algos.linear.scaling_kernels import COUNT, INVERSE_SCALE
from aangel.base import scatter
from aangel.base.arrays import U32, U64, Array, Ids
from aangel.base.errors import JobError
from aangel.base.kernel import kernel
from aangel.base.keymap import narrowest
from aangel.program import Outcome, Part


def in_key_order(state: Part, traits: Part) -> list[Array]:
    """On a server: the keys that training used, ascending, and their state and traits."""
    keys, order = _sorted(state.keys)
    rows = [keys, scatter.gather(state.values, order), scatter.gather(traits.values, order)]
    used = rows[2][:, COUNT] > 0
    return rows if used.all() else [each[used] for each in rows]


async def collect(outcome: Outcome, initial: Model | None) -> LinearModel:
    result = outcome.results[0]
    parts = await outcome.ask(in_key_order, result["tables"])
    return await outcome.compute(_assemble, outcome, parts, initial)


def _assemble(outcome: Outcome, parts: list[list[Array]], initial: Model | None) -> LinearModel:
    result, (keys, state, traits) = outcome.results[0], parts[0]
    if len(parts) > 1:
        keys, state, traits = (np.concatenate(each) for each in zip(*parts, strict=True))
        keys, order = _sorted(keys)
        state, traits = scatter.gather(state, order), scatter.gather(traits, order)
    description, outputs = result["description"], len(result["intercepts"])
    weights = _in_users_units(weights_of(state, outputs), traits, description["memory"])
    ids, idle_ids = keys, keys[:0]
    if not (used := (weights != 0).any(axis=1)).all():
        ids, idle_ids, weights = keys[used], keys[~used], weights[used]
        order = np.concatenate([np.flatnonzero(used), np.flatnonzero(~used)]).astype(np.uint32)
        state, traits = scatter.gather(state, order), scatter.gather(traits, order)
    fills = {"fill_ids": result["fill_ids"], "fills": result["fills"]}
    intercepts = result["intercepts"] - centring(ids, weights, *fills.values())
    if not (np.isfinite(weights).all() and np.isfinite(intercepts).all()):
        raise JobError("training gave weights that are not finite; try a lower learning_rate")
    arrays = {"ids": ids, "weights": weights, "intercepts": intercepts, **fills}
    memory = _memory(state, traits, outputs, description["optimizer"])
    if description["schema"]:
        arrays |= merged_vocabulary(outcome, initial, keys)
    return LinearModel(description, {**arrays, "idle_ids": idle_ids, **memory})


def _in_users_units(weights: Array, traits: Array, facts: dict[str, Any]) -> Array:
    units = np.float64(facts["label_scale"])
    if traits.shape[1] > INVERSE_SCALE:
        weights = weights * (traits[:, INVERSE_SCALE, None] * units)
    elif units != 1:
        weights = weights * units
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(weights, np.float32)


def _memory(state: Array, traits: Array, outputs: int, optimizer: str) -> dict[str, Array]:
    """An array that this training had no use for has no columns."""
    cells = state.reshape(len(state), outputs, state.shape[1] // outputs)
    nothing, with_l1 = np.empty((len(state), 0), np.float32), cells.shape[2] > STATE_THRESHOLD
    arrays = {
        "counts": traits[:, COUNT],
        "scales": traits[:, INVERSE_SCALE : INVERSE_SCALE + 1],
        "squares": cells[..., STATE_SQUARES] if optimizer in ("adagrad", "ftrl") else nothing,
        "thresholds": cells[..., STATE_THRESHOLD] if with_l1 else nothing,
        "totals": cells[..., STATE_TOTAL] if with_l1 else nothing,
    }
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _sorted(keys: Array) -> tuple[Array, U32]:
    """The keys ascending, as uint32 if they fit, and where each was."""
    if narrowest(keys) == np.uint64:
        order = keys.argsort().astype(np.uint32)
        return keys[order], order
    # Sorting words is several times faster than argsort, so their low halves carry the places.
    words, ascending, order = (np.empty(len(keys), kind) for kind in ("u8", "u4", "u4"))
    _pack(np.ascontiguousarray(keys), words)
    words.sort()
    _unpack(words, ascending, order)
    return ascending, order


@kernel
def _pack(keys: Ids, words: U64) -> None:
    for place in range(len(keys)):
        words[place] = np.uint64(keys[place]) << np.uint64(32) | np.uint64(place)


@kernel
def _unpack(words: U64, keys: U32, places: U32) -> None:
    for at in range(len(words)):
        keys[at], places[at] = words[at] >> np.uint64(32), words[at]
