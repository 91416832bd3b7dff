"""KMeans on one machine."""

import sys
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import normalize

import aangel
from benchmarks import inputs
from benchmarks.measure import (
    Result,
    against_fastest,
    peak_megabytes,
    race,
    race_fits,
    timed,
    timed_each,
)

_REVIEWS = (
    "import aangel; from benchmarks import inputs;"
    "aangel.KMeans(n_clusters=100, threads=2).fit(inputs.reviews().x)"
)


def inertia(centres, x) -> float:
    return float((pairwise_distances_argmin_min(x, centres)[1].astype(float) ** 2).sum())


def _quality(models: dict, x) -> dict:
    found = {who: inertia(model.cluster_centers_, x) for who, model in models.items()}
    note = "inertia: " + "; ".join(f"{who} {value:,.0f}" for who, value in found.items())
    return {"note": note, "sound": found["aangel"] <= 1.01 * min(found.values())}


def _from_one_start(start, iterations: int) -> dict:
    settings = {"n_clusters": len(start), "init": start, "max_iter": iterations, "tol": 0}
    return {"aangel": aangel.KMeans(**settings).fit, "scikit-learn": KMeans(**settings).fit}


def _some_rows(x, count: int):
    return x[np.random.default_rng(inputs.SEED).choice(x.shape[0], count, replace=False)]


def _faiss(start, iterations: int, x):
    import faiss

    model = faiss.Kmeans(x.shape[1], len(start), niter=iterations, max_points_per_centroid=len(x))
    model.train(x, init_centroids=start)
    model.cluster_centers_ = model.centroids
    return model


def points():
    x = inputs.workload("points")["x"]
    start = _some_rows(x, 256)
    fits = _from_one_start(start, 20) | {"faiss": partial(_faiss, start, 20)}
    times, models = race_fits(fits, x)
    work = "KMeans, points (synthetic), k=256, 20 iterations"
    yield against_fastest(work, times, 2, **_quality(models, x))

    calls = {
        "aangel": models["aangel"].model_.predict,
        "scikit-learn": models["scikit-learn"].predict,
        "faiss": models["faiss"].assign,
    }
    times = race({who: timed(partial(call, x)) for who, call in calls.items()})
    yield against_fastest(f"Predict KMeans, {len(x):,} rows", times, 1)
    singles = np.split(x[:1000], 1000)
    times = race({who: timed_each(call, singles) for who, call in calls.items()})
    yield against_fastest("Predict KMeans, one row at a time", times, 1)

    fit = fits["aangel"]
    times = race({"aangel": timed(partial(fit, x)), "a tenth": timed(partial(fit, x[::10]))}, 3)
    yield against_fastest("KMeans, points, ten times the rows", times, 1 / 12)


def sparse():
    x = normalize(inputs.unlabelled("corpus"))
    times, models = race_fits(_from_one_start(_some_rows(x, 100).toarray(), 10), x)
    work = "KMeans, corpus (synthetic), k=100, 10 iterations"
    yield against_fastest(work, times, 10, **_quality(models, x))
    inputs.reviews()  # So that the command finds it made.
    peak = peak_megabytes(sys.executable, "-c", _REVIEWS)
    yield Result("KMeans, film reviews, k=100, peak memory", peak, "limit", 2000, 1, unit="MB")


def seeding():
    x = inputs.workload("points")["x"]
    fits = {"aangel": aangel.KMeans(n_clusters=256).fit, "scikit-learn": KMeans(256).fit}
    times, models = race_fits(fits, x)
    yield against_fastest("KMeans, points, each by its defaults", times, 1, **_quality(models, x))
