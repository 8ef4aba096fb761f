"""Load a feature network, and apply it to images of any size and colour."""

from __future__ import annotations

import hashlib
import os
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Callable

import nnabla as nn
import nnabla.functions as F
import numpy as np
from PIL import Image

from nnabla_core.errors import UserError
from nnabla_core.graph.ops import constant, mean_per_example
from nnabla_core.graph.scope import Scope
from nnabla_core.io.hub import model_file, pinned, read_json, read_safetensors
from nnabla_core.scores.networks import inception
from nnabla_core.scores.networks.convnets import resnet_maps, vgg_maps
from nnabla_core.scores.networks.dinov2 import dinov2_tokens
from nnabla_core.scores.networks.weights import Weights

RESIZE_FILTER = "bicubic, antialiased"
"""How images are resized for a feature network, in words, for the record of a score."""
USUAL_SIZE = 224
_CONVNETS = {
    **dict.fromkeys(("resnet18", "resnet34"), resnet_maps),
    **dict.fromkeys(("vgg11", "vgg13", "vgg16", "vgg19"), vgg_maps),
}
_DINOV2_OPTIONS = {"hidden_act": "gelu", "use_swiglu_ffn": False, "qkv_bias": True}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class FeatureNetwork:
    """A pretrained image network, with its weights in `scope`.

    `model` is a Hugging Face name, or a folder with config.json and model.safetensors.
    A single file is the Inception of FID, which has one size and its own filter.
    Images are (N, 1 or 3 or 4, H, W) in [-1, 1], and are resized to `size` in the graph.
    """

    def __init__(self, model: str, size: int, scope: Scope) -> None:
        self.model = model
        self.size = size
        self.resize_filter = RESIZE_FILTER
        self.config: dict[str, Any] = {}
        self.family: str | None
        if os.path.isfile(os.path.expanduser(model)):
            if size not in (USUAL_SIZE, inception.SIZE):
                raise UserError(f"Inception takes {inception.SIZE} pixels. Leave out feature_size.")
            self.family = "inception"
            self.size = inception.SIZE
            self.resize_filter = inception.RESIZE_FILTER
            tensors = inception.read_weights(Path(model).expanduser())
        else:
            files = pinned(model, "config.json")
            self.config = read_json(model_file(files, "config.json"))
            self.family = self.config.get("model_type") or self.config.get("architecture")
            self._check()
            tensors = read_safetensors(model_file(files, "model.safetensors"))
        self.weights = Weights(model, tensors, scope)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the weights, the settings and the size, and not with where they are."""
        digest = hashlib.sha256(f"{self.config} {self.size}".encode())
        for name in sorted(self.weights.tensors):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()

    def embedding(self, image: nn.Variable) -> nn.Variable:
        """One vector for each image."""
        if self.family == "inception":
            colour = _resized(_as_colour(image), self.size, inception.resize_matrix)
            return inception.inception_embedding(self.weights, colour)
        if self.family == "dinov2":
            return dinov2_tokens(self.weights, self.config, self._prepared(image))[:, 0]
        return F.mean(self.maps(image)[-1], axis=(2, 3))

    def patches(self, image: nn.Variable) -> nn.Variable:
        """(N, patches, width), row by row: DINOv2's patch tokens, or the last feature map's."""
        if self.family == "dinov2":
            return dinov2_tokens(self.weights, self.config, self._prepared(image))[:, 1:]
        last = self.maps(image)[-1]
        return F.transpose(F.reshape(last, (*last.shape[:2], -1)), (0, 2, 1))

    def maps(self, image: nn.Variable, count: int | None = None) -> list[nn.Variable]:
        """A convolutional network's activations at its five sizes, or the `count` largest."""
        if self.family not in _CONVNETS:
            raise UserError(f"A perceptual distance needs a ResNet or a VGG, not {self.model}.")
        return list(islice(_CONVNETS[self.family](self.weights, self._prepared(image)), count))

    def directions(self, image: nn.Variable, count: int | None = None) -> list[nn.Variable]:
        """The feature maps, with each pixel's vector scaled to unit length."""
        maps = self.maps(image, count)
        return [h * (F.sum(h * h, 1, keepdims=True) + 1e-8) ** -0.5 for h in maps]

    def _prepared(self, image: nn.Variable) -> nn.Variable:
        image = _resized(_as_colour(image), self.size, _resize_matrix)
        statistics: dict[str, Any] = {**_IMAGENET, **self.config.get("pretrained_cfg", {})}
        mean = constant(np.reshape(statistics["mean"], (1, 3, 1, 1)))
        std = constant(np.reshape(statistics["std"], (1, 3, 1, 1)))
        return ((image + 1) / 2 - mean) / std

    def _check(self) -> None:
        if self.family == "dinov2":
            for key, supported in _DINOV2_OPTIONS.items():
                if self.config.get(key, supported) != supported:
                    raise UserError(f"{self.model} has {key}={self.config[key]}: not implemented.")
            if self.size % (patch := self.config["patch_size"]):
                raise UserError(f"The feature size {self.size} must be a multiple of {patch}.")
        elif self.family not in _CONVNETS:
            raise UserError(
                f"{self.model} is a '{self.family}' model. Feature networks are dinov2, and "
                f"timm's {', '.join(_CONVNETS)}."
            )
        elif self.size < 32:
            raise UserError(f"The feature size {self.size} is too small: use 32 or more.")


def perceptual_distance(first: list[nn.Variable], second: list[nn.Variable]) -> nn.Variable:
    """LPIPS without its learned channel weights, (N,), between two batches' `directions`."""
    return F.add_n(*(mean_per_example((a - b) ** 2) * a.shape[1] for a, b in zip(first, second)))


def _as_colour(image: nn.Variable) -> nn.Variable:
    if image.shape[1] == 4:  # on white, as data sets are read
        return 1 + (image[:, :3] - 1) * (image[:, 3:] + 1) / 2
    return image if image.shape[1] == 3 else F.concatenate(image, image, image, axis=1)


def _resized(
    image: nn.Variable, size: int, matrix: Callable[[int, int], np.ndarray]
) -> nn.Variable:
    if image.shape[2:] == (size, size):
        return image
    for _ in range(2):  # the last axis, then the other
        taps = constant(matrix(image.shape[3], size))
        image = F.transpose(F.affine(image, taps, base_axis=3), (0, 1, 3, 2))
    return image


def _resize_matrix(old: int, new: int) -> np.ndarray:
    """(old, new): what Pillow's filter does to each unit vector."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((new, old), Image.Resampling.BICUBIC))
