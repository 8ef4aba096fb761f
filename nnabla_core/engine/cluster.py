"""Which processes and devices share a run."""

from __future__ import annotations

import os
import re
import sys
import threading
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from nnabla_core.errors import UserError


@dataclass(frozen=True)
class Cluster:
    """The processes of a run, and this one's place among them."""

    processes: int = 1
    rank: int = 0
    devices: int = 1
    """For each process."""
    coordinator: str | None = None
    """host:port of process 0. None leaves it to JAX, which can ask Open MPI 4."""

    @property
    def size(self) -> int:
        """The number of devices in the whole run."""
        return self.processes * self.devices

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes."""
        return self.rank == 0


class _Launcher(NamedTuple):
    """The names of a launcher's environment variables."""

    mark: str
    processes: str
    rank: str
    on_this_machine: str = ""
    slurm_nodes: str = "SLURM_JOB_NODELIST"


# Inside a Slurm job, mpirun starts its own helpers through srun. So its variables come first.
_LAUNCHERS = (
    _Launcher(
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    _Launcher("MPI_LOCALNRANKS", "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS"),  # MPICH
    _Launcher(
        "SLURM_STEP_NUM_TASKS",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        slurm_nodes="SLURM_STEP_NODELIST",
    ),
    _Launcher("PMI_SIZE", "PMI_SIZE", "PMI_RANK"),
)

ALONE = Cluster()
JOINED = threading.Event()
"""Set once this process is connected to others."""


def abandon_others(status: int) -> None:
    """Exit at once after an error. An ordinary exit would wait for processes that wait for us."""
    if JOINED.is_set():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def find_cluster(
    processes: int | None, rank: int | None, devices: int, coordinator: str | None, name: str
) -> Cluster:
    """The cluster of the run's keys, or else of a launcher. `name` tells runs apart."""
    if processes is None and rank is None:
        launcher = _find_launcher()
        if launcher is None:
            return Cluster(devices=devices)
        processes = _number(launcher.processes)
        rank = _number(launcher.rank)
        if coordinator is None and processes > 1:
            coordinator = _coordinator(launcher, processes, name)
    elif processes == 1 and not rank:
        rank = 0
    elif processes is None or rank is None or coordinator is None:
        raise UserError(
            "Without a launcher, give run.processes, run.rank and run.coordinator together."
        )
    if rank >= processes:
        raise UserError(f"run.rank is {rank}; it counts from 0, and run.processes is {processes}.")
    return Cluster(processes, rank, devices, coordinator)


def launched_processes() -> int:
    """How many processes mpirun or srun started together with this one, itself included."""
    launcher = _find_launcher()
    return 1 if launcher is None else _number(launcher.processes)


def _find_launcher() -> _Launcher | None:
    launcher = next((one for one in _LAUNCHERS if one.mark in os.environ), None)
    return None if launcher is None or _is_inherited(launcher) else launcher


def _is_inherited(launcher: _Launcher) -> bool:
    """Whether srun's variables are those of the shell from which sbatch submitted this job.

    srun sets SLURM_NTASKS to the tasks of its own step, and sbatch sets it to those of the job.
    """
    if launcher.mark != "SLURM_STEP_NUM_TASKS" or "SLURM_NTASKS" not in os.environ:
        return False
    return _number(launcher.processes) > _number("SLURM_NTASKS")


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    if not text.isdecimal():
        raise UserError(
            f"The launcher's variable {variable} is '{text}', which is no number. "
            "Give run.processes=1 to ignore the launcher."
        )
    return int(text)


def _coordinator(launcher: _Launcher, processes: int, name: str) -> str | None:
    if os.environ.get(launcher.on_this_machine) == str(processes):
        return f"127.0.0.1:{_port(name)}"
    if launcher.slurm_nodes in os.environ:
        port = _port(os.environ.get("SLURM_JOB_ID", ""))
        return f"{_first_node(os.environ[launcher.slurm_nodes])}:{port}"
    if "OMPI_MCA_orte_hnp_uri" in os.environ:
        return None
    raise UserError(
        "The launcher does not say where process 0 runs. Give run.coordinator=HOST:PORT."
    )


def _port(name: str) -> int:
    return 20_000 + zlib.crc32(os.fsencode(name)) % 10_000


def _first_node(nodes: str) -> str:
    """The first host in a list of Slurm's, such as gpu[07-09,12]-ib,login."""
    first_of_each_range = re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes)
    return first_of_each_range.partition(",")[0]
