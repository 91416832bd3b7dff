"""Nodes that take their roles from Open MPI's and Slurm's ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import aangel
from tests.engines.daemons import is_listening, our_processes, require
from tests.engines.workloads import table_for, trained
from tests.support import ROOT, fingerprint, succeed, wait_until

SLURM = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={0}/munge
StateSaveLocation={0}
SlurmdSpoolDir={0}
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def data(tmp_path):
    table_for("logistic").to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def assert_as_on(lanes, data):
    local = trained("logistic", data, aangel.EmbeddedCluster(threads=lanes))
    assert fingerprint(aangel.load(data.with_name("model")))[0] == fingerprint(local)[0]


@pytest.mark.parametrize(("ranks", "servers"), [(2, 1), (5, 2)])
def test_mpirun(daemons, data, ranks, servers):
    require("mpirun")
    succeed("secret", secret := data.with_name("secret"))
    (file := data.with_name("master")).write_text("aangel master at 127.0.0.1:1\n")  # An old one.
    where = ("--master-file", file, "--secret", secret)
    mpirun = (
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-n",
        ranks,
    )
    node = (sys.executable, "-m", "aangel.node", "auto", "--threads=1", f"--servers={servers}")
    running = daemons.start("mpirun", *mpirun, *node, *where, PYTHONPATH=str(ROOT))
    succeed("train", "logistic", data, "--label=bought", "--model", data.with_name("model"), *where)
    assert_as_on(ranks - servers, data)
    file.unlink()
    assert running.wait(30) == 0


def test_the_sbatch_example(daemons, data):
    require("munged", "slurmctld", "slurmd", "sbatch")
    folder = daemons.folder
    (folder / "slurm.conf").write_text(SLURM.format(folder))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": path, "NODE_FLAGS": "--threads=1"}
    (folder / "key").write_bytes(os.urandom(64))
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed", "log")]
    daemons.start("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
    wait_until((folder / "munge").exists)
    daemons.start("slurmctld", "slurmctld", "-D", **environment)
    wait_until(lambda: is_listening(6817))
    daemons.start("slurmd", "slurmd", "-D", **environment)
    job = ("logistic", data, "--label=bought", "--model=model")
    sbatch = [
        "sbatch",
        "--wait",
        "--ntasks=3",
        "--output=log",
        ROOT / "examples/train.sbatch",
        *job,
    ]
    done = subprocess.run(sbatch, cwd=data.parent, env=os.environ | environment, timeout=120)
    assert done.returncode == 0, data.with_name("log").read_text()
    assert_as_on(2, data)
    assert sorted(each.name for each in data.parent.iterdir()) == [
        "data.csv",
        "log",
        "model",
        "model.html",
    ]
    wait_until(lambda: not our_processes())
