"""Find and read the files of a diffusers U-Net or autoencoder, in a folder or on the Hub."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from diffusion.autoencoders.vae import Vae
from diffusion.pretrained.options import read_autoencoder, read_recipe
from diffusion.pretrained.weights import from_diffusers
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.io import (
    ModelName,
    find_model_file,
    is_hub_name,
    model_file,
    pinned,
    read_json,
    read_safetensors,
)

INDEX = "model_index.json"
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
_UNET_CONFIGS = ("unet/config.json", "config.json")
_AUTOENCODERS = ("vae", "vqvae")
_AUTOENCODER_CONFIGS = ("vae/config.json", "vqvae/config.json", "config.json")


def pinned_source(model: ModelName) -> str:
    """The name from which the recipe and the weights of one model are both read: see `pinned`."""
    return pinned(model, *_UNET_CONFIGS)


def pretrained_recipe(model: ModelName) -> Recipe:
    """The recipe of a Hugging Face name or a folder, flat or with unet/ and scheduler/."""
    model = pinned_source(model)
    unet = model_file(model, *_UNET_CONFIGS)
    is_nested = unet.parent.name == "unet"
    may_be_pipeline = is_nested or not is_hub_name(model)  # asking of a flat one costs a request
    latent = pretrained_autoencoder(model) if may_be_pipeline and _has_autoencoder(model) else None
    names = ["scheduler/scheduler_config.json", "scheduler_config.json"]
    return read_recipe(unet, model_file(model, *(names if is_nested else names[::-1])), latent)


def pretrained_autoencoder(model: ModelName) -> Vae.Config:
    """The keys of the autoencoder that a Hugging Face name or a folder is, or holds."""
    model = pinned(model, *_AUTOENCODER_CONFIGS)
    return read_autoencoder(model_file(model, *_AUTOENCODER_CONFIGS), model)


def autoencoder_weights(config: Vae.Config) -> dict[str, np.ndarray]:
    """The weights of `pretrained_autoencoder`, by their names in the autoencoder's scope."""
    folder = model_file(config.pretrained, *_AUTOENCODER_CONFIGS).parent
    is_nested = folder.name in _AUTOENCODERS and folder != Path(config.pretrained)
    return _read_weights(config.pretrained, f"{folder.name}/" if is_nested else "")


def pretrained_weights(model: ModelName) -> dict[str, np.ndarray]:
    """The model's weights as float32, by their names in a network's scope."""
    model = pinned_source(model)
    is_nested = model_file(model, *_UNET_CONFIGS).parent.name == "unet"
    elsewhere = WEIGHTS if is_nested else f"unet/{WEIGHTS}"
    return _read_weights(model, "unet/" if is_nested else "", elsewhere)


def _read_weights(model: ModelName, prefix: str, *elsewhere: str) -> dict[str, np.ndarray]:
    path = model_file(model, *(prefix + name for name in _WEIGHT_FILES), *elsewhere)
    tensors = (
        _read_shards(model, prefix, path) if path.suffix == ".json" else read_safetensors(path)
    )
    weights = dict(from_diffusers(name, tensor) for name, tensor in tensors.items())
    if len(weights) < len(tensors):
        raise UserError(f"{path} holds one layer under both its old and its new name.")
    return weights


def _read_shards(model: ModelName, prefix: str, index: Path) -> dict[str, np.ndarray]:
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


def _has_autoencoder(model: str) -> bool:
    """Whether a pipeline has an autoencoder. Parts that are not implemented are refused.

    Without it, the U-Net would load, and make codes instead of pictures. So if the Hub cannot say
    whether there is an index, that is an error too.
    """
    path = find_model_file(model, INDEX)
    index = {} if path is None else read_json(path)
    # A component is listed as [library, class], and an absent one as [null, null].
    parts = {name for name, value in index.items() if isinstance(value, list) and any(value)}
    coders = (*_AUTOENCODERS, "movq")
    if not is_hub_name(model):
        parts.update(name for name in coders if Path(model, name).is_dir())
    elif path is None:
        parts.update(name for name in coders if find_model_file(model, f"{name}/config.json"))
    others = sorted(parts - {"unet", "scheduler", "_class_name", *_AUTOENCODERS})
    if others:
        raise UserError(
            f"{model} is a pipeline ({index.get('_class_name', 'unnamed')}) with the component "
            f"'{others[0]}', which is not implemented. Give one of a U-Net, a scheduler and at "
            "most an autoencoder, such as google/ddpm-cifar10-32."
        )
    return bool(parts & set(_AUTOENCODERS))
