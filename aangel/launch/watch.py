"""Keeps a job's dashboard fed, and saves its report.

The master collects the nodes' readings, but the page is served from the client. So it is on the
user's own machine wherever the nodes run, and it outlives a lost master.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, Self

from aangel.base.errors import AangelError, InputError
from aangel.base.threads import WAITING
from aangel.launch.nodes import Nodes
from aangel.launch.submission import Submission
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.node.master import READING_TIMEOUT_S
from aangel.program.options import ANY_LOCAL_PORT
from aangel.web.board import Board
from aangel.web.door import Door
from aangel.web.report import report_target, save_report

_READING_INTERVAL_S = 1.0


class Watch:
    def __init__(self, submission: Submission, nodes: Nodes) -> None:
        self._submission, self._nodes, options = submission, nodes, submission.options
        self._report = submission.about.usual_report if options.report is None else options.report
        self._is_wanted = bool(self._report or options.dashboard)
        self._board = Board(submission.about.title, submission.job.sync)
        self._door: Door | None = None

    async def __aenter__(self) -> Self:
        options = self._submission.options
        if isinstance(options.report, str):
            await WAITING(report_target, options.report)  # Refused now, not after training.
        if isinstance(options.dashboard, str):
            try:
                self._door = Door(options.dashboard, self._board)
            except InputError as error:
                if options.dashboard != ANY_LOCAL_PORT:
                    raise
                self._warn(str(error))
        self._nodes.log_readers.append(self._board.log)
        try:
            if self._door:
                self._submission.on_event({"kind": "dashboard", "url": self._door.url})
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._board.end(error)
        # Unless it was asked for, the report beside a model stays that of the model.
        wanted = self._submission.options.report if error else self._report
        try:
            if isinstance(wanted, str):
                await WAITING.to_the_end(save_report, wanted, self._board.status())
        except (AangelError, OSError) as failure:
            self._warn(f"the report was not saved: {failure}")
        finally:
            await self._close()

    def tell(self, event: dict[str, Any]) -> None:
        if self._is_wanted:
            self._board.hear(event)
        self._submission.on_event(event)

    def succeed(self, result: Any) -> None:
        if history := self._submission.about.history(result):
            rounds, best = history
            self._board.rounds, self._board.kept = rounds, rounds[best]

    @contextlib.asynccontextmanager
    async def following(self, master: Connection, number: int) -> AsyncIterator[None]:
        """Take readings during one attempt, and at its end."""
        if not self._is_wanted:
            yield
            return

        async def read() -> None:
            with contextlib.suppress(AangelError, TimeoutError):
                async with asyncio.timeout(2 * READING_TIMEOUT_S):
                    self._board.take(await master.call("readings", number))

        async def read_often() -> None:
            while True:
                await asyncio.sleep(_READING_INTERVAL_S)
                await read()

        reading = asyncio.create_task(read_often())
        try:
            yield
        except ConnectionLost:  # A restart must not wait for a reading.
            raise
        except AangelError:
            await read()
            raise
        else:
            await read()
        finally:
            reading.cancel()

    def _warn(self, message: str) -> None:
        self.tell({"kind": "warning", "message": message})

    async def _close(self) -> None:
        self._nodes.log_readers.remove(self._board.log)
        if self._door:
            await self._door.close()
