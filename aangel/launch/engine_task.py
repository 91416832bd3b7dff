"""What an engine runs to give us a host. It imports little, since executors import it afresh."""

import json
import subprocess
import threading
from typing import Any, NamedTuple

from aangel.base.children import start_module
from aangel.base.errors import JobError

ARRIVED = b"the agent has reached the client"


class Invitation(NamedTuple):
    client: str
    secret: str
    options: dict[str, Any]
    """The network's."""
    version: str


def attend(invitation: Invitation, seat: int, place: str, owner: int, scratch: str = "") -> None:
    """Start an agent that lasts no longer than the process `owner`, and wait until it lets us go.

    `place` is the engine's name for where this runs, and `scratch` any folder that it has for data.
    """
    agent = start_module("aangel.launch.engine_agent", [], {}, subprocess.STDOUT, subprocess.PIPE)
    assert agent.stdin and agent.stdout
    with agent.stdin, agent.stdout:
        agent.stdin.write(json.dumps([invitation, seat, place, owner, scratch]).encode() + b"\n")
        agent.stdin.flush()
        output = agent.stdout.read()
    threading.Thread(target=agent.wait, daemon=True).start()
    if ARRIVED not in output:  # Later faults are the supervisor's to mend.
        raise JobError(output.decode(errors="replace").strip().rpartition("\n")[2])
