"""A trained model, as `load` returns it."""

from __future__ import annotations

import math
import threading
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Optional, TypeVar

import nnabla as nn
import numpy as np

from diffusion.denoiser import blend_inputs
from diffusion.networks.bound import BoundNetwork
from diffusion.networks.network import Network
from diffusion.processes.process import PROCESS_SCOPE
from diffusion.recipe import Recipe
from diffusion.sampling.editing import checked_mask, edit, for_inpainting, walk
from diffusion.sampling.guidance import check_guidance, check_guide, free_guidance, guidance_inputs
from diffusion.sampling.inputs import (
    Streams,
    checked_array,
    checked_rows,
    checked_times,
    degraded_images,
    given_inputs,
    given_rows,
)
from diffusion.sampling.likelihood import log_density, velocity_and_divergence
from diffusion.sampling.loop import Job, SampleLoop, Trace
from diffusion.sampling.options import (
    PlanOptions,
    SampleOptions,
    SamplingPlan,
    StepCount,
    TraceOptions,
    make_plan,
)
from diffusion.teacher import Teacher
from nnabla_core import Config, Engine, Trained, UserError
from nnabla_core.config import MOST_SAMPLES, Count, FrameCount, SampleCount, Seeds, from_arguments
from nnabla_core.data import class_positions
from nnabla_core.io import convert_images
from nnabla_core.run import Inference, memory_limit

_PIXELS_IN_A_BATCH = 2**16
_POINTS_IN_A_BATCH = 2048

_Options = TypeVar("_Options", bound=PlanOptions)


class _TraceArguments(TraceOptions):
    """The arguments of `Diffusion.traces` that are not arrays."""

    count: Optional[SampleCount] = None
    every: Optional[Count] = None


class _WalkArguments(SampleOptions):
    """The arguments of `Diffusion.interpolate` that are not arrays."""

    seeds: Seeds
    frames: FrameCount


