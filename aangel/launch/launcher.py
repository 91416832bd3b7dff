"""What every way of starting nodes provides."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from aangel.base.errors import JobError
from aangel.base.threads import Compute
from aangel.net.network import Network


class Nodes(NamedTuple):
    network: Network
    lost: "asyncio.Future[JobError]"
    """Says why, when the first node ends that should not have."""


Launcher = Callable[[Compute], AbstractAsyncContextManager[Nodes]]
"""Starts the nodes, and leaves none behind. It is given the client's threads."""
