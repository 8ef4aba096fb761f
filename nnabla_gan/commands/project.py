"""The project command: the latent and the noise of a picture (Karras et al. 2020, appendix D)."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.parameter import get_parameter_or_create
from pydantic import Field

from nnabla_core import Adam, Step, UserError, cosine_decay, warm_up
from nnabla_core.config import FullPath, NonNegative, Positive, SampleCount
from nnabla_core.data import random_stream, read_picture
from nnabla_core.io import (
    check_output,
    note_input,
    progress,
    save_arrays,
    save_picture,
    say,
    to_unit_range,
)
from nnabla_core.scores import FeatureNetwork, perceptual_distance
from nnabla_gan.commands.common import ToolConfig, check_npz, perceptual_size, projection_shapes
from nnabla_gan.config import warn_unused
from nnabla_gan.model import StyleGan


class ProjectConfig(ToolConfig):
    """The keys of the project command."""

    image: FullPath
    """The picture, in any format, size and colour mode."""
    fit: Literal["crop", "pad", "stretch"] = "crop"
    """How a picture of another shape gets the model's."""
    out: FullPath = Path("projection.npz")
    """Holds ws and the noise maps. The rendered picture goes beside it, as a PNG."""
    space: Literal["w", "w+"] = "w+"
    """One w for all layers, which edits best, or one for each, which fits best."""
    steps: SampleCount = 500
    """Iterations of Adam."""
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 200
    """Start from the nearest of this many samples."""
    learning_rate: Positive = 0.1
    """Adam's highest learning rate."""
    perceptual: str = "timm/resnet18.a1_in1k"
    """The ResNet or VGG of the perceptual loss: a Hugging Face name or a folder."""
    perceptual_weight: NonNegative = 0.02
    """Weight of the perceptual loss beside the mean squared error; 0 needs no network."""
    perceptual_size: Optional[Annotated[int, Field(ge=1, le=1024)]] = None
    """The size that the network sees; by default the model's, held between 64 and 256."""
    noise_weight: NonNegative = 1.0
    """Weight of the term that keeps the noise maps like noise."""


class Projection(NamedTuple):
    """All that is needed to render one picture: the arguments of `StyleGan.render`."""

    ws: np.ndarray
    noise: list[np.ndarray]


def project(run: str, config: ProjectConfig) -> None:
    """Write a picture's projection, and what the generator renders from it."""
    picture = config.out.with_suffix(".png")
    is_earlier_result = config.out.exists()
    if picture.resolve() == config.image.resolve() or (picture.exists() and not is_earlier_result):
        raise UserError(f"The rendered picture would overwrite {picture}. Choose another out.")
    if not config.perceptual_weight:
        warn_unused(config, ["perceptual", "perceptual_size"], "while perceptual_weight is 0")
    model = config.open(run)
    note_input(config.image)
    check_npz(config.out)
    check_output(picture)
    architecture = model.architecture
    target = read_picture(config.image, architecture.size, architecture.channels, config.fit)

    found = optimise(model, to_unit_range(target)[None], config)
    save_arrays(dict(zip(projection_shapes(model), [found.ws, *found.noise])), config.out)
    (image,) = model.render(*found, output="uint8")
    save_picture(image, picture)
    say(f"Wrote {config.out} and {picture}.")
    say(f"PSNR: {psnr(image, np.moveaxis(target, 0, -1)):.1f} dB")


def optimise(model: StyleGan, target: np.ndarray, config: ProjectConfig) -> Projection:
    """The projection of `target`, which is (1, C, H, W) in [-1, 1]."""
    engine = model.engine
    start = _nearest_sample(model, target, config.candidates, config.seed)
    if config.space == "w":
        start = start[:, :1]
    with engine.scope("projection") as unknowns:
        w = get_parameter_or_create("w", start.shape, start)
        maps = enumerate(model.constant_noise())
        noise = [get_parameter_or_create(f"noise{i}", values.shape, values) for i, values in maps]
    shape = (1, *model.ws_shape)
    image = model.generator.synthesis(F.broadcast(w, shape), noise).image
    wanted = nn.Variable(target.shape)

    loss = F.mean((_saturated(image, wanted) - wanted) ** 2)
    for noise_map in noise:
        loss = loss + config.noise_weight * _unlike_noise(noise_map)
    if config.perceptual_weight:
        size = config.perceptual_size or perceptual_size(model)
        network = FeatureNetwork(config.perceptual, size, engine.scope("perceptual"))
        distance = perceptual_distance(network.directions(image), network.directions(wanted))
        loss = loss + config.perceptual_weight * F.mean(distance)

    rate = warm_up(cosine_decay(config.learning_rate, config.steps), config.steps // 20)
    update = engine.compile(Step("project", {"target": wanted}, {}, loss, Adam(unknowns, rate)))
    for iteration in progress(range(config.steps), "Projecting", config.steps):
        update(iteration, target=target)
    found = engine.read(unknowns)
    return Projection(np.broadcast_to(found.pop("w"), shape), list(found.values()))


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    """The peak signal-to-noise ratio of two uint8 pictures, in dB."""
    error = np.mean((first.astype(np.float64) - second) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def _saturated(image: nn.Variable, target: nn.Variable) -> nn.Variable:
    """Where the target is fully black or white, going beyond it is no error."""
    beyond = F.greater_equal_scalar(F.abs(target), 1) * F.greater_scalar(image * target, 1)
    return F.where(beyond.apply(need_grad=False), target, image)


def _unlike_noise(noise: nn.Variable) -> nn.Variable:
    """A penalty that is small for white noise. Without it, the maps would draw the picture."""
    penalty = F.mean(noise) ** 2 + (F.mean(noise * noise) - 1) ** 2
    while True:
        across = noise[..., 1:] * noise[..., :-1]
        down = noise[:, :, 1:] * noise[:, :, :-1]
        penalty = penalty + F.mean(across) ** 2 + F.mean(down) ** 2
        if max(noise.shape[2:]) <= 8 or min(noise.shape[2:]) < 4:
            return penalty
        noise = F.average_pooling(noise, (2, 2))


def _nearest_sample(model: StyleGan, target: np.ndarray, count: int, seed: int) -> np.ndarray:
    # Not the stream of `sample`, so that projecting one of its images is a fair trial.
    z = random_stream(seed, "projection").standard_normal((count, model.latent_size))
    errors = [((batch - target) ** 2).mean((1, 2, 3)) for batch in model.batches(z)]
    return model.styles(z[[np.concatenate(errors).argmin()]])
