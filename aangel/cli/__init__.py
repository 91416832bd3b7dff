"""The `aangel` command. Exit status 2 is bad usage or input, and 1 a failed job."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from aangel.base.errors import AangelError, InputError
from aangel.cli.detached import own_folder


def run(arguments: Sequence[str]) -> int:
    from aangel.cli.parser import parse

    try:
        args = parse(arguments)
        args.command(args)
        sys.stdout.flush()
    except AangelError as error:
        print(*getattr(error, "__notes__", ()), f"aangel: {error}", sep="", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"aangel: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def main() -> NoReturn:
    # Lanes are the parallelism, and starting a pool of BLAS threads slows numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For words that the locale lacks.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job_folder = own_folder()
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        print("aangel: interrupted", file=sys.stderr)
        status = 128 + signal.SIGINT
    if status == 128 + signal.SIGPIPE:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # For the flush at exit.
    if job_folder:
        (job_folder / "status").write_text(str(status))
    gc.freeze()  # Spares the exit a walk over every object.
    sys.exit(status)
