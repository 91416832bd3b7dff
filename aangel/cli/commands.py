"""What each command does. Results go to standard output."""

import asyncio
import contextlib
import json
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO

from aangel import exports
from aangel.algos.catalogue import ALGORITHMS
from aangel.algos.model_file import is_model, model_target
from aangel.api import Training, load
from aangel.api.prediction import Prediction, PredictionOptions
from aangel.base.atomic import replacing, writable_target
from aangel.base.csv_text import body_lines, header_line
from aangel.base.errors import AangelError, InputError, printable
from aangel.base.flags import given
from aangel.base.names import resolve
from aangel.base.places import first_bytes, place_of, same_file, shown
from aangel.base.shipping import import_root
from aangel.cli import detached
from aangel.cli.clusters import cluster_of
from aangel.cli.display import Display
from aangel.data.batches import SCORING_THREADS
from aangel.data.files import find_files
from aangel.data.options import ReadingOptions
from aangel.launch.cluster import Cluster, EmbeddedCluster
from aangel.program import JobOptions
from aangel.program.events import describe_data, describe_round

_WATCHED: dict[str, Any] = {"dashboard": True}
_LOCAL_PREDICTION = {"threads", *ReadingOptions.declared()}


def train(args: Namespace) -> None:
    started, display = time.perf_counter(), Display()
    model_target(args.model)  # Refused now, not after an hour of training.
    options = _WATCHED | given(args, ALGORITHMS[args.algorithm].options)
    if options.get("report") and place_of(options["report"]) == place_of(args.model):
        raise InputError("--report and --model name the same file")
    options |= {"valid": args.valid, "init_model": args.init_model, "cluster": cluster_of(args)}
    training = Training(
        args.algorithm, args.data, on_event=display.on_event, save_as=args.model, **options
    )
    if args.detach:
        detached.start(args.words)
        return
    with display:
        model = training.wait()
    seconds, kept = round(time.perf_counter() - started, 3), model.history_[model.best_iteration_]
    if args.json:
        sizes = {
            name: model.data[name]
            for name in ("rows", "features", "users", "items")
            if name in model.data
        }
        print(json.dumps({"model": shown(args.model), **sizes, **kept, "seconds": seconds}))
    else:
        print(f"saved {shown(args.model)} after {seconds:.2f} s: {describe_round(kept)}")


def run(args: Namespace) -> None:
    for path in map(Path, [*args.include, args.script]):
        sys.path.insert(0, str(import_root(path.resolve())))
    try:
        program = resolve(f"{Path(args.script).resolve()}:main")
    except AangelError:
        raise
    except Exception as error:
        failure = InputError(f"{args.script} failed as it loaded: {type(error).__name__}: {error}")
        failure.add_note("".join(traceback.format_exception(error)))
        raise failure from None
    options = _WATCHED | given(args, JobOptions) | {"valid": args.valid, "include": args.include}
    cluster = cluster_of(args) or EmbeddedCluster(threads=options.get("threads"))
    if args.detach:
        find_files([*args.data, *(args.valid or ())])
        detached.start(args.words)
        return
    with Display() as display:

        def show(results: list[Any]) -> None:
            display.close()
            if results[0] is not None:
                loose = json.dumps(results[0], default=lambda array: array.tolist())
                strict = json.dumps(json.loads(loose, parse_constant=lambda _: None))  # No NaN.
                print(strict, flush=True)

        options |= {"on_event": display.on_event, "on_results": show}
        asyncio.run(cluster.run(program, args.passed, args.data or None, **options))


def export(args: Namespace) -> None:
    exports.export(load(args.model), args.to, args.output, args.absent)


def secret(args: Namespace) -> None:
    from aangel.net.secret import write_secret

    write_secret(args.file)


def predict(args: Namespace) -> None:
    if cluster := cluster_of(args):
        _predict_on(cluster, args)
        return
    for name in (
        *given(args, PredictionOptions).keys() - _LOCAL_PREDICTION,
        *["detach"] * args.detach,
    ):
        raise InputError(f"--{name.replace('_', '-')} needs a cluster, such as --workers 2")
    model, rows = load(args.model), 0
    SCORING_THREADS.set(getattr(args, "threads", None))
    with (
        _output(args, args.data) as file,
        Display() if args.output else contextlib.nullcontext() as display,
    ):
        for lines, count in model.csv_lines(args.data, args.explain, **given(args, ReadingOptions)):
            file.write(lines)
            rows += count
            if display:
                display.progress("predicting", rows, None)


def _predict_on(cluster: Cluster, args: Namespace) -> None:
    if args.output in (None, "-"):
        raise InputError("a cluster writes part files; give --output FOLDER")
    display, options = Display(), _WATCHED | given(args, PredictionOptions)
    prediction = Prediction(
        args.model, args.data, args.output, cluster, args.explain, display.on_event, **options
    )
    if args.detach:
        detached.start(args.words)
        return
    with display:
        written = cluster.wait(prediction.run)
    parts = f"{len(written.files):,} part{'s' * (len(written.files) != 1)}"
    print(f"wrote {written.rows:,} rows to {shown(args.output)}, in {parts}")


def recommend(args: Namespace) -> None:
    reading, header = given(args, ReadingOptions), header_line(["user", "rank", "item", "score"])
    batches = load(args.model).recommend_table(args.users, args.n, not args.include_seen, **reading)
    with _output(args, args.users or ()) as file:
        for columns in batches:
            file.write(header + body_lines([], columns))
            header = b""


def _output(args: Namespace, data: Sequence[str]) -> AbstractContextManager[BinaryIO]:
    if args.output in (None, "-", "/dev/stdout"):
        return contextlib.nullcontext(sys.stdout.buffer)
    place, name = place_of(args.output), shown(args.output)
    if isinstance(place, Path) and (place.is_fifo() or place.is_char_device()):
        return place.open("wb")
    target = writable_target(args.output)
    inputs = [args.model, *(file[0] for file in find_files(data))]
    exists = first_bytes(target, 1) is not None
    if exists and any(same_file(target, place_of(each)) for each in inputs):
        raise InputError(f"--output {name} is one of the inputs; choose another path")
    if is_model(target):
        raise InputError(f"--output {name} is a model; choose another path")
    return replacing(target)


def evaluate(args: Namespace) -> None:
    model = load(args.model)
    with Display() as display:
        display.progress("evaluating", 0, None)
        metrics = model.evaluate(
            args.data, None, args.drop_missing_labels, **given(args, ReadingOptions)
        )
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
    lines += [
        *describe_data(model.data, model.schema),
        f"kept: {kept}",
        *model.inspect(args.top, args.tree),
    ]
    print(*map(printable, lines), sep="\n")
