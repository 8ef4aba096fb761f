"""The networks of NVlabs/stylegan2 and NVlabs/stylegan2-ada, which are written in TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnabla_core import UserError
from nnabla_core.io import TensorFlowNetwork
from nnabla_gan.formats.weights import (
    WHOLE_BATCH,
    Arrays,
    Entry,
    converted,
    count_in,
    flipped,
    label_embedding,
    require,
    sizes_in,
    synthesis_layers,
)
from nnabla_gan.networks.layers import MAPPING_RATE

LAYOUT = "StyleGAN2's"

FIXED = {
    "nonlinearity": "lrelu",
    "mapping_nonlinearity": "lrelu",
    "resample_kernel": [1, 3, 3, 1],
    "normalize_latents": True,
    "use_noise": True,
    "mbstd_num_features": 1,
    "use_pagan": False,
    "use_spectral_norm": False,
    "adaptive_dropout": 0,
    "score_max": 1,
}
"""Options that our networks reproduce at one value only."""
FUNCTIONS = {
    "synthesis_func": ("G_synthesis", "G_synthesis_stylegan2"),
    "mapping_func": ("G_mapping",),
}
"""The functions that may build the generator's two halves."""

READ = ("architecture", "conv_clamp", "mapping_lrmul", "mbstd_group_size")
IN_THE_SHAPES = (
    *("resolution", "num_channels", "label_size", "latent_size", "dlatent_size", "label_fmaps"),
    *("mapping_layers", "mapping_fmaps", "fmap_base", "fmap_decay", "fmap_min", "fmap_max"),
)
NOT_IN_THE_WEIGHTS = (
    *("truncation_psi", "truncation_cutoff", "truncation_psi_val", "truncation_cutoff_val"),
    *("style_mixing_prob", "dlatent_avg_beta", "w_avg_beta", "randomize_noise", "freeze_layers"),
    *("dtype", "num_fp16_res", "fused_modconv", "structure"),
)


def read_generator(G: TensorFlowNetwork) -> tuple[Arrays, dict[str, Any]]:
    """The generator's weights by our names, and the keys that their shapes do not tell."""
    tensors = dict(_variables(G, ""))
    if any("_lod" in name or "/StyleMod/" in name for name in tensors):
        raise UserError("It is a StyleGAN 1, or one of StyleGAN2's configurations A to D.")
    options = _options(G)
    require("generator's architecture", options.get("architecture", "skip"), "skip")
    tensors.pop("lod", None)  # the level of detail, which StyleGAN2 never uses
    settings = {"generator.clamp": options.get("conv_clamp")}
    entries = [
        Entry("dlatent_avg", "dlatent_avg", np.atleast_2d),
        Entry("synthesis/4x4/Const/const", "synthesis/constant"),
        *_label(tensors, "mapping/LabelEmbed", "mapping/label"),
    ]
    if "mapping/LabelConcat/weight" in tensors:  # the first release's conditioning
        entries.append(Entry("mapping/LabelConcat/weight", "mapping/label/W"))
        settings["generator.normalise_jointly"] = True
    scale = options.get("mapping_lrmul", 0.01) / MAPPING_RATE
    for index in range(count_in(tensors, r"mapping/Dense\d+/weight")):
        entries += _dense(f"mapping/Dense{index}", f"mapping/dense{index}", scale)
    sizes = sizes_in(tensors, r"synthesis/(\d+)x")
    if sizes == [4]:
        raise UserError("Its resolution is 4, and the least supported is 8.")
    for theirs, ours in synthesis_layers(sizes):
        entries += _modulated(f"synthesis/{theirs}", ours)
    entries += [Entry(f"synthesis/noise{i}", f"noise/{i}") for i in range(2 * len(sizes) - 1)]
    return converted(tensors, entries, LAYOUT), settings


