"""A job with all that only the client needs to know of it."""

import hashlib
import sys
import warnings
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from aangel.base import shipping
from aangel.data.options import DataOptions
from aangel.launch.inputs import Files, Input
from aangel.program import Job, JobOptions, Outcome
from aangel.program.events import describe_event

if TYPE_CHECKING:
    from aangel.launch.delivery import Delivery

EventHandler = Callable[[dict[str, Any]], None]


async def _results(outcome: Outcome) -> Any:
    return outcome.results


def tell_plainly(event: dict[str, Any]) -> None:
    """What a Python caller hears without a handler of its own."""
    if event["kind"] == "warning":
        warnings.warn(describe_event(event)[0], RuntimeWarning, stacklevel=1)
    elif event["kind"] == "dashboard":
        print(*describe_event(event), file=sys.stderr)


class About(NamedTuple):
    """For the dashboard and the report."""

    title: str = "job"
    usual_report: str | None = None
    """Where the report of a job that succeeds goes, unless its options say."""
    history: Callable[[Any], list[dict[str, float]] | None] = lambda _: None
    """Every round's record, from the job's result. A resumed job has not told of them all."""


class Submission(NamedTuple):
    job: Job
    inputs: Mapping[str, Input] = {}
    on_event: EventHandler = tell_plainly
    options: JobOptions = JobOptions()
    collect: Callable[[Outcome], Awaitable[Any]] = _results
    """Makes the result while the tables last. Only when it is done are the checkpoints removed."""
    includes: Sequence[str] = ()
    about: About = About()

    def code(self) -> shipping.Code | None:
        built_in = self.job.program.startswith("aangel.")
        return None if built_in else shipping.pack(self.includes)

    def deliveries(self) -> dict[str, "Delivery"]:
        return {
            name: cast("Delivery", each.source)
            for name, each in self.inputs.items()
            if each.described.get("kind") == "partitions"
        }

    def for_other_hosts(self) -> Job:
        described = dict(self.job.inputs)
        for name, each in self.inputs.items():
            if isinstance(each.source, Files):
                described[name] = {**each.described, "stamps": each.source.stamps()}
        return self.job._replace(inputs=described, code=self.code())

    def fingerprint(self) -> dict[str, str]:
        """What must be the same for a checkpoint to serve, by the words that a refusal uses.

        Only what both runs have is compared, as either may have loaded further modules.
        """
        job, code, arguments = self.job, self.code(), self.job.arguments
        options = {}
        if isinstance(arguments, dict) and isinstance(arguments.get("options"), dict):
            arguments, options = {**arguments, "options": None}, arguments["options"]
        return {
            "data": _digest({name: each.source.identity() for name, each in self.inputs.items()}),
            "data options": _digest(self.options.only(DataOptions)),
            # The checkpoint has the lanes, whatever the threads.
            **{
                f"options ({name})": _digest(value)
                for name, value in options.items()
                if name != "threads"
            },
            "options": _digest([arguments, job.sync, job.seed, job.staleness]),
            "code": _digest(job.program.rpartition("/")[2]),
            **{
                f"code in {place.split('/', 2 if place.startswith('scripts') else 1)[-1]}": _digest(
                    content
                )
                for place, content in (code["files"] if code else {}).items()
            },
        }


def _digest(value: Any) -> str:
    if isinstance(value, np.ndarray):
        rows = np.array_split(np.atleast_1d(value), 1 + (value.nbytes >> 26))
        value = [
            value.dtype.str,
            value.shape,
            *(zlib.crc32(each.tobytes()) for each in rows),
        ]
    elif isinstance(value, dict):
        value = sorted((repr(key), _digest(item)) for key, item in value.items())
    elif isinstance(value, list | tuple):
        value = [_digest(item) for item in value]
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
