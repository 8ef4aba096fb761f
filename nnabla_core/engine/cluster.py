"""Which processes and devices share a run."""

from __future__ import annotations

import os
import sys
import threading
import zlib
from dataclasses import dataclass

from nnabla_core.errors import UserError

# For each launcher, its variables: processes, this one's number, and its number on this machine.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
    ("PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"),
)
_ON_THIS_MACHINE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")


@dataclass(frozen=True)
class Cluster:
    processes: int = 1
    rank: int = 0
    devices: int = 1
    """For each process."""
    coordinator: str | None = None
    """host:port of process 0. None leaves it to JAX, which can read SLURM and Open MPI 4."""
    local_rank: int = 0

    @property
    def size(self) -> int:
        return self.processes * self.devices

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0


ALONE = Cluster()
JOINED = threading.Event()
"""Set once this process is connected to others."""


def abandon_others(status: int) -> None:
    """After an error. An ordinary exit would wait for them, while they wait for the next step."""
    if JOINED.is_set():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def find_cluster(
    processes: int | None, rank: int | None, devices: int, coordinator: str | None, name: str
) -> Cluster:
    """From the run's keys, or else from a launcher. `name` tells runs on one machine apart."""
    local_rank = 0
    if processes is None and rank is None:
        processes, rank, local_rank = _from_launcher()
        if coordinator is None and str(processes) in map(os.environ.get, _ON_THIS_MACHINE):
            coordinator = f"127.0.0.1:{20_000 + zlib.crc32(os.fsencode(name)) % 10_000}"
    elif processes == 1 and not rank:
        rank = 0
    elif processes is None or rank is None or coordinator is None:
        raise UserError(
            "Without a launcher, give run.processes, run.rank and run.coordinator together."
        )
    if rank >= processes:
        raise UserError(f"run.rank is {rank}; it counts from 0, and run.processes is {processes}.")
    return Cluster(processes, rank, devices, coordinator, local_rank)


def _from_launcher() -> tuple[int, int, int]:
    for names in _LAUNCHERS:
        if names[0] in os.environ:
            try:
                return (
                    int(os.environ[names[0]]),
                    int(os.environ[names[1]]),
                    int(os.environ.get(names[2], 0)),
                )
            except (KeyError, ValueError):
                raise UserError(
                    f"The launcher's variables {', '.join(names)} are not all numbers. "
                    "Give run.processes=1 to ignore them."
                ) from None
    return 1, 0, 0
