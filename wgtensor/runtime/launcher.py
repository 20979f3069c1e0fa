"""What an MPI launcher, such as mpiexec or srun, has told this process."""

from __future__ import annotations

import os

_RANK = ("PMI_RANK", "PMI_ID", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_SIZE = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
_OWNER = "WGTENSOR_RANK_PROCESS"


def _first_number(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)


def process_count() -> int | None:
    """1 with no launcher, and None under one that does not say."""
    if _first_number(_RANK) is None or _first_number((_OWNER,)) not in (None, os.getpid()):
        return 1
    return _first_number(_SIZE)


def claim_rank() -> None:
    """Keeps the processes that this one starts, which inherit its environment, from taking themselves for ranks."""
    os.environ[_OWNER] = str(os.getpid())


def local_rank() -> int:
    """This process's place among those of its job on this host."""
    return 0 if _first_number(_RANK) is None else _first_number(_LOCAL_RANK) or 0
