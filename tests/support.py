"""Helpers that several test modules share."""

import contextlib
import io
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import scipy.sparse as sp

from aangel import cli
from aangel.base.names import import_name
from aangel.launch.submission import Submission
from aangel.program import Job

AANGEL = [sys.executable, "-m", "aangel"]
ROOT = Path(__file__).parents[1]


class Run(NamedTuple):
    status: int
    out: str
    err: str
    dashboard: str
    """Its line, which `err` lacks."""

    @classmethod
    def of(cls, status, out, err):
        dashboard, rest = re.fullmatch(r"(dashboard at \S+\n|)(.*)", err, re.S).groups()
        return cls(status, out, rest, dashboard)


def command(*words) -> Run:
    """The command line, in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.run([str(word) for word in words])
    out.seek(0)
    return Run.of(status, out.read(), err.getvalue())


def succeed(*words) -> str:
    run = command(*words)
    assert run.status == 0, run.err
    return run.out


def run_program(cluster, program, arguments=None, lanes=4, inputs=None) -> list:
    job = Job(import_name(program), arguments, inputs or {}, lanes)
    return cluster.wait(lambda session: session.run(Submission(job)))


def libsvm_text(x, y) -> str:
    rows = sp.csr_matrix(x)
    lines = []
    for label, start, stop in zip(
        np.asarray(y).tolist(), rows.indptr, rows.indptr[1:], strict=False
    ):
        entries = zip(
            rows.indices[start:stop].tolist(), rows.data[start:stop].tolist(), strict=True
        )
        lines.append(" ".join([repr(label), *(f"{key}:{value!r}" for key, value in entries)]))
    return "\n".join(lines) + "\n"


def write_libsvm(path: Path, x, y) -> Path:
    path.write_text(libsvm_text(x, y))
    return path


def sparse_features(random, rows=4000, columns=300, density=0.05) -> sp.csr_matrix:
    present = random.random((rows, columns)) < density
    return sp.csr_matrix((present * random.normal(size=present.shape)).astype(np.float32))


def coin_flips(random, margins) -> np.ndarray:
    return (random.random(len(margins)) < 1 / (1 + np.exp(-margins))).astype(int)


def fingerprint(model):
    return {name: each.tobytes() for name, each in model._arrays.items()}, model.history_


def nodes_of(role, parent=None):
    found = []
    for child in (parent or psutil.Process()).children(recursive=True):
        try:
            if ["aangel.node", role] == child.cmdline()[3:5]:
                found.append(child)
        except psutil.Error:
            pass
    return found


def wait_until(condition, timeout_s=20):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result
