"""What tells one job from another, for its checkpoints."""

import hashlib
import zlib
from typing import Any

import numpy as np

from aangel.data.options import DataOptions
from aangel.launch.submission import Submission


def fingerprint(submission: Submission) -> dict[str, str]:
    """What must be the same for a checkpoint to serve, by the words that a refusal uses.

    Only what both runs have is compared, as either may have loaded further modules.
    """
    job, code, arguments = submission.job, submission.code(), submission.job.arguments
    options = {}
    if isinstance(arguments, dict) and isinstance(arguments.get("options"), dict):
        arguments, options = {**arguments, "options": None}, arguments["options"]
    return {
        "data": _digest({name: each.source.identity() for name, each in submission.inputs.items()}),
        "data options": _digest(submission.options.only(DataOptions)),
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