class _LikelihoodArguments(Config):
    """The arguments of `Diffusion.log_likelihood` that are not arrays."""

    steps: StepCount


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
        self.process = recipe.make_process(network.scope)
        self.shape = recipe.shape
        self.classes = recipe.classes
        self.codec = recipe.make_codec(engine)

        pixels = math.prod(self.shape[1:])
        is_image = len(self.shape) > 1
        self._batch_size = max(_PIXELS_IN_A_BATCH // pixels, 1) if is_image else _POINTS_IN_A_BATCH
        variables = recipe.condition_inputs(1)
        conditions = {name: variable.shape[1:] for name, variable in variables.items()}
        inputs = {"x": self.process.shape, "t": (), **conditions}
        inference = partial(Inference, engine, batch_size=self._batch_size, shrink=True)
        self._predict = inference("predict", self.prediction, inputs)
        slopes = partial(velocity_and_divergence, network, self.process)
        self._slopes = inference("likelihood", slopes, {**inputs, "probe": self.process.shape})
        self._loop = SampleLoop(engine, network, self.process, self.codec)
        self._guides: dict[str, Teacher] = {}
        self._lock = threading.Lock()

    def predict(
        self, x: Any, t: Any, labels: Any = None, images: Any = None, **conditions: Any
    ) -> np.ndarray:
        """The network's output at one time, or at N.

        For am and sam that is the drift ∇s. For edm it is the denoised x, and t is sigma.
        """
        x = checked_array("x", x, self.process.shape)
        times = checked_times(t, len(x), self.process)
        degraded = degraded_images(images, self.process)
        inputs = {name: rows[np.arange(len(x))] for name, rows in degraded.items()}
        inputs.update(self.inputs(len(x), labels, **conditions))
        with self._lock:
            return self._predict(x=x, t=times, **inputs)["output"]

    def inputs(self, count: int, labels: Any = None, **conditions: Any) -> dict[str, np.ndarray]:
        """The network's inputs for these labels and conditions, with `count` rows each."""
        given = given_rows(self.recipe.conditions, conditions)
        if conditions:
            raise UserError(f"This model has no condition '{next(iter(conditions))}'.")
        rows = given_inputs(self.recipe.conditions, given, count)
        inputs = {name: values[np.arange(count)] for name, values in rows.items()}
        return {"label": self._labels(count, labels), **inputs}

    def sample(self, count: int | None = None, **options: Any) -> Any:
        """Draw `count` samples, or one for each seed, row of noise or image. See `traces`.

        They are floats that are not clipped, unless `output` is "uint8" (N, H, W, C) or "pil".
        """
        output = self._checked_output(options)
        return convert_images(self.trace(count, every=None, **options).samples, output)

    def trace(self, count: int | None = None, every: int | None = 1, **options: Any) -> Trace:
        """Sample, and keep x and the predicted x0 before every `every`-th move of the sampler."""
        job, settings = self._job(count=count, every=every, **options)
        return self._whole_trace(job, settings, settings.every)

    def traces(
        self,
        count: int | None = None,
        every: int | None = None,
        labels: Any = None,
        noise: Any = None,
        images: Any = None,
        **options: Any,
    ) -> Iterator[Trace]:
        """Sample a batch at a time, in constant memory. `options` are keys of the sample command.

        `labels` is one class or `count` of them. `noise` replaces the standard normal noise at the
        start. `images`, an array or an ImageSet, are redone by `strength`, and only where `mask`,
        (H, W) or (N, H, W), is 1. A restoring model restores them instead.
        `attributes`, `prompt` and `paired` are conditions: one, or several that take turns.
        """
        job, settings = self._job(labels, noise, images, count=count, every=every, **options)
        return self._loop.traces(job, settings.batch_size or self._batch_size, settings.every)

    def interpolate(self, seeds: Any, frames: int = 20, labels: Any = None, **options: Any) -> Any:
        """Walk through the samples of `seeds` and back to the first, with `frames` for each.

        `labels` is one class, or one for each seed. `options` are as for `sample`.
        """
        output = self._checked_output(options)
        job, settings = self._walk(seeds, frames, labels, options)
        return convert_images(self._whole_trace(job, settings, every=None).samples, output)

    def interpolation_traces(
        self, seeds: Any, frames: int = 20, labels: Any = None, **options: Any
    ) -> Iterator[Trace]:
        """The frames of `interpolate`, a batch at a time."""
        job, settings = self._walk(seeds, frames, labels, options)
        return self._loop.traces(job, settings.batch_size or self._batch_size)

    def log_likelihood(
        self, x: Any, labels: Any = None, steps: int = 200, seed: int = 0, **conditions: Any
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
        steps = from_arguments(_LikelihoodArguments, "log_likelihood", {"steps": steps}).steps
        x = checked_array("x", x, self.shape)
        if not len(x):
            return np.empty(0)
        times = self.process.schedule(steps).times[::-1]
        slopes = partial(self._slopes, **self.inputs(len(x), labels, **conditions))
        with self._lock:
            return log_density(slopes, x, times, seed)

    def with_usual_guidance(
        self, settings: _Options, keys: Container[str] | None = None
    ) -> _Options:
        """The settings with the usual guidance of these conditions, or all, unless one was given.

        The least counts: a partner pins a picture down, and guiding it further distorts it.
        A fine-tuned model may be guided away from its source instead (arXiv 2504.01521).
        """
        network: Any = self.recipe.network
        if network.guidance != 1 and settings.guide is None:
            strength = settings.guidance if settings.was_given("guidance") else network.guidance
            guide = None if strength == 1 else network.pretrained
            return settings.model_copy(update={"guidance": strength, "guide": guide})
        given = [one for one in self.recipe.conditions if keys is None or one.key in keys]
        asked = [one.config.guidance for one in given if one.may_be_hidden]
        if not asked or settings.was_given("guidance"):
            return settings
        return settings.model_copy(update={"guidance": min(asked)})

    def plan(self, settings: SampleOptions | Mapping[str, Any]) -> SamplingPlan:
        """The sampler and the noise levels that these keys come to, with this model's defaults."""
        if isinstance(settings, Mapping):
            settings = from_arguments(SampleOptions, "plan", settings)
        check_guidance(settings, self.recipe)
        return make_plan(settings, self.process, self.recipe.clip)

    def guide(self, options: PlanOptions, plan: SamplingPlan) -> Teacher | None:
        """The model that the key `guide` names, which is read when it is first asked for."""
        name = options.guide
        if name is None:
            return None
        with self._lock:
            if name not in self._guides:
                guide = Teacher(self.engine, name)
                check_guide(name, guide, self.recipe, self.codec)
                self._guides[name] = guide
        if plan.sampler.kind not in self._guides[name].process.supports:
            raise UserError(f"sampler={plan.sampler.config.name} does not apply to guide={name}.")
        return self._guides[name]

    def prediction(
        self, x: nn.Variable, t: nn.Variable, **conditions: nn.Variable
    ) -> dict[str, nn.Variable]:
        """The graph of `predict`."""
        with self.process.scope:
            return {"output": self.process.predict(BoundNetwork(self.network, conditions), x, t)}

    def take_weights(
        self, weights: Mapping[str, np.ndarray], codec_weights: Mapping[str, np.ndarray]
    ) -> None:
        """Replace the weights of the network and its process, and those of any autoencoder."""
        for name in weights:
            if name.startswith(f"{PROCESS_SCOPE}/"):  # no graph has created these yet
                self.network.scope.buffer(name, weights[name])
        self.engine.write(weights, self.network.scope)
        if self.codec is not None:
            self.codec.load(codec_weights)

    def _job(
        self,
        labels: Any = None,
        noise: Any = None,
        images: Any = None,
        mask: Any = None,
        **options: Any,
    ) -> tuple[Job, _TraceArguments]:
        """Check the arguments of `traces`, and make the job that they describe."""
        process = self.process
        given = given_rows(self.recipe.conditions, options)
        settings = from_arguments(_TraceArguments, "sample", options)
        settings = self.with_usual_guidance(settings, [one.key for one in given])
        is_edit = images is not None and process.restoration is None
        if not is_edit and (mask is not None or settings.strength is not None):
            if process.restoration is not None:
                raise UserError(f"A {process.restoration.name} model takes no mask or strength.")
            raise UserError("mask and strength need a picture: give image=, or images= in Python.")
        if noise is not None:
            noise = checked_rows("noise", noise, process.shape)
        if mask is not None:
            mask = checked_mask(mask, self.shape)
            settings = for_inpainting(settings, process)
        known = checked_rows("images", images, self.shape) if is_edit else None
        degraded = {} if is_edit else degraded_images(images, process)

        pictures = [known, mask, *degraded.values(), *given.values()]
        count = settings.count or implied_count(settings.seeds, noise, *pictures)
        streams = _streams(settings, count)
        if noise is not None and len(noise) != count:
            raise UserError(f"noise has {len(noise)} rows, but count is {count}.")
        # A class that was drawn at random could contradict a given picture or condition.
        label = self._labels(count, labels, None if is_edit or given else streams)
        inputs = {"label": label, **degraded, **given_inputs(self.recipe.conditions, given, count)}
        if free_guidance(settings) != 1:
            other = len(self.classes) if self.recipe.null_class else label
            inputs.update(blend_inputs(count, [(other, 1 - settings.guidance, False)]))
        inputs.update(guidance_inputs(settings, count))
        plan = self.plan(settings)
        job = Job(plan, streams, inputs, noise, guide=self.guide(settings, plan))
        if known is not None:
            job = edit(job, process, self.codec, known, mask, settings.strength)
        return job, settings

    def _walk(
        self, seeds: Any, frames: int, labels: Any, options: Mapping[str, Any]
    ) -> tuple[Job, SampleOptions]:
        """Check the arguments of `interpolate`, and make the job that they describe."""
        if self.process.restoration is not None:
            raise UserError(f"A {self.process.restoration.name} model does not interpolate.")
        seeds = seeds if isinstance(seeds, str) else np.ravel(seeds).tolist()
        arguments = {**options, "seeds": seeds, "frames": frames}
        given = given_rows(self.recipe.conditions, arguments)
        if any(len(rows) > 1 for rows in given.values()):
            raise UserError("Interpolation takes one value of each condition, for all its frames.")
        settings = from_arguments(_WalkArguments, "interpolate", arguments)
        settings = self.with_usual_guidance(settings, [one.key for one in given])
        stops = _streams(settings, len(settings.seeds))
        if len(stops) < 2:
            raise UserError("Interpolation needs two seeds or more.")
        if len(stops) * settings.frames > MOST_SAMPLES:
            raise UserError(f"seeds times frames is over the limit of {MOST_SAMPLES:,} samples.")
        label = self._labels(len(stops), labels, None if given else stops)
        plan = self.plan(settings)
        shape = self.process.shape
        null_label = len(self.classes) if self.recipe.null_class else None
        guidance = free_guidance(settings)
        job = walk(plan, stops, label, shape, settings.frames, guidance, null_label)
        inputs = given_inputs(self.recipe.conditions, given, len(job.streams))
        inputs.update(guidance_inputs(settings, len(job.streams)))
        guide = self.guide(settings, plan)
        return replace(job, inputs={**job.inputs, **inputs}, guide=guide), settings

    def _whole_trace(self, job: Job, settings: SampleOptions, every: int | None) -> Trace:
        """Run a job and hold all its frames, unless they cannot fit in memory."""
        count = len(job.streams)
        frames = 1 + (math.ceil(len(job.plan) / every) if every else 0)
        # x and x0 in float32, once in batches and once joined.
        needed = 2 * 4 * 2 * frames * count * math.prod(self.shape)
        if needed > (memory_limit() or math.inf):
            raise UserError(
                f"{count:,} samples in {frames:,} frames need {needed / 1e9:.0f} GB, which is more "
                "than this machine has. Lower count, raise every, or take a batch at a time."
            )
        batch_size = settings.batch_size or self._batch_size
        return Trace.joined(list(self._loop.traces(job, batch_size, every)))

    def _labels(self, count: int, labels: Any, streams: Streams | None = None) -> np.ndarray:
        """The label (count,) of each example: as given, drawn from `streams`, or "any class"."""
        if labels is not None:
            return class_positions(labels, count, self.classes)
        if streams is not None and self.classes:
            return streams.labels(len(self.classes))
        if self.classes and not self.recipe.null_class:
            raise UserError(f"This model needs labels, from {list(self.classes)}.")
        return np.full(count, len(self.classes))

    def _checked_output(self, options: dict[str, Any]) -> Any:
        """Take `output` out of the options, and refuse a bad one before the work."""
        output = options.pop("output", "float")
        convert_images(np.empty((0, *self.shape)), output)
        return output


def implied_count(seeds: Any, noise: Any, *pictures: Any) -> int:
    """One sample for each seed, else each row of noise, else each picture. 0 if none is given."""
    for rows in (seeds, noise):
        if rows is not None:
            return len(rows)
    return max((len(rows) for rows in pictures if rows is not None), default=0)


def _streams(settings: _TraceArguments | _WalkArguments, count: int) -> Streams:
    if not count:
        raise UserError(
            "count is None. Give it, or seeds, noise, images or conditions, which imply it."
        )
    if count > MOST_SAMPLES:
        raise UserError(f"count is {count:,}, and the limit is {MOST_SAMPLES:,} samples.")
    if settings.seeds is None:
        return Streams([settings.seed], count)
    if settings.seed:
        raise UserError("seed and seeds both choose the noise. Give one.")
    if count != len(settings.seeds):
        raise UserError(f"Leave out count={count}: there are {len(settings.seeds)} seeds.")
    return Streams(settings.seeds)
