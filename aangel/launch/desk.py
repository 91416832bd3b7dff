"""What the client answers while its jobs run: events, inputs, output and checkpointed state."""

import contextlib
from collections.abc import Iterator
from typing import Any

from aangel.base.threads import WAITING, Compute
from aangel.launch.attempt import Attempt
from aangel.launch.inputs import Files
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost


class Desk:
    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._attempts: dict[int, Attempt] = {}

    @contextlib.contextmanager
    def serving(self, attempt: Attempt) -> Iterator[None]:
        self._attempts[attempt.number] = attempt
        try:
            yield
        finally:
            del self._attempts[attempt.number]

    def on_event(self, _: Connection, number: int, event: dict[str, Any]) -> None:
        if attempt := self._attempts.get(number):
            attempt.tell(event)

    def on_fetch(self, _: Connection, number: int, name: str, spans: list[Any]) -> Any:
        return self._compute(self._attempt(number).submission.inputs[name].source.read, spans)

    def on_files(self, _: Connection, number: int, name: str, what: str, *arguments: int) -> Any:
        source = self._attempt(number).submission.inputs[name].source
        assert isinstance(source, Files)
        return self._compute.to_the_end(
            source.survey if what == "survey" else source.checksum, *arguments
        )

    def on_write(self, _: Connection, number: int, *arguments: Any) -> Any:
        output = self._attempt(number).submission.output
        assert output
        return WAITING.to_the_end(output.write, *arguments)

    def on_resume(self, _: Connection, number: int, lane: int) -> Any:
        return self._attempt(number).resume(lane)

    def _attempt(self, number: int) -> Attempt:
        if number not in self._attempts:
            raise ConnectionLost("the job was stopped")
        return self._attempts[number]
