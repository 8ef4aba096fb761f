"""Layers that networks share. All are smooth, because some losses differentiate them."""

from __future__ import annotations

from typing import Literal, NamedTuple

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import numpy as np
from nnabla.parameter import get_parameter_or_create

from diffusion.networks.network import NetworkConfig
from nnabla_core import constant, detach
from nnabla_core.conditions import Context

_LONGEST_PERIOD = 10_000
_CONDITION_WIDTH = 32
_TOKEN_WIDTH = 64
_NEVER = -1e4  # added to the attention score of padding


class TimeEmbeddingConfig(NetworkConfig):
    """The keys of a network that uses `time_embedding`."""

    cosines_first: bool = True
    """The order of the two halves of the time embedding."""
    frequency_shift: Literal[0, 1] = 0
    """With 1, the time embedding's lowest frequency is exactly 1/10000; with 0, one step above."""


def dense(x: nn.Variable, width: int, name: str, zero: bool = False) -> nn.Variable:
    """A dense layer on (B, C), or on tokens (B, N, C). With `zero`, its output starts at zero."""
    initial = _initializer(x.shape[-1], zero)
    if x.ndim == 2:
        return PF.affine(x, width, w_init=initial, name=name)
    # This is PF.affine with base_axis=2, which nnabla garbles in an .nnp with a free batch size.
    with nn.parameter_scope(f"{name}/affine"):
        weight = get_parameter_or_create("W", (x.shape[-1], width), initial)
        bias = get_parameter_or_create("b", (width,), I.ConstantInitializer(0))
    return F.batch_matmul(x, F.reshape(weight, (1, *weight.shape))) + F.reshape(bias, (1, 1, width))


def conv(
    x: nn.Variable,
    width: int,
    name: str,
    kernel: int = 3,
    stride: int = 1,
    pad: int = 1,
    zero: bool = False,
) -> nn.Variable:
    """A square convolution. With `zero`, its output starts at zero."""
    initial = _initializer(x.shape[1] * kernel**2, zero)
    return PF.convolution(
        x, width, (kernel, kernel), (pad, pad), (stride, stride), w_init=initial, name=name
    )


def time_embedding(t: nn.Variable, width: int, config: TimeEmbeddingConfig) -> nn.Variable:
    """Sines and cosines of t: (B,) -> (B, width)."""
    half = width // 2
    frequencies = _LONGEST_PERIOD ** (-np.arange(half) / (half - config.frequency_shift))
    angles = F.reshape(t, (-1, 1)) * constant(frequencies[None])
    if config.cosines_first:
        return F.concatenate(F.cos(angles), F.sin(angles), axis=1)
    return F.concatenate(F.sin(angles), F.cos(angles), axis=1)


def add_label(embedding: nn.Variable, label: nn.Variable, labels: int) -> nn.Variable:
    """Add a learned vector for each label (B,) to `embedding`, if there are any `labels`."""
    if not labels:
        return embedding
    initial = I.NormalInitializer(0.5)
    return embedding + PF.embed(label, labels, embedding.shape[1], initial, name="label")


def with_vector(embedding: nn.Variable, context: Context) -> nn.Variable:
    """The embedding (B, D), followed by the conditions' vector if there is one."""
    return embedding if context.vector is None else F.concatenate(embedding, context.vector, axis=1)


def time_and_label(
    t: nn.Variable, label: nn.Variable, labels: int, config: TimeEmbeddingConfig
) -> nn.Variable:
    """A short learned vector for each example's time and label."""
    h = dense(time_embedding(t, _CONDITION_WIDTH, config), _CONDITION_WIDTH, "time")
    return F.swish(add_label(3 * h, label, labels))  # a new dense layer shrinks its input


def layer_norm(x: nn.Variable) -> nn.Variable:
    """Normalise along the last axis, with no parameters."""
    return F.layer_normalization(x, None, None, batch_axis=list(range(x.ndim - 1)))


class Words(NamedTuple):
    """The tokens (B, M, D) that cross-attention reads, and (B, 1, 1, M) to add to its scores."""

    tokens: nn.Variable
    bias: nn.Variable


def words_of(context: Context) -> Words | None:
    """The context's tokens, narrowed once for all the layers that attend to them."""
    if context.tokens is None:
        return None
    batch, count, _ = context.tokens.shape
    is_padding = F.equal_scalar(F.sum(F.abs(detach(context.tokens)), axis=2), 0)
    bias = F.reshape(_NEVER * is_padding, (batch, 1, 1, count))
    return Words(layer_norm(dense(context.tokens, _TOKEN_WIDTH, "words")), bias)


def attention(tokens: nn.Variable, head_size: int, words: Words | None = None) -> nn.Variable:
    """Multi-head attention of tokens (B, N, width) to `words`, or else to themselves.

    Its output starts at zero.
    """
    width = tokens.shape[2]
    read = tokens if words is None else words.tokens

    def heads(x: nn.Variable, name: str) -> nn.Variable:
        """(B, heads, N, head_size)"""
        split = F.reshape(dense(x, width, name), (*x.shape[:2], width // head_size, head_size))
        return F.transpose(split, (0, 2, 1, 3))

    query = heads(tokens, "query") * head_size**-0.5
    scores = F.batch_matmul(query, heads(read, "key"), transpose_b=True)
    if words is not None:
        scores = scores + words.bias
    mixed = F.batch_matmul(F.softmax(scores, axis=3), heads(read, "value"))
    joined = F.reshape(F.transpose(mixed, (0, 2, 1, 3)), tokens.shape)
    return dense(joined, width, "out", zero=True)


def _initializer(fan_in: int, zero: bool) -> I.BaseInitializer:
    limit = fan_in**-0.5
    return I.ConstantInitializer(0) if zero else I.UniformInitializer((-limit, limit))
