"""NVIDIA's StyleGAN2 and StyleGAN2-ADA .pkl files, from their PyTorch or their TensorFlow code."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnabla_core import UserError
from nnabla_core.io import (
    MALFORMED,
    TensorFlowNetwork,
    TorchModule,
    read_pickle,
)
from nnabla_gan.formats import nvidia_pytorch, nvidia_tensorflow
from nnabla_gan.formats.weights import Arrays, Imported, require


def read(path: Path) -> Imported:
    """The networks in a .pkl file. Nothing in the file is run."""
    content = read_pickle(path)
    try:
        imported = _converted(content)
        _check_shapes(imported)
    except UserError as error:
        raise UserError(f"Cannot import {path}. {error}") from None
    except MALFORMED as error:
        raise UserError(f"{path} is not laid out as NVIDIA's StyleGAN2 is ({error!r}).") from error
    return imported


def _converted(content: Any) -> Imported:
    layout: Any
    if isinstance(content, dict) and isinstance(content.get("G_ema"), TorchModule):
        layout = nvidia_pytorch
        content = (content.get("G") or content["G_ema"], content.get("D"), content["G_ema"])
    elif isinstance(content, (tuple, list)) and [*map(type, content)] == [TensorFlowNetwork] * 3:
        layout = nvidia_tensorflow
    else:
        raise UserError("It holds neither G_ema nor the three networks (G, D, Gs) of a StyleGAN2.")
    G, D, average = content
    generator, _ = layout.read_generator(G)
    averaged, settings = layout.read_generator(average)
    if D is None:
        return Imported(generator, averaged, None, settings)
    discriminator, more_settings = layout.read_discriminator(D)
    return Imported(generator, averaged, discriminator, {**settings, **more_settings})


def _check_shapes(imported: Imported) -> None:
    """Refuse the options that show only in the weights' shapes, by PyTorch's and TF's names."""
    G = imported.average
    w_size = G["dlatent_avg"].size
    require("img_channels (num_channels)", len(G["synthesis/4/to_image/W"]), 1, 3, 4)
    require("kernel_size", G["synthesis/4/conv/W"].shape[-1], 3)
    if "mapping/dense0/W" not in G:
        raise UserError("Its num_layers (mapping_layers) is 0, and the least supported is 1.")
    _check_mapping("generator", G, "mapping/label/W", "mapping/dense0/W", w_size)
    if not imported.architecture().latent_size:
        raise UserError("Its z_dim (latent_size) is 0, and the least supported is 1.")

    D = imported.discriminator
    if D is not None:
        width = len(D["head/conv/W"])
        require("discriminator's last width (fmap_base)", D["head/dense/W"].shape[1], width)
        if "head/label/W" in D:
            require("cmap_dim (mapping_fmaps)", D["head/logit/W"].shape[1], width)
            _check_mapping("discriminator", D, "head/label/W", "head/mapping/dense0/W", width)


def _check_mapping(network: str, weights: Arrays, label: str, first: str, width: int) -> None:
    """Our mapping networks have one width throughout, in their label's embedding too."""
    options = {label: "embed_features (label_fmaps)", first: "layer_features (mapping_fmaps)"}
    for name, option in options.items():
        if name in weights:
            require(f"{network}'s {option}", weights[name].shape[1], width)
