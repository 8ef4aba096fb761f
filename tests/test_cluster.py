"""Several real processes, on loopback, and how each finds its place."""

import os
import signal
import socket

import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from nnabla_core.engine.cluster import Cluster, find_cluster
from nnabla_core.engine.xla.devices import OLD_JAX
from nnabla_core.engine.xla.joining import Member, gpu_ids
from tests import shared_task
from tests.processes import (
    ENDLESS,
    SHARED_TASK,
    assert_as_on_one_process,
    assert_close_runs,
    finish,
    wait_for_step,
)
from tests.support import python, start_python

GAN = (
    *("-m", "nnabla_gan", "train", "stylegan2/tiny", "data.limit=64", "eval.samples=16"),
    *("augment.mode=adaptive", "augment.p=0.3", "augment.transforms=colour"),
    *("augment.reaction_images=100", "regularisers.r1.weight=0"),
    "regularisers.path_length.weight=0",
)
DIFFUSION = ("-m", "diffusion", "train", "diffusion/points", "model.widths=16,16", "eval.steps=2")


@pytest.fixture
def launch():
    """Start one process for each list of keys. None outlives the test."""
    started = []

    def start(command, *own_keys):
        with socket.create_server(("127.0.0.1", 0)) as free:
            keys = f"run.coordinator=127.0.0.1:{free.getsockname()[1]}", "run.processes=2"
        for rank, own in enumerate(own_keys):
            started.append(start_python(*command, *keys, f"run.rank={rank}", *own))
        return started[-len(own_keys) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.faults
def test_two_processes_train_a_gan_as_one_does_with_global_statistics(tmp_path, launch):
    python(*GAN, "run.steps=3", f"run.dir={tmp_path}/one")
    finish(launch((*GAN, "run.steps=3", f"run.dir={tmp_path}/two"), [], []))
    assert_close_runs(tmp_path / "one", tmp_path / "two", 2e-3)
    state = open_checkpoint(tmp_path / "two").state
    assert state["training/augment_p"] != np.float32(0.3) and state["generator/dlatent_avg"].any()
    assert len((tmp_path / "two" / "metrics.jsonl").read_text().splitlines()) == 1


@pytest.mark.faults
def test_two_processes_train_a_diffusion_model_as_one_does(tmp_path, launch):
    command = (*DIFFUSION, "train.accumulate=2", "run.steps=20")
    python(*command, f"run.dir={tmp_path}/one")
    finish(launch((*command, f"run.dir={tmp_path}/two"), [], []))
    assert_close_runs(tmp_path / "one", tmp_path / "two", 1e-3)


def test_a_signal_or_a_death_stops_all_and_the_run_resumes_on_other_numbers(tmp_path, launch):
    folder = tmp_path / "cut"
    endless = (*SHARED_TASK, *ENDLESS, f"run.dir={folder}")
    processes = launch((*endless, "run.devices=2"), [], [])
    if OLD_JAX:
        assert "run.devices=1" in finish(processes[:1], 2)[0]
        processes = launch(endless, [], [])
    wait_for_step(folder, 10, processes)
    processes[1].send_signal(signal.SIGTERM)
    printed = finish(processes, 128 + signal.SIGTERM)
    assert all("Stopped and saved" in text for text in printed)
    assert ["2 processes" in text for text in printed] == [True, False]

    stopped = open_checkpoint(folder).step
    unseen = f"run.dir={tmp_path}/unseen"  # so that process 1 must be sent the checkpoint
    processes = launch((*endless, "run.devices=1"), [], [unseen])
    wait_for_step(folder, stopped + 1, processes)
    processes[1].kill()
    (printed,) = finish(processes[:1], -signal.SIGABRT if OLD_JAX else 1, seconds=120)
    assert ("AllReduce" if OLD_JAX else "Lost another process") in printed
    assert f"Resuming from step {stopped}" in printed and not (tmp_path / "unseen").exists()

    steps = open_checkpoint(folder).step + 5
    assert shared_task.main(f"run.dir={folder}", f"run.steps={steps}") == 0
    assert_as_on_one_process(folder)


@pytest.mark.parametrize(
    ("key", "subject"), [("run.seed=1", "the settings"), ("run.devices=2", "run.devices")]
)
def test_processes_with_different_settings_are_refused(tmp_path, launch, key, subject):
    processes = launch((*SHARED_TASK, f"run.dir={tmp_path}/run"), [], [key])
    assert f"disagree on {subject}" in finish(processes[:1], 2)[0]
    assert processes[1].wait(120) != 0 and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (
            "run.engine=nnabla run.processes=2 run.rank=0 run.coordinator=127.0.0.1:9",
            "nnabla engine cannot share",
        ),
        ("run.processes=2", "run.rank and run.coordinator"),
        ("run.processes=2 run.rank=2 run.coordinator=127.0.0.1:9", "counts from 0"),
        ("run.devices=3", "cannot share evenly"),
    ],
)
def test_bad_keys_are_refused_before_any_connection(tmp_path, capsys, keys, complaint):
    assert shared_task.main(f"run.dir={tmp_path}/run", *keys.split()) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "run").exists()


