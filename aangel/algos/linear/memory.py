"""What a model remembers of its training, so that training can go on from it."""

from typing import Any, Self

import numpy as np

from aangel.algos.algorithm import INITIAL_MODEL
from aangel.algos.linear.scaling_kernels import COUNT, INVERSE_SCALE
from aangel.base.arrays import Array
from aangel.program import Index, SparseTable, Worker, optimizers

STATE_TOTAL, STATE_SQUARES, STATE_THRESHOLD = range(3)
"""Columns of an online optimizer's state for one key and output. Without L1 there are two."""
_TYPICAL_SQUARED_GRADIENT = 0.1
"""For each use of a feature, where the model's optimizer kept no squares."""


def weights_of(state: Array, outputs: int) -> Array:
    """Standardised weights, a row for each key, from rows of the state table."""
    cells = state.reshape(len(state), outputs, state.shape[1] // outputs)
    if cells.shape[2] <= STATE_THRESHOLD:
        return cells[..., STATE_TOTAL]
    return np.asarray(optimizers.shrink(cells[..., STATE_TOTAL], cells[..., STATE_THRESHOLD]))


def recall(description: dict[str, Any], arrays: dict[str, Array]) -> tuple[Any, list[Array]]:
    """At the client: a model's facts for every lane, and its arrays for `Memory` to share out."""
    facts, weights = description["memory"], arrays["weights"]
    keys = np.concatenate([arrays["ids"], arrays["idle_ids"]])
    padded = np.pad(weights, ((0, len(keys) - len(weights)), (0, 0)))
    fill_ids, fills = arrays["fill_ids"], arrays["fills"]
    intercepts = arrays["intercepts"] + centring(arrays["ids"], weights, fill_ids, fills)
    intercepts = (intercepts - facts["label_centre"]) / facts["label_scale"]
    rest = [arrays[name] for name in ("counts", "scales", "squares", "thresholds", "totals")]
    shared = {"intercepts": intercepts, "centred_keys": fill_ids, "centres": fills}
    return facts | shared, [keys, padded, *rest]


def centring(ids: Array, weights: Array, centred_keys: Array, centres: Array) -> Array:
    """For each output, what centring the features adds to its intercept."""
    if not len(ids):
        return np.zeros(weights.shape[1])
    places = ids.searchsorted(centred_keys).clip(max=len(ids) - 1)
    used = np.where(ids[places] == centred_keys, centres, 0)
    return np.asarray((used[:, None] * weights[places]).sum(axis=0))


class Memory:
    """A lane's share of the initial model."""

    def __init__(self, facts: dict[str, Any], shares: list[tuple[Index, list[Array]]]) -> None:
        self.facts, self._shares = facts, shares
        self.rows: int = facts["rows"]
        self.intercepts: Array = facts["intercepts"]

    @classmethod
    async def fetch(cls, worker: Worker, facts: dict[str, Any] | None) -> Self | None:
        if facts is None:
            return None
        shares = [(worker.index(keys), rest) async for keys, *rest in worker.slices(INITIAL_MODEL)]
        return cls(facts, shares)

    def keys(self) -> list[Array]:
        return [index.keys for index, _ in self._shares]

    async def restore_traits(self, traits: SparseTable) -> None:
        """Add the features' counts, and where the table has room set their scales."""
        for keys, (_, counts, scales, *_) in self._shares:
            rows = np.zeros((len(keys), traits.spec.width), np.float32)
            rows[:, COUNT] = counts
            if traits.spec.width > INVERSE_SCALE:
                rows[:, INVERSE_SCALE] = scales[:, 0] if scales.size else 1
            await traits.push(keys, rows, copy=False)
        await traits.clock()

    async def restore_state(self, worker: Worker, state: SparseTable, shrinkage: float) -> None:
        """`shrinkage` is the L1 penalty times the learning rate."""
        while self._shares:
            keys, arrays = self._shares.pop()
            rows = await worker.compute(self._state, state.spec.width, arrays, shrinkage)
            await state.push(keys, rows, copy=False)
        await state.clock()
        await worker.barrier()

    def _state(self, width: int, arrays: list[Array], shrinkage: float) -> Array:
        weights, counts, scales, squares, thresholds, totals = arrays
        cells = np.zeros((*weights.shape, width // weights.shape[1]), np.float32)
        units = self.facts["label_scale"] * (scales.astype(np.float64) if scales.size else 1)
        cells[..., STATE_TOTAL] = weights / np.where(units, units, 1)
        if cells.shape[2] > STATE_SQUARES:
            guess = _TYPICAL_SQUARED_GRADIENT * counts[:, None]
            cells[..., STATE_SQUARES] = squares if squares.size else guess
        if cells.shape[2] > STATE_THRESHOLD and thresholds.size:
            cells[..., STATE_TOTAL], cells[..., STATE_THRESHOLD] = totals, thresholds
        elif cells.shape[2] > STATE_THRESHOLD:
            # What online steps would have gathered, without which any gradient ends a zero.
            gathered = (
                shrinkage * (scales if scales.size else 1) / np.sqrt(1 + cells[..., STATE_SQUARES])
            )
            cells[..., STATE_THRESHOLD] = gathered
            cells[..., STATE_TOTAL] += np.sign(weights) * gathered
        return cells.reshape(len(weights), width)

    def intercept_squares(self) -> Any:
        return self.facts["intercept_squares"] or _TYPICAL_SQUARED_GRADIENT * self.rows
