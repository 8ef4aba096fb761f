"""Find and read the files of a diffusers UNet2DModel, in a folder or on the Hugging Face Hub."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Union

import numpy as np

from diffusion.pretrained.options import read_recipe
from diffusion.pretrained.weights import from_diffusers
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import is_hub_name, model_file, read_json, read_safetensors

Model = Union[str, "os.PathLike[str]"]

WEIGHTS = "diffusion_pytorch_model.safetensors"
# In order of preference. An index lists the shards of weights that are split over several files.
_WEIGHT_FILES = (
    WEIGHTS,
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.fp16.safetensors",
    "diffusion_pytorch_model.safetensors.index.fp16.json",
    "diffusion_pytorch_model.safetensors.fp16.index.json",
    "diffusion_pytorch_model.bf16.safetensors",
    "diffusion_pytorch_model.safetensors.index.bf16.json",
)
_AUTOENCODERS = ("vae", "vqvae", "movq")


def pretrained_recipe(model: Model) -> Recipe:
    """The recipe of a Hugging Face name or a folder, flat or with unet/ and scheduler/."""
    is_local = not is_hub_name(model)
    if is_local:
        _refuse_latent_pipeline(model)
    unet = _unet_config(model)
    is_nested = unet.parent.name == "unet"
    if is_nested and not is_local:  # a flat model is no pipeline, which saves a request
        _refuse_latent_pipeline(model)
    names = ["scheduler/scheduler_config.json", "scheduler_config.json"]
    return read_recipe(unet, model_file(model, *(names if is_nested else names[::-1])))


def pretrained_weights(model: Model) -> dict[str, np.ndarray]:
    """The model's weights as float32, by their names in a network's scope."""
    is_nested = _unet_config(model).parent.name == "unet"
    prefix = "unet/" if is_nested else ""
    elsewhere = WEIGHTS if is_nested else f"unet/{WEIGHTS}"
    path = model_file(model, *(prefix + name for name in _WEIGHT_FILES), elsewhere)
    tensors = (
        _read_shards(model, prefix, path) if path.suffix == ".json" else read_safetensors(path)
    )
    weights = dict(from_diffusers(name, tensor) for name, tensor in tensors.items())
    if len(weights) < len(tensors):
        raise UserError(f"{path} holds one layer under both its old and its new name.")
    return weights


def _unet_config(model: Model) -> Path:
    return model_file(model, "unet/config.json", "config.json")


def _read_shards(model: Model, prefix: str, index: Path) -> dict[str, np.ndarray]:
    shard_of = read_json(index).get("weight_map")
    shards = list(shard_of.values()) if isinstance(shard_of, dict) else []
    if not shards or not all(isinstance(s, str) and Path(s).name == s for s in shards):
        raise UserError(
            f"{index} must have a weight_map that names files beside it. Download it again."
        )
    tensors = {}
    for shard in sorted(set(shards)):
        tensors.update(read_safetensors(model_file(model, prefix + shard)))
    return tensors


def _refuse_latent_pipeline(model: Model) -> None:
    """The U-Net of a latent pipeline would load, and its samples would be codes, not pictures."""
    try:
        path = model_file(model, "model_index.json")
    except UserError:  # a model need not have one
        path = None
    index = {} if path is None else read_json(path)
    for name in _AUTOENCODERS:
        if name in index or Path(os.path.expanduser(model), name).is_dir():
            raise UserError(
                f"{model} is a latent diffusion pipeline ({index.get('_class_name', 'unnamed')}): "
                f"its network makes codes for the autoencoder '{name}', which is not implemented. "
                "Give a model that works on pixels, such as google/ddpm-cifar10-32."
            )
