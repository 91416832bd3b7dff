"""The flags that say where a job runs."""

import argparse

from aangel.base.errors import InputError
from aangel.base.flags import add_options, given
from aangel.launch.cluster import Cluster, ClusterOptions, LocalCluster
from aangel.node.settings import NetworkOptions

_SSH_ONLY = ("remote_python", "ssh")


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    add_options(parser, ClusterOptions)
    parser.add_argument("--hosts", metavar="A,B", help="hosts to reach with ssh")
    parser.add_argument("--hostfile", metavar="FILE", help="one host on each line")
    parser.add_argument(
        "--remote-python", metavar="PATH", help="the hosts' interpreter; default: python3"
    )
    parser.add_argument("--ssh", metavar="COMMAND", help="default: ssh")
    parser.add_argument("--master", metavar="HOST:PORT", help="submit to nodes started by hand")
    parser.add_argument("--master-file", metavar="FILE", help="or to those of srun or mpirun")
    parser.add_argument("--secret", metavar="FILE", help="their secret")
    add_options(parser, NetworkOptions)
    parser.add_argument("--detach", action="store_true", help="run on in the background")


def cluster_of(args: argparse.Namespace) -> Cluster | None:
    sizes, network = given(args, ClusterOptions), given(args, NetworkOptions)
    login = {name: value for name in _SSH_ONLY if (value := getattr(args, name))}
    threads = getattr(args, "threads", None)
    places = (args.hosts, args.hostfile, args.master, args.master_file)
    running = args.master or args.master_file
    if sum(each is not None for each in places) > 1:
        raise InputError("give only one of --hosts, --hostfile, --master and --master-file")
    if bool(running) != bool(args.secret):
        raise InputError(f"--master{'-file' * bool(args.master_file)} and --secret go together")
    if args.hosts is not None or args.hostfile is not None:
        from aangel.launch.remote_clusters import SSHCluster, read_hostfile

        hosts = args.hosts if args.hostfile is None else read_hostfile(args.hostfile)
        return SSHCluster(hosts, threads=threads, **sizes, **login, **network)
    for name in (*login, *(network.keys() - {"node_timeout"}), *(sizes if running else ())):
        hint = "; give it to the nodes" if running else ""
        raise InputError(f"--{name.replace('_', '-')} needs --hosts or --hostfile{hint}")
    if running:
        from aangel.launch.remote_clusters import RunningCluster

        return RunningCluster(args.master, args.secret, master_file=args.master_file, **network)
    return (
        LocalCluster(sizes.get("workers", 1), sizes.get("servers", 1), threads, **network)
        if sizes
        else None
    )
