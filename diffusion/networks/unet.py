"""The U-Net of Ho et al. (2020)."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F

from diffusion.networks.architecture import Architecture
from diffusion.networks.layers import add_label, attention, conv, dense, norm, residual, time_waves


def embed(t: nn.Variable, label: nn.Variable, labels: int, design: Architecture) -> nn.Variable:
    """What each residual block is told."""
    width = design.widths[0]
    h = F.swish(dense(time_waves(t, width, design), 4 * width, "time1"))
    return F.swish(add_label(dense(h, 4 * width, "time2"), label, labels))


def body(
    x: nn.Variable, embedding: nn.Variable, outputs: int, design: Architecture, dropout: float
) -> nn.Variable:
    """(B, C, H, W) -> (B, outputs, H, W), starting at zero."""
    widths, last = design.widths, len(design.widths) - 1

    def block(h: nn.Variable, place: str, index: int, width: int, attend: bool) -> nn.Variable:
        with nn.parameter_scope(f"{place}/block{index}"):
            h = residual(h, embedding, width, design, dropout)
        if not attend:
            return h
        with nn.parameter_scope(f"{place}/attention{index}"):
            return attention(h, design)

    skips = [conv(x, widths[0], "first")]
    for level, width in enumerate(widths):
        for index in range(design.blocks):
            skips.append(block(skips[-1], f"down{level}", index, width, level in design.attention))
        if level < last:
            skips.append(_halve(skips[-1], f"down{level}/resize", design.down_padding))

    h = block(skips[-1], "middle", 0, widths[last], design.middle_attention)
    h = block(h, "middle", 1, widths[last], False)

    for stage, level in enumerate(range(last, -1, -1)):
        for index in range(design.blocks + 1):
            h = F.concatenate(h, skips.pop(), axis=1)
            h = block(h, f"up{stage}", index, widths[level], level in design.attention)
        if level > 0:
            h = conv(F.unpooling(h, (2, 2)), widths[level], f"up{stage}/resize")
    return conv(F.swish(norm(h, design, "last_norm")), outputs, "last", zero=True)


def _halve(x: nn.Variable, name: str, padding: int) -> nn.Variable:
    return conv(x if padding else F.pad(x, (0, 1, 0, 1)), x.shape[1], name, stride=2, pad=padding)
