"""A table with every kind of column, and labels that depend on each."""

import numpy as np
import pandas as pd

from tests.support import coin_flips

CITIES = {"Köln": -1.5, "New York, NY": 1.0, 'The "Big" Smoke': 0.0, "two\nlines": 2.0}


def visits(rows=3000, seed=0):
    """The frame, and the true log odds of its `label` being yes."""
    random = np.random.default_rng(seed)
    seconds = pd.to_timedelta(random.integers(0, 365 * 86400, rows), "s")
    frame = pd.DataFrame(
        {
            "time": pd.Timestamp("2026-01-01") + seconds,
            "city": random.choice(list(CITIES), rows),
            "price": (random.normal(size=rows) * 2000).round(2),
            "views": random.lognormal(2, 2.5, rows).astype(int),
            "rating": np.where(random.random(rows) < 0.2, np.nan, random.random(rows).round(2)),
            "member": random.random(rows) < 0.5,
        }
    )
    margins = frame.city.map(CITIES) + frame.price / 2000 + 0.8 * (np.log1p(frame.views) - 2.5)
    margins += 2 * frame.rating.isna() - frame.member
    margins += 2 * (frame.time.dt.hour < 6) - 2 * (frame.time.dt.day_of_week >= 5)
    frame["label"] = np.where(coin_flips(random, margins.to_numpy()), "yes", "no")
    return frame, margins.to_numpy()
