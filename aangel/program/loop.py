"""A lane's loop of steps, between two of which a checkpoint is taken and a job resumes.

The master asks each lane for the step that it has yet to begin, and holds it there. It then names
the highest answer; lanes run up to that step, meet on the servers, and hand over their state.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aangel.base.errors import InputError
from aangel.program.kept import Kept
from aangel.ps.client import Client
from aangel.ps.meetings import LOOP, SNAPSHOT


class Loop:
    def __init__(self, client: Client, resume: Callable[[], Awaitable[Any]] | None) -> None:
        self._client, self._resume = client, resume
        self._kept: dict[str, tuple[Any, tuple[str, ...]]] = {}
        self._begun = False
        self._next: int | None = None
        self._count = 0
        self._free = asyncio.Event()
        self._free.set()
        self._stop: tuple[int, int, asyncio.Future[Any]] | None = None

    def keep(self, name: str, holder: Any, attributes: tuple[str, ...]) -> None:
        if self._begun or name in self._kept:
            raise InputError(f"keep {name!r} once, before the loop of steps")
        if not attributes and not isinstance(holder, dict):
            raise InputError(f"keep {name!r} needs a dict, or an object and its attributes' names")
        self._kept[name] = (holder, attributes)

    async def steps(self, count: int) -> AsyncIterator[int]:
        if self._begun:
            raise InputError("a program has one loop of steps")
        self._begun, self._count, first = True, count, 0
        await self._client.meet_everywhere(next(self._client.meeting_numbers), LOOP, None)
        self._objects = Kept(self._values())
        await self._state()  # What cannot be kept is refused now, not at the first checkpoint.
        if self._resume:
            first, state = await self._resume()
            self._restore(state)
        try:
            self._next = self._client.meter.step = first
            for step in range(first, count):
                if not self._free.is_set():
                    await self._free.wait()
                if self._stop and self._stop[0] == step:
                    await self._save()
                self._next = step + 1
                yield step
                self._client.meter.step = step + 1
        finally:
            self.leave()

    def hold(self) -> int | None:
        """The step that the lane will not begin until `stop_at`; None if it has no more."""
        self._free.clear()
        return self._next if self._next is not None and self._next < self._count else None

    def stop_at(self, step: int | None, serial: int) -> asyncio.Future[Any]:
        """Go on. The future has the lane's step and state, or None if it left the loop first."""
        saved = asyncio.get_running_loop().create_future()
        self._free.set()
        if step is None:
            saved.set_result(None)
        else:
            self._stop = (step, serial, saved)
            if self._next is None:
                self.leave()
        return saved

    def leave(self) -> None:
        stop, self._stop, self._next = self._stop, None, None
        if stop and not stop[2].done():
            stop[2].set_result(None)
            for server in self._client.servers:
                server.notify("meet", self._client.lane, -stop[1], SNAPSHOT, False, False)

    def close(self) -> None:
        """What is kept refers to the lane's data, which must not wait for the garbage collector."""
        self.leave()
        self._kept, self._objects = {}, Kept(None)

    async def _save(self) -> None:
        assert self._stop
        step, serial, saved = self._stop
        # A checkpoint's number is negative, so that it shifts no collective of the program's.
        whole = all(await self._client.meet_everywhere(-serial, SNAPSHOT, True))
        state = await self._state() if whole else None
        self._stop = None
        if not saved.done():
            saved.set_result([step, state] if whole else None)

    def _values(self) -> dict[str, Any]:
        return {
            name: {each.lstrip("_"): getattr(holder, each) for each in attributes} or holder
            for name, (holder, attributes) in self._kept.items()
        }

    async def _state(self) -> dict[str, Any]:
        return {
            name: await self._objects.frozen(each, name) for name, each in self._values().items()
        }

    def _restore(self, state: dict[str, Any]) -> None:
        for name, (holder, attributes) in self._kept.items():
            values = self._objects.thawed(state[name])
            for each in attributes:
                setattr(holder, each, values[each.lstrip("_")])
