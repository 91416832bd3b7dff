"""Boosting on four hosts, against XGBoost's own distributed mode."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Result, console, output_of
from tests.hosts import Hosts, unavailable

_OUR_TREES = 20
# By name in `inputs`: the title, and XGBoost's trees and bins.
_WORKS = {
    "table": ("table", 20, 256),
    "narrowed_wide": ("wide's 50,000 commonest features", 3, 16),
}


def _per_tree(hosts: Hosts, role: str, /, **arguments) -> list[float]:
    """Seconds and megabytes."""
    words = (sys.executable, "-m", "benchmarks.tree_rounds", role, json.dumps(arguments))
    return json.loads(output_of(*hosts.inside("client", *words)).splitlines()[-1])


def four_workers():
    if reason := unavailable():
        console.print(f"  skipped: {reason}")
        return
    with tempfile.TemporaryDirectory() as folder, Hosts(Path(folder), 4) as hosts:
        prefixes = [hosts.inside(name) for name in hosts.names]
        for data, (title, trees, bins) in _WORKS.items():
            ours = _per_tree(
                hosts, "aangel", data=data, trees=_OUR_TREES, hosts=hosts.names, ssh=hosts.login[1]
            )
            theirs = _per_tree(
                hosts, "tracker", data=data, trees=trees, bins=bins, prefixes=prefixes
            )
            work, peer = f"GBDT on four hosts, {title} (synthetic)", f"XGBoost, {bins} bins"
            yield Result(f"{work}, time per tree", ours[0], peer, theirs[0], None)
            yield Result(f"{work}, sent per tree", ours[1], peer, theirs[1], None, unit="MB")
