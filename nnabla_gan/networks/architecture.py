"""The shapes that a generator and its discriminator are built to."""

from __future__ import annotations

from pydantic import ConfigDict

from nnabla_core import Config

_MOST_FIRST_PIXELS = 256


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
    first_shape: tuple[int, int] = (4, 4)
    """(height, width) of the smallest feature maps, such as (3, 4) for images of 48 by 64."""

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
