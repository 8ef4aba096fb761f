"""The StyleGANs' layers. Weights are stored at unit variance and scaled in the graph."""

from __future__ import annotations

import math

import nnabla as nn
import nnabla.functions as F
import numpy as np
from nnabla.initializer import ConstantInitializer, NormalInitializer
from nnabla.parameter import get_parameter_or_create

from nnabla_core import aligned, constant

BLUR = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
SOFT_BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
MAPPING_RATE = 0.01
"""The learning-rate multiplier of a mapping network's layers."""


def normal_parameter(name: str, shape: tuple[int, ...], std: float = 1.0) -> nn.Variable:
    """A parameter that starts as Gaussian noise."""
    return get_parameter_or_create(name, shape, NormalInitializer(std))


def filled_parameter(name: str, shape: tuple[int, ...], value: float = 0.0) -> nn.Variable:
    """A parameter that starts with one value everywhere."""
    return get_parameter_or_create(name, shape, ConstantInitializer(value))


def activate(x: nn.Variable) -> nn.Variable:
    """Leaky ReLU, scaled to keep the variance."""
    return F.leaky_relu(x, 0.2) * math.sqrt(2)


def clamped(x: nn.Variable, limit: float | None) -> nn.Variable:
    """x held within ±limit, if there is a limit."""
    if limit is None:
        return x
    return F.minimum_scalar(F.maximum_scalar(x, -limit), limit)


def normalise(x: nn.Variable) -> nn.Variable:
    """Scale each row of (N, width) to a mean square of 1."""
    return x * (F.mean(x * x, axis=1, keepdims=True) + 1e-8) ** -0.5


def dense(
    name: str, x: nn.Variable, width: int, rate_multiplier: float = 1.0, bias: float = 0.0
) -> nn.Variable:
    """A fully connected layer, (N, ...) -> (N, width). `bias` is the initial one."""
    fan_in = math.prod(x.shape[1:])
    w = normal_parameter(f"{name}/W", (fan_in, width), 1 / rate_multiplier)
    b = filled_parameter(f"{name}/b", (width,), bias)
    return F.affine(x, w * (rate_multiplier / math.sqrt(fan_in)), b * rate_multiplier)


def mapping_layers(x: nn.Variable, width: int, count: int) -> nn.Variable:
    """A stack of dense layers that learn at MAPPING_RATE times the rate of the others."""
    for index in range(count):
        x = activate(dense(f"dense{index}", x, width, MAPPING_RATE))
    return x


def embedding(name: str, label: nn.Variable, classes: int, width: int) -> nn.Variable:
    """A learned vector for each label: (N,), or (N, 1 + attributes) -> (N, width)."""
    vectors = normal_parameter(f"{name}/W", (max(classes, 1), width))
    if label.ndim == 1:
        return F.embed(label, vectors)
    hidden = activate(dense(f"{name}/attributes0", label[:, 1:], width))
    return F.embed(label[:, 0], vectors) + dense(f"{name}/attributes1", hidden, width)


def projection(x: nn.Variable, embedded: nn.Variable) -> nn.Variable:
    """A class's share of a logit (Miyato and Koyama 2018, eq. 3): two of (N, width) -> (N, 1)."""
    return F.sum(x * embedded, axis=1, keepdims=True) / math.sqrt(x.shape[1])


def enlarge(x: nn.Variable, factor: int = 2) -> nn.Variable:
    """Repeat each pixel `factor` times along both axes."""
    return x if factor == 1 else F.unpooling(x, (factor, factor))


def shrink(x: nn.Variable, factor: int = 2) -> nn.Variable:
    """The mean of each square of `factor` by `factor` pixels."""
    return x if factor == 1 else F.average_pooling(x, (factor, factor))


def soften(x: nn.Variable) -> nn.Variable:
    """Filter each channel with [1, 2, 1] along both axes."""
    filters = constant(np.broadcast_to(SOFT_BLUR, (x.shape[1], 1, 3, 3)))
    return F.convolution(x, filters, pad=(1, 1), group=x.shape[1])


