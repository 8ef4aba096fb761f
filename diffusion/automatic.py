"""The settings that the key `auto` chooses from the pictures, the device and the time."""

from __future__ import annotations

import math

from diffusion.config import DiffusionConfig
from nnabla_core.run import Choices

# By the least work for 32 x 32 pixels, in minutes: (codes, the decoder's widest, the decoder's
# batch, the network's width).
_RECIPES = {0: (48, 64, 8, 128), 2: (96, 96, 8, 256), 60: (192, 192, 32, 512)}
# By the least number of pictures: the widest network that does not simply learn their codes.
_WIDEST_NETWORKS = {0: 64, 800: 128, 3000: 256, 20_000: 512}
_FEW_PICTURES = 3000
_WORK_FOR_PIXELS = 1500
_FOR_TEXTURES = {"latent.moment_weight": 2, "latent.pixel_weight": 0.5, "train.batch_size": 128}
_ON_PIXELS = {
    "latent": "none",
    "model": "unet",
    "model.widths": [128, 256, 256],
    "process": "edm",
    "train.optimizer": "adam",
    "train.learning_rate": 0.0005,
    "train.batch_size": 128,
    "train.warm_up": 1000,
    "train.ema_ramp": 0.05,
}
_FOR_PARTNERS = {
    "latent": "none",
    "model": "transformer",
    "train.batch_size": 32,
    "train.learning_rate": 0.004,
    "eval.samples": 64,
    "eval.sampler": "ode",
    "eval.steps": 16,
}
_MOST_PATCHES = 256


def choose_settings(choices: Choices[DiffusionConfig]) -> None:
    """Choose the design and the sizes that suit the pictures and the budget."""
    config = choices.config
    pictures, height, width, work = choices.choose_for_pictures(config.data)
    count = pictures.count
    if pictures.is_transparent:
        choices.choose({"data.channels": 4}, "most pictures are transparent")
    # A caption or a number may tell left from right.
    if count < _FEW_PICTURES and set(config.conditions) <= {"paired"}:
        choices.choose({"train.mirror": True}, f"{count:,} pictures are few")

    has_own_design = any(config.was_given(key) for key in ("latent", "model", "process"))
    if work >= _WORK_FOR_PIXELS and not has_own_design and height % 4 == width % 4 == 0:
        choices.choose(_ON_PIXELS, f"{choices.budget} can train a U-Net on the pixels")
        return

    if config.data.paired and not has_own_design:
        patch = 4 if height * width <= 16 * _MOST_PATCHES else 8
        design = {**_FOR_PARTNERS, "model.patch": math.gcd(patch, height, width)}
        choices.choose(design, "a few codes would lose what a partner says of each pixel")
        return

    codes, decoder_width, decoder_batch, network_width = choices.row(_RECIPES, work)
    if config.latent.name == "pca":
        if config.latent.moment_weight and not pictures.is_flat:
            choices.choose(_FOR_TEXTURES, "in photographs, a decoder has to invent the texture")
        autoencoder = {
            "latent.codes": min(codes, height * width // 4),
            "latent.widths": _tapering(decoder_width, _doublings(height, width)),
            "latent.batch_share": min(decoder_batch / choices.so_far().train.batch_size, 1),
        }
        choices.choose(autoencoder, f"as large as {choices.budget} can train")
    if config.model.name == "dense":
        widest = choices.row(_WIDEST_NETWORKS, count)
        reason = f"for {count:,} pictures and {choices.budget}"
        choices.choose({"model.width": min(network_width, widest)}, reason)


def _doublings(height: int, width: int) -> int:
    """How often the decoder doubles a grid of at least 4 on the longer side to reach this shape."""
    count = 1
    while height % (2 << count) == width % (2 << count) == 0 and max(height, width) >= 8 << count:
        count += 1
    return count


def _tapering(widest: int, levels: int) -> list[int]:
    """Feature maps at each level. The last, which costs most, has half as many."""
    return [*[widest] * (levels - 1), widest // 2]
