"""A small table for each algorithm, and the checks that every engine must pass."""

import threading

import numpy as np
import pandas as pd
import pytest

from aangel.api import Training
from aangel.launch.cluster import EmbeddedCluster
from tests.support import coin_flips, fingerprint

LANES = 2
_IN_CI = ("logistic", "gbdt", "lda")
OPTIONS = {
    "logistic": {"label": "bought"},
    "gbdt": {"label": "bought", "n_estimators": 20},
    "lda": {"n_topics": 4, "epochs": 30},
    "svm": {"label": "bought"},
    "linear": {"label": "age"},
    "forest": {"label": "bought", "n_estimators": 10},
    "tree": {"label": "bought", "max_depth": 5},
    "kmeans": {"n_clusters": 5, "ignore": ["bought"]},
    "als": {"factors": 4, "epochs": 5},
}
ALGORITHMS = [
    name if name in _IN_CI else pytest.param(name, marks=pytest.mark.soak) for name in OPTIONS
]


def table_for(algorithm, rows=6000):
    random = np.random.default_rng(0)
    if algorithm == "lda":
        words = random.integers(30, size=(rows // 10, 20)) + 30 * random.integers(
            4, size=(rows // 10, 1)
        )
        return pd.DataFrame({"text": [" ".join(f"w{word}" for word in own) for own in words]})
    users, sites = random.integers(200, size=rows), random.integers(50, size=rows)
    if algorithm == "als":
        stars = 3 + np.sin(users) * np.cos(sites) + random.normal(0, 0.1, rows)
        return pd.DataFrame({"user": users, "item": sites, "rating": stars})
    age = np.where(
        random.random(rows) < 0.05 * (algorithm != "linear"), np.nan, random.normal(40, 10, rows)
    )
    bought = coin_flips(random, 2 * np.sin(sites) + np.nan_to_num(age - 40) / 10)
    site = [f"site {each}" for each in sites]
    return pd.DataFrame({"site": site, "age": age, "bought": np.where(bought, "yes", "no")})


def trained(algorithm, data, cluster=None, **options):
    cluster = cluster or EmbeddedCluster(threads=LANES)
    return Training(algorithm, data, cluster=cluster, **OPTIONS[algorithm] | options).wait()


def assert_as_local(model, algorithm, **options):
    """With the same rows in the same order, and as many lanes, that is bit for bit."""
    local = trained(algorithm, table_for(algorithm), **options)
    assert fingerprint(model)[0] == fingerprint(local)[0]


def struck(algorithm, data, cluster, strike, **options):
    """Calls `strike` after the first checkpoint. Returns the model and the events."""
    events, striking = [], threading.Thread(target=strike)

    def on_event(event):
        events.append(event)
        if event["kind"] == "checkpoint" and not striking.ident:
            striking.start()
            striking.join()

    model = trained(algorithm, data, cluster, on_event=on_event, checkpoint_seconds=0.05, **options)
    return model, events
