"""Whatever happens to a trainer, no checkpoint is lost, and the run ends as if undisturbed."""

import itertools
import json
import os
import pkgutil
import random
import signal
import time
from unittest import mock

import h5py
import pytest

from nnabla_core import open_checkpoint
from nnabla_core.run import STOP_SIGNALS, last_record
from nnabla_core.run.checkpoint import checkpoint_files, read_checkpoint
from nnabla_core.run.loop import TrainingLoop
from tests.support import ROOT, assert_same_run
from tests.trainers import TRAINERS, start, train

ENDLESS = "run.steps=1000000", "run.eval_every=1000000"


class Run:
    def __init__(self, trainer, place, engine="nnabla", keys=()):
        self.trainer = trainer
        self.folder = place / "run"
        self.log = place / "log"
        self.keys = f"run.engine={engine}", "run.checkpoint_every=2", "run.log_every=1", *keys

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

    def assert_ends_undisturbed(self, unmeasured=None):
        steps, whole = self.newest() + 3, self.folder.with_name("whole")
        for folder, keys in (self.folder, ()), (whole, ("run.checkpoint_every=1000000",)):
            rest = *keys, f"run.dir={folder}", f"run.steps={steps}", ENDLESS[1]
            assert train(self.trainer, *self.keys, *rest) == 0
        assert_same_run(whole, self.folder)
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        logged = [step for step in range(1, steps + 1) if step != unmeasured]
        assert [json.loads(line)["step"] for line in lines] == logged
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


@pytest.mark.faults
@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_signal_to_the_process_and_to_its_group(trainer, tmp_path):
    workers = ["env.count=2", "env.processes=true"] if trainer == "agent" else []
    run = Run(trainer, tmp_path, keys=workers)
    for number, send in itertools.product(STOP_SIGNALS, (os.kill, os.killpg)):
        before = run.newest()
        process = run.start(*ENDLESS, "run.checkpoint_every=1000000")
        while last_record(run.folder).get("step", 0) <= before:
            assert process.is_alive(), run.log.read_text()
            time.sleep(0.005)
        send(process.pid, number)
        process.join()
        printed = run.log.read_text()
        assert process.exitcode == 128 + number and "Traceback" not in printed, printed
        assert before < run.newest() == last_record(run.folder)["step"]
    run.assert_ends_undisturbed()


class Fault(Exception):
    """An error that a test has planted."""


IN_AN_ITERATION = {
    "a batch": "nnabla_core.data.batches:Prefetcher.__call__",
    "a step": "nnabla_core.engine.compiled:Compiled.__call__",
    "an environment": "gymnasium.envs.classic_control.pendulum:PendulumEnv.step",
}
AFTER_AN_ITERATION = {
    "measuring": "nnabla_core.run.writer:RunWriter.measure",
    "an evaluation": "nnabla_core.run.task:Evaluation.__init__",
    "the pictures": "nnabla_core.run.writer:RunWriter._keep_pictures",
    "the report": "nnabla_core.run.report:Report.write",
    "the metrics": "nnabla_core.run.history:History.write",
}


EVERY_STEP_IS_DUE = {
    "stylegan2": ["regularisers.r1.every=1", "regularisers.path_length.every=1"],
    "enas-search": ["controller.every=1", "train.uniform_steps=0"],
}


def fail(run, stage, iteration, call=0):
    """Train, with an error at that call of a stage, in or after that iteration. Did it strike?

    In an iteration it comes after the call's work, so that there is something to undo.
    """
    owner, _, method = {**IN_AN_ITERATION, **AFTER_AN_ITERATION}[stage].rpartition(".")
    owner = pkgutil.resolve_name(owner)
    work = getattr(owner, method)
    advance = TrainingLoop._advance
    calls = itertools.count()
    place = None

    def tracked(loop):
        nonlocal place
        place = IN_AN_ITERATION if loop.step == iteration else None
        advance(loop)
        place = AFTER_AN_ITERATION if place else None

    def faulty(*arguments, **keywords):
        if stage not in (place or ()) or next(calls) != call:
            return work(*arguments, **keywords)
        if place is IN_AN_ITERATION:
            work(*arguments, **keywords)
        raise Fault

    keys = [f"run.dir={run.folder}", f"run.steps={iteration + 1}", "run.checkpoint_every=1000000"]
    with (
        mock.patch.multiple(TrainingLoop, _advance=tracked),
        mock.patch.object(owner, method, faulty),
    ):
        try:
            assert train(run.trainer, *run.keys, *keys, ENDLESS[1]) == 0
        except Fault:
            assert run.newest() == (iteration if stage in IN_AN_ITERATION else iteration + 1)
            return True
    return False


@pytest.mark.faults
@pytest.mark.parametrize("trainer", TRAINERS)
def test_an_error_in_each_stage_of_an_iteration(trainer, tmp_path):
    run = Run(trainer, tmp_path, keys=EVERY_STEP_IS_DUE.get(trainer, ()))
    struck = set()
    for stage in IN_AN_ITERATION:
        for call in itertools.count():
            if not fail(run, stage, max(run.newest() + 1, 4), call):
                break
            struck.add(stage)
    assert {"a step", "an environment" if trainer == "agent" else "a batch"} <= struck
    unmeasured = run.newest() + 2  # the first stage makes a step's metrics, so that one has none
    for stage in AFTER_AN_ITERATION:
        assert fail(run, stage, run.newest() + 1)
    run.assert_ends_undisturbed(unmeasured)


@pytest.mark.faults
@pytest.mark.parametrize("trainer", TRAINERS)
def test_xla_undoes_half_an_iteration(trainer, tmp_path):
    run = Run(trainer, tmp_path, engine="xla")
    assert fail(run, "a step", iteration=5, call=1) or fail(run, "a step", iteration=7)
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
    too_little_for_the_config = (run.folder / "config.yaml").stat().st_size - 20
    for room in too_little_for_the_config, min(map(len, kept.values())) // 2:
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


@pytest.mark.parametrize("moment", ["opened", "closing"])
def test_ctrl_c_never_leaves_a_checkpoint_half_open(moment, tmp_path, monkeypatch):
    files = []

    class Interrupted(h5py.File):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            files.append(self)
            if moment == "opened":
                signal.raise_signal(signal.SIGINT)

        def close(self):
            if moment == "closing":
                signal.raise_signal(signal.SIGINT)
            super().close()

    checkpoint = open_checkpoint(next(ROOT.glob("tests/stored/release_1/**/checkpoints/*.h5")))
    monkeypatch.setattr(h5py, "File", Interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    try:
        with pytest.raises(KeyboardInterrupt):
            checkpoint.save(tmp_path / "x.h5")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [bool(file) for file in files] == [False] and not list(tmp_path.iterdir())
