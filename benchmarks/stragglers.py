"""Time to a held-out loss when three of 16 workers are slow, for each way of synchronising."""

import functools
import math
import statistics

import aangel
from benchmarks.measure import Result, console, save_plot
from benchmarks.paced import WORKERS, Pace, following
from tests.simulator import Conditions, simulate

GOAL = 0.580
STALENESS = 4
"""A step that takes five times as long puts its worker four clocks behind."""
METHODS = {
    "BSP": {"sync": "bsp"},
    "BSP, mean": {"sync": "bsp", "merge": "mean"},
    "SSP, sum": {"sync": "ssp", "merge": "sum"},
    "SSP": {"sync": "ssp"},
    "DynSGD, mean": {"sync": "dynsgd", "merge": "mean"},
    "DynSGD": {"sync": "dynsgd"},
    "ASP": {"sync": "asp"},
}
PACES = {
    "2× constant": Pace(2, False),
    "5× constant": Pace(5, False),
    "2× bursts": Pace(2, True),
    "5× bursts": Pace(5, True),
}
_FIRST_RATE, _RATE_FACTOR = 0.2, math.sqrt(2)
_REAL_STEP_S = 0.2


def _work(method: str, rate: float, pace: Pace, seed: int):
    options = {**METHODS[method], "staleness": STALENESS, "learning_rate": rate}
    return following(options, pace, seed, GOAL)


@functools.cache
def _curve(method: str, rate: float, pace: Pace, seed: int) -> list:
    return simulate(_work(method, rate, pace, seed), WORKERS, 1, Conditions(seed=seed))[0]


def _steps(curve: list) -> float:
    return curve[-1][0] if curve[-1][1] <= GOAL else math.inf


@functools.cache
def _best_rate(method: str, pace: Pace) -> float:
    """Climbs a ladder of rates on a seed of its own."""

    def rate(rung: int) -> float:
        return _FIRST_RATE * _RATE_FACTOR**rung

    def cost(rung: int) -> tuple[float, float]:
        curve = _curve(method, rate(rung), pace, 0)
        return _steps(curve), curve[-1][1]

    rung = 0
    while (best := min((rung, rung - 1, rung + 1), key=cost)) != rung:
        rung = best
    return rate(rung)


def _results(scenario: str, steps: dict[str, float], clock: str):
    console.print(f"  {scenario}, {clock}: {steps}", markup=False)

    def compared(ours: str, theirs: str, target: float | None) -> Result:
        work = f"{scenario}, {clock}: {ours}"
        return Result(work, steps[ours], theirs, steps[theirs], target, unit="steps")

    bursts = scenario == "5× bursts"
    yield compared("DynSGD, mean", "SSP, sum", 1 if "constant" in scenario else None)
    yield compared("DynSGD, mean", "BSP, mean", 1.5 if bursts else None)
    best = min(("SSP", "DynSGD", "ASP"), key=steps.get)
    for method in ("SSP", "DynSGD", "ASP"):
        yield compared(method, "BSP", 2 if bursts and method == best else None)


def simulated():
    for scenario, pace in PACES.items():
        rates = {method: _best_rate(method, pace) for method in METHODS}
        console.print(f"  {scenario}, rates: {rates}", markup=False)
        steps = {
            method: statistics.median(
                _steps(_curve(method, rate, pace, seed)) for seed in (1, 2, 3)
            )
            for method, rate in rates.items()
        }
        yield from _results(scenario, steps, "simulated")
    _plot()


def real():
    with aangel.LocalCluster(WORKERS, servers=1, threads=1) as cluster:
        for scenario in ("5× constant", "5× bursts"):
            pace, steps = PACES[scenario], {}
            for method in METHODS:
                slept = pace._replace(step_s=_REAL_STEP_S)
                steps[method] = _steps(
                    cluster.wait(_work(method, _best_rate(method, pace), slept, 1))
                )
            yield from _results(scenario, steps, "real processes")


def _plot() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharey=True)
    for panel, (scenario, pace) in zip(panels.flat, PACES.items(), strict=True):
        for method in METHODS:
            curve = _curve(method, _best_rate(method, pace), pace, 1)
            panel.plot(*zip(*curve, strict=True), "--" if "," in method else "-", label=method)
        panel.axhline(GOAL, color="grey", linewidth=0.5)
        panel.set(title=scenario, ylim=(GOAL - 0.003, 0.66), xlim=(0, None))
    panels[0, 0].legend()
    figure.supxlabel("Simulated time, in steps of a fast worker")
    figure.supylabel("Held-out log loss on synthetic clicks")
    save_plot(figure, "stragglers.svg")
