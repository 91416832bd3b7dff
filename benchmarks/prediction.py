"""Prediction in batches, row by row and from the command line."""

import functools
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

import aangel
from benchmarks import inputs
from benchmarks.measure import AANGEL, against_fastest, output_of, race, timed, timed_each
from benchmarks.training import MODEL, VW, VW_MODEL, train_command, vw_command

_ROWS = 2000


def _same_model(ours) -> LogisticRegression:
    """scikit-learn's estimator with our weights, in the precision that suits the data."""
    peer = LogisticRegression()
    peer.coef_, peer.intercept_ = ours.coef_.astype(np.float32), ours.intercept_.astype(np.float32)
    peer.classes_, peer.n_features_in_ = ours.classes_, ours.n_features_in_
    return peer


def batches():
    a9a = inputs.real("a9a")
    dense = inputs.Split(a9a.x.toarray(), a9a.y, a9a.test_x.toarray(), a9a.test_y)
    for name, data in (("clicks", inputs.clicks()), ("a9a", a9a), ("a9a, dense", dense)):
        ours = aangel.LogisticRegression().fit(data.x, data.y)
        models = {"aangel": ours, "scikit-learn": _same_model(ours)}
        calls = {
            who: functools.partial(each.predict_proba, data.test_x) for who, each in models.items()
        }
        np.testing.assert_allclose(*(call() for call in calls.values()), atol=1e-4)
        times = race({who: timed(call, 10) for who, call in calls.items()})
        yield against_fastest(f"Predict {name}, {len(data.test_y):,} rows", times, 1)


def one_row():
    import vowpalwabbit

    data = inputs.clicks()
    ours = aangel.LogisticRegression().fit(data.x, data.y)
    output_of(*vw_command())
    with warnings.catch_warnings(action="ignore"):
        vw = vowpalwabbit.Workspace(
            arg_list=["-t", "-i", str(VW_MODEL), "--link=logistic", "--quiet"]
        )
    matrices = [data.test_x[row] for row in range(_ROWS)]
    mappings = [[dict.fromkeys(row.indices.tolist(), 1.0)] for row in matrices]
    lines = ["| " + " ".join(map(str, row.indices)) for row in matrices]
    times = race(
        {
            "aangel": timed_each(ours.model_.predict_proba, mappings),
            "scikit-learn": timed_each(_same_model(ours).predict_proba, matrices),
            "Vowpal Wabbit": timed_each(vw.predict, lines),
        }
    )
    yield against_fastest("Predict clicks, one row at a time", times, 1)
    models = {"aangel": ours, "scikit-learn": _same_model(ours)}
    times = race({who: timed_each(each.predict_proba, matrices) for who, each in models.items()})
    yield against_fastest("Predict clicks, estimator on one-row matrices", times, 1)


def command():
    output_of(*train_command())
    output_of(*vw_command())
    out = inputs.CACHE / "predictions"
    for part, rows in (("test", "200,000"), ("train", "1,800,000")):
        ours = (AANGEL, "predict", MODEL, inputs.clicks_file(part, "svm"), "--output", out)
        data = inputs.clicks_file(part, "vw")
        theirs = (*VW, "-t", "-i", VW_MODEL, "-d", data, "-p", out, "--link=logistic", "--quiet")
        commands = {"aangel": ours, "Vowpal Wabbit": theirs}
        times = race(
            {who: timed(functools.partial(output_of, *words)) for who, words in commands.items()}
        )
        yield against_fastest(f"Predict clicks, command, {rows} rows", times, 1)
