"""Helpers for the tests that start several processes."""

import time

from nnabla_core import open_checkpoint
from nnabla_core.run.checkpoint import checkpoint_files, step_of
from tests import shared_task
from tests.support import assert_close

SHARED_TASK = ("-m", "tests.shared_task")
ENDLESS = ("run.steps=1000000", "run.eval_every=1000000", "run.checkpoint_every=10")


def finish(processes, status=0, seconds=400):
    """Wait for the processes, check their exit status, and return what each printed."""
    printed = ["".join(process.communicate(timeout=seconds)) for process in processes]
    assert [process.returncode for process in processes] == [status] * len(processes), printed
    return printed


def wait_for_step(folder, step, processes):
    deadline = time.monotonic() + 400
    while not any(step_of(path) >= step for path in checkpoint_files(folder)):
        ended = [process for process in processes if process.poll() is not None]
        assert not ended, ended[0].communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_close_runs(first, second, tolerance):
    first = open_checkpoint(first)
    second = open_checkpoint(second)
    assert first.step == second.step and first.state.keys() == second.state.keys()
    for name, expected in first.state.items():
        if not name.startswith("solver/"):
            assert_close(second.state[name], expected, tolerance, name)


def assert_as_on_one_process(folder):
    """The shared task's run in this folder equals one that ran here, alone and unbroken."""
    alone = folder.with_name("alone")
    assert shared_task.main(f"run.dir={alone}", f"run.steps={open_checkpoint(folder).step}") == 0
    assert_close_runs(alone, folder, 1e-4)
