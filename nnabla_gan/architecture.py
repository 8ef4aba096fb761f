"""The numbers that fix the shapes of a generator and its discriminator."""

from __future__ import annotations

from nnabla_core import Config


class Architecture(Config):
    channels: int
    classes: int
    """0 for an unconditional model."""
    latent_size: int
    mapping_layers: int
    generator_widths: tuple[int, ...]
    """Feature maps at 4, 8, 16, ... pixels."""
    discriminator_widths: tuple[int, ...]
    stddev_group: int

    @property
    def sizes(self) -> list[int]:
        return [4 << level for level in range(len(self.generator_widths))]

    @property
    def size(self) -> int:
        return self.sizes[-1]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    @property
    def style_layers(self) -> int:
        """How many copies of w the synthesis network takes."""
        return 2 * len(self.sizes)

    @property
    def noise_sizes(self) -> list[int]:
        """One noise map for each 3x3 convolution."""
        return [size for size in self.sizes for _ in range(2)][1:]
