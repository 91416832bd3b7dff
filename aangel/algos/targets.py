"""What all lanes must agree on about the labels."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from aangel.algos import labels
from aangel.algos.algorithm import description_of
from aangel.algos.labels import Classes
from aangel.base.arrays import F64, Array
from aangel.base.errors import InputError
from aangel.data.schema import MAX_CLASSES
from aangel.program import Dataset, IndexedBlock, NumberedRows, Stored, Worker

_SAMPLED_LABELS = 20_000
_LARGEST_LABEL = float(np.finfo(np.float32).max)
MAD_TO_DEVIATION = 1.4826
"""The standard deviation of normal values over their median absolute deviation."""
TRAINING, VALIDATION = "the training data", "the validation data"


class LabelFacts(NamedTuple):
    """What is known of the labels before any is read."""

    classes: list[Any] | None
    numbered: bool
    """Whether the blocks' labels are places in `classes` already."""
    weight_unit: float
    """The user's sample weight for each unit of the blocks' weights."""
    partial: bool
    """Whether these rows may lack some classes."""
    earlier: dict[str, Any] | None
    """The facts of an initial model."""

    @classmethod
    def of(cls, arguments: dict[str, Any], data: Dataset) -> Self:
        """Call this before the training data is loaded."""
        classes = arguments["classes"] or data.classes
        numbered = number_classes(data, Classes(classes) if classes else None, TRAINING)
        return cls(
            classes,
            numbered=numbered or "train" in arguments["numbered"],
            weight_unit=arguments["weight_unit"],
            partial=arguments["partial"],
            earlier=arguments["initial"],
        )


Blocks = Stored[IndexedBlock] | Stored[NumberedRows]


def number_classes(data: Dataset, classes: Classes | None, what: str) -> bool:
    """Have labels that are text load as places among `classes`, and say whether they are."""
    if data.classes and not classes:
        raise InputError(f"{what} has labels such as {data.classes[0]!r}, but numbers are needed")
    if data.classes and classes:
        data.class_numbers = np.array([classes.number(each, what) for each in data.classes], float)
    return bool(data.classes)


async def open_validation(
    worker: Worker, arguments: dict[str, Any], classes: Classes | None
) -> tuple[Dataset, bool]:
    """The validation data, and whether its labels will load as places among `classes`."""
    data = await worker.open("valid")
    return data, number_classes(data, classes, VALIDATION) or "valid" in arguments["numbered"]


async def _summed(worker: Worker, blocks: Blocks, terms: Callable[[F64, F64], Any]) -> Any:
    """Over all lanes' blocks, of the `terms` of their labels and weights."""

    def add_up() -> Array:
        each = (
            np.array(
                terms(block.labels, block.weights if len(block.weights) else np.ones(block.height))
            )
            for block, _ in blocks.skim()
        )
        return functools.reduce(np.add, each)

    work = blocks[0][0].height * len(blocks)
    return await worker.reduce(await worker.compute(add_up, work=work))


async def count_labelled(worker: Worker, blocks: Blocks, what: str) -> int:
    counts = await _summed(worker, blocks, lambda found, _: [len(found), np.isnan(found).sum()])
    rows, missing = counts.tolist()
    labels.refuse_missing(missing, what)
    if not rows:
        raise InputError(f"the {what} data has no row with a label and a weight above zero")
    return int(rows)


async def distinct(worker: Worker, blocks: Blocks, enough: int = MAX_CLASSES + 1) -> F64:
    def find() -> F64:
        seen = np.empty(0)
        for block, _ in blocks.skim():
            seen = np.union1d(seen, block.labels)[:enough]
        return seen

    own = await worker.compute(find, work=blocks[0][0].height * len(blocks))
    return np.unique(np.concatenate(await worker.gather(own)))


def _moments(found: F64, weights: F64) -> list[float]:
    if (np.abs(found) > _LARGEST_LABEL).any():
        raise InputError(f"labels must be within ±3.4e38; found {np.abs(found).max():g}")
    return [weights.sum(), (weights * found).sum(), (weights**2).sum()]


