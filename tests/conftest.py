import os
import signal
from pathlib import Path

import pytest

import aangel
import aangel.api
from aangel.algos.catalogue import ALGORITHMS, imported
from aangel.base.kernel import link_kernels
from aangel.launch.cluster import EmbeddedCluster
from benchmarks.inputs import SHARED
from tests.s3 import confine_s3_clients, s3, s3_head_start, s3_server  # noqa: F401


def pytest_sessionstart():
    # In the background a shell has us ignore Ctrl-C, and so would the commands that tests stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    confine_s3_clients()
    for algorithm in ALGORITHMS.values():
        imported(algorithm.program)
        imported(algorithm.collect)
    link_kernels()  # So that no test's output depends on whether it ran first.


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of public data sets."""
    if not (SHARED / "data").is_dir():
        reason = f"needs the public data sets in {SHARED}; AANGEL_SHARED names another folder"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return SHARED / "data"


@pytest.fixture(scope="session")
def processes():
    """Four one-thread worker processes and two servers."""
    with aangel.LocalCluster(workers=4, servers=2, threads=1) as cluster:
        yield cluster


@pytest.fixture(params=["one server in memory", "three servers in memory", "processes"])
def cluster(request):
    if request.param == "processes":
        return request.getfixturevalue("processes")
    return EmbeddedCluster(workers=2, servers=1 if request.param.startswith("one") else 3)
