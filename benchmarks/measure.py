"""Timing: contenders take turns, and each one's median counts."""

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

AANGEL = str(Path(sys.executable).with_name("aangel"))
ROUNDS = 5
console = Console(stderr=True, highlight=False)


@dataclass
class Result:
    """One line of the table. `target` is the least ratio of the peer's figure to ours."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None
    note: str = ""
    unit: str = "s"
    sound: bool = True
    """False if our quality fell short, in which case no speed counts."""
    good_enough: float = 0.0
    """A figure under which the target is met whatever the ratio."""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        met = self.sound and (self.ratio >= self.target or self.ours < self.good_enough)
        return "met" if met else "MISSED"


def timed(work: Callable[[], object], repeats: int = 1) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    return run


def timed_each(predict: Callable, rows: Sequence) -> Callable[[], float]:
    following = itertools.cycle(rows).__next__
    return timed(lambda: predict(following()), len(rows))


def race(contenders: dict[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each contender returns its own time."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            times[name].append(run())
    for name, runs in times.items():
        console.print(f"  {name}: {' '.join(f'{each:.3g}' for each in runs)}", markup=False)
    return {name: statistics.median(runs) for name, runs in times.items()}


def race_fits(fits: dict[str, Callable], *data: object) -> tuple[dict[str, float], dict]:
    """The times over three rounds, and each contender's last model."""
    models = {}

    def fit(who):
        models[who] = fits[who](*data)

    return race({who: timed(functools.partial(fit, who)) for who in fits}, 3), models


def save_plot(figure, name: str) -> None:
    """Into the docs, with nothing that differs between equal runs."""
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "aangel"}):
        path = Path(__file__).parents[1] / "docs" / name
        figure.savefig(path, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))


def against_fastest(work: str, times: dict[str, float], target: float | None, **details) -> Result:
    peers = {name: seconds for name, seconds in times.items() if name != "aangel"}
    fastest = min(peers, key=peers.__getitem__)
    return Result(work, times["aangel"], fastest, peers[fastest], target, **details)


def output_of(*command: object, environment: dict[str, str] | None = None) -> str:
    """Run a command, and return both of its output streams."""
    done = subprocess.run(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout}")
    return done.stdout


def peak_megabytes(*command: object) -> float:
    """A command's peak resident size. A small parent runs it, since a child inherits the peak."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[2:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=open(sys.argv[1], 'w'))"
    )
    with tempfile.NamedTemporaryFile("r") as report:
        output_of(sys.executable, "-c", script, report.name, *command)
        return int(report.read()) * (1 if sys.platform == "darwin" else 1024) / 1e6
