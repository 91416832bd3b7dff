"""Boosted trees and forests on one machine."""

import time
from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, root_mean_squared_error

import aangel
from benchmarks import inputs
from benchmarks.boosters import Boosting
from benchmarks.measure import (
    AANGEL,
    Result,
    against_fastest,
    peak_megabytes,
    race,
    race_fits,
    timed,
    timed_each,
)

_ROUNDS = 3
_SINGLE_ROWS = 1000
_WIDE, _WIDE_PEER = Boosting(trees=20, depth=7), Boosting(trees=3, depth=7)
_WIDE_TUNINGS = {"XGBoost, 16 bins": {"max_bin": 16}, "XGBoost, exact": {"tree_method": "exact"}}


def _quickest_call(model):
    for name in ("inplace_predict", "predict_proba"):
        if hasattr(model, name):
            return getattr(model, name)
    return model.predict


def _quality(models: dict, data: inputs.Split, classifies: bool = True) -> dict:
    """A result's note and soundness: our held-out loss must be within 1% of the best."""
    name, loss = ("log loss", log_loss) if classifies else ("RMSE", root_mean_squared_error)
    losses = {
        who: loss(data.test_y, _quickest_call(model)(data.test_x)) for who, model in models.items()
    }
    listed = "; ".join(f"{who} {value:.5g}" for who, value in losses.items())
    return {"note": f"{name}: {listed}", "sound": losses["aangel"] <= 1.01 * min(losses.values())}


def _batch_prediction(name: str, models: dict, rows) -> Result:
    calls = {who: timed(partial(_quickest_call(model), rows)) for who, model in models.items()}
    return against_fastest(f"Predict {name}, {len(rows):,} rows", race(calls, _ROUNDS), 1)


def _single_prediction(name: str, calls: dict, rows) -> Result:
    singles = np.split(rows[:_SINGLE_ROWS], _SINGLE_ROWS)
    times = race({who: timed_each(call, singles) for who, call in calls.items()}, _ROUNDS)
    return against_fastest(f"Predict {name}, one row at a time", times, 1)


def table():
    data, boosting = inputs.table(), Boosting(trees=100, depth=7)
    row_wise = partial(boosting.lightgbm, force_row_wise=True)
    fits = {
        "aangel": boosting.aangel,
        "LightGBM": row_wise,
        "LightGBM, quantized": partial(row_wise, use_quantized_grad=True),
        "XGBoost": boosting.xgboost,
    }
    times, models = race_fits(fits, data.x, data.y)
    work = "GBDT, table (synthetic), 100 trees of depth 7"
    yield against_fastest(work, times, 1.5, **_quality(models, data))

    yield _batch_prediction("GBDT, table", models, data.test_x)
    # Threads only slow the peers down on one row.
    models["XGBoost"].set_param("nthread", 1)
    calls = {
        "aangel": models["aangel"].model_.predict_proba,
        "LightGBM": partial(models["LightGBM"].predict, num_threads=1),
        "XGBoost": partial(models["XGBoost"].inplace_predict, validate_features=False),
    }
    yield _single_prediction("GBDT, table", calls, data.test_x)

    sizes = {"aangel": len(data.y), "a tenth": len(data.y) // 10}
    fits = {who: partial(boosting.aangel, data.x[:n], data.y[:n]) for who, n in sizes.items()}
    times = race({who: timed(fit) for who, fit in fits.items()}, _ROUNDS)
    yield against_fastest("GBDT, table, ten times the rows", times, 1 / 12)


def _per_tree(name: str, data: inputs.Split, target: float | None, peer_rounds: int) -> Result:
    """Our time includes the set-up. XGBoost's starts after its first tree, which ends its own."""
    models = {}

    def ours() -> float:
        return timed(partial(_WIDE.aangel, data.x, data.y))() / _WIDE.trees

    def theirs(who: str) -> float:
        ends = []
        booster = _WIDE_PEER.xgboost(
            data.x, data.y, lambda: ends.append(time.perf_counter()), **_WIDE_TUNINGS[who]
        )
        models[who] = booster.reset()  # Frees its gigabytes of histograms.
        return float(np.diff(ends).mean())

    peers = {who: partial(theirs, who) for who in _WIDE_TUNINGS}
    if peer_rounds == _ROUNDS:
        times = race({"aangel": ours, **peers}, _ROUNDS)
    else:
        times = race({"aangel": ours}, _ROUNDS) | race(peers, peer_rounds)
    quality = _quality({"aangel": _WIDE_PEER.aangel(data.x, data.y), **models}, data)
    quality["note"] = f"after {_WIDE_PEER.trees} trees, {quality['note']}"
    return against_fastest(f"GBDT, {name}, a tree of depth 7", times, target, **quality)


def wide():
    yield _per_tree("wide (synthetic)", inputs.wide(), 8, _ROUNDS)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in _WIDE.options.items()]
    command = (AANGEL, "train", "gbdt", inputs.wide_file(), *flags, "--threads", 2)
    peak = peak_megabytes(*command, "--model", inputs.CACHE / "wide.model")
    yield Result("GBDT, wide, peak memory", peak, "limit", 1000, 1, unit="MB")
    yield _per_tree("wide's 50,000 commonest features", inputs.narrowed_wide(), None, 1)
    yield _per_tree("reviews", inputs.reviews(), None, 1)


def forest():
    x, y, test_x, test_y = inputs.frames("covtype")
    x, test_x = (np.ascontiguousarray(part, np.float32) for part in (x, test_x))
    fits = {
        "aangel": aangel.RandomForestClassifier(n_estimators=100).fit,
        "scikit-learn": RandomForestClassifier(n_estimators=100, n_jobs=-1).fit,
    }
    times, models = race_fits(fits, x, y)
    ours, theirs = (model.score(test_x, test_y) for model in models.values())
    note, sound = f"accuracy {ours:.4f} against {theirs:.4f}", ours >= 0.99 * theirs
    yield against_fastest("Random forest, covtype, 100 trees", times, 3, note=note, sound=sound)
    yield _batch_prediction("forest, covtype", models, test_x)


def small():
    for name, classifies in (
        ("adult", True),
        ("housing", False),
        ("higgs", True),
        ("flights", True),
    ):
        data, boosting = inputs.frames(name), Boosting(trees=100, depth=6, classifies=classifies)
        fits = {
            "aangel": boosting.aangel,
            "LightGBM": boosting.lightgbm,
            "XGBoost": boosting.xgboost,
        }
        times, models = race_fits(fits, data.x, data.y)
        quality = _quality(models, data, classifies)
        yield against_fastest(f"GBDT, {name}, 100 trees", times, 1, good_enough=0.05, **quality)
