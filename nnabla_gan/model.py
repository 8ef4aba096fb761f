"""A trained generator, ready to make images from arrays."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Union

import nnabla as nn
import numpy as np

from nnabla_core import Checkpoint, Engine, Trained, UserError, open_checkpoint
from nnabla_core.conditions import Attributes, condition_facts
from nnabla_core.config import MOST_SAMPLES
from nnabla_core.data import class_positions, random_stream
from nnabla_core.io import ImageFormat, convert_images
from nnabla_core.run import Inference
from nnabla_gan.config import GanConfig
from nnabla_gan.networks import GENERATORS, GanArchitecture, Generator
from nnabla_gan.networks.network import USUAL_LABELS

NoiseMode = Literal["constant", "random", "none"]
Noise = Union[NoiseMode, Sequence[np.ndarray]]
NoiseSeed = Union[int, Sequence[int]]
"""One seed for all the images, or one for each."""
AVERAGE = "generator_ema"


class StyleGan(Trained):
    """A trained generator. Each image depends on its own latent and label alone."""

    def __init__(
        self,
        engine: Engine,
        generator: Generator,
        classes: Sequence[str],
        attributes: Attributes | None = None,
    ) -> None:
        self.attributes = attributes
        self.engine = engine
        self.generator = generator
        self.classes = tuple(classes)
        self.architecture = generator.architecture
        self.latent_size = self.architecture.latent_size
        self.ws_shape = (generator.style_layers, generator.w_size)
        _, height, width = self.architecture.image_shape
        self.batch_size = min(max(2**18 // (height * width), 1), 25)
        self._noise_scope = generator.scope / "noise"

    def latents(self, count: int, seed: int = 0) -> np.ndarray:
        """Standard normal z. A larger count keeps the first rows."""
        if not 0 <= count <= MOST_SAMPLES:
            raise UserError(f"count is {count}, and must be from 0 to {MOST_SAMPLES:,}.")
        return random_stream(seed, "latents").standard_normal((count, self.latent_size), np.float32)

    def latent_batches(self, count: int, seed: int, size: int) -> Iterator[np.ndarray]:
        """The rows of `latents`, `size` at a time."""
        random = random_stream(seed, "latents")
        for first in range(0, count, size):
            yield random.standard_normal((min(size, count - first), self.latent_size), np.float32)

    def latents_of(self, seeds: Iterable[int]) -> np.ndarray:
        """One z for each seed: the first of its `latents`."""
        rows = [self.latents(1, seed) for seed in seeds]
        return np.concatenate([self.latents(0), *rows])

    def generate(
        self,
        z: Any,
        psi: float = 1.0,
        labels: Any = None,
        cutoff: int | None = None,
        noise: NoiseMode = "constant",
        seed: NoiseSeed = 0,
        output: ImageFormat = "float",
        attributes: Any = None,
    ) -> Any:
        """Images from z (N, latent_size): float32 (N, C, H, W), about [-1, 1] and not clipped.

        `psi` truncates the layers below `cutoff`, or all. `labels` is the name of one class, or N
        names; without it, a conditional model picks a class from each z's bits. `attributes` are
        one row of numbers in the data's units, or N rows; by default a training picture's.
        `seed`, or one for each image, decides random noise. With `output`, the images are uint8
        (N, H, W, C), or a list of PIL images that a notebook shows as a grid.
        """
        empty = np.empty((0, *self.architecture.image_shape), np.float32)
        batches = self.batches(z, psi, labels, cutoff, noise, seed, attributes)
        return convert_images(np.concatenate([empty, *batches]), output)

    def batches(
        self,
        z: Any,
        psi: float = 1.0,
        labels: Any = None,
        cutoff: int | None = None,
        noise: NoiseMode = "constant",
        seed: NoiseSeed = 0,
        attributes: Any = None,
    ) -> Iterator[np.ndarray]:
        """The images of `generate`, a few at a time."""
        z, label, psis = self._mapping_inputs(z, psi, labels, cutoff, attributes)
        for first in range(0, len(z), self.batch_size):
            rows = slice(first, first + self.batch_size)
            yield self.render(self._map(z[rows], label[rows], psis), noise, seed, first)

    def styles(
        self,
        z: Any,
        psi: float = 1.0,
        labels: Any = None,
        cutoff: int | None = None,
        attributes: Any = None,
    ) -> np.ndarray:
        """The first half of `generate`: z -> ws (N, layers, length of w)."""
        return self._map(*self._mapping_inputs(z, psi, labels, cutoff, attributes))

    def render(
        self,
        ws: Any,
        noise: Noise = "constant",
        seed: NoiseSeed = 0,
        first: int = 0,
        output: ImageFormat = "float",
    ) -> Any:
        """The second half: ws -> images. `noise` may be the maps themselves, (1, 1, h, w) each.

        For random noise, the images are numbered from `first`.
        """
        ws = np.asarray(ws, np.float32)
        if ws.shape[1:] != self.ws_shape or not len(ws):
            raise UserError(f"ws has shape {ws.shape}; this model needs N of {self.ws_shape}.")
        parts = []
        for start in range(0, len(ws), self.batch_size):
            part = ws[start : start + self.batch_size]
            maps = self._noise_maps(noise, seed, first + start, len(part))
            inputs = {f"noise{index}": values for index, values in enumerate(maps)}
            with self.engine.lock:  # the graph is built on first use, by one thread
                parts.append(self._synthesis(ws=part, **inputs)["image"])
        return convert_images(np.concatenate(parts), output)

    def facts(self) -> dict[str, Any]:
        """What a checkpoint must hold, beside the settings and the weights, for `load`."""
        if self.attributes is None:
            model = self.architecture.model_dump(exclude={"attributes"})
            return {"model": model, "classes": self.classes}
        facts = {"model": self.architecture.model_dump(), "classes": self.classes}
        return {**facts, **condition_facts([self.attributes])}

    def layers_below(self, cutoff: int | None) -> np.ndarray:
        """A mask over the style layers; with no cutoff, all of them."""
        layers = self.generator.style_layers
        if cutoff is not None and not 0 <= cutoff <= layers:
            raise UserError(f"cutoff is {cutoff}; this model has layers 0 to {layers}.")
        return np.arange(layers) < (layers if cutoff is None else cutoff)

    def constant_noise(self) -> list[np.ndarray]:
        """The model's own maps of per-pixel noise, (1, 1, h, w) each."""
        maps = self.engine.read(self._noise_scope)
        return [maps[str(index)] for index in range(len(maps))]

    def _mapping_inputs(
        self, z: Any, psi: float, labels: Any, cutoff: int | None, attributes: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Checked z, each row's label, and each layer's psi."""
        z = np.asarray(z, np.float32)
        if z.ndim != 2 or z.shape[1] != self.latent_size:
            raise UserError(f"z has shape {z.shape}; this model needs (N, {self.latent_size}).")
        if labels is None:
            label = np.array([zlib.crc32(row.tobytes()) % (len(self.classes) or 1) for row in z])
        else:
            label = class_positions(labels, len(z), self.classes)
        if self.attributes is not None:
            label = self._with_attributes(z, None if labels is None else label, attributes)
        elif attributes is not None:
            raise UserError("This model was trained without data.attributes, so it takes none.")
        return z, label, np.where(self.layers_below(cutoff), psi, 1.0)

    def _with_attributes(self, z: np.ndarray, classes: np.ndarray | None, given: Any) -> np.ndarray:
        """Labels (N, 1 + attributes). What is not given comes from a training picture's label."""
        assert self.attributes is not None
        usual = self._usual_labels
        labels = np.empty((len(z), usual.shape[1]), np.float32)
        for index, row in enumerate(z):
            alike = usual if classes is None else usual[usual[:, 0] == classes[index]]
            choices = alike if len(alike) else usual
            labels[index] = choices[zlib.crc32(row.tobytes()) % len(choices)]
        if classes is not None:
            labels[:, 0] = classes
        if given is not None:
            rows = self.attributes.given(given)
            if len(rows) not in (1, len(z)):
                raise UserError(f"attributes has {len(rows)} rows; give one, or {len(z)}.")
            labels[:, 1:] = rows / self.attributes.spread
        return labels

    @cached_property
    def _usual_labels(self) -> np.ndarray:
        return self.engine.read(self.generator.scope)[USUAL_LABELS]

    def _map(self, z: np.ndarray, label: np.ndarray, psis: np.ndarray) -> np.ndarray:
        with self.engine.lock:
            return self._mapping(z=z, label=label, psi=psis)["ws"]

    def _noise_maps(
        self, noise: Noise, seed: NoiseSeed, first: int, count: int
    ) -> list[np.ndarray]:
        """Each of the generator's noise maps for `count` images: (count, 1, h, w)."""
        shapes = [(1, *shape) for shape in self.generator.noise_shapes]
        if not isinstance(noise, str):
            needed = [(1, *shape) for shape in shapes]
            if [np.shape(values) for values in noise] != needed:
                raise UserError(f"This model needs noise maps of the shapes {needed}.")
            return [np.repeat(values, count, axis=0) for values in noise]
        if noise == "constant":
            return self._noise_maps(self.constant_noise(), seed, first, count)
        if noise == "none":
            return [np.zeros((count, *shape)) for shape in shapes]
        if noise == "random":
            streams = [_noise_stream(seed, index) for index in range(first, first + count)]
            return [np.stack([each.standard_normal(shape) for each in streams]) for shape in shapes]
        raise UserError(f"There is no noise mode '{noise}'. Choose constant, random or none.")

    @cached_property
    def _mapping(self) -> Inference:
        def build(z: nn.Variable, label: nn.Variable, psi: nn.Variable) -> dict[str, nn.Variable]:
            return {"ws": self.generator.styles(z, label, psi)}

        rows = {"z": (self.latent_size,), "label": self.architecture.label_shape}
        shared = {"psi": (self.generator.style_layers,)}
        return Inference(self.engine, "mapping", build, rows, self.batch_size, shared)

    @cached_property
    def _synthesis(self) -> Inference:
        def build(ws: nn.Variable, **noise: nn.Variable) -> dict[str, nn.Variable]:
            return {"image": self.generator.synthesis(ws, list(noise.values())).image}

        noise = {f"noise{i}": (1, *shape) for i, shape in enumerate(self.generator.noise_shapes)}
        rows = {"ws": self.ws_shape, **noise}
        return Inference(self.engine, "synthesis", build, rows, self.batch_size)


def _noise_stream(seed: NoiseSeed, index: int) -> np.random.Generator:
    """The random noise of image number `index`. An image with its own seed counts as 0."""
    if isinstance(seed, (int, np.integer)):
        return random_stream(seed, "noise", index)
    if index >= len(seed):
        raise UserError(f"There are {len(seed)} seeds. Give one, or one for each image.")
    return random_stream(seed[index], "noise", 0)


def load(
    run: str | os.PathLike[str],
    engine: str = "auto",
    device: str = "auto",
    ema: bool = True,
    precision: str = "float32",
) -> StyleGan:
    """The averaged generator of a run's folder or of one checkpoint file.

    `precision` is float32, or mixed for the device's fastest that is as exact as bfloat16.
    """
    checkpoint = open_checkpoint(run, GanConfig.kind)
    return from_checkpoint(checkpoint, Engine(engine, device, sampling_precision=precision), ema)


def from_checkpoint(checkpoint: Checkpoint, engine: Engine, ema: bool = True) -> StyleGan:
    """The generator of a checkpoint that has been read: the averaged one, or the latest."""
    scope = engine.scope(AVERAGE if ema else "generator")
    architecture = GanArchitecture(**checkpoint.facts["model"])
    generator = GENERATORS.build(checkpoint.settings(GanConfig).generator, architecture, scope)
    engine.write(checkpoint.weights(scope.name), scope)
    engine.detach_variables()
    return StyleGan(engine, generator, checkpoint.facts["classes"], stored_attributes(checkpoint))


def stored_attributes(checkpoint: Checkpoint | None) -> Attributes | None:
    """The attributes of a trained model, if there is one and it has any."""
    facts = {} if checkpoint is None else checkpoint.facts.get("conditions", {})
    return Attributes.of(facts["attributes"]) if facts else None