def _blur_filter(x: nn.Variable, gain: float) -> nn.Variable:
    return constant(np.broadcast_to(gain * BLUR, (x.shape[1], 1, 4, 4)))


def blur(x: nn.Variable, pad: int, stride: int = 1, gain: float = 1.0) -> nn.Variable:
    """Filter each channel with [1, 3, 3, 1] along both axes."""
    return F.convolution(
        x, _blur_filter(x, gain), pad=(pad, pad), stride=(stride, stride), group=x.shape[1]
    )


def upsample(x: nn.Variable) -> nn.Variable:
    """Double the resolution, bilinearly."""
    return F.deconvolution(x, _blur_filter(x, 4), pad=(1, 1), stride=(2, 2), group=x.shape[1])


def convolution(
    name: str, x: nn.Variable, width: int, kernel: int, down: bool = False, bias: bool = True
) -> nn.Variable:
    """A convolution to `width` feature maps. `down` blurs and halves the resolution."""
    w = normal_parameter(f"{name}/W", (width, x.shape[1], kernel, kernel))
    w = w / math.sqrt(x.shape[1] * kernel**2)
    b = filled_parameter(f"{name}/b", (width,)) if bias else None
    if not down:
        return F.convolution(x, w, b, pad=(kernel // 2, kernel // 2))
    if kernel == 1:  # the stride moves into the blur, which then has a quarter of the work
        return F.convolution(blur(x, pad=1, stride=2), w, b)
    return F.convolution(blur(x, pad=2), w, b, stride=(2, 2))


def styled_convolution(
    name: str, x: nn.Variable, w: nn.Variable, noise: nn.Variable, width: int, up: bool
) -> nn.Variable:
    """Modulate, convolve, demodulate, add noise and bias, activate (Karras et al. 2020, eq. 1-3).

    Scaling the activations around one shared filter equals giving each example its own.
    """
    in_width = x.shape[1]
    style = dense(f"{name}/style", w, in_width, bias=1.0)
    shape = (in_width, width, 3, 3) if up else (width, in_width, 3, 3)
    filters = normal_parameter(f"{name}/W", shape) / math.sqrt(in_width * 9)
    x = x * aligned(style, x)
    if up:
        x = blur(F.deconvolution(x, filters, stride=(2, 2)), pad=1, gain=4)
    else:
        x = F.convolution(x, filters, pad=(1, 1))

    power = F.sum(filters * filters, axis=(2, 3))
    variance = F.affine(style * style, power if up else F.transpose(power, (1, 0)))
    x = x * aligned((variance + 1e-8) ** -0.5, x)

    strength = filled_parameter(f"{name}/noise_strength", (1,))
    x = x + noise * aligned(strength, noise)
    return activate(x + F.reshape(filled_parameter(f"{name}/b", (width,)), (1, width, 1, 1)))


def to_image(name: str, x: nn.Variable, w: nn.Variable, channels: int) -> nn.Variable:
    """A modulated 1x1 convolution, without demodulation."""
    style = dense(f"{name}/style", w, x.shape[1], bias=1.0)
    return convolution(name, x * aligned(style, x), channels, kernel=1)


def group_size(batch: int, wanted: int) -> int:
    """The divisor of `batch` nearest to `wanted`; 1, which sees no variation, only if asked for."""
    divisors = [n for n in range(1, batch + 1) if batch % n == 0 and n >= min(2, batch, wanted)]
    return min(divisors, key=lambda n: abs(n - wanted))


def minibatch_stddev(x: nn.Variable, group: int) -> nn.Variable:
    """Append a channel with the spread of the features among `group` consecutive examples."""
    batch, _, height, width = x.shape
    groups = F.reshape(x, (batch // group, group, -1))
    deviation = groups - F.mean(groups, axis=1, keepdims=True)
    spread = (F.mean(deviation * deviation, axis=1, keepdims=True) + 1e-8) ** 0.5
    spread = F.broadcast(F.mean(spread, 2, keepdims=True), (batch // group, group, height * width))
    return F.concatenate(x, F.reshape(spread, (batch, 1, height, width)), axis=1)
