"""Reading and training on the synthetic click logs, and on the film reviews."""

import functools
import json
import re
import sys
import warnings

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import log_loss

import aangel
from aangel.data.batches import Feed, Wanted
from benchmarks import inputs
from benchmarks.measure import (
    AANGEL,
    Result,
    against_fastest,
    console,
    output_of,
    peak_megabytes,
    race,
    timed,
)

GOOD_LOSS = 0.540
"""At the usual size. At others we must be within 1% of the peer."""
VW = (sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic")
# The quickest of the settings that we found to reach the loss. Fewer bits miss it.
VW_SETTINGS = ("-b", 23, "--adaptive", "-l", 0.1, "--holdout_off")
MODEL, VW_MODEL = inputs.CACHE / "clicks.model", inputs.CACHE / "clicks.vw-model"


def train_command(scale: float = 1) -> tuple:
    data = inputs.clicks_file("train", "svm", scale)
    return (AANGEL, "train", "logistic", data, "--model", MODEL)


def vw_command(*extra) -> tuple:
    data = inputs.clicks_file("train", "vw")
    return (*VW, *VW_SETTINGS, "-d", data, "-f", VW_MODEL, "--quiet", *extra)


def _saved_loss() -> float:
    report = output_of(AANGEL, "evaluate", MODEL, inputs.clicks_file("test", "svm"), "--json")
    return json.loads(report)["logloss"]


def _vw_loss() -> float:
    report = output_of(*VW, "-t", "-i", VW_MODEL, "-d", inputs.clicks_file("test", "vw"))
    return float(re.search(r"average loss = (\S+)", report)[1])


def _bar(best_of_peers: float) -> float:
    return GOOD_LOSS if inputs.SCALE == 1 else 1.01 * best_of_peers


def _command(words: tuple):
    return timed(functools.partial(output_of, *words))


def parse():
    import xgboost

    path = inputs.clicks_file("train", "svm")

    def ours():
        # Kept in memory, as XGBoost keeps its matrix.
        return list(
            Feed(None, None, 0, None).map(
                lambda rows: [part.copy() for part in rows], path, Wanted()
            )
        )

    def theirs():
        with warnings.catch_warnings(action="ignore"):
            return xgboost.DMatrix(f"{path}?format=libsvm")

    assert sum(len(batch.result[1]) for batch in ours()) == theirs().num_nonmissing()
    times = race({"aangel": timed(ours), "XGBoost": timed(theirs)})
    yield against_fastest(f"Parse clicks, {path.stat().st_size / 1e6:.0f} MB", times, 2)


def file_to_model():
    ours, theirs = train_command(), vw_command()
    times = race({"aangel": _command(ours), "Vowpal Wabbit": _command(theirs)}, rounds=9)
    loss, their_loss = _saved_loss(), _vw_loss()
    note, sound = f"log loss {loss:.4f} against {their_loss:.4f}", loss <= _bar(their_loss)
    yield against_fastest("clicks, file to saved model", times, 2, note=note, sound=sound)
    note = f"Vowpal Wabbit, which streams and hashes: {peak_megabytes(*theirs):.0f} MB"
    yield Result("clicks, peak memory", peak_megabytes(*ours), "limit", 1000, 1, note, unit="MB")


def spark():
    ours = train_command()
    script = (sys.executable, "-m", "benchmarks.spark_peer", inputs.clicks_file("train", "svm"))
    result = inputs.CACHE / "spark.npz"

    def theirs():
        output_of(*script, result)
        return float(np.load(result)["seconds"])

    times = race({"aangel": _command(ours), "Spark MLlib": theirs}, rounds=3)
    data, fitted, loss = inputs.clicks(), np.load(result), _saved_loss()
    margins = data.test_x @ fitted["weights"][: data.x.shape[1]] + fitted["intercept"]
    note = f"log loss {loss:.4f} against {log_loss(data.test_y, expit(margins)):.4f}"
    yield against_fastest("clicks, file to model", times, 30, note=note, sound=loss <= GOOD_LOSS)


def held_out_loss(model, data: inputs.Split) -> float:
    return log_loss(data.test_y, model.predict_proba(data.test_x))


def race_estimators(data: inputs.Split, estimators: dict, rounds: int = 3) -> tuple[dict, dict]:
    """The time and the held-out log loss of each."""
    # Each gets the precision that it works in, so that none is charged for a conversion.
    wide = data.x.astype(np.float64)
    with warnings.catch_warnings(action="ignore"):
        fits = {
            name: timed(
                functools.partial(each.fit, wide if "LIBLINEAR" in name else data.x, data.y)
            )
            for name, each in estimators.items()
        }
        times = race(fits, rounds)
    losses = {name: held_out_loss(each, data) for name, each in estimators.items()}
    console.print(f"  log loss: {losses}", markup=False)
    return times, losses


def at_equal_quality(work: str, times: dict, losses: dict, bar: float, target, **details) -> Result:
    """Against the fastest of the peers that reach the bar, or of all if none does."""
    good = {name: time for name, time in times.items() if losses.get(name, 0) <= bar}
    field = {**(good if good.keys() - {"aangel"} else times), "aangel": times["aangel"]}
    result = against_fastest(work, field, target, sound=losses["aangel"] <= bar, **details)
    result.note = f"log loss {losses['aangel']:.4f} against {losses[result.peer]:.4f}"
    return result


def liblinear(c: float, passes: int) -> LogisticRegression:
    """Its dual solver, stopped early: on all these sets its quickest way to a good loss."""
    return LogisticRegression(
        alpha=1 / c, solver="liblinear", dual=True, max_iter=passes, random_state=0
    )


def from_memory():
    steps = {"learning_rate": "constant", "eta0": 0.06, "max_iter": 2, "tol": None}
    estimators = {
        "aangel": aangel.LogisticRegression(),
        "LIBLINEAR": liblinear(0.1, 3),
        "scikit-learn SGD": SGDClassifier("log_loss", alpha=1e-7, average=True, **steps),
    }
    times, losses = race_estimators(inputs.clicks(), estimators, rounds=5)
    yield at_equal_quality("clicks, from memory", times, losses, _bar(min(losses.values())), 3)

    estimators = {"aangel": aangel.LogisticRegression(), "LIBLINEAR": liblinear(30, 5)}
    times, losses = race_estimators(inputs.reviews(), estimators, rounds=5)
    bar = 1.01 * min(losses.values())
    yield at_equal_quality("Film reviews, from memory", times, losses, bar, None)


def processes():
    path = inputs.clicks_file("train", "svm")
    with aangel.LocalCluster(workers=2, servers=1, threads=1) as cluster:
        apart = aangel.LogisticRegression(cluster=cluster)
        together = aangel.LogisticRegression(threads=2)
        apart.fit(inputs.real_files("a9a")[0])  # Start-up is left out.
        fits = {"aangel": apart, "embedded": together}
        times = race(
            {name: timed(functools.partial(each.fit, path)) for name, each in fits.items()}
        )
    yield against_fastest("clicks, two worker processes and a server", times, 1 / 1.3)


def scaling():
    times = race({"all": _command(train_command()), "a tenth": _command(train_command(0.1))})
    yield Result("clicks, command", times["all"], "12 × a tenth of it", 12 * times["a tenth"], 1)
    small, large = inputs.clicks(0.1), inputs.clicks()
    fit = aangel.LogisticRegression(epochs=1).fit
    times = race({"all": timed(lambda: fit(*large[:2])), "a tenth": timed(lambda: fit(*small[:2]))})
    yield Result("clicks, one pass", times["all"], "12 × a tenth of it", 12 * times["a tenth"], 1)
