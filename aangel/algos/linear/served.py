"""A linear model that is too large for one process: its weights stay on the servers."""

import asyncio
from concurrent import futures
from typing import Any

from aangel.algos.linear.model import LinearModel
from aangel.algos.model_file import ModelFile, checksum
from aangel.base.arrays import Array
from aangel.base.errors import JobError
from aangel.base.keymap import KeyMap
from aangel.program import Worker

_SPREAD = ("ids", "weights")
_CELLS_AT_ONCE = 1 << 20
_LOOP_CHECK_S = 1


async def served_model(worker: Worker, file: ModelFile) -> LinearModel:
    """A collective. The model is for threads, and pulls the weights that each batch uses."""
    count, outputs = file.shape("weights")
    table = await worker.table("weights", outputs, sync="asp")
    step, totals = max(1, _CELLS_AT_ONCE // outputs), [0, 0]

    def read(start: int) -> list[Array]:
        return [file.rows(name, start, min(start + step, count)) for name in _SPREAD]

    firsts = range(worker.rank * step, count, worker.lanes * step)
    for done, first in enumerate(firsts, 1):
        ids, weights = rows = await worker.compute(read, first)
        totals = [total + checksum(each) for total, each in zip(totals, rows, strict=True)]
        await table.push(ids, weights, copy=False)
        await table.flush()
        worker.progress("loading weights", done, len(firsts))
    for name, total in zip(_SPREAD, await worker.reduce(totals), strict=True):
        file.check(name, int(total))

    def look_up(ids: Array) -> tuple[Array, Array]:
        known = KeyMap()
        rows = known.add(ids)
        pull = asyncio.run_coroutine_threadsafe(table.pull(known.keys), loop)
        while futures.wait([pull], _LOOP_CHECK_S).not_done and not pull.cancelled():
            if loop.is_closed():
                raise JobError("the job was stopped")
        return rows, pull.result()

    def small_parts() -> dict[str, Any]:
        """With the last ids, which say how wide the model is."""
        lengths = {name: file.shape(name)[0] for name in (*_SPREAD, "idle_ids")}
        last = {name: file.rows(name, max(0, end - 1), end) for name, end in lengths.items()}
        return file.arrays("intercepts", "fill_ids", "fills") | last

    loop = asyncio.get_running_loop()
    model = LinearModel(file.description, await worker.compute(small_parts))
    model.look_weights_up(look_up)
    return model
