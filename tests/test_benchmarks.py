"""The benchmarks that reach into a job's insides still run. Nothing here is timed."""

import numpy as np

from benchmarks import inputs, paced, topic_groups
from tests.simulator import Conditions, simulate
from tests.support import coin_flips, sparse_features


def test_a_paced_job_learns_while_it_is_observed(monkeypatch):
    random = np.random.default_rng(0)
    x = sparse_features(random, 4000, 3000, 0.005)
    y = coin_flips(random, x @ random.normal(size=3000))
    monkeypatch.setattr(inputs, "clicks", lambda _: inputs.Split(x, y, x, y))
    work = paced.following({"sync": "ssp"}, paced.Pace(2, False), seed=0, goal=0)
    curve, _ = simulate(work, paced.WORKERS, 1, Conditions())
    assert curve[-1][1] < 0.9 * curve[0][1]


def test_topics_are_charged_for_their_computing(monkeypatch):
    monkeypatch.setattr(topic_groups, "_SWEEPS", 2)
    monkeypatch.setattr(topic_groups, "_WORKERS", 2)
    counts = np.random.default_rng(0).poisson(0.3, (40, 30))
    ((sweeps, seconds, likelihood),) = topic_groups._curve(counts, 2)
    assert sweeps == 2 and likelihood < 0 < seconds
