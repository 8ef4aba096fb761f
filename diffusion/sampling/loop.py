"""The one sample loop. It compiles a sampler's move as a static step, and repeats it."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from diffusion.autoencoders.autoencoder import Codec
from diffusion.denoiser import Denoiser
from diffusion.networks.network import Network
from diffusion.processes.process import Process
from diffusion.samplers.sampler import Sampler
from diffusion.sampling.inputs import Streams
from diffusion.sampling.options import SamplingPlan
from diffusion.teacher import Teacher
from nnabla_core import Engine, Step, assign_all
from nnabla_core.data import Rows
from nnabla_core.io import progress
from nnabla_core.run import row_batches


@dataclass(frozen=True)
class Job:
    """A request for samples: the sampling plan, the random streams and the denoiser's inputs."""

    plan: SamplingPlan
    streams: Streams
    inputs: Mapping[str, Rows | np.ndarray]
    """The inputs of the Denoiser, with a row for each sample."""
    noise: Rows | None = None
    """Standard normal noise to start from, in place of the streams' own."""
    data: Rows | None = None
    """What lies under the noise at the start, for a plan that begins part of the way."""
    guide: Teacher | None = None
    """The weaker model of autoguidance."""


@dataclass(frozen=True)
class Trace:
    """Samples, and frames from along the way. The last frame is the finished sample."""

    times: np.ndarray
    """(frames,), the time of each frame."""
    x: np.ndarray
    """(frames, N, ...), the noisy batch at each time."""
    x0: np.ndarray
    """(frames, N, ...), the data that the network predicted from x."""
    evaluations: int
    """Evaluations of the network for each sample."""

    @property
    def samples(self) -> np.ndarray:
        """The finished samples, (N, ...)."""
        return self.x[-1]

    @staticmethod
    def joined(parts: list[Trace]) -> Trace:
        """The traces of several batches, as one."""
        x = np.concatenate([part.x for part in parts], axis=1)
        x0 = np.concatenate([part.x0 for part in parts], axis=1)
        return Trace(parts[0].times, x, x0, parts[0].evaluations)


