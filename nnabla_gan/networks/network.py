"""The contracts of a generator and of a discriminator, and the shapes that they are built to."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np
from pydantic import Field

from nnabla_core import Config, Scope, UserError
from nnabla_core.config import Variant, VariantConfig

USUAL_LABELS = "usual_labels"
"""A generator's buffer of training labels, for samples that are given no attributes."""
_USUAL_LABEL_COUNT = 1024
_MOST_FIRST_PIXELS = 256

Width = Annotated[int, Field(ge=1, le=8192)]
"""A number of feature maps, or the length of a latent."""
Depth = Annotated[int, Field(ge=1, le=64)]
"""A number of dense layers."""


def doublings(height: int, width: int) -> int:
    """How often the networks double their first feature maps to reach this shape.

    They start as small as they can, with at least 4 pixels on the longer side and 2 on the other.
    """
    count = 0
    rows = height
    columns = width
    while rows % 2 == columns % 2 == 0 and max(rows, columns) >= 8 and min(rows, columns) >= 4:
        rows //= 2
        columns //= 2
        count += 1
    if not count or rows * columns > _MOST_FIRST_PIXELS:
        size = height if height == width else [height, width]
        raise ValueError(
            f"data.size is {size}, which a GAN cannot reach by doubling at most "
            f"{_MOST_FIRST_PIXELS} pixels. Use sides such as 32, 48, 64, 96 or 128"
        )
    return count


class GanArchitecture(Config):
    """The shapes of a model, resolved from the data and the `model` keys."""

    channels: int
    """Channels of the images."""
    classes: int
    """0 for an unconditional model."""
    latent_size: int
    """Length of z."""
    generator_widths: tuple[int, ...]
    """Feature maps at 4, 8, 16, ... pixels."""
    discriminator_widths: tuple[int, ...]
    """The same for the discriminator."""
    first_shape: tuple[int, int] = (4, 4)
    """(height, width) of the smallest feature maps, such as (3, 4) for images of 48 by 64."""
    attributes: int = 0
    """How many numbers the model is conditioned on."""

    @property
    def label_shape(self) -> tuple[int, ...]:
        """One label is a class, (), or with attributes a class followed by those, standardised."""
        return (1 + self.attributes,) if self.attributes else ()

    @property
    def has_labels(self) -> bool:
        """Whether the model has classes or attributes."""
        return bool(self.classes or self.attributes)

    @property
    def sizes(self) -> list[int]:
        """The names of the resolutions: 4, 8, 16, ... They are the sides if the first is 4x4."""
        return [4 << level for level in range(len(self.generator_widths))]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """(height, width) at each of `sizes`."""
        height, width = self.first_shape
        return [(height << level, width << level) for level in range(len(self.sizes))]

    @property
    def size(self) -> int | tuple[int, int]:
        """The images' data.size: the side of a square, or (height, width)."""
        height, width = self.shapes[-1]
        return height if height == width else (height, width)

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        return (self.channels, *self.shapes[-1])

    def as_keys(self) -> dict[str, Any]:
        """The dotted keys of a config that gives these shapes."""
        return {
            "model.latent_size": self.latent_size,
            "model.generator_widths": self.generator_widths,
            "model.discriminator_widths": self.discriminator_widths,
            "model.conditional": self.classes > 0,
            "data.size": self.size,
            "data.channels": self.channels,
        }


class Rendering(NamedTuple):
    """What a generator's synthesis network returns."""

    image: nn.Variable
    """(N, channels, height, width), about [-1, 1]."""
    features: Sequence[nn.Variable] = ()
    """Intermediate feature maps. CDC needs them."""


