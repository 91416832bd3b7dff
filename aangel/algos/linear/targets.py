"""What all lanes must agree on about the labels, and blocks with labels in the form to learn."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np

from aangel.algos import labels
from aangel.algos.labels import Classes
from aangel.base.arrays import F32, F64, Array
from aangel.base.errors import InputError
from aangel.program import Block, Index, IndexedBlock, Worker

_SAMPLED_LABELS = 20_000
_LARGEST_LABEL = float(np.finfo(np.float32).max)
TRAINING = "the training data"
_UNIFORM: F32 = np.empty(0, np.float32)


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


class Batch(NamedTuple):
    block: Block
    keys: Index
    targets: F32
    """Class numbers, or standardised labels."""
    weights: F32
    """Their mean over all lanes is 1. Empty if each is."""
    traits: Array | None = None
    """A row for each key, once they have been pulled."""


def _joined(blocks: list[IndexedBlock]) -> tuple[F64, F64]:
    found = np.concatenate([block.labels for block, _ in blocks])
    weights = np.concatenate([block.weights for block, _ in blocks])
    return found, weights if len(weights) else np.ones(len(found))


async def count_labelled(worker: Worker, blocks: list[IndexedBlock], what: str) -> int:
    missing = sum(int(np.isnan(block.labels).sum()) for block, _ in blocks)
    rows, missing = await worker.reduce([sum(block.height for block, _ in blocks), missing])
    labels.refuse_missing(missing, what)
    if not rows:
        raise InputError(f"the {what} data has no row with a label and a weight above zero")
    return rows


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
        cls, worker: Worker, blocks: list[IndexedBlock], facts: LabelFacts, class_weight: Any
    ) -> Self:
        rows = await count_labelled(worker, blocks, "training")
        found, weights = _joined(blocks)
        if facts.classes is None:
            own = await worker.compute(np.unique, found, work=len(found))
            seen = np.unique(np.concatenate(await worker.gather(own[: labels.MAX_CLASSES + 1])))
            classes = Classes([labels.plain(label) for label in seen])
            numbers = labels.places(seen, found)
        else:
            classes = Classes(facts.classes)
            numbers = found.astype(np.intp) if facts.numbered else classes.numbers(found, TRAINING)
        counts, totals, squares = await worker.reduce(
            [np.bincount(numbers, each, len(classes)) for each in (None, weights, weights**2)]
        )
        earlier = facts.earlier or {"rows": 0, "weights": 0}
        in_all = totals + np.divide(earlier["weights"], facts.weight_unit)
        class_weights = classes.weights(class_weight, in_all)
        weighted = class_weights * in_all
        if np.count_nonzero(weighted) < (1 if facts.partial else 2):
            raise InputError("the weights leave one class or none; a classifier needs two or more")
        effective = float((class_weights @ totals) ** 2 / (class_weights**2 @ squares + 1e-300))
        mean_weight = weighted.sum() / (rows + earlier["rows"])
        return cls(rows, mean_weight, effective, classes, counts.tolist(), class_weights, in_all)

    @classmethod
    async def of_numbers(
        cls, worker: Worker, blocks: list[IndexedBlock], facts: LabelFacts, robust: bool
    ) -> Self:
        """Robust targets are centred and scaled by quantiles, which outliers do not move."""
        rows = await count_labelled(worker, blocks, "training")
        found, weights = _joined(blocks)
        if (np.abs(found) > _LARGEST_LABEL).any():
            raise InputError(f"labels must be within ±3.4e38; found {np.abs(found).max():g}")
        sums = [weights.sum(), (weights * found).sum(), (weights**2).sum()]
        total, weighted, squares = await worker.reduce(sums)
        centre, effective = weighted / total, total**2 / squares
        scale = math.sqrt(await worker.reduce((weights * (found - centre) ** 2).sum()) / total)
        if robust:
            sample = np.concatenate(await worker.gather(found[:: 1 + rows // _SAMPLED_LABELS]))
            centre = float(np.median(sample))
            # The upper quartile keeps a crowd of nearly equal labels from shrinking the scale.
            middle, upper = np.quantile(np.abs(sample - centre), [0.5, 0.75]).tolist()
            scale = max(1.4826 * middle, upper / 4) or scale
        scale, mean_weight = scale or abs(centre) or 1.0, total / rows
        if earlier := facts.earlier:
            centre, scale = earlier["label_centre"], earlier["label_scale"]
            total += earlier["weights"][0] / facts.weight_unit
            mean_weight = total / (rows + earlier["rows"])
        totals = np.array([total])
        return cls(rows, mean_weight, effective, class_totals=totals, centre=centre, scale=scale)

    def batches(self, blocks: list[IndexedBlock], numbered: bool, what: str) -> list[Batch]:
        """`numbered` says that the labels are class numbers already."""
        made = []
        for block, keys in blocks:
            weights = block.weights if len(block.weights) else np.ones(1)
            if self.classes is None or self.class_weights is None:
                targets: Array = ((block.labels - self.centre) / self.scale).clip(-1e30, 1e30)
            else:
                targets = (
                    block.labels.astype(np.intp)
                    if numbered
                    else self.classes.numbers(block.labels, what)
                )
                if (self.class_weights != 1).any():
                    weights = weights * self.class_weights[targets]
            narrow = (weights / self.mean_weight).astype(np.float32)
            uniform = (narrow == 1).all()
            made.append(
                Batch(block, keys, targets.astype(np.float32), _UNIFORM if uniform else narrow)
            )
        return made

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
