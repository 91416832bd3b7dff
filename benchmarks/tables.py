"""Tables, and data that is larger than memory."""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import aangel
from aangel.api import Training
from benchmarks import inputs
from benchmarks.measure import (
    AANGEL,
    Result,
    against_fastest,
    output_of,
    peak_megabytes,
    race,
    timed,
)

CAP_BYTES = 1280 << 20
READERS = {"csv": pyarrow.csv.read_csv, "parquet": pyarrow.parquet.read_table}
WRITERS = {"csv": pyarrow.csv.write_csv, "parquet": pyarrow.parquet.write_table}


def numeric_file(form: str) -> Path:
    def write(file):
        made = inputs.workload("table")
        columns = {f"x{place}": column for place, column in enumerate(made["x"].T.copy())}
        WRITERS[form](pa.table({"label": made["y"].astype(np.int8), **columns}), file)

    return inputs.cached(f"table-{inputs.SCALE:g}-{inputs.SEED}.{form}", write)


_UNTIL_FIRST_STEP = """
import os, sys
from aangel.api import Training
leave = lambda event: event["kind"] == "data" and os._exit(0)
Training("logistic", sys.argv[1], epochs=1, on_event=leave).wait()
"""


def _until_first_step(path: Path) -> float:
    """The `data` event comes when the rows are dealt, indexed and standardised."""
    moments, start = {}, time.perf_counter()

    def note(event):
        moments[event["kind"]] = time.perf_counter()

    Training("logistic", path, epochs=1, on_event=note).wait()
    return moments["data"] - start


def first_step():
    for form, read in READERS.items():
        path = numeric_file(form)
        ours = functools.partial(_until_first_step, path)
        theirs = timed(functools.partial(read, path))
        ours(), theirs()
        times = race({"aangel": ours, "pyarrow": theirs}, rounds=9)
        yield against_fastest(f"table, {form} to first step, warm process", times, 1 / 1.5)
        script = (
            f"import os, sys, pyarrow.{form} as it; it.{read.__name__}(sys.argv[1]); os._exit(0)"
        )
        scripts = {"aangel": _UNTIL_FIRST_STEP, "pyarrow": script}
        times = race(
            {
                who: timed(functools.partial(output_of, sys.executable, "-c", each, path))
                for who, each in scripts.items()
            },
            rounds=9,
        )
        yield against_fastest(f"table, {form} to first step, new process", times, 1 / 1.5)


def _pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, LogisticRegression(solver="newton-cg", tol=1e-3))


def mixed():
    """Against pandas and a scikit-learn pipeline, from CSV files with strings and gaps."""
    adult = [inputs.SHARED / f"data/adult/adult_{part}.csv" for part in ("train", "test")]
    for name, (train, test), label in (
        ("adult", adult, "income"),
        ("flights", inputs.flights_files(), "late"),
    ):
        ours, theirs = aangel.LogisticRegression(label=label), _pipeline()

        def fit(train=train, label=label, theirs=theirs):
            frame = pd.read_csv(train, engine="pyarrow")
            theirs.fit(frame.drop(columns=label), frame[label])

        times = race(
            {"aangel": timed(functools.partial(ours.fit, train)), "scikit-learn": timed(fit)}
        )
        frame = pd.read_csv(test)
        losses = [log_loss(frame[label], each.predict_proba(frame)) for each in (ours, theirs)]
        note = "log loss {:.4f} against {:.4f}".format(*losses)
        sound = losses[0] <= 1.01 * losses[1]
        yield against_fastest(f"{name}, CSV to model", times, 2, note=note, sound=sound)
        for rows, ours_takes, repeats in (
            (frame, frame, 3),
            (frame[:1], frame[:1].to_dict("records"), 100),
        ):
            calls = {"aangel": (ours, ours_takes), "scikit-learn": (theirs, rows)}
            times = race(
                {
                    who: timed(functools.partial(model.predict_proba, data), repeats)
                    for who, (model, data) in calls.items()
                }
            )
            yield against_fastest(f"Predict {name}, {len(rows):,} rows", times, 1)


@contextlib.contextmanager
def _capped(size: int):
    """A prefix for commands, which runs them in a control group below ours. It needs root."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    groups = {controllers: group for _, controllers, group in lines}
    kind, limit = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    folder = Path(f"/sys/fs/cgroup/{kind}{groups[kind]}/aangel-bench-{os.getpid()}-{size}")
    folder.mkdir()
    try:
        (folder / limit).write_text(str(size))
        yield ("sh", "-c", 'echo $$ > "$0" && exec "$@"', folder / "cgroup.procs")
    finally:
        folder.rmdir()


def spilled():
    path = inputs.tenfold_clicks_file()
    train = (AANGEL, "train", "logistic", path, "--model", inputs.CACHE / "tenfold.model")
    in_memory, limited = (*train, "--storage", "memory"), (*train, "--memory-limit", CAP_BYTES)

    def run(words, cold):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            if cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return timed(functools.partial(output_of, *words))()

    def compare(work, words, cold):
        runs = {"aangel": words, "in memory": in_memory}
        times = race({who: functools.partial(run, each, cold) for who, each in runs.items()}, 3)
        return against_fastest(f"Ten times clicks, {work}", times, 1 / 1.5)

    peaks = [peak_megabytes(*words) for words in (in_memory, limited)]
    yield Result(
        "Its peak memory",
        peaks[1],
        "limit",
        CAP_BYTES / 1e6,
        1,
        f"in memory: {peaks[0]:.0f} MB",
        "MB",
    )
    yield compare("with --memory-limit, file in the system's cache", limited, cold=False)
    if os.geteuid() == 0:
        with _capped(CAP_BYTES) as prefix:
            yield compare("in a capped container, file on disk", (*prefix, *train), cold=True)
