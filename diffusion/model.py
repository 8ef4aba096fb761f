"""A trained model, as `load` returns it."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import nnabla as nn
import numpy as np

from diffusion.networks.network import Network
from diffusion.recipe import Recipe
from diffusion.sampling.arguments import check_counts, checked_array, checked_times, degraded_images
from diffusion.sampling.denoiser import Denoiser, condition_inputs
from diffusion.sampling.likelihood import Likelihood
from diffusion.sampling.loop import SampleLoop
from diffusion.sampling.noise import normal_draws, random_labels
from diffusion.sampling.plan import Plan, SampleOptions, SamplerOptions, make_plan
from diffusion.sampling.trace import Trace, record
from nnabla_core import Engine, Trained, UserError
from nnabla_core.config import from_arguments
from nnabla_core.data import class_positions
from nnabla_core.io import convert_images, progress
from nnabla_core.run import Inference, row_batches

_PIXELS_IN_A_BATCH = 2**16
_POINTS_IN_A_BATCH = 2048


class Diffusion(Trained):
    """A trained diffusion model, which samples, predicts and scores arrays.

    Arrays are float32: images (N, C, H, W) from -1 to 1, or points (N, D).
    Several threads may call one model. They take turns, a batch at a time.
    """

    def __init__(self, engine: Engine, network: Network, recipe: Recipe) -> None:
        self.engine = engine
        self.network = network
        self.recipe = recipe
        self.process = recipe.make_process()
        self.shape = recipe.shape
        self.classes = recipe.classes

        pixels = math.prod(self.shape[1:])
        is_image = len(self.shape) > 1
        self._batch_size = max(_PIXELS_IN_A_BATCH // pixels, 1) if is_image else _POINTS_IN_A_BATCH
        conditions = {name: v.shape[1:] for name, v in condition_inputs(self.process, 1).items()}
        inputs = {"x": self.shape, "t": (), **conditions}
        self._predict = Inference(
            engine, "predict", self._prediction, inputs, self._batch_size, shrink=True
        )
        self._loops: dict[tuple[Any, ...], SampleLoop] = {}
        self._likelihoods: dict[int, Likelihood] = {}
        self._lock = threading.RLock()  # a loop keeps its x in the engine from step to step

    def predict(self, x: Any, t: Any, labels: Any = None, images: Any = None) -> np.ndarray:
        """The network's output at one time, or at N.

        For am and sam that is the drift ∇s. For edm it is the denoised x, and t is sigma.
        """
        x = checked_array("x", x, self.shape)
        times = checked_times(t, len(x), self.process)
        conditions = self._conditions(len(x), labels, images)
        with self._lock:
            return self._predict(x=x, t=times, **conditions)["output"]

    def sample(self, count: int, **options: Any) -> Any:
        """Draw `count` samples, with the options of `traces`.

        They are floats that are not clipped, unless `output` is "uint8" (N, H, W, C) or "pil".
        """
        output = options.pop("output", "float")
        convert_images(np.empty((0, *self.shape)), output)  # refuses a bad one before the work
        return convert_images(self.trace(count, every=None, **options).samples, output)

    def trace(self, count: int, every: int | None = 1, **options: Any) -> Trace:
        """Sample, and keep x and the predicted x0 before every `every`-th move of the sampler."""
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
        """Sample a batch at a time. `options` are keys of the sample command, such as `steps`.

        `labels` is one class or `count` of them, by name or position. `noise` replaces the
        standard normal noise at the start. `images` are what a restoring model restores.
        """
        check_counts(count=count, every=1 if every is None else every)
        settings = from_arguments(SampleOptions, "sample", options)
        plan = self.plan(settings)
        if labels is None and self.classes:
            labels = random_labels(settings.seed, count, len(self.classes))
        conditions = self._conditions(count, labels, images)
        if noise is not None:
            noise = checked_array("noise", noise, self.shape)
            if len(noise) != count:
                raise UserError(f"noise has {len(noise)} rows, but count is {count}.")
        guided = settings.guidance != 1
        if guided and not self.recipe.null_class:
            raise UserError("guidance needs a model trained with labels and label dropout.")

        batches = list(row_batches(count, settings.batch_size or self._batch_size, shrink=True))
        total = len(batches) * len(plan)
        ticks = progress(range(total), "Denoising", total)
        for rows, new in batches:
            inputs = _take(conditions, rows)
            if guided:
                inputs["guidance"] = np.array([settings.guidance])
            first_draws = normal_draws(settings.seed, "start", rows, self.shape)
            start = self._start(plan, next(first_draws) if noise is None else noise[rows], inputs)
            draws = normal_draws(settings.seed, "steps", rows, self.shape)
            with self._lock:
                moves = self._loop(plan, guided, len(rows)).run(plan, start, inputs, draws)
                counted = (move for move, _ in zip(moves, ticks))
                trace = record(plan.times, start, counted, every, new)
            yield trace
        next(ticks, None)  # closes the bar

    def log_likelihood(
        self, x: Any, labels: Any = None, steps: int = 200, seed: int = 0
    ) -> np.ndarray:
        """The log-density (N,) of x, in nats.

        Above 8 dimensions it is an unbiased estimate, decided by `seed`.
        """
        if not self.process.has_likelihood:
            raise UserError(
                "Only am and dsm models on the generation path, and flow models that predict the "
                "velocity, have a likelihood."
            )
        check_counts(steps=steps)
        x = checked_array("x", x, self.shape)
        conditions = self._conditions(len(x), labels, None)
        parts = [np.empty(0)]
        for rows, new in row_batches(len(x), self._batch_size, shrink=True):
            with self._lock:
                likelihood = self._likelihood(len(rows))
                parts.append(likelihood(x[rows], _take(conditions, rows), rows, steps, seed)[:new])
        return np.concatenate(parts)

    def plan(self, settings: SamplerOptions | Mapping[str, Any]) -> Plan:
        """The sampler and the noise levels that these keys come to, with this model's defaults."""
        if isinstance(settings, Mapping):
            settings = from_arguments(SampleOptions, "plan", settings)
        return make_plan(settings, self.recipe, self.process)

    def table(self, settings: SamplerOptions | Mapping[str, Any]) -> Plan:
        """The former name of `plan`."""
        return self.plan(settings)

    def _prediction(
        self, x: nn.Variable, t: nn.Variable, **conditions: nn.Variable
    ) -> dict[str, nn.Variable]:
        return {"output": self.process.predict(partial(self.network, **conditions), x, t)}

    def _conditions(self, count: int, labels: Any, images: Any) -> dict[str, np.ndarray]:
        if labels is not None:
            label = class_positions(labels, count, self.classes)
        elif self.classes and not self.recipe.null_class:
            raise UserError(f"This model needs labels, from {list(self.classes)}.")
        else:
            label = np.full(count, len(self.classes))
        return {"label": label, **degraded_images(images, count, self.process)}

    def _start(self, plan: Plan, noise: np.ndarray, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """x at the first noise level, from standard normal noise."""
        if self.process.restoration is not None:
            return inputs["degraded"] + self.process.restoration.spread * noise
        # The spread of alpha * data + sigma * noise, were the data standard normal too.
        return np.float32(math.hypot(plan.schedule.alpha[0], plan.schedule.sigma[0])) * noise

    def _loop(self, plan: Plan, guided: bool, batch: int) -> SampleLoop:
        sampler = plan.sampler
        key = (type(sampler), sampler.config.model_dump_json(), plan.clip, guided, batch)
        if key not in self._loops:
            conditions = condition_inputs(self.process, batch)
            guidance = {"guidance": nn.Variable((1,))} if guided else {}
            denoiser = partial(
                Denoiser, self.network, self.process, conditions, clip=plan.clip, **guidance
            )
            inputs = {**conditions, **guidance}
            self._loops[key] = SampleLoop(self.engine, plan, (batch, *self.shape), denoiser, inputs)
        return self._loops[key]

    def _likelihood(self, batch: int) -> Likelihood:
        if batch not in self._likelihoods:
            self._likelihoods[batch] = Likelihood(self.engine, self.network, self.process, batch)
        return self._likelihoods[batch]


def _take(arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: array[rows] for name, array in arrays.items()}
