"""The real logistic regression on synthetic clicks, with the time of each step imposed.

It runs on virtual time in the simulator, or with sleeps on real processes. An observer outside the
job reads the live weights twice a step, and measures their held-out loss.
"""

import asyncio
import math
from typing import NamedTuple

import numpy as np

import aangel
from aangel.algos.linear import program
from aangel.algos.linear.descent import INTERCEPT_TABLE
from aangel.algos.linear.problem import STATE_TABLE
from aangel.api import Training
from aangel.base.names import import_name
from aangel.base.threads import Compute
from aangel.launch.submission import Submission
from aangel.program import Mean, Sum
from aangel.ps.party import Party
from benchmarks import inputs

WORKERS, SLOW_WORKERS = 16, 3
SCALE, EPOCHS = 0.1, 2
BURST_EVERY = 3
"""A slow worker is slow on one step in this many, on average."""


class Pace(NamedTuple):
    slowdown: float
    bursts: bool
    step_s: float = 1.0


class Intercepted(Compute):
    """A lane's `compute`, whose calls go through `call`."""

    def __init__(self, compute, call):
        vars(self).update(vars(compute), _call=call)

    def __call__(self, *arguments, **size):
        return self._call(*arguments, **size)


async def paced_training(worker, arguments):
    (slowdown, bursts, step_s) = arguments["pace"]
    compute = worker.compute
    random = worker.random(9, 9)
    now, started = asyncio.get_running_loop().time, False

    async def paced(function, *values, **size):
        nonlocal started
        began, result = now(), await compute(function, *values, **size)
        if function.__name__ == "_finish":
            if not started:
                worker.report("started")
            slow = worker.rank < SLOW_WORKERS and (not bursts or random.random() < 1 / BURST_EVERY)
            started, cost = True, step_s * (slowdown if slow else 1) * random.uniform(0.95, 1.05)
            await asyncio.sleep(began + cost - now())
        return result

    worker.compute = Intercepted(compute, paced)
    return await program.train(worker, arguments)


class _Observer(Party):
    sync, staleness = "bsp", 0

    def __init__(self, client):
        self._client = client


def following(options, pace, seed, goal):
    """Work for a session, which returns (steps of a fast worker, held-out loss) until `goal`."""
    data = inputs.clicks(SCALE)
    test_x, signs = data.test_x, 2 * data.test_y - 1
    keys, columns = np.unique(test_x.indices, return_inverse=True)
    test_x = type(test_x)((test_x.data, columns, test_x.indptr))
    cluster = aangel.EmbeddedCluster(WORKERS, threads=1)
    training = Training(
        "logistic", data.x, data.y, cluster=cluster, epochs=EPOCHS, random_state=seed, **options
    )
    rule = Mean() if options.get("merge") == "mean" or options["sync"] == "dynsgd" else Sum()
    first_intercept = math.log(data.y.mean() / (1 - data.y.mean()))

    async def work(session):
        (number, addresses), started, curve = await session.open_tables(), asyncio.Event(), []
        job = training.submission.job._replace(
            program=import_name(paced_training),
            arguments={**training.submission.job.arguments, "pace": pace},
            borrowed=(number, [STATE_TABLE, INTERCEPT_TABLE]),
        )

        def on_event(event):
            return event["kind"] == "started" and started.set()

        async with session.client(number, addresses) as client:
            observer, now = _Observer(client), asyncio.get_running_loop().time
            weights = await observer.table(STATE_TABLE, 2, rule=rule)
            intercepts = await observer.dense_table(INTERCEPT_TABLE, (1, 2), np.float64, rule=rule)
            index = observer.index(keys)
            running = asyncio.create_task(session.run(Submission(job, training.inputs, on_event)))
            running.add_done_callback(lambda _: started.set())
            await started.wait()
            began = now()
            while not running.done() and (not curve or curve[-1][1] > goal):
                await asyncio.wait([running], timeout=pace.step_s / 2)
                state, intercept = weights.stream(index), intercepts.stream()
                margins = test_x @ (await state)[:, 0] + (await intercept)[0, 0] + first_intercept
                curve.append(
                    ((now() - began) / pace.step_s, np.logaddexp(0, -signs * margins).mean())
                )
            if running.done():
                running.result()
            running.cancel()
        return curve

    return work
