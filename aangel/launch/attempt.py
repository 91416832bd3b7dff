"""One attempt at a job, from a checkpoint or from the start, until it ends or a node is lost."""

import asyncio
import secrets
from typing import Any

from aangel.base.errors import AangelError, JobError
from aangel.base.threads import Compute
from aangel.launch import checkpoint_traffic
from aangel.launch.checkpoint_files import Checkpoints, Start
from aangel.launch.contact import CLIENT
from aangel.launch.direct_shards import DirectShards
from aangel.launch.submission import Submission
from aangel.net.connection import Connection
from aangel.net.failures import ConnectionLost
from aangel.net.network import Network
from aangel.program import Job, Outcome
from aangel.ps.client import Client, attached
from aangel.ps.served import OBSERVER

_DEFAULT_INTERVAL_S = 15
_INTERVAL_PER_COST = 30
_UNEVEN_TRIES = 3


def new_number() -> int:
    """Unlike that of any job of another client, or under an earlier master."""
    return secrets.randbits(62) | 1 << 62


class Attempt:
    _client: Client

    def __init__(
        self,
        submission: Submission,
        job: Job,
        files: Checkpoints | None,
        start: Start | None,
    ) -> None:
        self.submission, self.number, self.saved = submission, new_number(), 0
        self._job, self._files, self._start = job, files, start
        self._running: asyncio.Future[list[Any]] | None = None
        self._restoring: asyncio.Task[list[Any]] | None = None

    async def run(self, master: Connection, network: Network, compute: Compute) -> Any:
        addresses = await master.call("open", self.number, self._job)
        async with attached(network, addresses, self.number, CLIENT, []) as servers:
            self._client = Client(servers, OBSERVER, compute)
            self._running = master.call("run", self.number, self._job)
            saving = self._files and asyncio.create_task(self._save_often(master, self._files))
            try:
                results = await self._running
            finally:
                if helpers := [task for task in (saving, self._restoring) if task]:
                    for task in helpers:
                        task.cancel()
                    await asyncio.gather(*helpers, return_exceptions=True)
            return await self.submission.collect(Outcome(results, self._client))

    def tell(self, event: dict[str, Any]) -> None:
        """A handler that raises fails the job."""
        try:
            self.submission.on_event(event)
        except Exception as error:
            self._fail(error)

    async def resume(self, lane: int) -> Any:
        """The lane's step and state, once the tables are back. All lanes are waiting for this."""
        assert self._files and self._start
        if not self._restoring:
            restoring = checkpoint_traffic.restore(self._client, self._files, *self._start)
            self._restoring = asyncio.create_task(restoring)
        return (await asyncio.shield(self._restoring))[lane]

    async def _save_often(self, master: Connection, files: Checkpoints) -> None:
        now, asked = asyncio.get_running_loop().time, self.submission.options.checkpoint_seconds
        cost_s, serial, uneven = 0.0, 0, 0
        direct = DirectShards(master, self.number, self._warn)
        while True:
            await asyncio.sleep(asked or max(_DEFAULT_INTERVAL_S, _INTERVAL_PER_COST * cost_s))
            try:
                serial += 1
                states = await master.call("checkpoint", self.number, serial)
                uneven = uneven + 1 if states == [] else 0
                if uneven == max(_UNEVEN_TRIES, int(1 / (asked or 1))):
                    raise JobError("some lanes have left their loop of steps, so none can be taken")
                if states:
                    began, step = now(), states[0][0]
                    facts = {"lanes": len(states), "step": step}
                    await checkpoint_traffic.save(self._client, files, states, facts, direct)
                    cost_s, self.saved = now() - began, self.saved + 1
                    self.tell({"kind": "checkpoint", "step": step, "seconds": cost_s})
            except ConnectionLost as error:
                self._fail(error)
                return
            except (OSError, AangelError) as error:
                cause = getattr(error, "strerror", None) or error
                self._warn(f"a checkpoint failed, and training goes on: {cause}")
            for message in files.take_warnings():
                self._warn(message)

    def _warn(self, message: str) -> None:
        self.tell({"kind": "warning", "message": message})

    def _fail(self, error: Exception) -> None:
        if self._running and not self._running.done():
            self._running.set_exception(error)
