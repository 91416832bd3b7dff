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
_UNIFORM: F32 = np.empty(0, np.float32)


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
    classes: Classes | None = None
    class_rows: list[int] | None = None
    class_weights: F64 | None = None
    class_shares: F64 | None = None
    centre: float = 0.0
    scale: float = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes and len(self.classes) > 2 else 1

    @classmethod
    async def of_classes(
        cls, worker: Worker, blocks: list[IndexedBlock], names: list[Any] | None, class_weight: Any
    ) -> Self:
        """With `names`, the blocks' labels are places in that list."""
        rows = await count_labelled(worker, blocks, "training")
        found, weights = _joined(blocks)
        own = await worker.compute(np.unique, found, work=len(found))
        seen = np.unique(np.concatenate(await worker.gather(own[: labels.MAX_CLASSES + 1])))
        classes = Classes(names or [labels.plain(label) for label in seen])
        numbers = found.astype(np.intp) if names else labels.places(seen, found)
        counts, totals = await worker.reduce(
            [np.bincount(numbers, each, len(classes)) for each in (None, weights)]
        )
        class_weights = classes.weights(class_weight, totals)
        weighted = class_weights * totals
        if np.count_nonzero(weighted) < 2:
            raise InputError("the weights leave one class or none; a classifier needs two or more")
        shares = weighted / weighted.sum()
        return cls(rows, weighted.sum() / rows, classes, counts.tolist(), class_weights, shares)

    @classmethod
    async def of_numbers(cls, worker: Worker, blocks: list[IndexedBlock], robust: bool) -> Self:
        """Robust targets are centred and scaled by medians, which outliers do not move."""
        rows = await count_labelled(worker, blocks, "training")
        found, weights = _joined(blocks)
        total, weighted = await worker.reduce([weights.sum(), (weights * found).sum()])
        centre = weighted / total
        with np.errstate(over="ignore"):
            scale = math.sqrt(await worker.reduce((weights * (found - centre) ** 2).sum()) / total)
        if not math.isfinite(scale):
            raise InputError("the labels are too large: their squares overflow")
        if robust:
            sample = np.concatenate(await worker.gather(found[:: 1 + rows // _SAMPLED_LABELS]))
            centre = float(np.median(sample))
            scale = 1.4826 * float(np.median(np.abs(sample - centre))) or scale
        return cls(rows, total / rows, centre=centre, scale=scale or 1.0)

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
        if self.class_shares is None:
            return np.zeros(1)
        shares = np.maximum(self.class_shares, 1e-9)
        if not log_odds:
            return np.asarray(2 * shares[-self.outputs :] - 1)
        logs = np.log(shares)
        return np.asarray(np.diff(logs) if self.outputs == 1 else logs - logs.mean())

    def summary(self) -> dict[str, Any]:
        if self.classes is None or self.class_rows is None:
            return {"rows": self.rows, "label_centre": self.centre, "label_scale": self.scale}
        return {"rows": self.rows, "classes": self.classes.labels, "class_rows": self.class_rows}
