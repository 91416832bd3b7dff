"""What each command does. Results go to standard output."""

import contextlib
import json
import sys
import time
from argparse import Namespace
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from aangel.algos.catalogue import ALGORITHMS
from aangel.algos.model_file import model_target
from aangel.api import Training, load
from aangel.base.atomic import replacing, writable_target
from aangel.base.errors import InputError
from aangel.cli.csv_output import body_lines, header_line
from aangel.cli.display import Display, describe_data, describe_round, printable
from aangel.data.files import find_files
from aangel.launch.cluster import LocalCluster


def train(args: Namespace) -> None:
    started, cluster, display = time.perf_counter(), None, Display()
    model_target(args.model)  # Refused now, not after an hour of training.
    if args.workers or args.servers:
        cluster = LocalCluster(args.workers or 1, args.servers or 1, args.threads)
    options = {name: getattr(args, name) for name in ALGORITHMS[args.algorithm].options.declared()}
    extras = {"valid": args.valid, "cluster": cluster, "on_event": display.on_event}
    training = Training(args.algorithm, args.data, **extras, **options)
    with display:
        model = training.wait()
    model.save(args.model)
    seconds, kept = round(time.perf_counter() - started, 3), model.history_[model.best_iteration_]
    if args.json:
        sizes = {name: model.data[name] for name in ("rows", "features")}
        print(json.dumps({"model": args.model, **sizes, **kept, "seconds": seconds}))
    else:
        print(f"saved {args.model} after {seconds:.2f} s: {describe_round(kept)}")


def predict(args: Namespace) -> None:
    model, rows = load(args.model), 0
    with _output(args) as file, Display() if args.output else contextlib.nullcontext() as display:
        for columns in model.predict_table(args.data):
            header = b"" if rows else header_line(model.prediction_columns())
            file.write(header + body_lines(columns))
            rows += len(columns[0])
            if display:
                display.progress("predicting", rows, None)


def _output(args: Namespace) -> AbstractContextManager[BinaryIO]:
    if args.output in (None, "-"):
        return contextlib.nullcontext(sys.stdout.buffer)
    path = Path(args.output)
    if path.is_fifo() or path.is_char_device():
        return path.open("wb")
    target = writable_target(path)
    inputs = [Path(name) for name, _ in find_files([*args.data, args.model])]
    if target.exists() and any(map(target.samefile, inputs)):
        raise InputError(f"--output {args.output} is one of the inputs; choose another path")
    return replacing(target)


def evaluate(args: Namespace) -> None:
    model = load(args.model)
    with Display() as display:
        display.progress("evaluating", 0, None)
        metrics = model.evaluate(args.data, drop_missing_labels=args.drop_missing_labels)
    if args.json:
        print(json.dumps(metrics))
        return
    for name, value in metrics.items():
        print(f"{name:<9}{value:{',' if name == 'rows' else '.6g'}}")


def inspect(args: Namespace) -> None:
    if args.top < 0:
        raise InputError(f"--top must be at least 0; got {args.top}")
    model = load(args.model)
    chosen = (f"{name}={value}" for name, value in model.options.items() if value is not None)
    kept = describe_round(model.history_[model.best_iteration_])
    lines = [ALGORITHMS[model.algorithm].summary, f"options: {' '.join(chosen)}"]
    lines += [*describe_data(model.data), f"kept: {kept}", *model.inspect(args.top)]
    print(*map(printable, lines), sep="\n")
