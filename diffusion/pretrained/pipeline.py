"""Write a model as a diffusers DDPMPipeline."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from diffusion.networks.unet import UNet
from diffusion.pretrained.files import INDEX, WEIGHTS
from diffusion.pretrained.options import PREDICTIONS, SCHEDULES, VARIANCES, block_types
from diffusion.pretrained.weights import to_diffusers
from diffusion.processes.ddpm import Ddpm, betas, linear_range
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import atomically, check_output, read_json, write_text

_MARK = {"_exported_by": "nnabla-lab"}


def obstacle(recipe: Recipe) -> str | None:
    """Why diffusers cannot express this model, or None if it can."""
    if len(recipe.shape) == 1:
        return "it makes points, and a pipeline makes images"
    if not recipe.make_autoencoder().is_identity:
        return f"latent is {recipe.latent.name}, and a DDPMPipeline has no autoencoder"
    if recipe.conditions:
        return f"it has the condition {recipe.conditions[0].name}, and a UNet2DModel takes none"
    if recipe.process.variant is not Ddpm:
        return f"process is {recipe.process.name}, and DDPMPipeline samples only ddpm"
    if recipe.network.variant is not UNet:
        return f"model is {recipe.network.name}, and only unet is a UNet2DModel"
    if recipe.network.groups is None:
        return "model.groups is null, and a UNet2DModel always has group norms"
    return None


def with_fixed_label(weights: Mapping[str, np.ndarray], label: int) -> dict[str, np.ndarray]:
    """The weights of an unconditional U-Net that computes what this one does for one label."""
    fixed = dict(weights)
    # A label's vector is added to the output of this layer, as its bias is.
    fixed["time2/affine/b"] = fixed["time2/affine/b"] + fixed.pop("label/embed/W")[label]
    return fixed


def save_pipeline(recipe: Recipe, weights: Mapping[str, np.ndarray], folder: Path) -> None:
    """Write a model that has no `obstacle`, to a new folder or over an earlier export."""
    labels = len(weights.get("label/embed/W", ()))
    index = {
        "_class_name": "DDPMPipeline",
        **_MARK,
        "scheduler": ["diffusers", "DDPMScheduler"],
        "unet": ["diffusers", "UNet2DModel"],
    }
    configs = {
        INDEX: index,  # first, so that an export that was cut short can be repeated
        "unet/config.json": _unet_options(recipe, labels),
        "scheduler/scheduler_config.json": _scheduler_options(recipe),
    }
    _check_folder(folder, [*configs, f"unet/{WEIGHTS}"])
    for name, options in configs.items():
        write_text(folder / name, json.dumps(options, indent=2) + "\n")
    tensors = dict(to_diffusers(name, tensor) for name, tensor in weights.items())
    with atomically(folder / "unet" / WEIGHTS) as partial:
        partial.write_bytes(safetensors.numpy.save(tensors, metadata={"format": "pt"}))


def _check_folder(folder: Path, names: list[str]) -> None:
    check_output(folder, is_file=False)
    index = folder / INDEX
    is_export = index.is_file() and _MARK.items() <= read_json(index).items()
    if folder.exists() and any(folder.iterdir()) and not is_export:
        raise UserError(f"out={folder} holds other files. Choose a new or empty folder.")
    for name in names:
        check_output(folder / name)


def _unet_options(recipe: Recipe, labels: int) -> dict[str, Any]:
    network = recipe.network
    channels, height, width = recipe.shape
    options = {
        "_class_name": "UNet2DModel",
        "sample_size": height if height == width else [height, width],
        "in_channels": channels,
        "out_channels": recipe.make_process().output_channels,
        "block_out_channels": network.widths,
        "layers_per_block": network.blocks,
        **block_types(network),
        "add_attention": network.middle_attention,
        "attention_head_dim": network.head_size,
        "norm_num_groups": network.groups,
        "norm_eps": network.norm_eps,
        "dropout": network.dropout,
        "downsample_padding": network.down_padding,
        "flip_sin_to_cos": network.cosines_first,
        "freq_shift": network.frequency_shift,
        "num_class_embeds": labels or None,
    }
    if labels and recipe.classes != tuple(map(str, range(labels))):
        options["_classes"] = recipe.classes  # diffusers ignores a key with an underscore
    return options


def _scheduler_options(recipe: Recipe) -> dict[str, Any]:
    process = recipe.process
    options = {
        "_class_name": "DDPMScheduler",
        "num_train_timesteps": process.timesteps,
        "prediction_type": _their_name(PREDICTIONS, process.prediction),
        "variance_type": _their_name(VARIANCES, process.variance),
        "rescale_betas_zero_snr": process.zero_terminal_snr,
        "clip_sample": recipe.clip,
        "timestep_spacing": process.spacing,
    }
    if process.spacing == "quadratic":
        # diffusers lacks it. Its "leading" starts below the last time, and its "trailing" ends on
        # t = -1 for some numbers of steps, such as 61.
        options.update(timestep_spacing="linspace", _spacing="quadratic")
    if process.schedule == "listed":
        options["trained_betas"] = process.betas
    else:
        options["beta_schedule"] = _their_name(SCHEDULES, process.schedule)
    if process.schedule in ("linear", "scaled_linear"):
        first, last = linear_range(process)
        options.update(beta_start=first, beta_end=last)
        if not np.isclose(betas(process)[-1], last):  # we cap beta, and diffusers does not
            options["trained_betas"] = betas(process).tolist()
    return options


def _their_name(names: Mapping[str, str], ours: str) -> str:
    return next(theirs for theirs, value in names.items() if value == ours)
