"""Whatever happens to a trainer, no checkpoint is lost, and the run ends as if undisturbed."""

import json
import os
import random
import signal
import time

import pytest

from nnabla_core import open_checkpoint
from nnabla_core.run.checkpoint import checkpoint_files, read_checkpoint
from tests.support import assert_same_run
from tests.trainers import TRAINERS, start, train

ENDLESS = "run.steps=1000000", "run.eval_every=1000000"


class Run:
    def __init__(self, trainer, place, engine="nnabla"):
        self.trainer, self.folder, self.log = trainer, place / "run", place / "log"
        self.keys = f"run.engine={engine}", "run.checkpoint_every=2", "run.log_every=1"

    def start(self, *keys, **options):
        return start(self.trainer, self.log, *self.keys, f"run.dir={self.folder}", *keys, **options)

    def to_the_end(self, *keys, **options):
        process = self.start(*keys, **options)
        process.join()
        assert "Traceback" not in self.log.read_text()
        return process.exitcode, self.log.read_text()

    def newest(self):
        return max((int(path.stem[5:]) for path in checkpoint_files(self.folder)), default=0)

    def wait_for_a_checkpoint(self, process):
        before = self.newest()
        while self.newest() == before:
            assert process.is_alive(), self.log.read_text()
            time.sleep(0.005)

    def assert_ends_undisturbed(self):
        steps, whole = self.newest() + 3, self.folder.with_name("whole")
        for folder, keys in (self.folder, ()), (whole, ("run.checkpoint_every=1000000",)):
            rest = *keys, f"run.dir={folder}", f"run.steps={steps}", ENDLESS[1]
            assert train(self.trainer, *self.keys, *rest) == 0
        assert_same_run(whole, self.folder)
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        assert [json.loads(line)["step"] for line in lines] == list(range(1, steps + 1))
        assert not list(self.folder.rglob("*.partial"))


def kill(run, times):
    moments = random.Random(run.trainer)
    for attempt in range(times):
        before, process = run.newest(), run.start(ENDLESS[0], "run.eval_every=7")
        if attempt % 4:  # the others die while they start
            run.wait_for_a_checkpoint(process)
        time.sleep(moments.uniform(0, 1))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, run.log.read_text()
        assert run.newest() >= before
        assert all(read_checkpoint(path).step for path in checkpoint_files(run.folder))


@pytest.mark.faults
@pytest.mark.parametrize("trainer", TRAINERS)
def test_sigkill_at_twenty_random_moments(trainer, tmp_path):
    run = Run(trainer, tmp_path, engine="xla")
    kill(run, times=20)
    run.assert_ends_undisturbed()


@pytest.mark.parametrize("trainer", TRAINERS)
def test_one_fault_after_another(trainer, tmp_path):
    run = Run(trainer, tmp_path)
    a_second_process_and_ctrl_c_twice(run)
    a_full_disk(run)
    a_read_only_folder(run)
    kill(run, times=2)
    for damage in (lambda b: b[: len(b) // 2], lambda b: b.replace(b"run:", b"ran:")):
        a_damaged_checkpoint(run, damage)
    run.assert_ends_undisturbed()


def a_second_process_and_ctrl_c_twice(run):
    run.wait_for_a_checkpoint(first := run.start(*ENDLESS))
    os.kill(first.pid, signal.SIGSTOP)  # or it would run far ahead meanwhile
    assert train(run.trainer, *run.keys, f"run.dir={run.folder}", *ENDLESS) == 2
    os.kill(first.pid, signal.SIGCONT)
    for _ in range(2):
        os.kill(first.pid, signal.SIGINT)
        time.sleep(0.003)
    first.join()
    assert first.exitcode in (130, -signal.SIGINT) and "Traceback" not in run.log.read_text()


def a_full_disk(run):
    kept = {path: path.read_bytes() for path in checkpoint_files(run.folder)}
    for room in (
        700,
        min(map(len, kept.values())) // 2,
    ):  # not for the config; not for a checkpoint
        status, printed = run.to_the_end(*ENDLESS, largest_file=room)
        assert status == 1 and "Earlier checkpoints are intact" in printed, printed
        assert {path: path.read_bytes() for path in checkpoint_files(run.folder)} == kept


def a_read_only_folder(run):
    for folder in (run.folder, run.folder / "checkpoints"):
        folder.chmod(0o555)
        status, printed = run.to_the_end(*ENDLESS)
        folder.chmod(0o755)
        assert status == 2 and "Cannot write" in printed, printed


def a_damaged_checkpoint(run, damage):
    newest, older, *_ = checkpoint_files(run.folder)
    newest.write_bytes(damage(newest.read_bytes()))
    step = int(newest.stem[5:])
    status, printed = run.to_the_end(f"run.steps={step + 1}")
    assert status == 0 and f"Using {older.name} instead" in printed, printed
    assert newest.with_suffix(".damaged").exists() and open_checkpoint(run.folder).step == step + 1
