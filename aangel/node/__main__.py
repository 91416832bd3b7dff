"""One node as a process: `python -m aangel.node master|server|worker`."""

import argparse
import json
import os
import queue
import shutil
import signal
import sys
import tempfile
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NoReturn

import uvloop

from aangel.base.children import exit_with_parent
from aangel.base.errors import AangelError, InputError
from aangel.base.flags import add_options, given
from aangel.base.threads import Compute, available_cpus, compute_pool
from aangel.net.network import Network
from aangel.net.sockets import UnixNetwork
from aangel.node.master import Master
from aangel.node.member import Seat
from aangel.node.server import ServerNode
from aangel.node.settings import LISTENING, NetworkOptions
from aangel.node.worker import WorkerNode


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m aangel.node", description="Run one node.")
    parser.add_argument("role", choices=["master", "server", "worker"])
    parser.add_argument("--master", metavar="HOST:PORT", help="the master's address, for all roles")
    parser.add_argument("--secret", metavar="FILE", help="made by `aangel secret FILE`")
    parser.add_argument("--workers", type=int, default=1, help="how many the master waits for")
    parser.add_argument("--servers", type=int, default=1, help="likewise")
    parser.add_argument("--threads", type=int, default=available_cpus(), help="default: the cores")
    parser.add_argument("--rank", type=int, help="default: the first that is free")
    parser.add_argument("--announce", metavar="HOST", help="where others reach this server")
    add_options(parser, NetworkOptions)
    # A supervisor gives these, and the secret and the master's address on standard input.
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--generation", type=int, default=0, help=argparse.SUPPRESS)
    parser.add_argument("--sharing", type=int, default=1, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.folder and not (args.master and args.secret):
        parser.error("--master and --secret are required")
    if min(args.workers, args.servers, args.threads) < 1:
        parser.error("--workers, --servers and --threads must be at least 1")
    return args


def _network(args: argparse.Namespace, secret: str | None) -> Network:
    options = NetworkOptions.checked(given(args, NetworkOptions))
    if not (secret or args.secret):
        return UnixNetwork(args.folder, options.node_timeout)
    from aangel.net.secret import read_secret
    from aangel.net.tcp import Listening, TcpNetwork, split_address

    announce, ports = args.announce, options.ports or (0, 0)
    if args.master:
        host, port = split_address(args.master)
        if args.role == "master":
            announce, ports = host, (port, port)
    encrypted = args.role == "master" or not options.trusted_network
    listening = Listening(announce, options.bind, ports, encrypted)
    return TcpNetwork(secret or read_secret(args.secret), options.node_timeout, listening)


def _serving(args: argparse.Namespace, folder: Path) -> Coroutine[Any, Any, None]:
    told: dict[str, Any] = {"master": args.master}
    news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def hear(line: bytes) -> None:
        told.update(json.loads(line))
        news.put(None)

    def log(message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    if args.folder:
        # A supervisor that was killed cannot remove its folder.
        exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True), hear)
        news.get()
    network = _network(args, told.get("secret"))
    if args.role == "master":
        return Master(args.workers, args.servers, network).serve(lambda at: log(LISTENING + at))
    seat = Seat(args.rank, args.generation, lambda: told["master"], folder, sharing=args.sharing)
    node = ServerNode if args.role == "server" else WorkerNode
    compute = Compute(compute_pool(args.threads), args.threads)
    return node(seat if args.folder else seat._replace(log=log), network, compute).serve()


def main() -> None:
    args = _arguments()
    folder = args.folder or Path(tempfile.mkdtemp(prefix="aangel-"))

    def leave(status: int) -> NoReturn:
        """At once: threads may be deep in a kernel, and a node has nothing that must last."""
        if not args.folder:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(status)

    if not args.folder:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: leave(0))
    try:
        uvloop.run(_serving(args, folder))
    except AangelError as error:
        print(error, file=sys.stderr, flush=True)
        leave(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
