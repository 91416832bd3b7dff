"""The batch solvers, and what more lanes cost in quality."""

import functools
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

import aangel
from benchmarks import inputs
from benchmarks.measure import Result, against_fastest, race, timed
from benchmarks.training import held_out_loss


def objective(model, data: inputs.Split, l1: float, l2: float) -> float:
    weights = model.coef_.ravel().astype(np.float64)
    margins = (2 * data.y - 1) * (data.x @ weights + model.intercept_[0])
    return (
        np.logaddexp(0, -margins).mean() + l1 * np.abs(weights).sum() + l2 / 2 * weights @ weights
    )


def lbfgs():
    """Ours stopped at each objective that the peer reaches; then each left to its own rule."""
    data, c = inputs.reviews(), 30
    l2 = 1 / (c * len(data.y))
    ours = functools.partial(aangel.LogisticRegression, optimizer="lbfgs", l2=l2)
    converged = ours().fit(data.x, data.y)
    for tol, aim in ((1e-4, "its default tolerance"), (1e-5, "tolerance 1e-5")):
        theirs = LogisticRegression(alpha=1 / c, tol=tol, max_iter=1000).fit(data.x, data.y)
        bar = objective(theirs, data, 0, l2)
        for rounds in range(4, converged.n_iter_ + 4, 2):
            if (reached := objective(ours(epochs=rounds).fit(data.x, data.y), data, 0, l2)) <= bar:
                break
        models = {"aangel": ours(epochs=rounds), "scikit-learn": theirs}
        fits = {
            who: timed(functools.partial(each.fit, data.x, data.y)) for who, each in models.items()
        }
        note = f"objective {reached:.5f} against {bar:.5f}"
        work = f"L-BFGS, film reviews, to scikit-learn's objective at {aim}"
        yield against_fastest(work, race(fits, 3), 2, note=note, sound=reached <= bar)
    models = {"aangel": ours(), "scikit-learn": LogisticRegression(alpha=1 / c, max_iter=1000)}
    fits = {who: timed(functools.partial(each.fit, data.x, data.y)) for who, each in models.items()}
    times = race(fits, 3)
    reached = [objective(each, data, 0, l2) for each in models.values()]
    note = "objective {:.5f} against {:.5f}".format(*reached)
    yield against_fastest("L-BFGS, film reviews, default tolerances", times, None, note=note)


def narrow():
    random = np.random.default_rng(inputs.SEED)
    for rows, width in ((1_000_000, 10), (200_000, 100)):
        x = random.normal(size=(rows, width)) + random.normal(size=(rows, 1))
        y = x @ random.normal(size=width) / np.sqrt(width) + random.logistic(size=rows) > 0
        cut = rows * 9 // 10
        data = inputs.Split(x[:cut], y[:cut], x[cut:], y[cut:])
        models = {"aangel": aangel.LogisticRegression()} | {
            f"scikit-learn {solver}": LogisticRegression(solver=solver)
            for solver in ("lbfgs", "newton-cholesky")
        }
        with warnings.catch_warnings(action="ignore"):
            times = race(
                {who: timed(functools.partial(each.fit, *data[:2])) for who, each in models.items()}
            )
        result = against_fastest(f"Synthetic dense, {cut:,} × {width}", times, None)
        losses = [held_out_loss(models[who], data) for who in ("aangel", result.peer)]
        result.note = "log loss {:.4f} against {:.4f}".format(*losses)
        yield result


def lanes():
    for name, data in (("clicks", inputs.clicks()), ("Film reviews", inputs.reviews())):

        def loss(data=data, **options):
            return held_out_loss(aangel.LogisticRegression(**options).fit(data.x, data.y), data)

        alone = loss(threads=1)
        for count, allowed in ((4, 1.01), (16, 1.01), (64, 1.03)):
            others = (
                f"{mode} {loss(threads=count, sync=mode):.4f}" for mode in ("ssp", "asp", "dynsgd")
            )
            work, note = f"{name}, {count} lanes", ", ".join(others)
            yield Result(
                work, loss(threads=count), "one lane", alone, 1 / allowed, note, "log loss"
            )
