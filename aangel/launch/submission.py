"""A job with all that only the client needs to know of it."""

import sys
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from aangel.base import shipping
from aangel.launch.inputs import Files, Input
from aangel.program import Job, JobOptions, Outcome
from aangel.program.events import describe_event
from aangel.program.part_folder import PartFolder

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
    history: Callable[[Any], tuple[list[dict[str, float]], int] | None] = lambda _: None
    """From the result: all rounds, of which a resumed job has told only some, and the one kept."""


class Submission(NamedTuple):
    job: Job
    inputs: Mapping[str, Input] = {}
    on_event: EventHandler = tell_plainly
    options: JobOptions = JobOptions()
    collect: Callable[[Outcome], Awaitable[Any]] = _results
    """Makes the result while the tables last. Only when it is done are the checkpoints removed."""
    includes: Sequence[str] = ()
    about: About = About()
    output: PartFolder | None = None
    """For lanes that cannot write to it themselves."""

    def code(self) -> shipping.Code | None:
        built_in = self.job.program.startswith("aangel.")
        return None if built_in else shipping.pack(self.includes)

    def deliveries(self) -> dict[str, Delivery]:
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
