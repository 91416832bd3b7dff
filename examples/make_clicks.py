"""Write a small synthetic click log as LIBSVM: `python examples/make_clicks.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np

ROWS, FIELDS, VALUES_PER_FIELD = 100_000, 12, 50_000

random = np.random.default_rng(0)
ids = random.zipf(1.3, (ROWS, FIELDS)) % VALUES_PER_FIELD + np.arange(FIELDS) * VALUES_PER_FIELD
margins = random.normal(0, 0.7, FIELDS * VALUES_PER_FIELD)[ids].sum(axis=1)
clicked = random.random(ROWS) < 1 / (1 + np.exp(margins.mean() - margins))
lines = [
    f"{label:d} " + " ".join(f"{key}:1" for key in row) + "\n"
    for label, row in zip(clicked.tolist(), ids.tolist(), strict=True)
]

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
(folder / "train.svm").write_text("".join(lines[: ROWS * 9 // 10]))
(folder / "test.svm").write_text("".join(lines[ROWS * 9 // 10 :]))
