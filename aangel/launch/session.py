"""The client of a running cluster: submits jobs, and restarts them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from aangel.base.errors import JobError
from aangel.base.threads import Compute
from aangel.launch.attempt import Attempt, new_number
from aangel.launch.checkpoint_files import Checkpoints
from aangel.launch.contact import CLIENT, Contact
from aangel.launch.desk import Desk
from aangel.launch.fingerprint import fingerprint
from aangel.launch.nodes import Nodes
from aangel.launch.submission import Submission
from aangel.launch.watch import Watch
from aangel.net.failures import ConnectionLost
from aangel.node.checkpoint_stores import store_at
from aangel.program import Job
from aangel.ps.client import Client, attached

_FAREWELL_S = 1
_CHANGED = (
    "the lost partitions came back with other rows or in another order, so training starts over; "
    "a table that is read from files or sorted would let it go on"
)


class Session:
    def __init__(self, nodes: Nodes, compute: Compute) -> None:
        self.nodes, self.compute, self._desk = nodes, compute, Desk(compute)
        self.contact = Contact(nodes, self._desk)

    async def run(self, submission: Submission) -> Any:
        """Run a job to its end. Cancellation stops it on every node."""
        try:
            async with Watch(submission, self.nodes) as watch:
                submission = submission._replace(on_event=watch.tell)
                await self._deliver(submission, submission.job)
                result = await self._run(submission, watch)
                watch.succeed(result)
            return result
        finally:
            for delivery in submission.deliveries().values():
                delivery.discard(self.contact)

    async def _run(self, submission: Submission, watch: Watch) -> Any:
        job, options, compute = submission.job, submission.options, self.compute
        if self.nodes.remote:
            job = await compute(submission.for_other_hosts)
        # Nothing could undo what an attempt did to tables that it borrowed.
        if job.borrowed or not (self.nodes.can_fail or options.checkpoint):
            return await self._until_done(submission, job, None, watch)
        identifying = await compute(fingerprint, submission) if options.checkpoint else {}
        files = Checkpoints(store_at(options.checkpoint), identifying)
        try:
            await files.run(compute, files.claim, options.fresh)
            identity = new_number() if self.nodes.can_fail else None
            job = job._replace(identity=identity)
            result = await self._until_done(submission, job, files, watch)
            await files.run(compute, files.retire)
            _pass_on_warnings(files, submission)
            return result
        finally:
            await files.run(compute, files.store.close)

    async def _until_done(
        self, submission: Submission, job: Job, files: Checkpoints | None, watch: Watch
    ) -> Any:
        tell, restarts, failure = submission.on_event, 0, None
        try:
            while True:
                master, threads, causes = await self.contact.complete()
                cause = failure and ("; ".join(dict.fromkeys(causes)) or str(failure))
                if failure and (not files or restarts > submission.options.max_restarts):
                    again = f"; gave up after {restarts - 1} restarts" if restarts > 1 else ""
                    raise JobError(f"{cause}{again}")
                job, changed = await self._deliver(submission, job)
                if changed and files:
                    tell({"kind": "warning", "message": _CHANGED})
                    await files.run(
                        self.compute, files.start_over, await self.compute(fingerprint, submission)
                    )
                    master.notify("release", 0, job.identity)
                    job = job._replace(identity=new_number())
                start = None
                if files:
                    start = await files.run(self.compute, files.latest)
                    _pass_on_warnings(files, submission)
                if cause or start:
                    tell({"kind": "restart", "cause": cause, "step": start and start[1]["step"]})
                lanes = job.lanes or len(threads) * (submission.options.threads or min(threads))
                job = job._replace(lanes=start[1]["lanes"] if start else lanes, resumes=bool(start))
                attempt = Attempt(submission, job, files, start)
                try:
                    with self._desk.serving(attempt):
                        async with watch.following(master, attempt.number):
                            return await attempt.run(master, self.nodes.network, self.compute)
                except ConnectionLost as error:
                    failure, restarts = error, 1 if attempt.saved else restarts + 1
                finally:
                    master.notify("release", attempt.number)
        finally:
            if self.contact.master and job.identity:
                with contextlib.suppress(ConnectionLost, TimeoutError):
                    async with asyncio.timeout(_FAREWELL_S):
                        await self.contact.master.call("release", 0, job.identity)

    async def _deliver(self, submission: Submission, job: Job) -> tuple[Job, bool]:
        """With where its partitions now are; and whether their rows differ from before."""
        described, changed = dict(job.inputs), False
        for name, delivery in submission.deliveries().items():
            before = delivery.identity()
            described[name] = described[name] | await delivery.make(self.contact)
            changed |= delivery.identity() != before
        return job._replace(inputs=described), changed

    async def open_tables(self) -> tuple[int, list[str]]:
        """The number of a job with one lane and no program, and its servers' addresses."""
        master, *_ = await self.contact.complete()
        number = new_number()
        return number, await master.call("open", number, Job("", None, {}, lanes=1))

    @contextlib.asynccontextmanager
    async def client(self, number: int, addresses: list[str]) -> AsyncIterator[Client]:
        """The lane of such a job. Unlike the other methods, this works on any loop."""
        async with attached(self.nodes.network, addresses, number, CLIENT, [0]) as servers:
            yield Client(servers, 0, self.compute)


def _pass_on_warnings(files: Checkpoints, submission: Submission) -> None:
    for message in files.take_warnings():
        submission.on_event({"kind": "warning", "message": message})
