"""Helpers that the tests of several packages use."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import nnabla.functions as F
import numpy as np

from nnabla_core import constant, open_checkpoint
from nnabla_core.run.charts import plot_run

ROOT = Path(__file__).resolve().parents[1]


def start_python(*arguments, cwd=None):
    folders = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def python(*arguments, cwd=None, status=0):
    """Run Python in a new process, check its exit status, and return (stdout, stderr)."""
    process = start_python(*arguments, cwd=cwd)
    out, err = process.communicate()
    assert process.returncode == status, out + err
    return out, err


@contextmanager
def handling(number, handler):
    """A signal's handler for a while, whatever the tests were started with."""
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextmanager
def quick_runs():
    """Runs inside draw no chart and never wait for the disk, which is most of a tiny run's time.

    Every test has this, in its own process.
    """
    with (
        mock.patch("nnabla_core.run.report.plot_run", lambda *_: b""),
        mock.patch("os.fsync", lambda _: None),
    ):
        yield


def with_charts():
    """Reports written inside have their chart after all."""
    return mock.patch("nnabla_core.run.report.plot_run", plot_run)


@contextmanager
def fixed_draws(seed=0):
    """Graphs built inside get constants for their random draws, the same on either engine.

    Yields the list of arrays drawn, in order.
    """
    random, drawn = np.random.default_rng(seed), []

    def keep(array):
        drawn.append(np.float32(array))
        return constant(array)

    with mock.patch.multiple(
        F,
        randn=lambda mu=0, sigma=1, shape=(): keep(random.normal(mu, sigma, shape)),
        rand=lambda low=0, high=1, shape=(): keep(random.uniform(low, high, shape)),
        randint=lambda low=0, high=1, shape=(): keep(random.integers(low, high, shape)),
    ):
        yield drawn


def assert_close(actual, expected, tolerance=1e-4, name=""):
    """Within `tolerance` of the largest expected magnitude."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, name
    limit = tolerance * np.abs(expected).max() + 1e-7
    np.testing.assert_allclose(actual, expected, 0, limit, equal_nan=False, err_msg=name)


def assert_same_state(first, second):
    """Bit for bit."""
    assert first.keys() == second.keys()
    for name in first:
        assert first[name].tobytes() == second[name].tobytes(), name


def assert_same_run(first, second):
    """The newest checkpoints of two runs agree bit for bit."""
    first, second = open_checkpoint(first), open_checkpoint(second)
    assert first.step == second.step
    assert_same_state(first.state, second.state)
    assert_same_state(first.task, second.task)
