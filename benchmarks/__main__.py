"""Run the benchmarks, or those named, and print the table as Markdown."""

import argparse
import compileall
from pathlib import Path

import aangel
from benchmarks import (
    clustering,
    inputs,
    link,
    mllib,
    prediction,
    recommending,
    recovery,
    sizes,
    small,
    solvers,
    stragglers,
    tables,
    topic_groups,
    topics,
    traffic,
    training,
    tree_hosts,
    trees,
)
from benchmarks.measure import Result, console

BENCHMARKS = {
    "keys": traffic.keys,
    "dense": traffic.dense,
    "parse": training.parse,
    "clicks": training.file_to_model,
    "memory": training.from_memory,
    "first-step": tables.first_step,
    "mixed": tables.mixed,
    "spilled": tables.spilled,
    "processes": training.processes,
    "scaling": training.scaling,
    "batches": prediction.batches,
    "one-row": prediction.one_row,
    "predict": prediction.command,
    "warm": small.warm,
    "command": small.whole_command,
    "first-run": small.first_run,
    "lanes": solvers.lanes,
    "lbfgs": solvers.lbfgs,
    "narrow": solvers.narrow,
    "link": link.savings,
    "stragglers": stragglers.simulated,
    "real-stragglers": stragglers.real,
    "checkpoints": recovery.checkpoints,
    "restarts": recovery.restarts,
    "servers": recovery.servers,
    "gbdt-table": trees.table,
    "gbdt-wide": trees.wide,
    "forest": trees.forest,
    "gbdt-small": trees.small,
    "gbdt-hosts": tree_hosts.four_workers,
    "kmeans-points": clustering.points,
    "kmeans-sparse": clustering.sparse,
    "kmeans-seeding": clustering.seeding,
    "als": recommending.implicit_feedback,
    "lda-corpus": topics.corpus,
    "lda-real": topics.real,
    "lda-samplers": topics.samplers,
    "lda-groups": topic_groups.sixteen_workers,
    "sizes": sizes.both_ways,
    "spark": training.spark,
    "mllib-logistic": mllib.logistic,
    "mllib-gbdt": mllib.gbdt,
    "mllib-forest": mllib.forest,
    "mllib-kmeans": mllib.kmeans,
    "mllib-als": mllib.als,
    "mllib-lda": mllib.lda,
}


def figure(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:.4f}" if unit == "log loss" else f"{value:.4g} {unit}"
    scale, unit = (1, "s") if value >= 0.2 else (1e3, "ms") if value >= 2e-4 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def line(result: Result) -> str:
    ours, theirs = figure(result.ours, result.unit), figure(result.theirs, result.unit)
    target = f"{result.target:.2g}×" if result.target else ""
    target += f" or under {figure(result.good_enough, 's')}" if result.good_enough else ""
    cells = [result.work, ours, f"{result.peer}: {theirs}", f"{result.ratio:.2f}×", target]
    return "| " + " | ".join([*cells, result.verdict, result.note]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark named {unknown.pop()}; there are {', '.join(BENCHMARKS)}")
    if not inputs.SHARED.is_dir():
        parser.error(f"{inputs.SHARED} is missing; set AANGEL_SHARED to the folder with the data")
    # An install has bytecode and, after its first run, kernels. A checkout may have neither.
    compileall.compile_dir(Path(aangel.__file__).parent, quiet=1)
    inputs.CACHE.mkdir(parents=True, exist_ok=True)
    aangel.LinearRegression().fit([[0.0], [1.0]], [0, 1])
    print("| Work | aangel | Against | Ratio | Target | Result | Notes |\n" + "|---" * 7 + "|")
    for name in names:
        console.print(name)
        for result in BENCHMARKS[name]():
            print(line(result), flush=True)


if __name__ == "__main__":
    main()