def read_discriminator(D: TensorFlowNetwork) -> tuple[Arrays, dict[str, Any]]:
    """The discriminator's weights by our names, and the keys that their shapes do not tell."""
    tensors = dict(_variables(D, ""))
    options = _options(D)
    architecture = options.get("architecture", "resnet")
    require("discriminator's architecture", architecture, "resnet", "orig")
    is_first_release = D.state["version"] == 4
    if is_first_release and options.get("label_size") and "LabelEmbed/weight" not in tensors:
        _add_one_hot_embedding(tensors)
    sizes = sizes_in(tensors, r"(\d+)x")[1:]
    label_layers = count_in(tensors, r"Mapping\d+/weight")
    entries = [
        *_convolution(f"{sizes[-1]}x{sizes[-1]}/FromRGB", "from_image"),
        *_convolution("4x4/Conv", "head/conv"),
        *_dense("4x4/Dense0", "head/dense"),
        *_dense("Output", "head/logit"),
        *_label(tensors, "LabelEmbed", "head/label"),
    ]
    scale = options.get("mapping_lrmul", 0.1) / MAPPING_RATE
    for index in range(label_layers):
        entries += _dense(f"Mapping{index}", f"head/mapping/dense{index}", scale)
    for size in sizes:
        entries += _convolution(f"{size}x{size}/Conv0", f"{size}/conv")
        entries += _convolution(f"{size}x{size}/Conv1_down", f"{size}/down")
        if architecture == "resnet":
            entries.append(Entry(f"{size}x{size}/Skip/weight", f"{size}/skip/W", _filters))
    group = options.get("mbstd_group_size", 4 if is_first_release else None)
    if is_first_release and group in (0, 1):  # that release then leaves the layer out
        raise UserError(f"Its mbstd_group_size is {group}, and the least supported is 2.")
    settings = {
        "discriminator.residual": architecture == "resnet",
        "discriminator.clamp": options.get("conv_clamp"),
        "discriminator.stddev_group": group or WHOLE_BATCH,
        "discriminator.label_layers": label_layers if "LabelEmbed/weight" in tensors else None,
    }
    return converted(tensors, entries, LAYOUT), settings


def _add_one_hot_embedding(tensors: dict[str, np.ndarray]) -> None:
    """The first release has an output for each class. Projecting on a one-hot vector picks it."""
    width, classes = tensors["Output/weight"].shape
    if classes > width:
        raise UserError(f"Its discriminator has {classes} outputs, and at most {width} fit.")
    tensors["Output/weight"] = np.pad(tensors["Output/weight"], [(0, 0), (0, width - classes)])
    tensors["Output/bias"] = np.pad(tensors["Output/bias"], (0, width - classes))
    tensors["LabelEmbed/weight"] = np.eye(classes, width) * np.sqrt(width)
    tensors["LabelEmbed/bias"] = np.zeros(width)


def _variables(network: TensorFlowNetwork, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in network.state["variables"]:
        yield prefix + name, np.asarray(getattr(value, "values", value), np.float32)
    for name, component in network.state.get("components", {}).items():
        yield from _variables(component, f"{prefix}{name}/")


def _options(network: TensorFlowNetwork) -> dict[str, Any]:
    """The options that a network was built with. Those that ours cannot follow are refused."""
    require("pickle version", network.state["version"], 4, 5)
    options = network.state["static_kwargs"]
    for name, value in options.items():
        if name in FIXED:
            require(name, value, FIXED[name])
        elif name in FUNCTIONS:
            require(name, str(value).rpartition(".")[2], *FUNCTIONS[name])
        elif name not in (*READ, *IN_THE_SHAPES, *NOT_IN_THE_WEIGHTS):
            raise UserError(f"It was built with an unknown option, {name!r:.80}.")
    return options


def _filters(w: np.ndarray) -> np.ndarray:
    """(k, k, in, out) -> (out, in, k, k)."""
    return w.transpose(3, 2, 0, 1)


def _up_filters(w: np.ndarray) -> np.ndarray:
    """(k, k, in, out) -> (in, out, k, k), for a transposed convolution."""
    return flipped(w.transpose(2, 3, 0, 1))


def _label(tensors: dict[str, np.ndarray], theirs: str, ours: str) -> Iterator[Entry]:
    if f"{theirs}/weight" in tensors:
        bias = tensors.pop(f"{theirs}/bias")
        yield Entry(f"{theirs}/weight", f"{ours}/W", lambda w: label_embedding(w, bias))


def _dense(theirs: str, ours: str, scale: float = 1.0) -> list[Entry]:
    return [
        Entry(f"{theirs}/weight", f"{ours}/W", lambda w: w * scale),
        Entry(f"{theirs}/bias", f"{ours}/b", lambda b: b * scale),
    ]


def _convolution(theirs: str, ours: str) -> list[Entry]:
    return [Entry(f"{theirs}/weight", f"{ours}/W", _filters), Entry(f"{theirs}/bias", f"{ours}/b")]


def _modulated(theirs: str, ours: str) -> Iterator[Entry]:
    yield Entry(f"{theirs}/weight", f"{ours}/W", _up_filters if ours.endswith("/up") else _filters)
    yield Entry(f"{theirs}/bias", f"{ours}/b")
    yield Entry(f"{theirs}/mod_weight", f"{ours}/style/W")
    # They add 1 to the style in the graph; here the bias starts at 1.
    yield Entry(f"{theirs}/mod_bias", f"{ours}/style/b", lambda b: b + 1)
    if not ours.endswith("/to_image"):
        yield Entry(f"{theirs}/noise_strength", f"{ours}/noise_strength", np.ravel)