class Generator(Variant):
    """A generator. A subclass defines `mapping` and `synthesis`, each inside `with self.scope`."""

    takes_attributes: ClassVar[bool] = False
    """Whether `mapping` takes a label of any `architecture.label_shape`."""

    def __init__(self, config: VariantConfig, architecture: GanArchitecture, scope: Scope) -> None:
        super().__init__(config)
        self.architecture = architecture
        self.scope = scope
        self.dlatent_avg = scope.buffer("dlatent_avg", np.zeros((1, self.w_size)))
        with scope:
            maps = [nn.random.prng.randn(1, 1, *shape) for shape in self.noise_shapes]
        self.constant_noise = [scope.buffer(f"noise/{i}", values) for i, values in enumerate(maps)]
        if architecture.attributes:  # a run fills it from its data
            scope.buffer(USUAL_LABELS, np.zeros((_USUAL_LABEL_COUNT, *architecture.label_shape)))
        # A first graph creates the parameters, so that the scope is whole from here on.
        label = nn.Variable((1, *architecture.label_shape))
        w = self.mapping(nn.Variable((1, architecture.latent_size)), label)
        self.synthesis(self.per_layer(w), self.constant_noise)

    @abstractmethod
    def mapping(self, z: nn.Variable, label: nn.Variable) -> nn.Variable:
        """z (N, latent_size), label (N,) -> w (N, w_size). Unconditional models ignore `label`."""

    @abstractmethod
    def synthesis(self, ws: nn.Variable, noise: Sequence[nn.Variable]) -> Rendering:
        """ws (N, style_layers, w_size), and noise (N or 1, 1, h, w) for each of `noise_shapes`."""

    @property
    def w_size(self) -> int:
        """Length of w; by default that of z."""
        return self.architecture.latent_size

    @property
    def style_layers(self) -> int:
        """How many copies of w `synthesis` takes. With the default, 1, there is no mixing."""
        return 1

    @property
    def active_layers(self) -> int:
        """How many style layers, from the first, reach the image. Mixing splits only these."""
        return self.style_layers

    @property
    def noise_shapes(self) -> list[tuple[int, int]]:
        """(height, width) of each noise map that `synthesis` takes; by default there are none."""
        return []

    def per_layer(self, w: nn.Variable) -> nn.Variable:
        """Repeat w (N, w_size) for each layer: (N, style_layers, w_size)."""
        batch, width = w.shape
        return F.broadcast(F.reshape(w, (batch, 1, width)), (batch, self.style_layers, width))

    def styles(self, z: nn.Variable, label: nn.Variable, psi: nn.Variable) -> nn.Variable:
        """The ws of a sample: truncated toward the average w, by one `psi` for each layer."""
        ws = self.per_layer(self.mapping(z, label))
        average = F.reshape(self.dlatent_avg, (1, 1, -1))
        return ws + (average - ws) * F.reshape(1 - psi, (1, -1, 1))


class Discrimination(NamedTuple):
    """What a discriminator returns."""

    logits: nn.Variable
    """(N, 1), or (N, K) with a logit for each of K patches. Positive means real."""
    features: Sequence[nn.Variable] = ()
    """Feature maps, from the largest to the smallest. CDC needs them."""


class Discriminator(Variant):
    """A discriminator. A subclass defines `discriminate`, inside `with self.scope`."""

    takes_attributes: ClassVar[bool] = False
    """Whether `discriminate` takes a label of any `architecture.label_shape`."""

    def __init__(self, config: VariantConfig, architecture: GanArchitecture, scope: Scope) -> None:
        super().__init__(config)
        self.architecture = architecture
        self.scope = scope
        # A first graph creates the parameters, so that the scope is whole from here on.
        label = nn.Variable((1, *architecture.label_shape))
        self.discriminate(nn.Variable((1, *architecture.image_shape)), label, 1)

    @abstractmethod
    def discriminate(self, image: nn.Variable, label: nn.Variable, batches: int) -> Discrimination:
        """image (N, channels, height, width), label (N,) -> logits.

        The rows are `batches` batches end to end, such as a real and a generated one.
        A layer that takes statistics over examples must keep the batches apart.
        """

    @property
    def group_size(self) -> int:
        """How many examples of a batch the network compares with each other; by default 1."""
        return 1

    def per_image(self, values: nn.Variable) -> nn.Variable:
        """Reduce a loss for each logit (N, K) to one for each image (N, 1); by default the mean."""
        if values.shape[1] == 1:
            return values
        return F.mean(values, axis=1, keepdims=True)

    def first_layers(self, sizes: int) -> tuple[str, ...]:
        """The sub-scopes at the largest `sizes` resolutions, which adapt.frozen_sizes freezes."""
        raise UserError(
            f"adapt.frozen_sizes needs {type(self).__name__} to define first_layers. Set it to 0."
        )


def class_axes(network: Generator | Discriminator) -> dict[str, int]:
    """The weights that have a row for each class, by local name, with the axis of those rows.

    They are the weights that grow when the network is built for one more class.
    """
    classes = network.architecture.classes
    larger = network.architecture.changed({"classes": classes + 1})
    own = network.scope.variables()
    axes = {}
    with network.scope:  # so that the probe's random weights come from the engine's stream
        probe = type(network)(network.config, larger, Scope("probe"))
    for name, weight in probe.scope.variables().items():
        if name in own and own[name].shape == weight.shape:
            continue
        if name not in own or classes + 1 not in weight.shape:
            raise UserError(
                f"The classes differ from those of run.init_from, and {type(network).__name__}'s "
                f"'{name}' has no axis of classes alone by which to match them. Embed the label."
            )
        axes[name] = int(np.argmax(np.subtract(weight.shape, own[name].shape)))
    return axes
