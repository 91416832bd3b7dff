"""The program of `aangel predict` on a cluster. Each worker is one lane, with all its threads.

The input is cut into stretches, and each stretch's predictions are one part.
"""

import asyncio
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np

from aangel.algos.algorithm import Model
from aangel.algos.catalogue import model_class
from aangel.algos.model_file import ModelFile
from aangel.base.kernel import link_kernels
from aangel.data.batches import SCORING_THREADS, NoRows
from aangel.data.sources import Stretch
from aangel.data.text import Text
from aangel.program import Worker
from aangel.program.part_folder import PartFolder
from aangel.program.stretches import read_stretches


async def predict(worker: Worker, arguments: dict[str, Any]) -> list[tuple[int, int]]:
    """Returns the number and the rows of each of this lane's parts."""
    SCORING_THREADS.set(worker.threads)
    text, model = await worker.text("data"), await _model(worker, arguments)
    scribe = _Scribe(worker, model, text, arguments)
    await scribe.start()
    steps = -(-text.size // (arguments["stretch_bytes"] * worker.lanes))
    worker.keep("parts", rows := dict[int, int]())
    worker.keep("place", place := {"overrun": 0})
    try:
        async for step in worker.steps(steps):
            numbers = range(step * worker.lanes, (step + 1) * worker.lanes + 1)
            bounds = [text.size * number // (steps * worker.lanes) for number in numbers]
            scribe.part = numbers[worker.rank]
            rows[scribe.part], place["overrun"] = await read_stretches(
                worker, bounds, place["overrun"], scribe.write
            )
            worker.progress("predicting", step + 1, steps)
    finally:
        scribe.folder.abandon_writes()
    return list(rows.items())


async def _model(worker: Worker, arguments: dict[str, Any]) -> Model:
    def prepare() -> tuple[ModelFile, type[Model]]:
        file = ModelFile.of_text(text)
        kind = model_class(file.description["algorithm"])
        link_kernels()
        return file, kind

    text = await worker.text("model")
    file, kind = await worker.compute(prepare)
    all_have_room = await worker.reduce(worker.stored().could_hold(file.size), "min")
    if arguments["weights"] == "servers" or (arguments["weights"] == "auto" and not all_have_room):
        from aangel.algos.linear.served import served_model

        return await served_model(worker, file)
    return await worker.compute(lambda: kind(file.description, file.arrays()))


class _Scribe:
    part: int

    def __init__(self, worker: Worker, model: Model, text: Text, arguments: dict[str, Any]) -> None:
        self._worker, self._model, self._text = worker, model, text
        self._explain, self._reading = arguments["explain"], arguments["reading"]
        self.folder = PartFolder(*arguments["folder"])

    async def start(self) -> None:
        """All parts get the id columns of the input's first rows, as one file would."""

        def first_ids() -> list[str]:
            whole = Stretch(self._text, 0, self._text.size)
            for ids, _ in self._model.predict_table(whole, **self._reading):
                return list(ids)
            raise NoRows(f"{self._text}: no rows found")

        own = await asyncio.to_thread(first_ids) if self._worker.rank == 0 else []
        self._ids = await self._worker.broadcast(own)
        self._is_direct = await asyncio.to_thread(self.folder.is_reachable)

    async def write(self, start: int, stop: int) -> tuple[int, int]:
        """Returns the stretch's rows, and its reader's overrun."""
        stretch, writer, total = Stretch(self._text, start, stop), secrets.token_hex(8), 0
        pieces = self._pieces(stretch)
        while piece := await asyncio.to_thread(next, pieces, None):
            lines, rows = piece
            await self._send(writer, lines, is_last=False)
            total += rows
        if total:
            await self._send(writer, b"", is_last=True)
        assert stretch.reader
        return total, stretch.reader.overrun

    def _pieces(self, stretch: Stretch) -> Iterator[tuple[bytes, int]]:
        try:
            yield from self._model.csv_lines(stretch, self._explain, self._ids, **self._reading)
        except NoRows:
            return

    async def _send(self, writer: str, lines: bytes, is_last: bool) -> None:
        request = (writer, self.part, np.frombuffer(lines, np.uint8), is_last)
        if self._is_direct:
            await asyncio.to_thread(self.folder.write, *request)
        else:
            await self._worker.write(*request)
