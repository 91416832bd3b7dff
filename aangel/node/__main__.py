"""One node as a process: `python -m aangel.node master|server|worker|auto`."""

import argparse
import asyncio
import json
import os
import queue
import shutil
import signal
import socket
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
from aangel.node.ranks import own_part
from aangel.node.server import ServerNode
from aangel.node.settings import LISTENING, NetworkOptions
from aangel.node.worker import WorkerNode


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m aangel.node", description="Run one node.")
    parser.add_argument("role", choices=["master", "server", "worker", "auto"])
    parser.add_argument("--master", metavar="HOST:PORT", help="the master's address, for all roles")
    parser.add_argument(
        "--master-file", metavar="FILE", help="for auto: a path that all hosts share"
    )
    parser.add_argument("--secret", metavar="FILE", help="made by `aangel secret FILE`")
    parser.add_argument("--workers", type=int, default=1, help="how many the master waits for")
    parser.add_argument("--servers", type=int, help="likewise; for auto, a quarter of the ranks")
    parser.add_argument("--threads", type=int, help="default: the cores")
    parser.add_argument("--rank", type=int, help="default: the first that is free")
    parser.add_argument("--announce", metavar="HOST", help="where others reach this server")
    add_options(parser, NetworkOptions)
    # A supervisor gives these, and the secret and the master's address on standard input.
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--generation", type=int, default=0, help=argparse.SUPPRESS)
    parser.add_argument("--sharing", type=int, default=1, help=argparse.SUPPRESS)
    args = parser.parse_args()
    is_auto = args.role == "auto"
    if not args.folder and not (args.secret and (args.master_file if is_auto else args.master)):
        parser.error(f"--master{'-file' * is_auto} and --secret are required")
    if args.master and args.master_file:
        parser.error("give only one of --master and --master-file")
    if any(each is not None and each < 1 for each in (args.workers, args.servers, args.threads)):
        parser.error("--workers, --servers and --threads must be at least 1")
    return args


def _network(args: argparse.Namespace, role: str, secret: str | None) -> Network:
    options = NetworkOptions.checked(given(args, NetworkOptions))
    if not (secret or args.secret):
        return UnixNetwork(args.folder, options.node_timeout)
    from aangel.net.secret import read_secret
    from aangel.net.tcp import Listening, TcpNetwork, split_address

    announce, ports = args.announce, options.ports
    if args.master:
        host, port = split_address(args.master)
        if role == "master":
            announce, ports = host, (port, port)
    bind = options.bind
    if args.master_file and not announce:  # A host may know its own name only as loopback.
        announce, bind = socket.gethostname(), bind or "0.0.0.0"
    listening = Listening(announce, bind, ports, role == "master" or not options.trusted_network)
    return TcpNetwork(secret or read_secret(args.secret), options.node_timeout, listening)


def _serving(args: argparse.Namespace, folder: Path) -> Coroutine[Any, Any, None]:
    told: dict[str, Any] = {"master": args.master}
    news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def hear(line: bytes) -> None:
        told.update(json.loads(line))
        news.put(None)

    if args.folder:
        # A supervisor that was killed cannot remove its folder.
        exit_with_parent(lambda: shutil.rmtree(folder, ignore_errors=True), hear)
        news.get()
    if args.role == "auto":
        return _by_rank(args, folder)
    network = _network(args, args.role, told.get("secret"))
    if args.role == "master":
        master = Master(args.workers, args.servers or 1, network)
        return master.serve(lambda at: _log(LISTENING + at))
    seat = Seat(args.rank, args.generation, lambda: told["master"], folder, sharing=args.sharing)
    return _member(
        args.role,
        seat if args.folder else seat._replace(log=_log),
        network,
        args.threads or available_cpus(),
    )


def _log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _member(role: str, seat: Seat, network: Network, threads: int) -> Coroutine[Any, Any, None]:
    node = ServerNode if role == "server" else WorkerNode
    return node(seat, network, Compute(compute_pool(threads), threads)).serve()


async def _by_rank(args: argparse.Namespace, folder: Path) -> None:
    """Until the master file is removed."""
    from aangel.node.master_file import MasterFile

    part, file = own_part(args.servers), MasterFile(args.master_file)
    seat = Seat(part.rank, 0, file.read, folder, _log, part.sharing)
    threads = args.threads or part.threads
    work = [file.removal(), _member(part.role, seat, _network(args, part.role, None), threads)]
    if part.has_master:
        master = Master(part.workers, part.servers, _network(args, "master", None))
        work.insert(0, master.serve(file.write))
    done, _ = await asyncio.wait([*map(asyncio.create_task, work)], return_when="FIRST_COMPLETED")
    done.pop().result()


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
        leave(0)
    except AangelError as error:
        print(error, file=sys.stderr, flush=True)
        leave(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
