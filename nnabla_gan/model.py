"""A trained generator, ready to make images from arrays."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Union

import nnabla as nn
import numpy as np

from nnabla_core import Checkpoint, Engine, Step, UserError, open_checkpoint
from nnabla_core.data.batches import padded
from nnabla_core.data.labels import class_positions
from nnabla_core.engine.compiled import Compiled
from nnabla_core.seeds import random_stream
from nnabla_gan.architecture import Architecture
from nnabla_gan.config import GanConfig
from nnabla_gan.generator import Generator

NoiseMode = Literal["constant", "random", "none"]
Noise = Union[NoiseMode, Sequence[np.ndarray]]
AVERAGE = "generator_ema"


class StyleGan:
    """Each image depends on its own latent and label alone, never on the rest of its batch."""

    def __init__(self, engine: Engine, generator: Generator, classes: Sequence[str]) -> None:
        self.engine, self.generator, self.classes = engine, generator, tuple(classes)
        self.architecture = generator.architecture
        self.latent_size = self.architecture.latent_size
        self.batch_size = min(max(2**18 // self.architecture.size**2, 1), 25)

    def latents(self, count: int, seed: int = 0) -> np.ndarray:
        """Standard normal z. A larger count keeps the first rows."""
        return random_stream(seed, "latents").standard_normal((count, self.latent_size), np.float32)

    def generate(
        self,
        z: Any,
        psi: float = 1.0,
        labels: Any = None,
        cutoff: int | None = None,
        noise: NoiseMode = "constant",
        seed: int = 0,
    ) -> np.ndarray:
        """z (N, latent_size) -> float32 (N, C, H, W), about [-1, 1] and not clipped.

        `psi` truncates the layers below `cutoff`, or all. `labels` is one class or N of them, by
        name or position; without it, a conditional model picks a class from each z's bits.
        `seed` decides random noise.
        """
        empty = np.empty((0, *self.architecture.image_shape), np.float32)
        return np.concatenate([empty, *self.batches(z, psi, labels, cutoff, noise, seed)])

    def batches(
        self,
        z: Any,
        psi: float = 1.0,
        labels: Any = None,
        cutoff: int | None = None,
        noise: NoiseMode = "constant",
        seed: int = 0,
    ) -> Iterator[np.ndarray]:
        """The images of `generate`, a few at a time."""
        for start, ws in self._styles(z, psi, labels, cutoff):
            yield self.render(ws, noise, seed, start)

    def styles(
        self, z: Any, psi: float = 1.0, labels: Any = None, cutoff: int | None = None
    ) -> np.ndarray:
        """The first half of `generate`: z -> ws (N, layers, latent_size)."""
        empty = np.empty((0, *self._ws_shape), np.float32)
        return np.concatenate([empty, *(ws for _, ws in self._styles(z, psi, labels, cutoff))])

    def render(
        self, ws: Any, noise: Noise = "constant", seed: int = 0, first: int = 0
    ) -> np.ndarray:
        """The second half: ws -> images. `noise` may be the maps themselves, (1, 1, s, s) each.

        Random noise is that of the images numbered from `first`.
        """
        ws, batch = np.asarray(ws, np.float32), self.batch_size
        if ws.shape[1:] != self._ws_shape or not len(ws):
            raise UserError(f"ws has shape {ws.shape}; this model needs N of {self._ws_shape}.")
        parts = []
        for start in range(0, len(ws), batch):
            maps = self._noise_maps(noise, seed, first + start)
            inputs = {f"noise{index}": values for index, values in enumerate(maps)}
            parts.append(self._synthesis(ws=padded(ws[start : start + batch], batch), **inputs))
        return np.concatenate([part["image"] for part in parts])[: len(ws)]

    def facts(self) -> dict[str, Any]:
        """What a checkpoint must hold, beside the weights, for `load`."""
        return {"model": self.architecture.model_dump(), "classes": self.classes}

    @property
    def _ws_shape(self) -> tuple[int, int]:
        return self.architecture.style_layers, self.latent_size

    def _styles(
        self, z: Any, psi: float, labels: Any, cutoff: int | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        z, batch = np.asarray(z, np.float32), self.batch_size
        if z.ndim != 2 or z.shape[1] != self.latent_size:
            raise UserError(f"z has shape {z.shape}; this model needs (N, {self.latent_size}).")
        indices = self._labels(labels, z)
        psis = np.where(self.layers_below(cutoff), psi, 1.0)
        for start in range(0, len(z), batch):
            part = slice(start, start + batch)
            inputs = {"z": padded(z[part], batch), "label": padded(indices[part], batch)}
            yield start, np.asarray(self._mapping(psi=psis, **inputs)["ws"])[: len(z[part])]

    def _labels(self, labels: Any, z: np.ndarray) -> np.ndarray:
        if labels is None:
            return np.array([zlib.crc32(row.tobytes()) % (len(self.classes) or 1) for row in z])
        return class_positions(labels, len(z), self.classes)

    def layers_below(self, cutoff: int | None) -> np.ndarray:
        """A mask over the style layers; with no cutoff, all of them."""
        layers = self.architecture.style_layers
        if cutoff is not None and not 0 <= cutoff <= layers:
            raise UserError(f"cutoff is {cutoff}; this model has layers 0 to {layers}.")
        return np.arange(layers) < (layers if cutoff is None else cutoff)

    def constant_noise(self) -> list[np.ndarray]:
        maps = self.engine.read(self.generator.scope / "noise")
        return [maps[str(index)] for index in range(len(maps))]

    def _noise_maps(self, noise: Noise, seed: int, first: int) -> list[np.ndarray]:
        sizes, batch = self.architecture.noise_sizes, self.batch_size
        if not isinstance(noise, str):
            if [np.shape(values) for values in noise] != [(1, 1, s, s) for s in sizes]:
                raise UserError(f"This model needs noise maps (1, 1, s, s) for s in {sizes}.")
            return [np.repeat(values, batch, axis=0) for values in noise]
        if noise == "constant":
            return self._noise_maps(self.constant_noise(), seed, first)
        if noise == "none":
            return [np.zeros((batch, 1, s, s)) for s in sizes]
        if noise == "random":
            streams = [random_stream(seed, "noise", first + row) for row in range(batch)]
            return [np.stack([r.standard_normal((1, s, s)) for r in streams]) for s in sizes]
        raise UserError(f"There is no noise mode '{noise}'. Choose constant, random or none.")

    @cached_property
    def _mapping(self) -> Compiled:
        G, batch = self.generator, self.batch_size
        z, label = nn.Variable((batch, self.latent_size)), nn.Variable((batch,))
        psi = nn.Variable((self.architecture.style_layers,))
        ws = G.truncate(G.per_layer(G.mapping(z, label)), psi)
        return self.engine.compile(
            Step("mapping", {"z": z, "label": label, "psi": psi}, {"ws": ws})
        )

    @cached_property
    def _synthesis(self) -> Compiled:
        ws, sizes = nn.Variable((self.batch_size, *self._ws_shape)), self.architecture.noise_sizes
        noise = {f"noise{i}": nn.Variable((self.batch_size, 1, s, s)) for i, s in enumerate(sizes)}
        image = self.generator.synthesis(ws, list(noise.values())).image
        return self.engine.compile(Step("synthesis", {"ws": ws, **noise}, {"image": image}))


def load(
    run: str | os.PathLike[str], engine: str = "auto", device: str = "auto", ema: bool = True
) -> StyleGan:
    """The averaged generator of a run's folder or of one checkpoint file."""
    return from_checkpoint(open_checkpoint(run, GanConfig.kind), Engine(engine, device), ema)


def from_checkpoint(checkpoint: Checkpoint, engine: Engine, ema: bool = True) -> StyleGan:
    scope = engine.scope(AVERAGE if ema else "generator")
    generator = Generator(Architecture(**checkpoint.facts["model"]), scope)
    engine.write(checkpoint.weights(scope.name), scope)
    return StyleGan(engine, generator, checkpoint.facts["classes"])