BATCH_SCRIPT = "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_JOB_NODELIST=gpu[08-09,12]-ib,x"
SRUN = f"{BATCH_SCRIPT} SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_STEP_NODELIST=gpu09-ib,x"
MPICH = "PMI_SIZE=8 PMI_RANK=5 MPI_LOCALNRANKS=4"
OPEN_MPI = "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_SIZE=4"


@pytest.fixture
def under(monkeypatch):
    """The cluster that is found in an environment of these variables alone."""

    def find(variables, processes=None, name="run"):
        monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
        try:
            return find_cluster(processes, None, 1, None, name)
        finally:
            monkeypatch.undo()

    return find


@pytest.mark.parametrize(
    ("variables", "processes", "rank", "host"),
    [
        (BATCH_SCRIPT, 1, 0, None),
        (SRUN, 2, 1, "gpu09-ib"),
        (f"{SRUN} PMI_SIZE=2 PMI_RANK=0 SLURM_NTASKS=1 SLURM_PROCID=0", 1, 0, None),  # inherited
        (f"{SRUN} PMI_SIZE=2 PMI_RANK=1", 2, 1, "gpu09-ib"),
        (f"{BATCH_SCRIPT} {MPICH}", 8, 5, "gpu08-ib"),
        (f"{SRUN} {MPICH}", 8, 5, "gpu08-ib"),
        (f"{SRUN} {OPEN_MPI}", 8, 5, "gpu08-ib"),
        (f"{OPEN_MPI} OMPI_MCA_orte_hnp_uri=known", 8, 5, None),
        (f"{OPEN_MPI} OMPI_COMM_WORLD_LOCAL_SIZE=8", 8, 5, "127.0.0.1"),
    ],
)
def test_launchers_are_recognised_and_keys_overrule_them(under, variables, processes, rank, host):
    cluster = under(variables)
    assert (cluster.processes, cluster.rank) == (processes, rank)
    assert (cluster.coordinator and cluster.coordinator.partition(":")[0]) == host
    assert under(variables, processes=1) == Cluster()


def test_two_runs_on_one_machine_meet_at_different_ports(under):
    local = f"{MPICH} MPI_LOCALNRANKS=8"
    assert under(local, name="first").coordinator != under(local, name="second").coordinator


def test_a_launcher_that_says_too_little_is_named(under):
    with pytest.raises(UserError, match="OMPI_COMM_WORLD_RANK"):
        under(f"{OPEN_MPI} OMPI_COMM_WORLD_RANK=")
    with pytest.raises(UserError, match=r"run\.coordinator"):
        under(MPICH)


@pytest.mark.parametrize(
    ("machines", "visible", "count", "expected"),
    [
        ("abab", [None] * 4, 2, [[0, 1], [0, 1], [2, 3], [2, 3]]),
        ("aa", ["4,5,6,7"] * 2, 2, [[0, 1], [2, 3]]),
        ("aa", ["0,1", "2,3"], 2, [[0, 1], [0, 1]]),
        ("aa", ["0", "0"], 1, [[0], [0]]),  # Slurm's cgroups number each task's GPUs from 0
    ],
)
def test_each_process_takes_gpus_of_its_own(machines, visible, count, expected):
    members = [Member(machine, "", seen, count) for machine, seen in zip(machines, visible)]
    assert [list(gpu_ids(members, rank)) for rank in range(len(members))] == expected
