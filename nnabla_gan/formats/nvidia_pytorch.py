"""The networks of NVlabs/stylegan2-ada-pytorch, and the StyleGAN2 of NVlabs/stylegan3."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnabla_core import UserError
from nnabla_core.io import TorchModule
from nnabla_gan.formats.weights import (
    WHOLE_BATCH,
    Arrays,
    Entry,
    converted,
    count_in,
    label_embedding,
    require,
    sizes_in,
)
from nnabla_gan.networks.layers import BLUR, MAPPING_RATE

LAYOUT = "StyleGAN2-ADA's"

KNOWN_OPTIONS = {
    *("z_dim", "c_dim", "w_dim", "img_resolution", "img_channels", "channel_base", "channel_max"),
    *("num_layers", "embed_features", "layer_features", "lr_multiplier", "w_avg_beta", "cmap_dim"),
    *("architecture", "activation", "resample_filter", "conv_clamp", "kernel_size", "use_noise"),
    *("mbstd_group_size", "mbstd_num_channels", "freeze_layers"),
    *("num_fp16_res", "fp16_channels_last", "fused_modconv_default"),
}
"""All that NVIDIA's constructors take. Any other option is a fork's, with an unknown effect."""


def read_generator(G: TorchModule) -> tuple[Arrays, dict[str, Any]]:
    """The generator's weights by our names, and the keys that their shapes do not tell."""
    modules = dict(_modules(G, ""))
    if "synthesis.input." in modules:
        raise UserError("It is a StyleGAN3, whose alias-free layers are not implemented.")
    _check_known(G.attributes.get("_init_kwargs", {}))
    require("generator's architecture", modules["synthesis.b4."]["architecture"], "skip")
    tensors = _tensors(modules)
    require("use_noise", "synthesis.b4.conv1.noise_strength" in tensors, True)
    if "synthesis.b8." not in modules:
        raise UserError("Its img_resolution is 4, and the least supported is 8.")
    if "mapping.w_avg" not in tensors:
        raise UserError("Its w_avg_beta is None, so it has no average w to truncate toward.")
    entries = [
        *_mapping(tensors, modules, "mapping/label", "mapping"),
        Entry("mapping.w_avg", "dlatent_avg", np.atleast_2d),
        Entry("synthesis.b4.const", "synthesis/constant", lambda x: x[None]),
    ]
    for level, size in enumerate(sizes_in(tensors, r"synthesis\.b(\d+)\.")):
        theirs = f"synthesis.b{size}"
        ours = f"synthesis/{size}"
        if size > 4:
            entries += _styled(f"{theirs}.conv0", f"{ours}/up", 2 * level - 1, up=True)
        entries += _styled(f"{theirs}.conv1", f"{ours}/conv", 2 * level, up=False)
        entries += _convolution(f"{theirs}.torgb", f"{ours}/to_image")
        entries += _dense(f"{theirs}.torgb.affine", f"{ours}/to_image/style")
    settings = {"generator.clamp": modules["synthesis.b4.conv1."]["conv_clamp"]}
    return converted(tensors, entries, LAYOUT), settings


def read_discriminator(D: TorchModule) -> tuple[Arrays, dict[str, Any]]:
    """The discriminator's weights by our names, and the keys that their shapes do not tell."""
    modules = dict(_modules(D, ""))
    _check_known(D.attributes.get("_init_kwargs", {}))
    architecture = modules["b4."]["architecture"]
    require("discriminator's architecture", architecture, "resnet", "orig")
    stddev = modules.get("b4.mbstd.", {"num_channels": 0})
    require("mbstd_num_channels", stddev["num_channels"], 1)
    tensors = _tensors(modules)
    sizes = sizes_in(tensors, r"b(\d+)\.")[1:]
    entries = [
        *_convolution(f"b{sizes[-1]}.fromrgb", "from_image"),
        *_convolution("b4.conv", "head/conv"),
        *_dense("b4.fc", "head/dense"),
        *_dense("b4.out", "head/logit"),
        *_mapping(tensors, modules, "head/label", "head/mapping"),
    ]
    for size in sizes:
        entries += _convolution(f"b{size}.conv0", f"{size}/conv")
        entries += _convolution(f"b{size}.conv1", f"{size}/down")
        if architecture == "resnet":
            entries.append(Entry(f"b{size}.skip.weight", f"{size}/skip/W"))
    settings = {
        "discriminator.residual": architecture == "resnet",
        "discriminator.clamp": modules["b4.conv."]["conv_clamp"],
        "discriminator.stddev_group": stddev["group_size"] or WHOLE_BATCH,
    }
    if "mapping." in modules:
        settings["discriminator.label_layers"] = count_in(tensors, r"mapping\.fc\d+\.weight")
    return converted(tensors, entries, LAYOUT), settings


