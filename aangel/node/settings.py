"""How a node process is told its place: flags, and for a supervised one lines on standard input."""

import re
from typing import Any

from aangel.base.options import Option, Options, declare, real, switch, text

LISTENING = "listening at "
"""The start of the line in which the master gives its address."""


def _port_range(value: Any) -> tuple[int, int]:
    if isinstance(value, str):
        value = re.fullmatch(r"(\d+)(?:-(\d+))?", value) and (value.split("-") * 2)[:2]
    low, high = map(int, value)
    if not 0 < low <= high < 65536:
        raise ValueError
    return low, high


class NetworkOptions(Options):
    node_timeout: float = real(
        "Seconds of silence after which a node is lost", positive=True, default=30.0
    )
    bind: str | None = text(
        "Address on which nodes listen", "an IP address", unset="the announced one"
    )
    ports: tuple[int, int] | None = declare(
        Option(
            "Ports on which nodes listen",
            "a range such as 7000-7010",
            _port_range,
            str,
            unset="any",
        )
    )
    trusted_network: bool = switch("Send table traffic between hosts without encryption")
