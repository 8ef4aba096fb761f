"""Find the latent and the noise that make a given picture."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Literal, NamedTuple, Optional

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.parameter import get_parameter_or_create

from nnabla_core import Adam, Step, UserError, cosine_decay, warm_up
from nnabla_core.config.models import Count, Fit, FullPath, NonNegative, Positive
from nnabla_core.data.images import read_picture
from nnabla_core.features.network import FeatureNetwork, perceptual_distance
from nnabla_core.files import save_arrays
from nnabla_core.pictures import to_pixels, to_unit_range
from nnabla_core.progress import progress, say
from nnabla_core.seeds import random_stream
from nnabla_gan.model import StyleGan
from nnabla_gan.tools.common import ToolConfig, check_out, load_arrays, save_table


class ProjectConfig(ToolConfig):
    image: FullPath
    """The picture, in any format, size and colour mode."""
    fit: Fit = "crop"
    """How a picture that is not square becomes square."""
    space: Literal["w", "w+"] = "w+"
    """One w for all layers, which edits best, or one for each, which fits best."""
    steps: Count = 500
    """Iterations of Adam."""
    candidates: Count = 200
    """Start from the nearest of this many samples."""
    learning_rate: Positive = 0.1
    """Adam's highest learning rate."""
    perceptual: str = "timm/resnet18.a1_in1k"
    """The ResNet or VGG of the perceptual loss: a Hugging Face name or a folder."""
    perceptual_weight: NonNegative = 0.02
    """Weight of the perceptual loss beside the mean squared error; 0 needs no network."""
    perceptual_size: Optional[Count] = None
    """The size that the network sees; by default the model's, held between 64 and 256."""
    noise_weight: NonNegative = 1.0
    """Weight of the term that keeps the noise maps like noise."""
    out: FullPath = Path("projection.npz")
    """Holds ws and the noise maps. The rendered picture goes beside it, as a PNG."""


class Projection(NamedTuple):
    ws: np.ndarray
    noise: list[np.ndarray]


def project(run: str, config: ProjectConfig) -> None:
    check_out(config.out, ".npz")
    if (picture := config.out.with_suffix(".png")).resolve() == config.image:
        raise UserError(f"The result would overwrite {config.image}. Choose another out.")
    model = config.open(run)
    target = read_picture(
        config.image, model.architecture.size, model.architecture.channels, config.fit
    )
    found = optimise(model, to_unit_range(target)[None], config)
    save_arrays(dict(zip(_shapes(model), [found.ws, *found.noise])), config.out)
    image = model.render(*found)
    save_table(image, 1, picture)
    say(f"Wrote {config.out}. PSNR: {psnr(to_pixels(image[0]), np.moveaxis(target, 0, -1)):.1f} dB")


def load_projection(path: Path, model: StyleGan) -> Projection:
    ws, *noise = load_arrays(path, _shapes(model), "project")
    return Projection(ws, noise)


def optimise(model: StyleGan, target: np.ndarray, config: ProjectConfig) -> Projection:
    """`target` is (1, C, H, W) in [-1, 1]."""
    engine, G = model.engine, model.generator
    start = _nearest_sample(model, target, config)
    start = start if config.space == "w+" else start[:, :1]
    with engine.scope("projection") as unknowns:
        w = get_parameter_or_create("w", start.shape, start)
        maps = enumerate(model.constant_noise())
        noise = [get_parameter_or_create(f"noise{i}", n.shape, n) for i, n in maps]
    shape = (1, G.architecture.style_layers, model.latent_size)
    image, wanted = G.synthesis(F.broadcast(w, shape), noise).image, nn.Variable(target.shape)

    loss = F.mean((_saturated(image, wanted) - wanted) ** 2)
    loss = loss + config.noise_weight * F.add_n(*map(_unlike_noise, noise))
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


def perceptual_size(model: StyleGan) -> int:
    return min(max(model.architecture.size, 64), 256)


def psnr(first: np.ndarray, second: np.ndarray) -> float:
    error = np.mean((first.astype(np.float64) - second) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def _saturated(image: nn.Variable, target: nn.Variable) -> nn.Variable:
    """Where the target is fully black or white, going beyond it is no error."""
    beyond = F.greater_equal_scalar(F.abs(target), 1) * F.greater_scalar(image * target, 1)
    return F.where(beyond.apply(need_grad=False), target, image)


def _unlike_noise(noise: nn.Variable) -> nn.Variable:
    """Small for white noise of unit variance. Without it, the maps would draw the picture."""
    penalty = F.mean(noise) ** 2 + (F.mean(noise * noise) - 1) ** 2
    while True:
        across, down = noise[..., 1:] * noise[..., :-1], noise[:, :, 1:] * noise[:, :, :-1]
        penalty = penalty + F.mean(across) ** 2 + F.mean(down) ** 2
        if noise.shape[2] <= 8:
            return penalty
        noise = F.average_pooling(noise, (2, 2))


def _nearest_sample(model: StyleGan, target: np.ndarray, config: ProjectConfig) -> np.ndarray:
    # Not the stream of `sample`, so that projecting one of its images is a fair trial.
    random = random_stream(config.seed, "projection")
    z = random.standard_normal((config.candidates, model.latent_size)).astype(np.float32)
    errors = [((batch - target) ** 2).mean((1, 2, 3)) for batch in model.batches(z)]
    return model.styles(z[[np.concatenate(errors).argmin()]])


def _shapes(model: StyleGan) -> dict[str, tuple[int, ...]]:
    noise = {f"noise{i}": (1, 1, s, s) for i, s in enumerate(model.architecture.noise_sizes)}
    return {"ws": (1, model.architecture.style_layers, model.latent_size), **noise}
