"""A trained generator, ready to make images from arrays."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import nnabla as nn
import numpy as np

from nnabla_core import Engine, Step, UserError, open_checkpoint
from nnabla_core.data.batches import padded
from nnabla_core.engine.engine import Compiled
from nnabla_core.seeds import random_stream
from nnabla_gan.architecture import Architecture
from nnabla_gan.config import GanConfig
from nnabla_gan.generator import Generator

NoiseMode = Literal["constant", "random", "none"]
AVERAGE = "generator_ema"


class StyleGan:
    """Each image depends on its own latent and label alone, never on the rest of its batch."""

    def __init__(self, engine: Engine, generator: Generator, classes: Sequence[str]) -> None:
        self.engine, self.generator, self.classes = engine, generator, tuple(classes)
        self.architecture = generator.architecture
        self.latent_size = self.architecture.latent_size
        self.batch_size = min(max(2**18 // self.architecture.size**2, 1), 25)
        self._compiled: dict[str, Compiled] = {}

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
        z = np.asarray(z, np.float32)
        if z.ndim != 2 or z.shape[1] != self.latent_size:
            raise UserError(f"z has shape {z.shape}; this model needs (N, {self.latent_size}).")
        indices, psis, render = self._labels(labels, z), self._psis(psi, cutoff), self._step(noise)
        for start in range(0, len(z), self.batch_size):
            part = slice(start, start + self.batch_size)
            inputs = {"z": padded(z[part], self.batch_size), "psi": psis}
            inputs["label"] = padded(indices[part], self.batch_size)
            if noise == "random":
                inputs.update(self._random_noise(seed, start))
            yield np.asarray(render(**inputs)["image"])[: len(z[part])]

    def _labels(self, labels: Any, z: np.ndarray) -> np.ndarray:
        if labels is None:
            return np.array([zlib.crc32(row.tobytes()) % (len(self.classes) or 1) for row in z])
        if not self.classes:
            raise UserError("This model is unconditional, so it takes no label.")
        if np.shape(labels) not in ((), (len(z),)):
            raise UserError(f"labels has shape {np.shape(labels)}; give one, or {len(z)}.")
        by_position = {position: position for position in range(len(self.classes))}
        known = {str(position): position for position in by_position}
        known.update({name: position for position, name in enumerate(self.classes)})
        lookup: dict[Any, int] = {**known, **by_position}
        each = np.broadcast_to(np.array(labels, object), len(z))
        if unknown := [label for label in each if label not in lookup]:
            raise UserError(f"There is no class '{unknown[0]}'. Choose from {list(self.classes)}.")
        return np.array([lookup[label] for label in each])

    def _psis(self, psi: float, cutoff: int | None) -> np.ndarray:
        layers = self.architecture.style_layers
        if cutoff is not None and not 0 <= cutoff <= layers:
            raise UserError(f"cutoff is {cutoff}; this model has layers 0 to {layers}.")
        return np.where(np.arange(layers) < (layers if cutoff is None else cutoff), psi, 1.0)

    def _random_noise(self, seed: int, start: int) -> dict[str, np.ndarray]:
        streams = [random_stream(seed, "noise", start + i) for i in range(self.batch_size)]
        return {
            f"noise{index}": np.stack([s.standard_normal((1, size, size)) for s in streams])
            for index, size in enumerate(self.architecture.noise_sizes)
        }

    def _step(self, noise: str) -> Compiled:
        if noise not in self._compiled:
            G, batch = self.generator, self.batch_size
            z, label = nn.Variable((batch, self.latent_size)), nn.Variable((batch,))
            psi = nn.Variable((self.architecture.style_layers,))
            fed = [nn.Variable((batch, 1, size, size)) for size in self.architecture.noise_sizes]
            modes = {"constant": G.constant_noise, "random": fed, "none": None}
            if noise not in modes:
                raise UserError(f"There is no noise mode '{noise}'. Choose from {list(modes)}.")
            inputs = {"z": z, "label": label, "psi": psi}
            if noise == "random":
                inputs.update({f"noise{index}": variable for index, variable in enumerate(fed)})
            ws = G.truncate(G.per_layer(G.mapping(z, label)), psi)
            step = Step("generate", inputs, {"image": G.synthesis(ws, modes[noise]).image})
            self._compiled[noise] = self.engine.compile(step)
        return self._compiled[noise]


def load(
    run: str | os.PathLike[str], engine: str = "auto", device: str = "auto", ema: bool = True
) -> StyleGan:
    """The averaged generator of a run's folder or of one checkpoint file."""
    checkpoint = open_checkpoint(run, GanConfig.kind)
    runner = Engine(engine, device)
    scope = runner.scope(AVERAGE if ema else "generator")
    generator = Generator(Architecture(**checkpoint.facts["model"]), scope)
    runner.write(checkpoint.weights(scope.name), scope)
    return StyleGan(runner, generator, checkpoint.facts["classes"])
