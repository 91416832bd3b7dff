"""The model, from the lanes' rows and those of an initial model that the new data lacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aangel.algos.algorithm import Model, merged_vocabulary
from aangel.algos.als.ids import Ids, spelled, typed
from aangel.algos.als.model import AlsModel
from aangel.algos.als.objective import ITEMS, SIDE_NAMES, SIDES, USERS, Objective
from aangel.algos.als.ratings import grouped
from aangel.base.arrays import Array
from aangel.base.keymap import KeyMap
from aangel.data import vocabulary
from aangel.program import Outcome


async def collect(outcome: Outcome, initial: Model | None) -> AlsModel:
    return await outcome.compute(_assemble, outcome, initial)


def _assemble(outcome: Outcome, initial: Any) -> AlsModel:
    description, arrays = outcome.results[0]["description"], dict[str, Array]()
    objective, keys, places = Objective(**description["objective"]), [], []
    for side, name in zip(SIDES, SIDE_NAMES, strict=True):
        own_keys, rows = map(np.concatenate, zip(*_of_lanes(outcome, name), strict=True))
        ids = _ids_of(outcome, own_keys.astype(np.uint64), bool(description["schema"]))
        if initial:
            ids = _joined(ids, initial._ids[side].values)
            rows = np.vstack([rows, initial._rows[side][:-1]])
        distinct, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
        unknown = objective.blank_rows(side, 1)
        if objective.implicit and side == USERS:
            unknown[0] = rows[firsts].mean(axis=0, dtype=np.float64)
        arrays |= Ids(distinct).arrays(name) | {f"{name}_rows": np.vstack([rows[firsts], unknown])}
        keys.append(own_keys)
        places.append(numbers.astype(np.uint32))
    arrays["seen_starts"], (arrays["seen"],) = grouped(
        _seen(outcome, initial, keys, places), len(arrays["users_rows"])
    )
    if initial:
        ends = [*description["range"], *initial._description["range"]]
        shapes = (description["shape"], initial._description["shape"])
        description |= {
            "range": [min(ends), max(ends)],
            "shape": [*map(max, *shapes, strict=True)] if all(shapes) else None,
        }
    return AlsModel(description, arrays)


def _of_lanes(outcome: Outcome, name: str) -> list[Any]:
    return [part for result in outcome.results for part in result[name]]


def _ids_of(outcome: Outcome, keys: Array, from_table: bool) -> Array:
    if not from_table:
        return keys.astype(np.int64)
    return typed(vocabulary.spellings(merged_vocabulary(outcome, None, keys)))


def _joined(new: Array, earlier: Array) -> Array:
    return (
        np.append(new, earlier)
        if new.dtype == earlier.dtype
        else typed([*spelled(new), *spelled(earlier)])
    )


def _seen(
    outcome: Outcome, initial: Any, keys: Sequence[Array], places: Sequence[Array]
) -> list[tuple[Array, Array]]:
    """Parts, each with the places of users and of their items."""
    items, parts, first = KeyMap(len(keys[ITEMS])), [], 0
    items.add(keys[ITEMS])
    for starts, columns, item_keys in _of_lanes(outcome, "seen"):
        users, first = places[USERS][first:][: len(starts) - 1], first + len(starts) - 1
        parts.append((users.repeat(np.diff(starts)), places[ITEMS][items.find(item_keys)][columns]))
    if not initial:
        return parts
    users, earlier_items = (each[len(own) :] for each, own in zip(places, keys, strict=True))
    parts.append((users.repeat(np.diff(initial._seen_starts[:-1])), earlier_items[initial._seen]))
    pairs = np.unique(
        np.concatenate([users.astype(np.uint64) << 32 | items for users, items in parts])
    )
    return [((pairs >> 32).astype(np.uint32), pairs.astype(np.uint32))]