def _check_known(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name.endswith("_kwargs"):
            _check_known(value)
        elif name not in KNOWN_OPTIONS:
            raise UserError(f"It was built with an unknown option, {name!r:.80}.")


def _modules(module: TorchModule, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The attributes of a module and of all inside it, by prefixes such as 'b4.conv.'."""
    yield prefix, module.attributes
    for name, child in module.attributes["_modules"].items():
        if child is not None:
            yield from _modules(child, f"{prefix}{name}.")


def _tensors(modules: dict[str, dict[str, Any]]) -> dict[str, np.ndarray]:
    """All parameters and buffers. A layer with another activation or filter is refused."""
    tensors = {}
    for prefix, attributes in modules.items():
        if "activation" in attributes:
            is_linear = prefix.endswith((".affine.", ".skip.", ".embed.", ".out."))
            expected = "linear" if is_linear else "lrelu"
            require(f"{prefix}activation", attributes["activation"], expected)
        for name, value in {**attributes["_parameters"], **attributes["_buffers"]}.items():
            if name == "resample_filter":
                if not np.array_equal(value, BLUR):
                    raise UserError(f"Its {prefix}resample_filter is not [1, 3, 3, 1].")
            elif value is not None:
                tensors[prefix + name] = np.asarray(value, np.float32)
    return tensors


def _mapping(
    tensors: dict[str, np.ndarray], modules: dict[str, dict[str, Any]], label: str, ours: str
) -> Iterator[Entry]:
    """A mapping network: its label embedding, if any, and its dense layers."""
    if "mapping.embed.weight" in tensors:
        bias = tensors.pop("mapping.embed.bias")
        yield Entry("mapping.embed.weight", f"{label}/W", lambda w: label_embedding(w.T, bias))
    for index in range(count_in(tensors, r"mapping\.fc\d+\.weight")):
        rate = modules[f"mapping.fc{index}."]["bias_gain"]  # the layer's learning-rate multiplier
        yield from _dense(f"mapping.fc{index}", f"{ours}/dense{index}", rate / MAPPING_RATE)


def _dense(theirs: str, ours: str, scale: float = 1.0) -> list[Entry]:
    return [
        Entry(f"{theirs}.weight", f"{ours}/W", lambda w: w.T * scale),
        Entry(f"{theirs}.bias", f"{ours}/b", lambda b: b * scale),
    ]


def _convolution(theirs: str, ours: str) -> list[Entry]:
    return [Entry(f"{theirs}.weight", f"{ours}/W"), Entry(f"{theirs}.bias", f"{ours}/b")]


def _styled(theirs: str, ours: str, noise_index: int, up: bool) -> list[Entry]:
    return [
        Entry(f"{theirs}.weight", f"{ours}/W", lambda w: w.swapaxes(0, 1) if up else w),
        Entry(f"{theirs}.bias", f"{ours}/b"),
        Entry(f"{theirs}.noise_strength", f"{ours}/noise_strength", np.ravel),
        Entry(f"{theirs}.noise_const", f"noise/{noise_index}", lambda x: x[None, None]),
        *_dense(f"{theirs}.affine", f"{ours}/style"),
    ]
