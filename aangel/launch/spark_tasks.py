"""What Spark's tasks run for us."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psutil
from pyspark import TaskContext

from aangel.launch.engine_task import Invitation, attend


def _executor() -> psutil.Process:
    """Spark's Python workers descend from the executor's JVM."""
    return next(each for each in psutil.Process().parents() if each.name() == "java")


def place(_: object = None) -> str:
    return f"executor {_executor().pid} on {os.uname().nodename}"


def host(invitation: Invitation, keeps_task: bool, seats: Iterable[int]) -> None:
    scratch = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]
    for seat in seats:
        owner = os.getpid() if keeps_task else _executor().pid
        attend(invitation, seat, place(), owner, scratch)


def hand_over(handover: Any, names: Sequence[str], batches: Iterable[Any]) -> Iterator[Any]:
    import pyarrow as pa

    from aangel.data.frames import messages_of

    context = TaskContext.get()
    assert context
    messages = messages_of((pa.Table.from_batches([each]) for each in batches), names)
    receipt = handover(messages, context.partitionId(), place())
    yield pa.record_batch([[json.dumps([context.partitionId(), *receipt])]], ["receipt"])
