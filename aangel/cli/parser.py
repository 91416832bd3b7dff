"""The command line's grammar. Each option's flag derives from its declaration."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from aangel.algos.catalogue import ALGORITHMS
from aangel.api.prediction import PredictionOptions
from aangel.base.errors import InputError, suggestion
from aangel.base.flags import add_options
from aangel.base.version import __version__
from aangel.cli import commands, detached
from aangel.cli.clusters import add_cluster_flags
from aangel.data.options import ReadingOptions
from aangel.data.sources import Paths
from aangel.exports import FORMATS
from aangel.program import JobOptions

_DATA = "files, folders, globs or URLs"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        self.flags: list[str] = []
        super().__init__(allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # As in --class-weight -1:1,1:5

    def add_argument(self, *names: Any, **settings: Any) -> argparse.Action:
        self.flags += names
        return super().add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="aangel", description="Train and use models on a parameter server.")
    parser.add_argument("--version", action="version", version=f"aangel {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    train = verbs.add_parser("train", help="train a model")
    algorithms = train.add_subparsers(required=True, metavar="ALGO", dest="algorithm")
    for name, algorithm in ALGORITHMS.items():
        one = _command(algorithms, name, commands.train, algorithm.summary)
        one.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
        one.add_argument("--model", required=True, metavar="FILE", help="where to save the model")
        one.add_argument("--valid", action="append", metavar="DATA", help="validation data")
        one.add_argument("--json", action="store_true", help="print the result as JSON")
        one.add_argument("--init-model", metavar="FILE", help="go on from this model")
        add_options(one, algorithm.options)
        add_cluster_flags(one)

    run = _command(verbs, "run", commands.run, "call a script's main(worker, args) in every lane")
    run.epilog = "Whatever follows -- is passed to main as args."
    run.add_argument("script", metavar="SCRIPT.py")
    run.add_argument("data", nargs="*", metavar="DATA", help=_DATA)
    run.add_argument("--valid", action="append", metavar="DATA", help="validation data")
    run.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="PATH",
        help="a module, package or folder of modules to import",
    )
    add_options(run, JobOptions)
    add_cluster_flags(run)

    predict = _command(verbs, "predict", commands.predict, "write predictions as CSV")
    evaluate = _command(verbs, "evaluate", commands.evaluate, "measure a model on labelled data")
    inspect = _command(verbs, "inspect", commands.inspect, "describe a model")
    recommend = _command(verbs, "recommend", commands.recommend, "write users' best items as CSV")
    export = _command(verbs, "export", commands.export, "write a model in another tool's format")
    export.add_argument("--to", required=True, choices=FORMATS)
    export.add_argument("--output", required=True, metavar="FILE")
    export.add_argument("--absent", choices=["zero", "missing"], help="what XGBoost's missing is")
    for verb in (predict, evaluate, inspect, recommend, export):
        verb.add_argument("model", metavar="MODEL")
    for verb in (predict, evaluate):
        verb.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    for verb in (evaluate, recommend):
        add_options(verb, ReadingOptions)
    add_options(predict, PredictionOptions)
    add_cluster_flags(predict)
    predict.add_argument(
        "--output", metavar="FILE", help="default: standard output; on a cluster, a folder"
    )
    recommend.add_argument("--output", metavar="FILE", help="default: standard output")
    recommend.add_argument("--users", action="append", metavar="FILE", help="default: all")
    recommend.add_argument("-n", type=int, default=10, metavar="N", help="items for each user")
    recommend.add_argument("--include-seen", action="store_true", help="also items that they have")
    predict.add_argument("--explain", action="store_true", help="add SHAP values, for trees")
    inspect.add_argument("--tree", type=int, metavar="N", help="the tree to print whole, from 0")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.add_argument("--drop-missing-labels", action="store_true", help="skip unlabelled rows")
    inspect.add_argument("--top", type=int, default=20, metavar="N", help="features to list")

    secret = _command(verbs, "secret", commands.secret, "make a secret for nodes started by hand")
    secret.add_argument("file", metavar="FILE")
    status = _command(verbs, "status", detached.status, "list detached jobs")
    logs = _command(verbs, "logs", detached.logs, "print a detached job's output")
    stop = _command(verbs, "stop", detached.stop, "end a detached job")
    for verb in (status, logs):
        verb.add_argument("job", type=int, nargs="?", metavar="JOB")
    stop.add_argument("job", type=int, metavar="JOB")
    logs.add_argument("--follow", action="store_true", help="go on until the job ends")

    own, passed = list(arguments), []
    if own[:1] == ["run"] and "--" in own:
        own, passed = own[: own.index("--")], own[own.index("--") + 1 :]
    args, unknown = parser.parse_known_args(own, argparse.Namespace(passed=passed, words=arguments))
    for word in unknown:
        if word.startswith("-"):
            flag = word.partition("=")[0]
            raise InputError(f"unknown option {flag}{suggestion(flag, args.flags)}")
        if "data" not in args:
            raise InputError(f"unexpected argument {word}")
        args.data.append(word)
    for name in ("data", "valid", "users"):
        if getattr(args, name, None):
            setattr(args, name, Paths(getattr(args, name)))
    return args


def _command(verbs: Any, name: str, run: Callable[[argparse.Namespace], None], summary: str) -> Any:
    parser = verbs.add_parser(name, help=summary, description=summary)
    parser.set_defaults(command=run, flags=parser.flags)
    return parser
