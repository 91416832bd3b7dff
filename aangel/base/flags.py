"""Command-line flags, derived from the options' declarations."""

import argparse
import functools
from typing import Any

from aangel.base.options import Option, Options


def flag_of(name: str, option: Option) -> str:
    return option.flag or "--" + name.replace("_", "-")


def given(args: argparse.Namespace, options: type[Options]) -> dict[str, Any]:
    """Those of the options that the user typed."""
    return {name: getattr(args, name) for name in options.declared() if name in args}


def add_options(parser: argparse.ArgumentParser, options: type[Options]) -> None:
    for name, option in options.declared().items():
        flag = flag_of(name, option)
        if option.from_text is bool:
            action = "store_true" if option.default is False else argparse.BooleanOptionalAction
            kind: dict[str, Any] = {"action": action, "help": option.meaning}
        else:
            convert = functools.partial(_from_text, option)
            kind = {"type": convert, "metavar": "X", "help": option.described().replace("%", "%%")}
        parser.add_argument(flag, dest=name, default=argparse.SUPPRESS, **kind)


def _from_text(option: Option, text: str) -> Any:
    try:
        return option.accept(option.from_text(text))
    except ValueError, TypeError:
        raise argparse.ArgumentTypeError(f"must be {option.allowed}; got {text!r}") from None
