"""The shapes that a generator and its discriminator are built to."""

from __future__ import annotations

from pydantic import ConfigDict

from nnabla_core import Config


class Architecture(Config):
    """The shapes of a model, resolved from the data and the `model` keys."""

    # Earlier checkpoints also list settings here that now belong to the networks' own configs.
    model_config = ConfigDict(extra="allow")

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

    @property
    def sizes(self) -> list[int]:
        """The resolutions: 4, 8, 16, ... up to that of the images."""
        return [4 << level for level in range(len(self.generator_widths))]

    @property
    def size(self) -> int:
        """The side of the images, in pixels."""
        return self.sizes[-1]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """(channels, height, width)."""
        return self.channels, self.size, self.size
