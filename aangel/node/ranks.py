"""A node's role, from the rank that mpirun or srun gave it."""

import os
import re
from typing import NamedTuple

from aangel.base.errors import InputError
from aangel.base.threads import available_cpus

# mpirun's come first, since inside a Slurm job it inherits Slurm's too.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
)
_RANKS_PER_SERVER = 4


class Part(NamedTuple):
    role: str
    rank: int
    workers: int
    servers: int
    sharing: int
    """How many ranks the host has."""

    @property
    def threads(self) -> int:
        """A rank may be free to use all of its host's cores, and so may its neighbours."""
        granted = int(os.environ.get("SLURM_CPUS_PER_TASK", 0))
        return min(available_cpus(), granted or max(1, (os.cpu_count() or 1) // self.sharing))

    @property
    def has_master(self) -> bool:
        return (self.role, self.rank) == ("server", 0)


def own_part(servers: int | None) -> Part:
    """The first ranks are servers, and the very first has the master too."""
    found = [names for names in _VARIABLES if os.environ.keys() >= {*names[:2]}]
    if not found:
        raise InputError("auto takes its role from a rank; start it with srun or mpirun")
    (rank, size), on_this_host = (int(os.environ[name]) for name in found[0][:2]), found[0][2]
    servers = servers or max(1, size // _RANKS_PER_SERVER)
    if servers >= size:
        raise InputError(f"{servers} of the {size} ranks are servers, which leaves no worker")
    role, own = ("server", rank) if rank < servers else ("worker", rank - servers)
    # Slurm lists them by host, as in 4(x2),3.
    sharing = max(map(int, re.findall(r"(?<![x\d])\d+", os.environ.get(on_this_host, "1"))))
    return Part(role, own, size - servers, servers, sharing)
