"""ALS on implicit feedback, against the implicit library."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import aangel
from benchmarks import inputs
from benchmarks.measure import against_fastest, race, race_fits, timed, timed_each

_FACTORS, _EPOCHS, _PENALTY = 64, 5, 1.0


def _loss(users, items, confidences) -> float:
    """The objective that both minimise, over the number of ratings."""
    users, items, pairs = users.astype(float), items.astype(float), confidences.tocoo()
    total = ((users.T @ users) * (items.T @ items)).sum()
    for part in np.array_split(np.arange(pairs.nnz), 100):
        scores = np.einsum("ij,ij->i", users[pairs.row[part]], items[pairs.col[part]])
        total += (pairs.data[part] * (1 - scores) ** 2 - scores**2).sum()
    return (total + _PENALTY * ((users**2).sum() + (items**2).sum())) / pairs.nnz


def implicit_feedback():
    from implicit.cpu.als import AlternatingLeastSquares

    x = inputs.unlabelled("ratings")
    confidences = x.copy()
    confidences.data += 1

    def theirs(_):
        with threadpool_limits(1, "blas"):  # As its docs ask.
            model = AlternatingLeastSquares(_FACTORS, _PENALTY, iterations=_EPOCHS)
            model.fit(confidences, show_progress=False)
        return model

    settings = {"factors": _FACTORS, "epochs": _EPOCHS, "regularization": _PENALTY}
    fit = aangel.ALS(implicit=True, alpha=1, confidence="linear", **settings).fit
    times, models = race_fits({"aangel": fit, "implicit": theirs}, x)
    ours, peer = models.values()
    loss = _loss(ours.user_factors_, ours.item_factors_, confidences)
    other = _loss(peer.user_factors, peer.item_factors, confidences)
    quality = {"note": f"loss {loss:.4f} against {other:.4f}", "sound": loss <= 1.01 * other}
    yield against_fastest("Implicit ALS, ratings (synthetic)", times, 2.5, **quality)

    users = np.arange(x.shape[0])
    calls = {
        "aangel": partial(ours.recommend, users),
        "implicit": partial(peer.recommend, users, x),
    }
    times = race({who: timed(call) for who, call in calls.items()}, 3)
    yield against_fastest(f"Recommend ten items to {len(users):,} users", times, 1)
    seen = {user: x[user] for user in range(300)}
    calls = {"aangel": ours.recommend, "implicit": lambda user: peer.recommend(user, seen[user])}
    times = race({who: timed_each(call, list(seen)) for who, call in calls.items()})
    yield against_fastest("Recommend to one user at a time", times, 1)

    tenth = inputs.unlabelled("ratings", 0.1)
    times = race({"aangel": timed(partial(fit, x)), "a tenth": timed(partial(fit, tenth))}, 3)
    yield against_fastest("Implicit ALS, ten times the users", times, 1 / 12)
