"""Translate the names and shapes of weights between a diffusers model and ours."""

from __future__ import annotations

import re

import numpy as np

# One part of a layer's name, as (diffusers', ours). "#" stands for a number.
_NAMES = [
    ("down_blocks.#", "down#"),
    ("up_blocks.#", "up#"),
    ("mid_block", "middle"),
    ("resnets.#", "block#"),
    ("attentions.#", "attention#"),
    ("conv_in", "first"),
    ("conv_out", "last"),
    ("conv_norm_out", "last_norm"),
    ("time_embedding.linear_#", "time#"),
    ("class_embedding", "label"),
    ("time_emb_proj", "time"),
    ("conv_shortcut", "shortcut"),
    ("group_norm", "norm"),
    ("to_q", "query"),
    ("to_k", "key"),
    ("to_v", "value"),
    ("to_out.0", "out"),
]
_CONVOLUTIONS = r"conv\d|(post_)?quant_conv|shortcut|resize|first|last"


def from_diffusers(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    """A tensor of diffusers under its name in our network's scope, and in our shape."""
    if name == "quantize.embedding.weight":
        return "codebook", tensor
    layer, _, role = name.rpartition(".")
    if role not in ("weight", "bias"):
        return name, tensor  # the engine then refuses it by this name
    layer = re.sub(r"(down|up)samplers\.0\.conv", "resize", layer)
    # Attention has had two sets of names. The old ones are ours, apart from this one.
    layer = layer.replace("proj_attn", "out")
    for theirs, ours in _NAMES:
        layer = _renamed(layer, theirs, ours)
    last = layer.rpartition(".")[2]
    layer = layer.replace(".", "/")

    if "norm" in last:
        role = "gamma" if role == "weight" else "beta"
        return f"{layer}/group_normalization/{role}", tensor.reshape(1, -1, 1, 1)
    if layer == "label":
        return "label/embed/W", tensor
    kind = "conv" if re.fullmatch(_CONVOLUTIONS, last) else "affine"
    if role == "bias":
        return f"{layer}/{kind}/b", tensor
    return f"{layer}/{kind}/W", tensor if kind == "conv" else tensor.T


def to_diffusers(name: str, tensor: np.ndarray) -> tuple[str, np.ndarray]:
    """The inverse of `from_diffusers`."""
    *parts, kind, role = name.split("/")
    layer = re.sub(r"^(down|up)(\d+)\.resize", r"\1\2.\1samplers.0.conv", ".".join(parts))
    for theirs, ours in _NAMES:
        layer = _renamed(layer, ours, theirs)
    if kind == "group_normalization":
        tensor = tensor.ravel()
    elif kind == "affine":
        tensor = tensor.T
    return f"{layer}.{'bias' if role in ('b', 'beta') else 'weight'}", np.ascontiguousarray(tensor)


def _renamed(layer: str, old: str, new: str) -> str:
    pattern = old.replace(".", r"\.").replace("#", r"(\d+)")
    return re.sub(rf"\b{pattern}\b", new.replace("#", r"\1"), layer)
