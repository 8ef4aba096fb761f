"""Signals and errors cost no training."""

import errno
import io
import os
import signal
import sys
import weakref

import numpy as np
import pytest

from nnabla_core import Command, RunError, open_checkpoint, run_command
from nnabla_core.errors import Interrupted
from nnabla_core.run import STOP_SIGNALS, last_record
from tests.nnabla_core.run.toy import Settings, Toy, crash, logged_steps, saved_steps, train
from tests.support import assert_same_run, handling


def send(number):
    return lambda task: os.kill(os.getpid(), number)


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_saves_first(whole, tmp_path, number):
    with handling(number, signal.SIG_DFL), pytest.raises(Interrupted, match="step 7"):
        train(tmp_path, before={6: send(number)})
    assert saved_steps(tmp_path) == [4, 7]
    assert_same_run(whole, train(tmp_path))


def test_nohup_and_a_programs_own_handler_are_respected(tmp_path):
    seen = []
    with (
        handling(signal.SIGHUP, signal.SIG_IGN),
        handling(signal.SIGUSR1, lambda n, _: seen.append(n)),
    ):
        train(tmp_path, "run.steps=4", before={1: send(signal.SIGHUP), 2: send(signal.SIGUSR1)})
    assert saved_steps(tmp_path) == [4] and seen == [signal.SIGUSR1]


def test_a_signal_leaves_a_due_evaluation_to_the_resume(whole, tmp_path):
    with pytest.raises(Interrupted, match="step 10"):
        train(tmp_path, "run.eval_every=10", before={9: send(signal.SIGTERM)})
    assert not (tmp_path / "samples").exists()
    train(tmp_path, "run.eval_every=10")
    assert logged_steps(tmp_path) == logged_steps(whole)
    assert open_checkpoint(tmp_path / "best.h5").step == 10


@pytest.mark.parametrize("instead", [None, RuntimeError])
def test_a_second_ctrl_c_is_not_lost_in_a_library_that_swallows_it(tmp_path, instead):
    def swallow(task):
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if instead:
            raise instead

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, before={2: swallow})
    assert not (tmp_path / "checkpoints").exists()


def test_a_second_ctrl_c_in_a_finaliser_stops_without_a_traceback(tmp_path, monkeypatch):
    printed = []
    monkeypatch.setattr(sys, "unraisablehook", lambda error: printed.append(error.exc_type))

    def finalise(task):
        signal.raise_signal(signal.SIGINT)
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        weakref.finalize(set(), crash, task)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, before={2: finalise})
    assert printed == [ZeroDivisionError]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_error_saves_the_last_whole_iteration(whole, tmp_path, capsys, moment):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, **{moment: {11: crash}})
    assert saved_steps(tmp_path) == [4, 8, 11]
    said = f"Iteration 12 failed. The run is saved in {tmp_path}/checkpoints/step-00000011.h5"
    assert said in capsys.readouterr().err
    assert_same_run(whole, train(tmp_path))
    assert logged_steps(tmp_path) == logged_steps(whole)


class Large(Toy):
    def save(self):
        return {**super().save(), "buffer": np.zeros(2**21, np.uint8)}


class LargeAndCareful(Large):
    def roll_back(self):
        self.total = sum(range(6))
        return self.engine.roll_back()


def test_half_an_iteration_is_never_saved(tmp_path, capsys):
    for task, saved in (Large, [4]), (LargeAndCareful, [4, 6]):
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "cut", task=task, after={6: crash})
        assert saved_steps(tmp_path / "cut") == saved
        assert ("Could not save step 6" in capsys.readouterr().err) == (task is Large)
    assert_same_run(*(train(tmp_path / name, "run.steps=8", task=Large) for name in ("cut", "new")))


def test_a_command_shows_the_traceback_of_a_users_os_error(tmp_path):
    def unplug(task):
        raise ConnectionError("the robot is off")

    command = Command(lambda _: train(tmp_path, before={2: unplug}), Settings, "")
    with pytest.raises(ConnectionError):
        run_command("train", command, [])
    assert saved_steps(tmp_path) == [2]


@pytest.mark.parametrize(
    ("part", "said"),
    [
        ("tests.nnabla_core.run.toy.Toy.evaluate", "The evaluation of step 20 failed"),
        ("nnabla_core.run.writer.save_picture", "pictures and report of step 20 failed"),
        ("nnabla_core.run.report.Report.write", "pictures and report of step 20 failed"),
    ],
)
def test_a_failed_evaluation_is_saved_before_and_made_up_after(whole, tmp_path, capsys, part, said):
    def fail(*_, **__):
        assert saved_steps(tmp_path)[-1] == 20  # so a crash of the whole process is safe too
        raise MemoryError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(part, fail)
        train(tmp_path)
    printed = capsys.readouterr().err
    assert said in printed and "step-00000020.h5" in printed
    assert_same_run(whole, train(tmp_path, before=dict.fromkeys(range(20), crash)))
    assert logged_steps(tmp_path) == logged_steps(whole) and (tmp_path / "report.html").exists()
    for name in ("error", "<b>score</b>"):
        assert last_record(tmp_path)[name] == last_record(whole)[name]


def test_no_room_for_a_line_of_metrics_still_tries_to_save(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("nnabla_core.run.history.History.write", full)
    with pytest.raises(RunError, match="No space left"):
        train(tmp_path)
    assert saved_steps(tmp_path) == [2]


def test_a_closed_pipe_loses_only_the_messages(whole, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
        assert_same_run(whole, train(tmp_path))
    assert errors.getvalue().count("Cannot print (Broken pipe)") == 1


def test_the_clock_saves_too(tmp_path, clock):
    slow = dict.fromkeys(range(30), lambda task: clock.pass_(50))
    train(tmp_path, "run.steps=30", "run.checkpoint_every=1000", before=slow)
    assert saved_steps(tmp_path) == [12, 24, 30]


def test_an_explosion_keeps_the_last_healthy_checkpoint_through_a_resume(tmp_path, capsys):
    class Exploding(Toy):
        def advance(self, iteration):
            return {**super().advance(iteration), "loss": 3.0 ** max(iteration - 12, 0) / 2}

    train(tmp_path, "run.steps=28", task=Exploding)
    assert "step-00000012.h5 is from before that" in capsys.readouterr().err
    train(tmp_path, "run.steps=40", task=Exploding)
    assert saved_steps(tmp_path) == [12, 32, 36, 40]


def test_a_spike_that_passes_keeps_nothing(tmp_path):
    class Spiking(Toy):
        def advance(self, iteration):
            return {**super().advance(iteration), "loss": 1e6 if iteration == 7 else 1}

    assert saved_steps(train(tmp_path, task=Spiking)) == [12, 16, 20]
