"""What the processes of one run must agree on. A single process always agrees."""

from __future__ import annotations

import json
import tempfile
import zlib
from pathlib import Path
from typing import Any, Callable

import numpy as np

from nnabla_core.config import Experiment, leaves
from nnabla_core.engine.cluster import Cluster, find_cluster
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.run.checkpoint import Checkpoint, checkpoint_path, read_checkpoint
from nnabla_core.run.clock import Chore
from nnabla_core.run.folder import folder_of
from nnabla_core.run.signals import raise_on_second_interrupt

LAUNCH_KEYS = ("run.processes", "run.rank", "run.coordinator")
_PIECE_BYTES = 2**20


def cluster_of(config: Experiment) -> Cluster:
    """The processes and devices that the run's keys or a launcher ask for."""
    run = config.run
    name = str(folder_of(config))
    cluster = find_cluster(run.processes, run.rank, run.devices, run.coordinator, name)
    if cluster.size == 1:
        return cluster
    if not config.shared_batch:
        raise UserError(
            f"A {config.kind} run uses one process and one device, not {cluster.size}. To start "
            "separate runs from a launcher, give each run.processes=1 and its own run.dir."
        )
    batch = leaves(config)[config.shared_batch]
    if batch % cluster.size:
        raise UserError(
            f"{config.shared_batch} is {batch}, which {cluster.size} devices cannot share evenly."
        )
    return cluster


def checkpoint_of_process_0(
    engine: Engine, folder: Path, own: Checkpoint | None
) -> Checkpoint | None:
    """The checkpoint that all processes resume from, sent to any process that cannot read it."""
    if engine.cluster.processes == 1:
        return own
    identity = [0, 0] if own is None else [own.step, zlib.crc32(repr(own.seconds).encode())]
    identities = engine.gather(identity)()
    if not identities[0].any():
        return None
    if (identities == identities[0]).all():
        return own
    if own is not None and engine.cluster.leads:
        _broadcast(engine, checkpoint_path(folder, own.step).read_bytes())
        return own
    with tempfile.NamedTemporaryFile() as file:
        file.write(_broadcast(engine, b""))
        file.flush()
        return read_checkpoint(Path(file.name))


def _broadcast(engine: Engine, content: bytes) -> bytes:
    """Process 0's `content`, in every process."""
    length = engine.gather(np.array([len(content)], np.uint64).view(np.uint32))()
    size = int(length[0].view(np.uint64)[0])
    pieces = []
    for start in range(0, size, _PIECE_BYTES):
        piece = content[start : start + _PIECE_BYTES].ljust(_PIECE_BYTES, b"\0")
        pieces.append(engine.gather(np.frombuffer(piece, np.uint32))()[0].tobytes())
    return b"".join(pieces)[:size]


def check_processes_agree(engine: Engine, config: Experiment, facts: Any) -> None:
    """Refuse processes that differ: they would train nonsense, or wait for each other."""
    if engine.cluster.processes == 1:
        return
    own = ("run.dir", "data.path")  # fit has cleared the launch keys
    settings = {k: v for k, v in leaves(config).items() if k not in own}
    subjects = {"the settings": settings, "the data": facts}
    digests = [zlib.crc32(json.dumps(value).encode()) for value in subjects.values()]
    for subject, column in zip(subjects, engine.gather(digests)().T):
        if len(set(column)) > 1:
            raise UserError(
                f"The processes disagree on {subject}. Give each the same command and data. One "
                "that cannot read run.dir needs every key, since it has no stored settings."
            )


class Consensus:
    """Lets all processes stop, save, evaluate or change their plan after the same iteration.

    Any process may get a signal. What depends on a clock is decided by process 0.
    """

    def __init__(self, engine: Engine, signals: list[int]) -> None:
        self._engine = engine
        self._signals = signals
        self._answer: Callable[[], np.ndarray] = lambda: np.zeros((1, 3))

    def poll(self, chores: Chore, end: int) -> tuple[int, Chore, int]:
        """(the signal to stop for, or 0; the chores to do; the run's new end, or 0).

        Call it once in each iteration, with what this process's clock asks for.
        """
        raise_on_second_interrupt(self._signals)
        number = self._signals[0] if self._signals else 0
        if self._engine.cluster.processes == 1:
            return number, chores, end
        # The answer is read an iteration later, so that nobody waits for it.
        previous = self._answer
        self._answer = self._engine.gather([number, chores.value, end])
        answers = previous()
        _, agreed_chores, agreed_end = answers[0]
        return int(answers[:, 0].max()), Chore(int(agreed_chores)), int(agreed_end)
