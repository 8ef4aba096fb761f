"""Two hosts, each with its own network, name and files, in namespaces that the test makes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from nnabla_core import open_checkpoint
from nnabla_core.engine.xla.devices import OLD_JAX
from tests.processes import ENDLESS, SHARED_TASK, assert_as_on_one_process, finish, wait_for_step
from tests.support import ROOT

pytestmark = pytest.mark.faults

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
NAMESPACES = ("--net", "--mount", "--uts")


class Host:
    """A process that holds namespaces open. It ends when its standard input is closed."""

    def __init__(self, stack, *prefix):
        self._stack = stack
        command = [*prefix, *NAMESPACES, "sh", "-c", "echo ready; exec cat"]
        self._holder = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, **PIPES)
        )
        if not self._holder.stdout.readline():
            pytest.skip(f"this machine allows no namespaces: {self._holder.stderr.read()}")
        self.pid = self._holder.pid
        self.as_user = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials"]

    def shell(self, script, *arguments):
        command = [*self.as_user, *NAMESPACES, "sh", "-ec", script, "sh", *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start(self, *arguments):
        process = subprocess.Popen(
            [*self.as_user, *NAMESPACES, sys.executable, *arguments],
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            **PIPES,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def hosts(tmp_path):
    """Two hosts on one cable. The second cannot see the first's runs or cache."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("this needs unshare, nsenter and ip")
    (tmp_path / "disk").mkdir()
    with ExitStack() as stack:
        first = Host(stack, "unshare", "--user", "--map-root-user")
        second = Host(stack, *first.as_user, "unshare")
        first.shell('ip link add cable type veth peer name cable netns "$1"', second.pid)
        # As on Debian, each host's own name means 127.0.1.1 to itself.
        settings = [
            (first, "first", "10.0.0.1", "127.0.1.1 first\n10.0.0.2 second\n"),
            (second, "second", "10.0.0.2", "127.0.1.1 second\n10.0.0.1 first\n"),
        ]
        for host, name, address, names in settings:
            (tmp_path / name).write_text(f"127.0.0.1 localhost\n{names}")
            host.shell(
                'hostname "$1"; mount --bind "$2" /etc/hosts; ip address add "$3/24" dev cable; '
                "ip link set cable up; ip link set lo up",
                *(name, tmp_path / name, address),
            )
        for private in (tmp_path / "disk", os.environ["NNABLA_LAB_CACHE"]):
            second.shell('mount -t tmpfs none "$1"', private)
        yield first, second


def launch(places, folder, *keys):
    """One process on each of these hosts."""
    shared = (f"run.dir={folder}", "run.coordinator=first:29500", f"run.processes={len(places)}")
    return [
        host.start(*SHARED_TASK, *shared, f"run.rank={rank}", *keys)
        for rank, host in enumerate(places)
    ]


def test_a_run_starts_stops_on_one_signal_and_resumes_on_more_ranks(hosts, tmp_path):
    first, second = hosts
    folder = tmp_path / "disk" / "run"
    processes = launch([first, second], folder, *ENDLESS)
    wait_for_step(folder, 10, processes)
    processes[1].send_signal(signal.SIGTERM)
    assert all("Stopped and saved" in text for text in finish(processes, 128 + signal.SIGTERM))

    stopped = open_checkpoint(folder).step
    keys = (*ENDLESS[1:], f"run.steps={stopped + 5}")
    printed = finish(launch([first, second, first, second], folder, *keys))
    assert f"Resuming from step {stopped}" in printed[0] and "4 processes" in printed[0]
    assert second.shell('ls "$1"', folder.parent) == ""
    assert_as_on_one_process(folder)


@pytest.mark.parametrize("loss", ["killed", "unplugged"])
def test_a_lost_peer_ends_the_run_which_then_resumes(hosts, tmp_path, loss):
    folder = tmp_path / "disk" / "run"
    processes = launch(hosts, folder, *ENDLESS)
    wait_for_step(folder, 10, processes)
    if loss == "killed":
        processes[1].kill()
    else:
        hosts[1].shell("ip link set cable down")
    is_told = loss == "killed" and not OLD_JAX
    (printed,) = finish(processes[:1], 1 if is_told else -signal.SIGABRT, seconds=200)
    assert "Lost another process" in printed or not is_told
    assert processes[1].wait(200) != 0

    hosts[1].shell("ip link set cable up")
    steps = open_checkpoint(folder).step + 5
    finish(launch(hosts, folder, *ENDLESS[1:], f"run.steps={steps}"))
    assert_as_on_one_process(folder)
