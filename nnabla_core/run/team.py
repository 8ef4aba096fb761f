"""What the processes of one run must agree on. With one process, all of it is trivial."""

from __future__ import annotations

import json
import zlib
from typing import Any, Callable

import numpy as np

from nnabla_core.config.models import Experiment, flattened
from nnabla_core.engine.cluster import Cluster, find_cluster
from nnabla_core.engine.engine import Engine
from nnabla_core.errors import UserError
from nnabla_core.run.folder import folder_of
from nnabla_core.run.signals import raise_if_insistent

LAUNCH_KEYS = ("run.processes", "run.rank", "run.coordinator")


def cluster_of(config: Experiment) -> Cluster:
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
    values = dict(flattened(config.model_dump()))
    if (batch := values[config.shared_batch]) % cluster.size:
        raise UserError(
            f"{config.shared_batch} is {batch}, which {cluster.size} devices cannot share evenly."
        )
    return cluster


def check_in_step(engine: Engine, config: Experiment, step: int, facts: Any) -> None:
    """Processes that differ would train nonsense, or wait for each other for ever."""
    if engine.cluster.processes == 1:
        return
    own = ("run.dir", "data.path")  # fit has cleared the launch keys
    settings = {k: v for k, v in flattened(config.model_dump(mode="json")) if k not in own}
    subjects = {
        "the newest checkpoint in run.dir": step,
        "the settings": settings,
        "the data": facts,
    }
    digests = [zlib.crc32(json.dumps(value).encode()) for value in subjects.values()]
    for subject, column in zip(subjects, engine.gather(digests)().T):
        if len(set(column)) > 1:
            raise UserError(
                f"The processes disagree on {subject}. Give each the same command, and a run.dir "
                "that all can read."
            )


class StopRequests:
    """Any process may get a signal, and all must stop after the same iteration."""

    def __init__(self, engine: Engine, signals: list[int]) -> None:
        self._engine, self._signals = engine, signals
        self._asked: Callable[[], np.ndarray] = lambda: np.zeros(1)

    def signal(self) -> int:
        """The signal to stop for, or 0. Call it once in each iteration."""
        raise_if_insistent(self._signals)
        own = self._signals[0] if self._signals else 0
        if self._engine.cluster.processes == 1:
            return own
        # The answer is read an iteration later, so that nobody waits for it.
        answer, self._asked = self._asked, self._engine.gather([own])
        return int(answer().max())
