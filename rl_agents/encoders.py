"""Encoders: from the parts of an observation to one vector of features."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Optional

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from pydantic import Field

from nnabla_core import Scope, UserError, constant
from nnabla_core.config import Registry, Tunable, Variant, VariantConfig
from nnabla_core.graph import joined
from rl_agents.environments.observations import Observation, Part
from rl_agents.environments.spaces import MASK
from rl_agents.networks import Widths, dense
from rl_agents.units import EngineState, Normaliser

_SMALLEST_SIDE = 8
_MOST_COLOURS = 4
_SHIFT_SHARE = 4 / 84  # DrQ-v2's. On smaller images, its 4 pixels would hide where things are


class Encoder(Variant):
    """Turns the parts of an observation into the features that the actor and critics share.

    Create parameters inside `self.scope`. The loss of the critics named `critic` trains them.
    """

    ends_with_vector: ClassVar[bool] = False
    """Whether the features end with `vector`, and nothing else reads its parts. If so, they may
    change under run.init_from."""

    def __init__(
        self, config: VariantConfig, scope: Scope, parts: Sequence[Part], statistics: Scope | None
    ) -> None:
        """`statistics` is where the normaliser keeps its state, unless model.normalise is false."""
        super().__init__(config)
        self.scope = scope
        self._inputs = parts
        self.parts = [part for part in parts if part.name != MASK]
        self.vector_parts = [part for part in self.parts if self.is_vector(part)]
        self.vector_size = sum(math.prod(part.network_shape) for part in self.vector_parts)
        self.normaliser = None
        if statistics is not None and self.vector_parts:
            self.normaliser = Normaliser(statistics, self.vector_parts)
        self.origins: Observation = {}
        """What is subtracted, before the graph, from each vector part that lies far from zero."""

    @abstractmethod
    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """Each part by name, as (batch, *network_shape) in its own units -> (batch, features)."""

    def features(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """What the actor and the critics take: the encoded parts, and last any mask as it is."""
        encoded = self({part.name: observation[part.name] for part in self.parts})
        return joined([encoded, observation[MASK]]) if MASK in observation else encoded

    def is_vector(self, part: Part) -> bool:
        """Whether `vector` includes this part. By default it includes all."""
        return True

    def vector(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """The vector parts, flattened, joined and standardised as model.normalise says."""
        vector = self._joined(observation)
        return vector if self.normaliser is None else self.normaliser(vector)

    def augmented(self, observation: Observation, random: np.random.Generator) -> Observation:
        """The arrays (updates, batch, ...) that an update sees. By default they are unchanged."""
        return observation

    def observe(self, observation: Mapping[str, nn.Variable]) -> list[nn.Variable]:
        """The assigns to run on each observation that the training sees."""
        if self.normaliser is None:
            return []
        return [self.normaliser.update(self._joined(observation))]

    def calibrated(self, seen: Observation, state: EngineState, always: bool) -> EngineState:
        """The changes to the engine's state that suit the observations before the first update."""
        return {} if self.normaliser is None else self.normaliser.calibrated(seen, state, always)

    def read_origins(self, state: EngineState) -> None:
        """Bring `origins` up to date with the engine's state."""
        if self.normaliser is not None:
            self.origins = self.normaliser.origins(state)

    def arrays(self, observation: Observation) -> Observation:
        """An observation or a batch as the graph takes it: choices one-hot, less any origins."""
        arrays = {part.name: part.for_network(observation[part.name]) for part in self._inputs}
        return {**arrays, **{name: arrays[name] - x for name, x in self.origins.items()}}

    def inputs(self, batch_size: int) -> dict[str, nn.Variable]:
        """A new variable for each part, by name."""
        return {part.name: nn.Variable((batch_size, *part.network_shape)) for part in self._inputs}

    def exported(self, positions: np.ndarray) -> tuple[dict[str, nn.Variable], nn.Variable]:
        """The inputs of an .nnp file, by name, and the features made of them.

        `positions` says where each entry of the joined parts lies in a flattened observation.
        """
        inputs = self.inputs(1)
        return inputs, self(inputs)

    def _joined(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        pieces = [observation[part.name] for part in self.vector_parts]
        return joined([x if x.ndim == 2 else F.reshape(x, (x.shape[0], -1)) for x in pieces])


class Flat(Encoder):
    """All parts as one vector."""

    ends_with_vector = True

    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """The features are the observation itself."""
        return self.vector(observation)

    def exported(self, positions: np.ndarray) -> tuple[dict[str, nn.Variable], nn.Variable]:
        """The file has one input, whose rows are flattened observations."""
        flat = nn.Variable((1, self.vector_size))
        is_in_order = (np.diff(positions) == 1).all()
        vector = flat if is_in_order else F.gather(flat, constant(positions), axis=1)
        return {"observation": flat}, vector if self.normaliser is None else self.normaliser(vector)


class Pixels(Encoder):
    """A convolutional network for each image, after DrQ-v2 (Yarats et al. 2022, section 3.1).

    Other parts are appended as a vector.
    """

    class Config(VariantConfig):
        """The settings of the pixel encoder."""

        widths: Widths = (32, 32, 32)
        """Channels of each 3×3 convolution. Each halves the image's sides."""
        features: Annotated[int, Field(ge=2, le=16_384)] = 50
        """Features made of each image."""
        shift: Tunable[Optional[Annotated[int, Field(ge=0, le=1024)]]] = None
        """The most pixels by which updates move an image. By default 4 for each 84 of its side."""
        only_bytes: bool = False
        """Take only uint8 arrays for images, and flatten a matrix of floats like a vector."""

    config: Config
    ends_with_vector = True

    @property
    def images(self) -> list[Part]:
        """The parts that are images."""
        return [part for part in self.parts if not self.is_vector(part)]

    def is_vector(self, part: Part) -> bool:
        """Every part but the images."""
        return not is_image(part) or (self.config.only_bytes and part.dtype != np.uint8)

    def __call__(self, observation: Mapping[str, nn.Variable]) -> nn.Variable:
        """The features of each image, then the vector."""
        if not self.images:
            parts = ", ".join(f"{part.name} is {part.dtype} {part.shape}" for part in self.parts)
            raise UserError(
                f"model.encoder=pixels needs an image of at least {_SMALLEST_SIDE} pixels a side, "
                f"but {parts}."
            )
        features = []
        for index, part in enumerate(self.images):
            image = _channels_first(observation[part.name], part)
            if part.dtype == np.uint8:
                image = image / 255
            else:
                darkest = self.scope.buffer(f"image{index}/darkest", np.zeros((1, 1, 1, 1)))
                contrast = self.scope.buffer(f"image{index}/contrast", np.zeros((1, 1, 1, 1)))
                image = (image - darkest) / (contrast + F.equal_scalar(contrast, 0))
            with self.scope, nn.parameter_scope(f"image{index}"):
                features.append(self._encode(image))
        if self.vector_parts:
            features.append(self.vector(observation))
        return joined(features)

    def calibrated(self, seen: Observation, state: EngineState, always: bool) -> EngineState:
        """An image that is not uint8 gets the range of the values that were seen."""
        changes = dict(super().calibrated(seen, state, always))
        for index, part in enumerate(self.images):
            prefix = f"{self.scope.name}/image{index}"
            if part.dtype != np.uint8 and not state[f"{prefix}/contrast"].any():
                darkest = float(seen[part.name].min())
                contrast = float(seen[part.name].max()) - darkest
                changes[f"{prefix}/darkest"] = np.full((1, 1, 1, 1), darkest)
                changes[f"{prefix}/contrast"] = np.full((1, 1, 1, 1), contrast or abs(darkest))
        return changes

    def augmented(self, observation: Observation, random: np.random.Generator) -> Observation:
        """Shift each image, with all of its frames, and repeat its edge into the gap."""
        shifted = {
            part.name: _shifted(observation[part.name], part, self.config.shift, random)
            for part in self.images
        }
        return {**observation, **shifted}

    def _encode(self, image: nn.Variable) -> nn.Variable:
        """(batch, channels, H, W) in [0, 1] -> (batch, features) in [-1, 1]"""
        x = image - 0.5
        for index, width in enumerate(self.config.widths):
            x = PF.convolution(x, width, (3, 3), pad=(1, 1), stride=(2, 2), name=f"conv{index}")
            x = F.relu(x)
        x = dense(F.reshape(x, (x.shape[0], -1)), self.config.features, "output")
        return F.tanh(PF.layer_normalization(x))


ENCODERS: Registry[Encoder] = Registry("encoder", Encoder, {"flat": Flat, "pixels": Pixels})
"""The built-in encoders: each class, by its short name."""


def is_image(part: Part) -> bool:
    """Whether a part is (H, W), (H, W, C) or (C, H, W), perhaps as a stack of frames."""
    shape = part.shape if part.dtype == np.uint8 else part.frame_shape
    if len(shape) < 2:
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
    """Each of the images (..., *part.shape), moved by up to `most` pixels along both axes."""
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