@dataclasses.dataclass
class Targets:
    rows: int
    mean_weight: float
    """Over these rows and those of an initial model."""
    effective_rows: float
    """How many rows of equal weight would tell as much (Kish, 1965)."""
    classes: Classes | None = None
    class_rows: list[int] | None = None
    class_weights: F64 | None = None
    class_totals: F64 | None = None
    """The sample weights of each class, with those that an initial model saw."""
    centre: float = 0.0
    scale: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes and len(self.classes) > 2 else 1

    @classmethod
    async def of_classes(
        cls, worker: Worker, blocks: Blocks, facts: LabelFacts, class_weight: Any
    ) -> Self:
        rows = await count_labelled(worker, blocks, "training")
        seen = await distinct(worker, blocks) if facts.classes is None else None
        classes = Classes(
            facts.classes or [labels.plain(label) for label in (() if seen is None else seen)]
        )

        def by_class(found: F64, weights: F64) -> list[Array]:
            if seen is not None:
                numbers = labels.places(seen, found)
            elif facts.numbered:
                numbers = found.astype(np.intp)
            else:
                numbers = classes.numbers(found, TRAINING)
            return [
                np.bincount(numbers, each, len(classes)) for each in (None, weights, weights**2)
            ]

        counts, totals, squares = await _summed(worker, blocks, by_class)
        earlier = facts.earlier or {"rows": 0, "weights": 0}
        in_all = totals + np.divide(earlier["weights"], facts.weight_unit)
        class_weights = classes.weights(class_weight, in_all)
        weighted = class_weights * in_all
        if np.count_nonzero(weighted) < (1 if facts.partial else 2):
            raise InputError("the weights leave one class or none; a classifier needs two or more")
        effective = float((class_weights @ totals) ** 2 / (class_weights**2 @ squares + 1e-300))
        mean_weight = weighted.sum() / (rows + earlier["rows"])
        return cls(
            rows,
            mean_weight,
            effective,
            classes,
            class_rows=counts.astype(int).tolist(),
            class_weights=class_weights,
            class_totals=in_all,
        )

    @classmethod
    async def of_numbers(
        cls, worker: Worker, blocks: Blocks, facts: LabelFacts, robust: bool
    ) -> Self:
        """Robust targets are centred and scaled by quantiles, which outliers do not move."""
        rows = await count_labelled(worker, blocks, "training")
        total, weighted, squares = await _summed(worker, blocks, _moments)
        centre, effective = weighted / total, total**2 / squares
        (spread,) = await _summed(
            worker, blocks, lambda found, weights: [(weights * (found - centre) ** 2).sum()]
        )
        scale = math.sqrt(spread / total)
        if robust:
            own = [
                block.labels[:: 1 + rows // _SAMPLED_LABELS].copy() for block, _ in blocks.skim()
            ]
            sample = np.concatenate(await worker.gather(np.concatenate(own)))
            centre = float(np.median(sample))
            # The upper quartile keeps a crowd of nearly equal labels from shrinking the scale.
            middle, upper = np.quantile(np.abs(sample - centre), [0.5, 0.75]).tolist()
            scale = max(MAD_TO_DEVIATION * middle, upper / 4) or scale
        scale, mean_weight = scale or abs(centre) or 1.0, total / rows
        if earlier := facts.earlier:
            centre, scale = earlier["label_centre"], earlier["label_scale"]
            total += earlier["weights"][0] / facts.weight_unit
            mean_weight = total / (rows + earlier["rows"])
        totals = np.array([total])
        return cls(rows, mean_weight, effective, class_totals=totals, centre=centre, scale=scale)

    def description(
        self, worker: Worker, arguments: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        """What every supervised model's file says, with the `memory` that a warm start needs."""
        memory = {
            "rows": self.rows + (arguments["initial"] or {}).get("rows", 0),
            "weights": (np.asarray(self.class_totals) * arguments["weight_unit"]).tolist(),
            "label_centre": self.centre,
            "label_scale": self.scale,
        }
        return description_of(worker, arguments, data, []) | {"memory": memory}

    def first_intercepts(self, log_odds: bool) -> F64:
        """The best intercepts for a model with no features."""
        if self.class_weights is None or self.class_totals is None:
            return np.zeros(1)
        weighted = self.class_weights * self.class_totals
        # A class that has not come yet counts for half a row.
        shares = np.where(weighted > 0, weighted / weighted.sum(), 0.5 / (1 + self.rows))
        shares = np.maximum(shares, 1e-9)
        if not log_odds:
            return np.asarray(2 * shares[-self.outputs :] - 1)
        logs = np.log(shares)
        return np.asarray(np.diff(logs) if self.outputs == 1 else logs - logs.mean())

    def summary(self) -> dict[str, Any]:
        if self.classes is None or self.class_rows is None:
            return {"rows": self.rows, "label_centre": self.centre, "label_scale": self.scale}
        return {"rows": self.rows, "classes": self.classes.labels, "class_rows": self.class_rows}
