"""Small real data sets, where start-up and overheads decide."""

import functools
import sys
import tempfile
import time
import warnings
from pathlib import Path

from sklearn.linear_model import LogisticRegression

import aangel
from benchmarks import inputs
from benchmarks.measure import AANGEL, Result, output_of, race, timed
from benchmarks.training import MODEL, at_equal_quality, held_out_loss, liblinear, race_estimators

_ONE_KERNEL = """
import numba, numpy
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(numpy.ones(3))
"""
_C = {"a9a": 0.1, "agaricus": 1, "reuters-acq": 30}
_PASSES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


def _command(name: str) -> tuple:
    return (AANGEL, "train", "logistic", inputs.real_files(name)[0], "--model", MODEL)


def _quickest(make, data: inputs.Split, bar: float):
    """The estimator with the fewest passes that reaches the bar, or else the most."""
    for passes in _PASSES:
        if held_out_loss(make(passes).fit(data.x, data.y), data) <= bar:
            break
    return make(passes)


def warm():
    """Each side must come within 1% of the held-out loss at the optimum for a good penalty."""
    for name, c in _C.items():
        data = inputs.real(name)
        l2 = 1 / (c * len(data.y))

        def ours(passes, l2=l2):
            return aangel.LogisticRegression(l2=l2, epochs=passes)

        with warnings.catch_warnings(action="ignore"):
            # LIBLINEAR penalises the intercept, so its optimum is not quite the same.
            optima = (liblinear(c, 1000), LogisticRegression(alpha=1 / c, tol=1e-7, max_iter=1000))
            bar = 1.01 * max(held_out_loss(each.fit(data.x, data.y), data) for each in optima)
            makers = {"aangel": ours, "LIBLINEAR": functools.partial(liblinear, c)}
            estimators = {who: _quickest(make, data, bar) for who, make in makers.items()}
        plain = aangel.LogisticRegression()
        if held_out_loss(plain.fit(data.x, data.y), data) <= bar:
            if plain.n_iter_ < estimators["aangel"].epochs:
                estimators["aangel"] = plain
        times, losses = race_estimators(data, estimators, rounds=9)
        yield at_equal_quality(f"{name}, warm process", times, losses, bar, 1, good_enough=0.05)
        times = race({"defaults": timed(functools.partial(plain.fit, data.x, data.y))}, 9)
        loss = held_out_loss(plain, data)
        work, note = f"{name}, warm, defaults", f"log loss {loss:.4f}"
        yield Result(work, times["defaults"], "limit", 0.05, 1, note, sound=loss <= bar)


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