class SampleLoop:
    """Runs jobs on one network. Several threads take turns, a batch at a time."""

    def __init__(
        self, engine: Engine, network: Network, process: Process, codec: Codec | None
    ) -> None:
        self._engine = engine
        self._network = network
        self._process = process
        self._codec = codec
        self._compiled: dict[tuple[Any, ...], _CompiledSampler] = {}
        self._lock = threading.Lock()  # x stays in the engine from move to move

    def traces(self, job: Job, batch_size: int, every: int | None = None) -> Iterator[Trace]:
        """A trace for each batch, with a frame before every `every`-th move."""
        total = math.ceil(len(job.streams) / batch_size) * len(job.plan)
        ticks = progress(range(total), "Denoising", total)
        for rows, new in row_batches(len(job.streams), batch_size, shrink=True):
            inputs = {name: values[rows] for name, values in job.inputs.items()}
            start = self._start(job, rows, inputs)
            draws = job.streams.normal("steps", rows, self._process.shape)
            with self._lock:
                sampler = self._compiled_sampler(job, inputs)
                trace = sampler.run(job.plan, start, inputs, draws, every, ticks)
            trace = replace(trace, x=trace.x[:, :new], x0=trace.x0[:, :new])  # less the padding
            if self._codec is not None:
                trace = _decoded(trace, self._codec)
            if "redo" in inputs:  # a decoder is not exact, and some schedules leave a little noise
                trace.x[-1] = np.where(inputs["redo"][:new], trace.x[-1], inputs["known"][:new])
            yield trace
        next(ticks, None)  # closes the bar

    def _start(self, job: Job, rows: np.ndarray, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """x at the first noise level."""
        if job.noise is None:
            noise = next(job.streams.normal("start", rows, self._process.shape))
        else:
            noise = job.noise[rows]
        if self._process.restoration is not None:
            return inputs["degraded"] + self._process.restoration.spread * noise
        alpha = job.plan.schedule.alpha[0]
        sigma = job.plan.schedule.sigma[0]
        if job.data is not None:
            return (alpha * job.data[rows] + sigma * noise).astype(np.float32)
        # The spread of alpha * data + sigma * noise, were the data standard normal too.
        return np.float32(math.hypot(alpha, sigma)) * noise

    def _compiled_sampler(self, job: Job, inputs: Mapping[str, np.ndarray]) -> _CompiledSampler:
        """The compiled sampler for this job and these inputs, which is made when first needed."""
        shapes = {name: array.shape for name, array in inputs.items()}
        plan = job.plan
        sampler = plan.sampler
        key = (
            type(sampler),
            sampler.config.model_dump_json(),
            plan.clip,
            job.guide,
            *shapes.items(),
        )
        if key not in self._compiled:
            sampler.prepare(self._engine)
            variables = {name: nn.Variable(shape) for name, shape in shapes.items()}
            denoiser = partial(
                Denoiser, self._network, self._process, variables, plan.clip, self._codec, job.guide
            )
            shape = (len(inputs["label"]), *self._process.shape)
            self._compiled[key] = _CompiledSampler(self._engine, plan, shape, denoiser, variables)
        return self._compiled[key]


class _CompiledMove(NamedTuple):
    """A sampler's move as a compiled step, with the noise and the network calls that it needs."""

    step: Callable[..., dict[str, Any]]
    noise_inputs: list[str]
    evaluations: int


class _CompiledSampler:
    """One sampler's moves, for batches of one shape. Other noise levels compile nothing anew."""

    def __init__(
        self,
        engine: Engine,
        plan: SamplingPlan,
        shape: tuple[int, ...],
        make_denoiser: Callable[[], Denoiser],
        inputs: Mapping[str, nn.Variable],
    ) -> None:
        """`inputs` are the Variables that the denoiser builds on, such as the labels."""
        self._engine = engine
        self._make_denoiser = make_denoiser
        self._inputs = inputs
        self._state = engine.scope(f"loop{len(engine.scopes())}")
        self._x = self._state.buffer("x", np.zeros(shape))

        self._move = self._compile(plan.sampler.move, plan)
        self._last_move = self._move
        if type(plan.sampler).last_move is not Sampler.last_move:
            self._last_move = self._compile(plan.sampler.last_move, plan)
        self._blank_state = {name: np.zeros(shape, np.float32) for name in self._state.variables()}

    def run(
        self,
        plan: SamplingPlan,
        x: Any,
        inputs: Mapping[str, Any],
        noise: Iterator[np.ndarray],
        every: int | None,
        ticks: Iterator[int],
    ) -> Trace:
        """Make the plan's moves from the batch x. `noise` yields batches of normal noise."""
        self._engine.write({**self._blank_state, "x": x}, self._state)
        frames = []
        evaluations = 0
        for index, numbers in enumerate(plan.move_numbers()):
            move = self._last_move if index == len(plan) - 1 else self._move
            draws = {name: next(noise) for name in move.noise_inputs}
            outputs = move.step(numbers=numbers, **draws, **inputs)  # left on the device
            if every and index % every == 0:
                frames.append((plan.times[index], x, outputs["x0"]))
            x = outputs["x"]
            evaluations += move.evaluations
            next(ticks)
        times, xs, x0s = zip(*frames, (plan.times[-1], x, x))
        return Trace(np.array(times), np.stack(xs), np.stack(x0s), evaluations)

    def _compile(self, move: Callable[..., nn.Variable], plan: SamplingPlan) -> _CompiledMove:
        x = self._x
        packed = nn.Variable(plan.move_numbers().shape[1:])
        numbers = [F.reshape(packed[i : i + 1], (1,) * x.ndim) for i in range(packed.size)]
        memory = self._state / "memory"
        transition = plan.transition(
            numbers, x.shape, lambda name: memory.buffer(name, np.zeros(x.shape))
        )
        denoiser = self._make_denoiser()
        moved = move(denoiser, x, transition)

        inputs = {"numbers": packed, **transition.noise_inputs, **self._inputs}
        outputs = {"x": moved, "x0": denoiser.estimates[0].data if denoiser.estimates else moved}
        kept = [(transition.recall(name), value) for name, value in transition.remembered.items()]
        assigns = assign_all([(x, moved), *kept])
        step = self._engine.compile(Step("sample", inputs, outputs, assigns=[assigns]))
        return _CompiledMove(step, list(transition.noise_inputs), len(denoiser.estimates))


def _decoded(trace: Trace, codec: Codec) -> Trace:
    """A trace of codes as a trace of images."""
    x = np.stack([codec.decode(frame) for frame in trace.x])
    x0 = np.stack([*(codec.decode(frame) for frame in trace.x0[:-1]), x[-1]])
    return Trace(trace.times, x, x0, trace.evaluations)
