"""Find the files of a diffusers UNet2DModel, and rename and reshape its weights."""

from __future__ import annotations

import os
import re

import numpy as np

from diffusion.pretrained.options import read_recipe
from diffusion.recipe import Recipe
from nnabla_core import UserError
from nnabla_core.hub import model_file, read_safetensors

_WEIGHTS = "diffusion_pytorch_model.safetensors"
_RENAMES = [
    (r"^(down|up)_blocks\.", r"\1"),
    (r"^mid_block", "middle"),
    (r"resnets\.", "block"),
    (r"attentions\.", "attention"),
    (r"(down|up)samplers\.0\.conv", "resize"),
    (r"^conv_in", "first"),
    (r"^conv_out", "last"),
    (r"^conv_norm_out", "last_norm"),
    (r"^time_embedding\.linear_", "time"),
    (r"^class_embedding", "label"),
    (r"time_emb_proj", "time"),
    (r"conv_shortcut", "shortcut"),
    (r"group_norm", "norm"),
    # Attention has had two sets of names. The old ones are ours, apart from proj_attn.
    (r"to_q$", "query"),
    (r"to_k$", "key"),
    (r"to_v$", "value"),
    (r"(to_out\.0|proj_attn)$", "out"),
]


def pretrained_recipe(model: str | os.PathLike[str]) -> Recipe:
    """`model` is a Hugging Face name or a folder, flat or with unet/ and scheduler/."""
    unet = model_file(model, "unet/config.json", "config.json")
    nested = unet.parent.name == "unet"
    names = ["scheduler/scheduler_config.json", "scheduler_config.json"]
    return read_recipe(unet, model_file(model, *(names if nested else names[::-1])))


def pretrained_weights(model: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """By their names in a network's scope."""
    unet = model_file(model, "unet/config.json", "config.json")
    names = [f"unet/{_WEIGHTS}", _WEIGHTS]
    path = model_file(model, *(names if unet.parent.name == "unet" else names[::-1]))
    tensors = read_safetensors(path)
    weights = dict(_converted(name, tensor) for name, tensor in tensors.items())
    if len(weights) < len(tensors):
        raise UserError(f"{path} holds one layer under both its old and its new name.")
    return weights


def _converted(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    layer, _, role = name.rpartition(".")
    for pattern, replacement in _RENAMES:
        layer = re.sub(pattern, replacement, layer)
    layer, last = layer.replace(".", "/"), layer.rpartition(".")[2]
    if role not in ("weight", "bias"):
        return name, tensor  # the engine then refuses it by this name
    if "norm" in last:
        role = "gamma" if role == "weight" else "beta"
        return f"{layer}/group_normalization/{role}", tensor.reshape(1, -1, 1, 1)
    if layer == "label":
        return "label/embed/W", tensor
    kind = "conv" if re.fullmatch(r"conv\d|shortcut|resize|first|last", last) else "affine"
    if role == "bias":
        return f"{layer}/{kind}/b", tensor
    return f"{layer}/{kind}/W", tensor if kind == "conv" else tensor.T
