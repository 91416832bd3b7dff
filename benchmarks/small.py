"""Small real data sets, where start-up and overheads decide."""

import functools
import sys
import tempfile
import time
from pathlib import Path

from sklearn.linear_model import LogisticRegression

import aangel
from benchmarks import inputs
from benchmarks.measure import AANGEL, Result, output_of, race, timed
from benchmarks.training import MODEL, at_equal_quality, race_estimators

_ONE_KERNEL = """
import numba, numpy
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(numpy.ones(3))
"""
_BEST_C = {"a9a": 1, "agaricus": 1, "reuters-acq": 30}


def _command(name: str) -> tuple:
    return (AANGEL, "train", "logistic", inputs.real_files(name)[0], "--model", MODEL)


def warm():
    for name in inputs.REAL:
        peer = functools.partial(LogisticRegression, C=_BEST_C[name], solver="liblinear")
        estimators = {
            "aangel": aangel.LogisticRegression(),
            "LIBLINEAR": peer(tol=1e-2),
            "LIBLINEAR dual": peer(dual=True, tol=1),
        }
        times, losses = race_estimators(inputs.real(name), estimators, rounds=9)
        # Within 1% of the best, or within 0.005 where the loss is near zero.
        bar = max(1.01 * min(losses.values()), min(losses.values()) + 0.005)
        yield at_equal_quality(f"{name}, warm process", times, losses, bar, 1, good_enough=0.05)


def whole_command():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "one_kernel.py")
        script.write_text(_ONE_KERNEL)
        output_of(sys.executable, script)
        runs = {name: timed(functools.partial(output_of, *_command(name))) for name in inputs.REAL}
        times = race({**runs, "baseline": timed(lambda: output_of(sys.executable, script))})
    for name in inputs.REAL:
        allowed = times["baseline"] + 0.5
        yield Result(f"{name}, whole command", times[name], "one numba kernel + 0.5 s", allowed, 1)


def first_run():
    def seconds(cache: str) -> float:
        start = time.perf_counter()
        output_of(*_command("a9a"), environment={"AANGEL_CACHE": cache})
        return time.perf_counter() - start

    def extra() -> float:
        with tempfile.TemporaryDirectory() as cache:
            return seconds(cache) - seconds(cache)

    yield Result("First run, extra time", race({"compile": extra}, 3)["compile"], "limit", 20, 1)
