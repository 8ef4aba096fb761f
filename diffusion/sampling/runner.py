"""Run a sampling job in batches, on loops that are compiled when first needed."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import nnabla as nn
import numpy as np

from diffusion.networks.network import Network
from diffusion.processes.process import Process
from diffusion.sampling.codec import Codec
from diffusion.sampling.denoiser import Denoiser
from diffusion.sampling.loop import SampleLoop
from diffusion.sampling.noise import Streams
from diffusion.sampling.plan import Plan
from diffusion.sampling.trace import Trace, record
from nnabla_core import Engine
from nnabla_core.io import progress
from nnabla_core.run import row_batches


@dataclass(frozen=True)
class Job:
    """All that decides a set of samples. Each array has a row for each sample."""

    plan: Plan
    streams: Streams
    inputs: Mapping[str, np.ndarray]
    """The inputs of the Denoiser."""
    noise: np.ndarray | None = None
    """Standard normal noise to start from, in place of that of the streams."""
    data: np.ndarray | None = None
    """What lies under the noise at the start, for a plan that begins part of the way."""


class Runner:
    """Runs jobs on one network. Several threads take turns, a batch at a time."""

    def __init__(
        self, engine: Engine, network: Network, process: Process, codec: Codec | None
    ) -> None:
        self._codec = codec
        self._engine = engine
        self._network = network
        self._process = process
        self._loops: dict[tuple[Any, ...], SampleLoop] = {}
        self._lock = threading.Lock()  # a loop keeps its x in the engine from step to step

    def traces(self, job: Job, batch_size: int, every: int | None) -> Iterator[Trace]:
        """A trace for each batch, with a frame before every `every`-th move."""
        batches = list(row_batches(len(job.streams), batch_size, shrink=True))
        total = len(batches) * len(job.plan)
        ticks = progress(range(total), "Denoising", total)
        for rows, new in batches:
            inputs = {name: array[rows] for name, array in job.inputs.items()}
            start = self._start(job, rows)
            draws = job.streams.normal("steps", rows, self._process.shape)
            with self._lock:
                moves = self._loop(job.plan, inputs).run(job.plan, start, inputs, draws)
                counted = (move for move, _ in zip(moves, ticks))
                trace = record(job.plan.times, start, counted, every, new)
            if self._codec is not None:
                trace = self._codec.decoded(trace)
            if "redo" in inputs:  # a decoder is not exact, and some schedules leave a little noise
                trace.x[-1] = np.where(inputs["redo"][:new], trace.x[-1], inputs["known"][:new])
            yield trace
        next(ticks, None)  # closes the bar

    def _start(self, job: Job, rows: np.ndarray) -> np.ndarray:
        """x at the first noise level."""
        if job.noise is None:
            noise = next(job.streams.normal("start", rows, self._process.shape))
        else:
            noise = job.noise[rows]
        if self._process.restoration is not None:
            return job.inputs["degraded"][rows] + self._process.restoration.spread * noise
        alpha = job.plan.schedule.alpha[0]
        sigma = job.plan.schedule.sigma[0]
        if job.data is not None:
            return (alpha * job.data[rows] + sigma * noise).astype(np.float32)
        # The spread of alpha * data + sigma * noise, were the data standard normal too.
        return np.float32(math.hypot(alpha, sigma)) * noise

    def _loop(self, plan: Plan, inputs: Mapping[str, np.ndarray]) -> SampleLoop:
        shapes = {name: array.shape for name, array in inputs.items()}
        sampler = plan.sampler
        key = (type(sampler), sampler.config.model_dump_json(), plan.clip, *shapes.items())
        if key not in self._loops:
            variables = {name: nn.Variable(shape) for name, shape in shapes.items()}
            denoiser = partial(
                Denoiser, self._network, self._process, variables, plan.clip, self._codec
            )
            shape = (len(inputs["label"]), *self._process.shape)
            self._loops[key] = SampleLoop(self._engine, plan, shape, denoiser, variables)
        return self._loops[key]
