"""A node's role, from the rank that mpirun or srun gave it."""

import os
from typing import NamedTuple

from aangel.base.errors import InputError

# mpirun's come first, since inside a Slurm job it inherits Slurm's too.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_RANKS_PER_SERVER = 4


class Part(NamedTuple):
    role: str
    rank: int
    workers: int
    servers: int

    @property
    def has_master(self) -> bool:
        return (self.role, self.rank) == ("server", 0)


def own_part(servers: int | None) -> Part:
    """The first ranks are servers, and the very first has the master too."""
    for names in _VARIABLES:
        if all(name in os.environ for name in names):
            rank, size = (int(os.environ[name]) for name in names)
            break
    else:
        raise InputError("auto takes its role from a rank; start it with srun or mpirun")
    servers = servers or max(1, size // _RANKS_PER_SERVER)
    if servers >= size:
        raise InputError(f"{servers} of the {size} ranks are servers, which leaves no worker")
    role, own = ("server", rank) if rank < servers else ("worker", rank - servers)
    return Part(role, own, size - servers, servers)
