"""How much memory this process may have, and how much it has."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


def available_memory(root: Path = Path("/")) -> int:
    """The machine's, capped by the limit of a container or a batch job."""
    import psutil

    return int(min([psutil.virtual_memory().total, *_cgroup_limits(root)]))


def resident_memory() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


def _cgroup_limits(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for each in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # Not mounted here, or "max".
                    yield int((root / "sys/fs/cgroup" / controllers / each / name).read_text())
