"""Small graph idioms that nnabla lacks or makes easy to get wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import nnabla as nn
import nnabla.functions as F
import numpy as np


def constant(value: Any) -> nn.Variable:
    """A float32 variable that holds a copy of `value` and needs no gradient."""
    return nn.Variable.from_numpy_array(np.array(value, np.float32), need_grad=False)


def detach(x: nn.Variable) -> nn.Variable:
    """A copy of `x` that stops the gradient. An unlinked variable would confuse nn.grad."""
    return F.identity(x).apply(need_grad=False)


def watch(x: nn.Variable) -> nn.Variable:
    """A copy of `x` that `grad` can differentiate by, whether or not `x` needs a gradient."""
    return F.identity(x).apply(need_grad=True)


def aligned(x: nn.Variable, other: nn.Variable) -> nn.Variable:
    """Append axes of length 1 to `x`: binary operators need equal ranks."""
    return F.reshape(x, x.shape + (1,) * (other.ndim - x.ndim))


def joined(parts: Sequence[nn.Variable]) -> nn.Variable:
    """Concatenate along axis 1. F.concatenate refuses a single part."""
    return F.concatenate(*parts, axis=1) if len(parts) > 1 else parts[0]


def sum_per_example(x: nn.Variable) -> nn.Variable:
    """The sum over all axes but the first."""
    return F.sum(x, axis=tuple(range(1, x.ndim)))


def mean_per_example(x: nn.Variable) -> nn.Variable:
    """The mean over all axes but the first."""
    return F.mean(x, axis=tuple(range(1, x.ndim)))
