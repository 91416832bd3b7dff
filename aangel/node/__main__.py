"""One node as a process: `python -m aangel.node master|server|worker`."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvloop

from aangel.base.children import exit_with_parent
from aangel.base.errors import AangelError
from aangel.base.threads import Compute, available_cpus
from aangel.net.sockets import UnixNetwork
from aangel.node.master import Master
from aangel.node.server import ServerNode
from aangel.node.worker import WorkerNode


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m aangel.node", description="Run one node.")
    parser.add_argument("role", choices=["master", "server", "worker"])
    parser.add_argument("--folder", type=Path, required=True, help="where the sockets are")
    parser.add_argument("--rank", type=int, default=0, help="of a server or worker")
    parser.add_argument("--threads", type=int, default=available_cpus(), help="likewise")
    parser.add_argument("--workers", type=int, default=1, help="how many the master waits for")
    parser.add_argument("--servers", type=int, default=1, help="likewise")
    args = parser.parse_args()
    # A supervisor that was killed cannot remove its folder.
    exit_with_parent(lambda: shutil.rmtree(args.folder, ignore_errors=True))
    network = UnixNetwork(args.folder)
    if args.role == "master":
        serving = Master(args.workers, args.servers).serve(network)
    else:
        node = ServerNode if args.role == "server" else WorkerNode
        compute = Compute(ThreadPoolExecutor(args.threads), args.threads)
        serving = node(args.rank, network, compute).serve()
    try:
        uvloop.run(serving)
    except AangelError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    main()
