"""The layers of both networks. All are smooth, because some losses differentiate them."""

from __future__ import annotations

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import numpy as np

from diffusion.networks.architecture import Architecture
from nnabla_core import aligned, constant

_LONGEST_PERIOD = 10_000


def _initializer(fan_in: int, zero: bool) -> I.BaseInitializer:
    limit = fan_in**-0.5
    return I.ConstantInitializer(0) if zero else I.UniformInitializer((-limit, limit))


def dense(x: nn.Variable, width: int, name: str, zero: bool = False) -> nn.Variable:
    """Along the last axis. With `zero`, the output starts at zero."""
    initial = _initializer(x.shape[-1], zero)
    return PF.affine(x, width, base_axis=x.ndim - 1, w_init=initial, name=name)


def conv(
    x: nn.Variable,
    width: int,
    name: str,
    kernel: int = 3,
    stride: int = 1,
    pad: int = 1,
    zero: bool = False,
) -> nn.Variable:
    initial = _initializer(x.shape[1] * kernel**2, zero)
    return PF.convolution(
        x, width, (kernel, kernel), (pad, pad), (stride, stride), w_init=initial, name=name
    )


def norm(x: nn.Variable, design: Architecture, name: str) -> nn.Variable:
    if design.groups is None:
        return x
    return PF.group_normalization(x, design.groups, eps=design.norm_eps, name=name)


def time_waves(t: nn.Variable, width: int, design: Architecture) -> nn.Variable:
    """(B,) -> (B, width): sines and cosines of t."""
    half = width // 2
    frequencies = _LONGEST_PERIOD ** (-np.arange(half) / (half - design.frequency_shift))
    angles = F.reshape(t, (-1, 1)) * constant(frequencies[None])
    waves = [F.cos(angles), F.sin(angles)]
    return F.concatenate(*(waves if design.cosines_first else waves[::-1]), axis=1)


def add_label(embedding: nn.Variable, label: nn.Variable, labels: int) -> nn.Variable:
    """`labels` is how many there are; 0 for an unconditional network."""
    if not labels:
        return embedding
    initial = I.NormalInitializer(0.5)
    return embedding + PF.embed(label, labels, embedding.shape[1], initial, name="label")


def residual(
    x: nn.Variable, embedding: nn.Variable, width: int, design: Architecture, dropout: float
) -> nn.Variable:
    h = conv(F.swish(norm(x, design, "norm1")), width, "conv1")
    h = F.swish(norm(h + aligned(dense(embedding, width, "time"), h), design, "norm2"))
    h = conv(F.dropout(h, dropout) if dropout else h, width, "conv2", zero=True)
    return h + (x if x.shape[1] == width else conv(x, width, "shortcut", kernel=1, pad=0))


def attention(x: nn.Variable, design: Architecture) -> nn.Variable:
    batch, width = x.shape[:2]
    size = design.head_size or width
    tokens = F.transpose(F.reshape(norm(x, design, "norm"), (batch, width, -1)), (0, 2, 1))

    def heads(name: str) -> nn.Variable:
        """(B, heads, pixels, size)"""
        split = F.reshape(dense(tokens, width, name), (batch, -1, width // size, size))
        return F.transpose(split, (0, 2, 1, 3))

    scores = F.batch_matmul(heads("query") * size**-0.5, heads("key"), transpose_b=True)
    mixed = F.batch_matmul(F.softmax(scores, axis=3), heads("value"))
    joined = F.reshape(F.transpose(mixed, (0, 2, 1, 3)), tokens.shape)
    return x + F.reshape(F.transpose(dense(joined, width, "out", zero=True), (0, 2, 1)), x.shape)
