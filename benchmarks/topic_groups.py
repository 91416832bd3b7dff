"""LDA on 16 workers under data, hybrid and model parallelism, on simulated time.

A lane's computing takes as long as it really did. Links have 1 Gbit/s and 0.2 ms, and the servers'
own work is free.
"""

import asyncio
import time

import numpy as np

import aangel
from aangel.algos.lda import program
from aangel.api import Training
from aangel.base.names import import_name
from aangel.launch.submission import Submission
from benchmarks import inputs
from benchmarks.measure import Result, save_plot
from benchmarks.paced import Intercepted
from tests.simulator import Conditions, simulate

_WORKERS, _TOPICS, _SWEEPS = 16, 100, 100
_WAYS = {"Data: 16 groups of 1": 1, "Hybrid: 4 groups of 4": 4, "Model: 1 group of 16": 16}


async def charged_training(worker, arguments):
    compute = worker.compute

    async def charged(function, *values, **size):
        def measured():
            began = time.thread_time()
            return function(*values), time.thread_time() - began

        result, seconds = await compute(measured, **size)
        await asyncio.sleep(seconds)
        return result

    worker.compute = Intercepted(compute, charged)
    return await program.train(worker, arguments)


def _curve(x, group_size: int) -> np.ndarray:
    """Rows of sweeps, seconds and likelihood."""
    options = {"n_topics": _TOPICS, "epochs": _SWEEPS, "group_size": group_size}
    training = Training("lda", x, cluster=aangel.EmbeddedCluster(_WORKERS, threads=1), **options)
    job, rows = training.submission.job._replace(program=import_name(charged_training)), []

    def on_event(event):
        if record := event.get("record"):
            now = asyncio.get_running_loop().time()
            rows.append((record["epoch"], now, record["log_likelihood"]))

    submission = Submission(job, training.inputs, on_event)
    simulate(lambda session: session.run(submission), _WORKERS, 2, Conditions(bytes_per_s=125e6))
    return np.array(rows)


def sixteen_workers():
    from matplotlib.figure import Figure

    x = inputs.review_counts()
    curves = {name: _curve(x, size) for name, size in _WAYS.items()}
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for column, label in enumerate(("Sweeps", "Simulated seconds")):
        for name, curve in curves.items():
            panels[column].plot(curve[:, column], curve[:, 2], ".-", label=name)
        panels[column].set(xlabel=label, xlim=(0, None))
    panels[0].set_ylabel("Log likelihood per token")
    panels[0].legend()
    save_plot(figure, "topic-groups.svg")
    goal = min(curve[-1, 2] for curve in curves.values())
    times = {name: np.interp(goal, each[:, 2], each[:, 1]) for name, each in curves.items()}
    plain = next(iter(times))
    for name, seconds in times.items():
        note = f"{curves[name][-1, 2]:.3f} after {_SWEEPS} sweeps, in {curves[name][-1, 1]:.1f} s"
        yield Result(
            f"LDA to {goal:.3f}, simulated. {name}", seconds, plain, times[plain], None, note
        )
