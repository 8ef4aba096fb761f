"""The numbers that fix a network."""

from __future__ import annotations

from typing import Annotated, Literal, Optional

from pydantic import Field

from nnabla_core import Config
from nnabla_core.config.models import Count, Decay, Natural, Positive


class Architecture(Config):
    widths: Annotated[tuple[Count, ...], Field(min_length=1)] = (16, 32, 64)
    """Feature maps at each level of the U-Net; a level is half the size of the one before.
    For points, the hidden layers of the MLP."""
    blocks: Count = 1
    """Residual blocks at each level on the way down. The way up has one more."""
    attention: tuple[Natural, ...] = ()
    """The levels that have self-attention, counting from 0 at full size."""
    middle_attention: bool = True
    """Self-attention at the bottom of the U."""
    head_size: Optional[Count] = None
    """Channels in an attention head. By default one head has them all."""
    groups: Optional[Count] = 8
    """Groups of the group norm; null for no normalisation."""
    norm_eps: Positive = 1e-5
    """Added to the variance in the group norm."""
    dropout: Decay = 0.0
    """Dropout in each residual block, or after each hidden layer, during training."""
    down_padding: Literal[0, 1] = 1
    """1 pads all sides before a strided convolution; 0 only the bottom and the right."""
    cosines_first: bool = True
    """The order of the two halves of the time embedding."""
    frequency_shift: Literal[0, 1] = 0
    """With 1, the time embedding's lowest frequency is exactly 1/10000; with 0, one step above."""

    def problem(self, shape: tuple[int, ...]) -> str | None:
        """Why no network can be built for examples of this shape, if none can."""
        widths, levels = self.widths, len(self.widths)
        if len(shape) == 1:
            return None
        if widths[0] % 2 or widths[0] < 4:
            return f"model.widths starts with {widths[0]}; use an even number, 4 or more"
        if any(side % 2 ** (levels - 1) for side in shape[1:]):
            return (
                f"data.size is {shape[-1]}; the {levels} levels of model.widths need a multiple "
                f"of {2 ** (levels - 1)}"
            )
        if max(self.attention, default=0) >= levels:
            return f"model.attention names level {max(self.attention)}; the last is {levels - 1}"
        if any(width % (self.groups or 1) for width in widths):
            return f"model.groups is {self.groups}; it must divide all of model.widths, {widths}"
        attended = [*self.attention, *([-1] if self.middle_attention else [])]
        if any(widths[level] % (self.head_size or 1) for level in attended):
            return f"model.head_size is {self.head_size}; it must divide each width with attention"
        return None
