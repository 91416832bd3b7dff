"""Metrics of supervised models, from sums that add across batches and lanes."""

import math
from typing import Any

import numpy as np

from aangel.base.arrays import F64, Array

LOWER_IS_BETTER = {
    "loss": True,
    "logloss": True,
    "auc": False,
    "accuracy": False,
    "rmse": True,
    "r2": False,
}
_AUC_BINS = 1 << 14


def predicted_classes(scores: Array) -> Array:
    """`scores` has one column for two classes, and otherwise one for each."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def classification_sums(scores: Array, classes: Array, log_odds: bool) -> dict[str, Any]:
    sums = {"rows": len(classes), "correct": int((predicted_classes(scores) == classes).sum())}
    if not log_odds:
        return sums
    if scores.shape[1] == 1:
        losses = np.logaddexp(0, np.where(classes, -scores[:, 0], scores[:, 0]))
    else:
        shifted = scores - scores.max(axis=1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(classes)), classes]
    return {**sums, "logloss": float(losses.sum())}


def regression_sums(predictions: Array, labels: Array, origin: float) -> dict[str, Any]:
    """`origin` is any number near the labels, the same in every batch; it saves precision."""
    offsets = labels - origin
    errors = float(np.square(predictions - labels).sum())
    spread = {"offsets": float(offsets.sum()), "squared offsets": float(np.square(offsets).sum())}
    return {"rows": len(labels), "squared errors": errors, **spread}


def ranking(scores: Array, classes: Array) -> F64:
    """Negatives and positives at each distinct score, ascending: what the exact AUC needs."""
    found, groups = np.unique(scores, return_inverse=True)
    return _tally(groups, classes, len(found))


def binned_ranking(scores: Array, classes: Array) -> F64:
    """Like `ranking` over fixed fine bins, so that lanes can add theirs."""
    bins = ((np.arcsinh(scores) / 10 + 0.5) * _AUC_BINS).clip(0, _AUC_BINS - 1).astype(np.intp)
    return _tally(bins, classes, _AUC_BINS)


def _tally(groups: Array, classes: Array, count: int) -> F64:
    return np.bincount(2 * groups + classes, minlength=2 * count).reshape(-1, 2).astype(np.float64)


def sums_of(
    margins: Array, labels: Array, origin: float, classifies: bool, log_odds: bool
) -> dict[str, Any]:
    """Sums that lanes can add. `labels` are class numbers if it `classifies`."""
    if not classifies:
        return regression_sums(margins[:, 0], labels, origin)
    classes = labels.astype(np.intp)
    sums = classification_sums(margins, classes, log_odds)
    if margins.shape[1] == 1:
        sums["ranking"] = binned_ranking(margins[:, 0], classes)
    return sums


def for_history(sums: dict[str, Any], prefix: str) -> dict[str, float]:
    """Such as `valid_auc`. No rows give none."""
    found = finish(sums) if sums["rows"] else {}
    return {f"{prefix}_{name}": value for name, value in found.items() if name != "rows"}


def finish(sums: dict[str, Any]) -> dict[str, float]:
    """The metrics that the sums allow. AUC needs both classes, and R² labels that vary."""
    rows = sums["rows"]
    metrics = {"rows": rows}
    if "logloss" in sums:
        metrics["logloss"] = sums["logloss"] / rows
    if "ranking" in sums and sums["ranking"].any(axis=0).all():
        negatives, positives = sums["ranking"].T
        beaten = (positives * (negatives.cumsum() - negatives / 2)).sum()
        metrics["auc"] = float(beaten / (positives.sum() * negatives.sum()))
    if "correct" in sums:
        metrics["accuracy"] = sums["correct"] / rows
    if "squared errors" in sums:
        metrics["rmse"] = math.sqrt(sums["squared errors"] / rows)
        variation = sums["squared offsets"] - sums["offsets"] ** 2 / rows
        if variation > 1e-12 * sums["squared offsets"]:
            metrics["r2"] = 1 - sums["squared errors"] / variation
    return metrics
