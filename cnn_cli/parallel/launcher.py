"""Whether mpirun or srun started this process, and the team that it then belongs to."""

import os
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cnn_cli.parallel.team import Team

# Open MPI; MPICH and Intel MPI; Slurm, whose SLURM_NTASKS is set even outside srun.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Place(NamedTuple):
    rank: int
    size: int


def launched() -> Place | None:
    """None unless this is one of several processes that are to work together."""
    if os.environ.get("CNN_MPI") == "0":
        return None
    for names in _VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            return Place(int(rank), int(size)) if int(size) > 1 else None
    return None


@cache
def world() -> "Team":
    if place := launched():
        from cnn_cli.parallel.mpi import join

        return join(place.size)
    from cnn_cli.parallel.team import ALONE

    return ALONE
