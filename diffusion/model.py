"""A trained model, ready to turn arrays into arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Callable, Optional

import nnabla as nn
import numpy as np

from diffusion import likelihood
from diffusion.arguments import check_counts, checked_array, degraded_images, per_example
from diffusion.fields import Fields
from diffusion.loop import Field, SampleLoop
from diffusion.networks.network import Network
from diffusion.noise import normal_draws, random_labels
from diffusion.processes.continuous import Flow
from diffusion.processes.settings import SolverConfig
from diffusion.processes.table import Table
from diffusion.recipe import Recipe
from diffusion.trace import Trace, record
from nnabla_core import Engine, Step, UserError
from nnabla_core.config.fields import from_arguments
from nnabla_core.config.models import Count, NonNegative, Seed
from nnabla_core.data.labels import class_positions
from nnabla_core.engine.compiled import Compiled
from nnabla_core.progress import progress

Arrays = Mapping[str, np.ndarray]


class SampleOptions(SolverConfig):
    seed: Seed = 0
    """Decides all noise, and the classes when no label is given."""
    guidance: NonNegative = 1.0
    """Classifier-free guidance: 0 ignores the label, 1 is plain sampling, more exaggerates it."""
    batch_size: Optional[Count] = None
    """The most samples computed at once. It changes them only by rounding."""


class Diffusion:
    """Arrays are float32: images (N, C, H, W) from -1 to 1, or points (N, D)."""

    def __init__(self, engine: Engine, network: Network, recipe: Recipe) -> None:
        self.engine, self.network, self.recipe = engine, network, recipe
        self.process, self.shape, self.classes = recipe.make_process(), recipe.shape, recipe.classes
        self._loops: dict[tuple[Any, int], SampleLoop] = {}
        self._predictors: dict[int, Compiled] = {}

    def predict(self, x: Any, t: Any, labels: Any = None, images: Any = None) -> np.ndarray:
        """The network's output at one time, or at N. For am and sam, that is the drift ∇s."""
        x = checked_array("x", x, self.shape)
        t = per_example("t", t, len(x), np.float32)
        if not ((t >= 0) & (t <= self.process.last_time)).all():
            raise UserError(f"t must be from 0 to {self.process.last_time:g} for this model.")
        given = {"x": x, "t": t, **self._conditions(len(x), labels, images)}
        parts = [np.empty((0, self.network.outputs, *self.shape[1:]), np.float32)]
        for rows, used in self._batches(len(x)):
            parts.append(np.asarray(self._predictor(len(rows))(**_take(given, rows))["y"])[:used])
        return np.concatenate(parts)

    def sample(self, count: int, **options: Any) -> np.ndarray:
        """Takes the options of `traces`. The result is not clipped."""
        return self.trace(count, every=None, **options).samples

    def trace(self, count: int, every: int | None = 1, **options: Any) -> Trace:
        """Sample, and keep x and the predicted x0 at every `every`-th evaluation."""
        return Trace.joined(list(self.traces(count, every, **options)))

    def traces(
        self,
        count: int,
        every: int | None = None,
        labels: Any = None,
        noise: Any = None,
        images: Any = None,
        **options: Any,
    ) -> Iterator[Trace]:
        """A batch at a time. `options` are the keys of SampleOptions.

        `labels` is one class or `count` of them, by name or position. `noise` replaces the
        starting noise. `images` are what a colourisation or super-resolution model restores.
        """
        check_counts(count=count, every=1 if every is None else every)
        settings = from_arguments(SampleOptions, "sample", options)
        table, kind = self.table(settings), Fields.plain
        if labels is None and self.classes:
            labels = random_labels(settings.seed, count, len(self.classes))
        given = self._conditions(count, labels, images)
        if noise is not None:
            given["noise"] = checked_array("noise", noise, self.shape)
            if len(noise) != count:
                raise UserError(f"noise has {len(noise)} rows, but count is {count}.")
        if settings.guidance != 1:
            if not self.recipe.null_class:
                raise UserError("guidance needs a model trained with labels and label dropout.")
            kind = Fields.guided

        batches = list(self._batches(count, settings.batch_size))
        ticks = progress(range(len(batches) * len(table)), "Denoising", len(batches) * len(table))
        for rows, used in batches:
            inputs = _take(given, rows)
            start = self._start(inputs, settings.seed, rows)
            if kind is Fields.guided:
                inputs["guidance"] = np.array([settings.guidance])
            draws = normal_draws(settings.seed, "steps", rows, self.shape)
            steps = self._loop(kind, len(rows)).run(table, start, inputs, draws)
            yield record(table, start, (step for step, _ in zip(steps, ticks)), every, used)
        next(ticks, None)  # closes the bar

    def log_likelihood(
        self, x: Any, labels: Any = None, steps: int = 200, seed: int = 0
    ) -> np.ndarray:
        """(N,), in nats. Above 8 dimensions it is an unbiased estimate, decided by `seed`."""
        if not isinstance(self.process, Flow) or self.process.path.restores:
            raise UserError("Only am and dsm models on the generation path have a likelihood.")
        check_counts(steps=steps)
        x, parts = checked_array("x", x, self.shape), [np.empty(0)]
        given = self._conditions(len(x), labels, None)
        table = likelihood.adams_bashforth(self.process.grid(steps)[::-1])
        for rows, used in self._batches(len(x)):
            loop, integral = self._loop(Fields.flow, len(rows)), np.zeros(len(rows))
            for probe in likelihood.probes(seed, rows.tolist(), self.shape):
                run = loop.run(table, x[rows], {**_take(given, rows), "probe": probe})
                prior, part = likelihood.integrate(table, progress(run, "Likelihood", steps))
                integral = integral + part
            parts.append((prior + integral)[:used])  # time ran backward, which flips the sign
        return np.concatenate(parts)

    def table(self, settings: SolverConfig) -> Table:
        """The rows that the loop will run, with this model's defaults filled in."""
        solver = settings.model_dump(include=set(SolverConfig.model_fields))
        if solver["clip"] is None and self.recipe.clip:
            solver["clip"] = True
        if solver["times"] is None:
            solver["spacing"] = solver["spacing"] or self.recipe.spacing
        return self.process.table(SolverConfig(**solver))

    def _conditions(self, count: int, labels: Any, images: Any) -> dict[str, np.ndarray]:
        if labels is not None:
            label = class_positions(labels, count, self.classes)
        elif self.classes and not self.recipe.null_class:
            raise UserError(f"This model needs labels, from {list(self.classes)}.")
        else:
            label = np.full(count, len(self.classes))
        return {"label": label, **degraded_images(images, count, self.process.path)}

    def _start(self, inputs: dict[str, np.ndarray], seed: int, rows: np.ndarray) -> np.ndarray:
        noise = inputs.pop("noise", None)
        if noise is None:
            noise = next(normal_draws(seed, "start", rows, self.shape))
        return inputs.get("degraded", 0) + self.process.path.spread * noise

    def _batches(self, count: int, most: int | None = None) -> Iterator[tuple[np.ndarray, int]]:
        """(rows, how many are new): equal batches, the last filled up by repeating its end."""
        most = most or (max(2**16 // math.prod(self.shape[1:]), 1) if self.shape[1:] else 2048)
        size = math.ceil(count / math.ceil(count / most)) if count else 1
        for first in range(0, count, size):
            yield np.minimum(np.arange(first, first + size), count - 1), min(size, count - first)

    def _loop(self, kind: Callable[..., Field], batch: int) -> SampleLoop:
        if (kind, batch) not in self._loops:
            fields = Fields(self.network, self.process, batch)
            field = partial(kind, fields)
            self._loops[kind, batch] = SampleLoop(self.engine, fields.shape, field, fields.inputs)
        return self._loops[kind, batch]

    def _predictor(self, batch: int) -> Compiled:
        if batch not in self._predictors:
            fields = Fields(self.network, self.process, batch)
            x, t = nn.Variable(fields.shape), nn.Variable((batch,))
            step = Step("predict", {"x": x, "t": t, **fields.inputs}, {"y": fields.raw(x, t)})
            self._predictors[batch] = self.engine.compile(step)
        return self._predictors[batch]


def _take(arrays: Arrays, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: array[rows] for name, array in arrays.items()}
