"""Every trainer at its smallest, run in this process or in one that starts quickly."""

import ctypes
import importlib
import multiprocessing
import os
import resource
import shlex
import signal
import sys
from pathlib import Path

from nnabla_core import run_command
from nnabla_core.run import STOP_SIGNALS
from tests.support import ROOT, quick_runs

PACKAGES = ("nnabla_gan", "rl_agents", "diffusion", "enas")
SEARCH = ROOT / "tests" / "stored" / "release_1" / "enas-search"
TRAINERS = {
    "stylegan2": "nnabla_gan train stylegan2/tiny data.limit=32 augment.mode=adaptive",
    "agent": "rl_agents train sac/tiny train.random_steps=3 env.time_limit=7 eval.gif=false",
    "diffusion": "diffusion train diffusion/tiny data.limit=64 eval.steps=2 eval.samples=4",
    "enas-search": "enas search enas/tiny controller.every=2",
    "enas-retrain": f"enas retrain enas/tiny 'architecture={SEARCH}'",
}

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [*(f"{name}.commands" for name in PACKAGES), "nnabla_core.run.events", __name__]
)


def commands_of(package):
    return importlib.import_module(f"{package}.commands").COMMANDS


def train(trainer, *keys):
    """The exit status."""
    package, command, *arguments = shlex.split(TRAINERS[trainer])
    return run_command(command, commands_of(package)[command], [*arguments, *map(str, keys)])


def start(trainer, log, *keys, largest_file=None, spare_memory=None):
    process = _FORKS.Process(
        target=_child, args=(trainer, log, keys, largest_file, spare_memory, dict(os.environ))
    )
    process.daemon = True
    process.start()
    return process


def _child(trainer, log, keys, largest_file, spare_memory, environment):
    os.environ.update(environment)
    os.setsid()  # a process group of its own
    multiprocessing.current_process().daemon = False  # so that it may start workers
    for number in STOP_SIGNALS:  # the tests may have been started with some of them ignored
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = open(log, "w", buffering=1)  # noqa: SIM115
    if os.geteuid() == 0:  # give up the capabilities with which root ignores permissions
        ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    if spare_memory is not None:
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + spare_memory,) * 2)
    with quick_runs():
        sys.exit(train(trainer, *keys))
