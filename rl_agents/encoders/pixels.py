"""A convolutional encoder with random shifts, after DrQ-v2 (Yarats et al. 2022, section 3.1)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from pydantic import Field

from nnabla_core import UserError
from nnabla_core.config import Count, Natural, Tunable, VariantConfig
from nnabla_core.graph import joined
from rl_agents.encoders.base import Encoder
from rl_agents.environments.observations import Observation, Part
from rl_agents.networks.layers import dense

_SMALLEST_SIDE = 8
_MOST_COLOURS = 4
_SHIFT_SHARE = 4 / 84  # DrQ-v2's. On smaller images, its 4 pixels would hide where things are


class Pixels(Encoder):
    """A convolutional network for each uint8 image. Other parts are appended as a vector."""

    class Config(VariantConfig):
        """The settings of the pixel encoder."""

        widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (32, 32, 32)
        """Channels of each 3×3 convolution. Each halves the image's sides."""
        features: Annotated[int, Field(ge=2)] = 50
        """Features made of each image."""
        shift: Tunable[Optional[Natural]] = None
        """The most pixels by which updates move an image. By default 4 for each 84 of its side."""

    config: Config

    @property
    def images(self) -> list[Part]:
        """The parts that are images."""
        return [part for part in self.parts if not self.is_vector(part)]

    def is_vector(self, part: Part) -> bool:
        """All but images."""
        return not is_image(part)

    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """The features of each image, then the vector."""
        if not self.images:
            parts = ", ".join(f"{part.name} is {part.dtype} {part.shape}" for part in self.parts)
            raise UserError(
                f"model.encoder=pixels needs a uint8 image of at least {_SMALLEST_SIDE} pixels "
                f"a side, but {parts}."
            )
        features = []
        for index, part in enumerate(self.images):
            with self.scope, nn.parameter_scope(f"image{index}"):
                features.append(self._encode(_channels_first(observation[part.name], part)))
        if self.vector_parts:
            features.append(self.vector(observation))
        return joined(features)

    def augmented(self, observation: Observation, random: np.random.Generator) -> Observation:
        """Shift each image, with all of its frames, and repeat its edge into the gap."""
        shifted = {
            part.name: _shifted(observation[part.name], part, self.config.shift, random)
            for part in self.images
        }
        return {**observation, **shifted}

    def _encode(self, image: nn.Variable) -> nn.Variable:
        """(batch, channels, H, W) in [0, 255] -> (batch, features) in [-1, 1]"""
        x = image / 255 - 0.5
        for index, width in enumerate(self.config.widths):
            x = PF.convolution(x, width, (3, 3), pad=(1, 1), stride=(2, 2), name=f"conv{index}")
            x = F.relu(x)
        x = dense(F.reshape(x, (x.shape[0], -1)), self.config.features, "output")
        return F.tanh(PF.layer_normalization(x))


def is_image(part: Part) -> bool:
    """Whether it is uint8 (H, W), (H, W, C) or (C, H, W), perhaps as a stack of frames."""
    if part.dtype != np.uint8 or len(part.shape) < 2:
        return False
    height = _height_axis(part)
    return min(part.shape[height], part.shape[height + 1]) >= _SMALLEST_SIDE


def _height_axis(part: Part) -> int:
    """The axis of the image's rows. Its columns come next."""
    has_colours_last = len(part.shape) >= 3 and part.shape[-1] <= _MOST_COLOURS
    return len(part.shape) - 3 if has_colours_last else len(part.shape) - 2


def _channels_first(image: nn.Variable, part: Part) -> nn.Variable:
    """(batch, *part.shape) -> (batch, frames · colours, H, W)"""
    height = 1 + _height_axis(part)
    others = [axis for axis in range(image.ndim) if axis not in (height, height + 1)]
    image = F.transpose(image, (*others, height, height + 1))
    return F.reshape(image, (image.shape[0], -1, *image.shape[-2:]))


def _shifted(
    images: np.ndarray, part: Part, most: int | None, random: np.random.Generator
) -> np.ndarray:
    """`images` is (..., *part.shape)."""
    axis = _height_axis(part)
    height, width = part.shape[axis : axis + 2]
    if most is None:
        most = round(_SHIFT_SHARE * min(height, width))
    padding = [(0, 0)] * (1 + len(part.shape))
    padding[1 + axis : 3 + axis] = [(most, most)] * 2
    padded = np.pad(images.reshape(-1, *part.shape), padding, mode="edge")
    corners = random.integers(2 * most + 1, size=(len(padded), 2)).tolist()
    frames = [slice(None)] * axis
    crops = []
    for image, (top, left) in zip(padded, corners):
        window = (*frames, slice(top, top + height), slice(left, left + width))
        crops.append(image[window])
    return np.reshape(crops, images.shape)
