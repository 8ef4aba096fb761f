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
from diffusion.sampling.denoiser import blend_inputs, condition_inputs
from diffusion.sampling.editing import edit, for_inpainting
from diffusion.sampling.interpolation import walk
from diffusion.sampling.likelihood import Likelihood
from diffusion.sampling.noise import Streams
from diffusion.sampling.plan import Plan, SampleOptions, SamplerOptions, TraceOptions, make_plan
from diffusion.sampling.runner import Job, Runner
from diffusion.sampling.trace import Trace
from nnabla_core import Engine, Trained, UserError
from nnabla_core.config import from_arguments
from nnabla_core.data import class_positions
from nnabla_core.io import convert_images
from nnabla_core.run import Inference, row_batches

_PIXELS_IN_A_BATCH = 2**16
_POINTS_IN_A_BATCH = 2048


class Diffusion(Trained):
    """A trained diffusion model, which samples, predicts and scores arrays.

    Arrays are float32: images (N, C, H, W) from -1 to 1, or points (N, D).
    With an autoencoder, `noise` and the x of `predict` are codes, and `codec` converts them.
    Several threads may call one model. They take turns, a batch at a time.
    """

    def __init__(self, engine: Engine, network: Network, recipe: Recipe) -> None:
        self.engine = engine
        self.network = network
        self.recipe = recipe
        self.process = recipe.make_process()
        self.shape = recipe.shape
        self.classes = recipe.classes
        self.codec = recipe.make_codec(engine)

        pixels = math.prod(self.shape[1:])
        is_image = len(self.shape) > 1
        self._batch_size = max(_PIXELS_IN_A_BATCH // pixels, 1) if is_image else _POINTS_IN_A_BATCH
        conditions = {name: v.shape[1:] for name, v in condition_inputs(self.process, 1).items()}
        inputs = {"x": self.process.shape, "t": (), **conditions}
        self._predict = Inference(
            engine, "predict", self._prediction, inputs, self._batch_size, shrink=True
        )
        self._runner = Runner(engine, network, self.process, self.codec)
        self._likelihoods: dict[int, Likelihood] = {}
        self._lock = threading.Lock()

    def predict(self, x: Any, t: Any, labels: Any = None, images: Any = None) -> np.ndarray:
        """The network's output at one time, or at N.

        For am and sam that is the drift ∇s. For edm it is the denoised x, and t is sigma.
        """
        x = checked_array("x", x, self.process.shape)
        times = checked_times(t, len(x), self.process)
        conditions = self._conditions(len(x), labels, images)
        with self._lock:
            return self._predict(x=x, t=times, **conditions)["output"]

    def sample(self, count: int | None = None, **options: Any) -> Any:
        """Draw `count` samples, or one for each of `seeds`, with the options of `traces`.

        They are floats that are not clipped, unless `output` is "uint8" (N, H, W, C) or "pil".
        """
        output = self._checked_output(options)
        return convert_images(self.trace(count, every=None, **options).samples, output)

    def trace(self, count: int | None = None, every: int | None = 1, **options: Any) -> Trace:
        """Sample, and keep x and the predicted x0 before every `every`-th move of the sampler."""
        return Trace.joined(list(self.traces(count, every, **options)))

    def traces(
        self,
        count: int | None = None,
        every: int | None = None,
        labels: Any = None,
        noise: Any = None,
        images: Any = None,
        **options: Any,
    ) -> Iterator[Trace]:
        """Sample a batch at a time. `options` are keys of the sample command, such as `steps`.

        `labels` is one class or `count` of them, by name or position. `noise` replaces the
        standard normal noise at the start. `images` are redone by `strength`, and only where
        `mask`, (H, W) or (N, H, W), is 1. A restoring model restores them instead.
        """
        check_counts(every=1 if every is None else every)
        mask = options.pop("mask", None)
        settings = from_arguments(TraceOptions, "sample", options)
        if mask is not None:
            settings = for_inpainting(settings, self.process)
        streams = _streams(settings, count)
        if images is not None and self.process.restoration is None:
            # The pictures' classes are unknown, so none is drawn for them.
            job = self._job(settings, streams, labels, noise, None)
            images = checked_array("images", images, self.shape)
            job = edit(job, self.process, self.codec, images, mask, settings.strength)
        elif mask is None and settings.strength is None:
            job = self._job(settings, streams, self._or_drawn(labels, streams), noise, images)
        elif self.process.restoration is None:
            raise UserError(
                "mask and strength act on a picture: give image=, or images= in Python."
            )
        else:
            raise UserError(f"A {self.process.restoration.name} model takes no mask or strength.")
        yield from self._run(job, settings, every)

    def interpolate(self, seeds: Any, frames: int = 20, labels: Any = None, **options: Any) -> Any:
        """Walk through the samples of `seeds` and back to the first, with `frames` for each.

        `labels` is one class, or one for each seed. `options` are as for `sample`.
        """
        check_counts(frames=frames)
        output = self._checked_output(options)
        if self.process.restoration is not None:
            raise UserError(f"A {self.process.restoration.name} model does not interpolate.")
        settings = from_arguments(SampleOptions, "interpolate", options)
        self._check_guidance(settings)
        seeds = seeds if isinstance(seeds, str) else np.ravel(seeds).tolist()
        named = from_arguments(TraceOptions, "interpolate", {"seeds": seeds, "seed": settings.seed})
        stops = _streams(named, None)
        if len(stops) < 2:
            raise UserError("Interpolation needs two seeds or more.")
        labels = self._conditions(len(stops), self._or_drawn(labels, stops), None)["label"]
        plan = self.plan(settings)
        shape = self.process.shape
        job = walk(plan, stops, labels, shape, frames, settings.guidance, len(self.classes))
        traces = self._run(job, settings, every=None)
        return convert_images(Trace.joined(list(traces)).samples, output)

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
        if self.codec is not None:
            raise UserError("A model with an autoencoder has no likelihood of images.")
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

    def _run(self, job: Job, settings: SampleOptions, every: int | None) -> Iterator[Trace]:
        return self._runner.traces(job, settings.batch_size or self._batch_size, every)

    def _or_drawn(self, labels: Any, streams: Streams) -> Any:
        if labels is None and self.classes:
            return np.array(self.classes)[streams.labels(len(self.classes))]
        return labels

    def _job(
        self, settings: SampleOptions, streams: Streams, labels: Any, noise: Any, degraded: Any
    ) -> Job:
        count = len(streams)
        plan = self.plan(settings)
        inputs = self._conditions(count, labels, degraded)
        if noise is not None:
            noise = checked_array("noise", noise, self.process.shape)
            if len(noise) != count:
                raise UserError(f"noise has {len(noise)} rows, but count is {count}.")
        self._check_guidance(settings)
        if settings.guidance != 1:
            inputs.update(blend_inputs(count, [(len(self.classes), 1 - settings.guidance)]))
        return Job(plan, streams, inputs, noise)

    def _check_guidance(self, settings: SampleOptions) -> None:
        if settings.guidance != 1 and not self.recipe.null_class:
            raise UserError("guidance needs a model trained with labels and label dropout.")

    def _checked_output(self, options: dict[str, Any]) -> Any:
        """Take `output` out of the options, and refuse a bad one before the work."""
        output = options.pop("output", "float")
        convert_images(np.empty((0, *self.shape)), output)
        return output

    def _likelihood(self, batch: int) -> Likelihood:
        if batch not in self._likelihoods:
            self._likelihoods[batch] = Likelihood(self.engine, self.network, self.process, batch)
        return self._likelihoods[batch]


def _streams(settings: TraceOptions, count: Any) -> Streams:
    if settings.seeds is None:
        check_counts(count=count)
        return Streams([settings.seed], count)
    if settings.seed:
        raise UserError("seed and seeds both choose the noise. Give one.")
    if count not in (None, len(settings.seeds)):
        raise UserError(
            f"count is {count}, but there are {len(settings.seeds)} seeds. Leave it out."
        )
    return Streams(settings.seeds)


def _take(arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: array[rows] for name, array in arrays.items()}
