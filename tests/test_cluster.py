"""Several real processes, on loopback."""

import signal
import socket
import time

import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint, run_command
from nnabla_core.engine.cluster import Cluster, find_cluster
from nnabla_core.engine.xla.devices import OLD_JAX
from nnabla_core.run.checkpoint import checkpoint_files
from nnabla_gan.commands import COMMANDS
from tests.support import assert_close, python, start_python

GAN = (
    *("-m", "nnabla_gan", "train", "stylegan2/tiny", "data.limit=64", "eval.images=16"),
    *("augment.mode=adaptive", "augment.p=0.3", "augment.transforms=colour"),
    *("augment.reaction_images=100", "train.r1_gamma=0", "train.path_length_weight=0"),
)
DIFFUSION = ("-m", "diffusion", "train", "diffusion/points", "model.widths=16,16", "eval.steps=2")


@pytest.fixture
def launch():
    """Start one process for each list of keys. None outlives the test."""
    started = []

    def start(command, *own_keys):
        with socket.create_server(("127.0.0.1", 0)) as free:
            keys = f"run.coordinator=127.0.0.1:{free.getsockname()[1]}", "run.processes=2"
        team = [start_python(*command, *keys, f"run.rank={r}", *k) for r, k in enumerate(own_keys)]
        started.extend(team)
        return team

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(team, status=0, seconds=400):
    printed = ["".join(process.communicate(timeout=seconds)) for process in team]
    assert [process.returncode for process in team] == [status] * len(team), printed
    return printed


def wait_for_step(folder, step, team):
    while not any(int(path.stem[5:]) >= step for path in checkpoint_files(folder)):
        assert all(process.poll() is None for process in team), [p.communicate() for p in team]
        time.sleep(0.05)


def assert_close_runs(first, second, tolerance):
    first, second = open_checkpoint(first), open_checkpoint(second)
    assert first.step == second.step and first.state.keys() == second.state.keys()
    for name, expected in first.state.items():
        if not name.startswith("solver/"):
            assert_close(second.state[name], expected, tolerance, name)


def test_two_processes_train_a_gan_as_one_does_with_global_statistics(tmp_path, launch):
    python(*GAN, "run.steps=3", f"run.dir={tmp_path}/one")
    printed = finish(launch((*GAN, "run.steps=3", f"run.dir={tmp_path}/two"), [], []))
    assert "2 processes" in printed[0] and "Finished" not in printed[1]
    assert_close_runs(tmp_path / "one", tmp_path / "two", 2e-3)
    state = open_checkpoint(tmp_path / "two").state
    assert state["training/augment_p"] != np.float32(0.3) and state["generator/dlatent_avg"].any()
    assert len((tmp_path / "two" / "metrics.jsonl").read_text().splitlines()) == 1


def test_a_signal_or_a_death_stops_all_and_the_run_resumes_on_other_numbers(tmp_path, launch):
    command = (*DIFFUSION, "run.checkpoint_every=10", "train.accumulate=2")
    endless = (*command, "run.steps=1000000", "run.eval_every=1000000", f"run.dir={tmp_path}/cut")
    team = launch((*endless, "run.devices=2"), [], [])
    if OLD_JAX:
        assert "run.devices=1" in finish(team[:1], 2)[0]
        team = launch(endless, [], [])
    wait_for_step(tmp_path / "cut", 10, team)
    team[1].send_signal(signal.SIGTERM)
    assert all("Stopped and saved" in text for text in finish(team, 128 + signal.SIGTERM))

    stopped = open_checkpoint(tmp_path / "cut").step
    team = launch(endless, [], [])
    wait_for_step(tmp_path / "cut", stopped + 1, team)
    team[1].kill()
    (printed,) = finish(team[:1], -signal.SIGABRT if OLD_JAX else 1, seconds=120)
    assert ("AllReduce" if OLD_JAX else "Lost another process") in printed

    steps = f"run.steps={open_checkpoint(tmp_path / 'cut').step + 5}"
    assert "Resuming" in python(*endless, steps)[0]
    python(*command, steps, f"run.dir={tmp_path}/whole")
    assert_close_runs(tmp_path / "whole", tmp_path / "cut", 1e-3)


def test_processes_with_different_settings_are_refused(tmp_path, launch):
    team = launch((*DIFFUSION, f"run.dir={tmp_path}/run"), [], ["run.seed=1"])
    assert "disagree on the settings" in finish(team[:1], 2)[0]
    assert team[1].wait(120) != 0 and not (tmp_path / "run").exists()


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
    arguments = ["stylegan2/tiny", f"run.dir={tmp_path}/run", *keys.split()]
    assert run_command("train", COMMANDS["train"], arguments) == 2
    assert complaint in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_launchers_are_recognised_and_keys_overrule_them(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")  # a batch script, which is one process
    assert find_cluster(None, None, 1, None, "run") == Cluster()
    for name, value in {"STEP_NUM_TASKS": "8", "PROCID": "5", "LOCALID": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert find_cluster(None, None, 2, None, "run") == Cluster(8, 5, 2, None, 1)
    assert find_cluster(1, None, 1, None, "run") == Cluster()
    for name, value in {"SIZE": "2", "RANK": "1", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}.items():
        monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
    first, second = (find_cluster(None, None, 1, None, name) for name in ("run", "other"))
    assert (first.processes, first.rank) == (2, 1) and first.coordinator.startswith("127.0.0.1:")
    assert first.coordinator != second.coordinator
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "")
    with pytest.raises(UserError, match="OMPI_COMM_WORLD_RANK"):
        find_cluster(None, None, 1, None, "run")
