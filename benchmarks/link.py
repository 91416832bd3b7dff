"""What the dimension index and overlap save when the link is the bottleneck.

One worker and one server run on real time and threads, over a link whose speed is emulated.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import aangel
from aangel.algos.linear import program
from aangel.api import Training
from aangel.base.names import import_name
from aangel.base.threads import Compute
from aangel.launch.submission import Submission
from benchmarks import inputs
from benchmarks.measure import Result, race
from tests.simulator import Conditions, SlowNetwork, session_on

BYTES_PER_S = 1e9 / 8
EPOCHS = 5
_WHOLE = 1 << 40


async def training_with_index_budget(worker, arguments):
    worker._client.index_budget_bytes = arguments["budget"]
    return await program.train(worker, arguments)


def _epochs(sent: dict, name: str, budget=_WHOLE, chunk_bytes=Conditions.chunk_bytes, sync="bsp"):
    """A contender, which times all epochs but the first and notes their bytes."""
    data = inputs.clicks_file("train", "svm", 0.1)
    training = Training(
        "logistic", data, epochs=EPOCHS, sync=sync, cluster=aangel.EmbeddedCluster(threads=1)
    )
    job = training.submission.job
    arguments = {**job.arguments, "budget": budget}
    job = job._replace(program=import_name(training_with_index_budget), arguments=arguments)

    async def run():
        network, marks = SlowNetwork(Conditions(0.0001, 0, BYTES_PER_S, chunk_bytes)), []

        def on_event(event):
            if event["kind"] == "round":
                marks.append((time.perf_counter(), network.bytes_sent))

        with ThreadPoolExecutor(2) as pool:
            async with session_on(network, Compute(pool, 2), 1, 1) as session:
                await session.run(Submission(job, training.inputs, on_event))
        seconds, size = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
        sent[name] = size / 1e6 / (EPOCHS - 1)
        return seconds / (EPOCHS - 1)

    return lambda: asyncio.run(run())


def savings():
    sent = {}
    variants = {
        "no index": {"budget": 0},
        "whole pulls": {"chunk_bytes": _WHOLE},
        "default": {},
        "prefetched": {"sync": "ssp"},
    }
    times = race({name: _epochs(sent, name, **settings) for name, settings in variants.items()})
    for work, ours, theirs in (
        ("dimension index", "default", "no index"),
        ("streamed pulls", "default", "whole pulls"),
        ("prefetch under SSP", "prefetched", "default"),
    ):
        note = f"{sent[ours]:.1f} MB against {sent[theirs]:.1f} MB"
        yield Result(
            f"An epoch at 1 Gbit/s: {work}", times[ours], theirs, times[theirs], None, note
        )
