"""A cluster as an asyncio application uses it, and `aangel run`."""

import asyncio
import json
import subprocess
import sys
import time

import numpy as np
import pytest

import aangel
from aangel import InputError, JobError
from aangel.program import SGD
from tests.support import AANGEL, command


@pytest.fixture(params=[aangel.EmbeddedCluster, aangel.LocalCluster])
async def opened(request):
    async with request.param(workers=2, servers=2, threads=1) as cluster:
        yield cluster


async def describe(worker, args):
    blocks = await (await worker.open()).load()
    sums = [
        sum(each.matrix().sum() for each in blocks),
        sum(each.block.labels.sum() for each in blocks),
    ]
    return [worker.rank, args, *await worker.reduce(sums)]


async def step_on_shared(worker, _):
    table = await worker.table("w", rule=SGD(1))
    keys = worker.index([7, 8])
    seen = await table.pull(keys)
    await table.push(keys, [1, 1], clock=True)
    return seen.ravel().tolist()


def write_anyway(part):
    part.values[:] = 0


async def test_tables_and_jobs(opened):
    assert await opened.run(describe, "a", (np.ones((9, 2)), np.arange(9))) == [
        [0, "a", 18, 36],
        [1, "a", 18, 36],
    ]
    table, keys = await opened.table("w", rule=SGD(1)), opened.index([2**63, 7])
    await table.push(keys, [1, 2])
    assert await opened.run(step_on_shared) == [[0, 0]] * 2  # Not lent, so a table of its own.
    assert await opened.run(step_on_shared, tables=[table]) == [[-2, 0]] * 2
    assert (await table.stream(keys)).ravel().tolist() == [-1, -4]
    with pytest.raises(JobError, match="read-only"):
        await table.ask(write_anyway)
    await table.scale(2)
    assert [each.ravel().tolist() for each in await table.items()] == [[7, 8, 2**63], [-8, -4, -2]]

    counts = await opened.dense_table("counts", (3, 1), "int64")
    await asyncio.gather(*(counts.push([1], start=at % 3) for at in range(3000)))
    assert (await counts.pull()).ravel().tolist() == [1000] * 3


async def hog(worker, _):
    time.sleep(0.3)


async def test_the_hosts_loop_runs_on_while_a_program_hogs_its_own(opened):
    loop, ticks = asyncio.get_running_loop(), 0
    job = asyncio.create_task(opened.run(hog))
    while not job.done():
        await asyncio.sleep(0)
        ticks += 1
    assert ticks > 1000 and asyncio.get_event_loop() is loop


async def test_a_handler_that_raises_fails_only_its_job(opened):
    x, y = np.eye(2), [0, 1]
    with pytest.raises(KeyError):
        await aangel.train("svm", x, y, epochs=10**9, cluster=opened, on_event=lambda event: {}[0])
    assert (await aangel.train("svm", x, y, cluster=opened)).predict(x).tolist() == y


async def test_tables_need_an_open_cluster():
    with pytest.raises(InputError, match="async with"):
        await aangel.EmbeddedCluster().table("t")


SCRIPT = """
import numpy as np
from aangel.base.arrays import F32Matrix
from aangel.program import kernel
from helpers import GREETING

@kernel
def clip(values: F32Matrix, most: float) -> None:
    for row in range(len(values)):
        values[row, 0] = min(values[row, 0], most)

def clip_part(part, most):
    clip(part.values, most)

async def main(worker, args):
    table = await worker.table("t")
    await table.push([1, 2], [1, 10], clock=True)
    await table.run(clip_part, 5)
    return {"args": args, GREETING: (await table.pull([1, 2])).ravel(), "sync": worker.sync}
"""


def test_a_script_runs_on_processes_with_its_own_kernels_and_modules(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helpers.py").write_text("GREETING = 'values'")
    (tmp_path / "my: job-1.py").write_text(SCRIPT)
    words = [
        "run",
        "my: job-1.py",
        "--workers=2",
        "--threads=1",
        "--sync=asp",
        "--include=lib",
        "--",
        "-x",
        "--",
        "1",
    ]
    found = json.loads(subprocess.check_output([*AANGEL, *words], cwd=tmp_path))
    assert found == {"args": ["-x", "--", "1"], "values": [2, 5], "sync": "asp"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no main"),
        ("def main(worker, args): pass", "async def"),
        ("async def main(:", "SyntaxError"),
        ("import aangel\naangel.LinearRegression().fit([[1]], [1])", "__main__"),
    ],
)
def test_a_broken_script_is_bad_input(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "job.py").write_text(text)
    run = command("run", tmp_path / "job.py")
    assert run.status == 2 and message in run.err.splitlines()[-1]
