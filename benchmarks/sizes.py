"""Every algorithm through the command line and through Python, at AANGEL_BENCH_SCALE."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aangel.api import Training
from benchmarks import inputs
from benchmarks.measure import AANGEL, Result, output_of, race, timed


def _as_parquet(path: Path, columns: dict) -> None:
    pq.write_table(pa.table(columns), path, use_dictionary=False)


def _dense(name: str, path: Path) -> tuple:
    made = inputs.workload(name)
    label = {"label": made["y"]} if "y" in made else {}
    _as_parquet(path, label | {f"x{at}": column for at, column in enumerate(made["x"].T)})
    return made["x"], made.get("y")


def _sparse(name: str, path: Path) -> tuple:
    made = inputs.workload(name)
    x = made["x"]
    with path.open("wb") as file:
        inputs.write_lines(file, x, made.get("y", np.zeros(x.shape[0])))
    return x, made.get("y")


def _ratings(path: Path) -> tuple:
    x = inputs.workload("ratings")["x"]
    cells = x.tocoo()
    _as_parquet(path, {"user": cells.row, "item": cells.col, "value": cells.data})
    return x, None


_WORKS = {
    "clicks": ("logistic", partial(_sparse, "clicks"), {"epochs": 1}),
    "table": ("gbdt", partial(_dense, "table"), {"n_estimators": 20, "max_depth": 7}),
    "wide": ("gbdt", partial(_sparse, "wide"), {"n_estimators": 3, "max_depth": 7}),
    "points": (
        "kmeans",
        partial(_dense, "points"),
        {"n_clusters": 256, "max_iter": 10, "init": "random"},
    ),
    "ratings": ("als", _ratings, {"factors": 64, "epochs": 3, "implicit": True}),
    "corpus": ("lda", partial(_sparse, "corpus"), {"n_topics": 1000, "epochs": 5}),
}


def both_ways():
    """One round for large inputs, whose times vary little beside their length."""
    for name, (algorithm, make, options) in _WORKS.items():
        if name == "clicks" and inputs.SCALE >= 10:
            continue  # Its generator would not fit in memory. `spilled` makes such a file in parts.
        with tempfile.TemporaryDirectory(dir=inputs.CACHE) as folder:
            data, model = Path(folder, "data"), Path(folder, "model")
            x, y = make(data)
            flags = [
                f"--{flag.replace('_', '-')}" + ("" if value is True else f"={value}")
                for flag, value in options.items()
            ]
            ways = {
                "command": partial(
                    output_of, AANGEL, "train", algorithm, data, "--model", model, *flags
                ),
                "Python": lambda: Training(algorithm, x, y, **options).wait(),  # noqa: B023
            }
            rounds = 1 if inputs.SCALE > 1 else 3
            times = race({way: timed(call) for way, call in ways.items()}, rounds)
            work = f"{algorithm}, {name} × {inputs.SCALE:g}: the command, from a file"
            yield Result(work, times["command"], "Python, from memory", times["Python"], None)
            x = y = None  # Frees them before the next are made.
