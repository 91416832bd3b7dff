"""LDA on one machine: against tomotopy, and its samplers against each other."""

import contextlib
import itertools
import math
import time

import numpy as np
import scipy.sparse as sp

import aangel
from aangel.algos.lda import sampler
from aangel.algos.lda.corpus import ways_for
from aangel.api import Training
from benchmarks import inputs
from benchmarks.measure import Result, against_fastest, race, timed

_NAMES = {sampler.DENSE: "dense", sampler.SPARSE: "sparse", sampler.METROPOLIS: "metropolis"}
_EXACT_SWEEPS, _TOKENS, _WORDS = 30, 800_000, 5000
_NOISE = 0.001
"""Between seeds, relative to the likelihood."""


class _Reached(Exception):
    pass


def _curve(x, goal: float = 0, **options) -> np.ndarray:
    """Rows of sweeps, seconds and likelihood, as far as the `goal`."""
    rows, began = [], time.perf_counter()

    def on_event(event):
        if record := event.get("record"):
            rows.append((record["epoch"], time.perf_counter() - began, record["log_likelihood"]))
            if rows[-1][2] >= goal:
                raise _Reached

    with contextlib.suppress(_Reached):
        Training("lda", x, on_event=on_event, **options).wait()
    return np.array(rows)


def _reaching(curve: np.ndarray, goal: float) -> tuple[float, float]:
    """The sweeps and the seconds."""
    best = np.maximum.accumulate(curve[:, 2])
    sweeps, seconds = (np.interp(goal, best, each, right=math.inf) for each in curve.T[:2])
    return sweeps, seconds


def _tomotopy(x, topics: int, sweeps: int, found: list[float]) -> float:
    """Its time leaves out the handing over of the documents."""
    import tomotopy

    model = tomotopy.LDAModel(k=topics, alpha=0.1, eta=0.01, seed=len(found))
    model.optim_interval = 0
    for start, stop in itertools.pairwise(x.indptr):
        words = x.indices[start:stop].repeat(x.data[start:stop].astype(int))
        model.add_doc(words.astype(str).tolist())
    seconds = timed(lambda: model.train(sweeps, workers=0))()
    found.append(model.ll_per_word)
    return seconds


def _against_tomotopy(name: str, x, topics: int, sweeps: int, target: float) -> Result:
    theirs: list[float] = []
    first = _tomotopy(x, topics, sweeps, theirs)
    needed = _reaching(_curve(x, n_topics=topics, epochs=2 * sweeps), theirs[0])[0]
    ours = aangel.LDA(n_topics=topics, epochs=math.ceil(min(needed, 2 * sweeps)))
    earlier = [first]
    contenders = {
        "tomotopy": lambda: earlier.pop() if earlier else _tomotopy(x, topics, sweeps, theirs),
        "aangel": timed(lambda: ours.fit(x)),
    }
    times, goal = race(contenders, 3), float(np.median(theirs))
    note = f"{ours.log_likelihood_:.3f} in {ours.epochs} sweeps, against {goal:.3f} in {sweeps}"
    sound = ours.log_likelihood_ >= goal * (1 + _NOISE)
    return against_fastest(f"LDA, {name}, {topics:,} topics", times, target, note=note, sound=sound)


def corpus():
    yield _against_tomotopy("corpus (synthetic)", inputs.unlabelled("corpus"), 1000, 20, 5)


def real():
    yield _against_tomotopy("kos", inputs.kos(), 50, 200, 2)
    yield _against_tomotopy("film reviews", inputs.review_counts(), 50, 100, 2)


def _planted(topics: int, length: int) -> sp.csr_matrix:
    """Each document mixes eight topics, and each topic has 300 words."""
    random, count = np.random.default_rng(inputs.SEED), _TOKENS // length
    documents = np.arange(count).repeat(length)
    own = random.integers(topics, size=(count, 8))[documents, random.geometric(0.3, _TOKENS) % 8]
    ranks = inputs.generators()["power_law"](random, 300, _TOKENS)
    words = random.integers(_WORDS, size=(topics, 300))[own, ranks]
    return sp.csr_matrix((np.ones(_TOKENS, np.float32), (documents, words)))


def samplers():
    """Time to the likelihood that the exact samplers have after 30 sweeps."""
    usual = itertools.product((50, 250, 1000, 4000), (25, 100, 400, 1600))
    for topics, length in (*usual, (16_000, 6400)):
        x = _planted(topics, length)
        exact = {
            name: _curve(x, n_topics=topics, epochs=_EXACT_SWEEPS, sampler=name)[-1]
            for name in ("sparse", "dense")
        }
        times = {name: last[1] for name, last in exact.items()}
        goal = min(last[2] for last in exact.values())
        curve = _curve(x, goal, n_topics=topics, epochs=10 * _EXACT_SWEEPS, sampler="metropolis")
        times["metropolis"] = _reaching(curve, goal)[1]
        note = "; ".join(f"{name} {seconds:.2f} s" for name, seconds in times.items())
        chosen = _NAMES[ways_for(np.array([length]), topics, "auto")[0]]
        work = f"{topics:,} topics, documents of {length:,} tokens: {chosen}"
        yield against_fastest(work, {"aangel": times.pop(chosen), **times}, None, note=note)
