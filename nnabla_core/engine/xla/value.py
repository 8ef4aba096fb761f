"""An array that remembers how its axes are stored.

Graphs are NCHW, but XLA's convolutions want channels last. Carrying the order with each value
keeps activations channels-last through a whole program, with no transposes in between.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Shape

Order = tuple[int, ...]


def plain_order(rank: int) -> Order:
    """The axes as the graph has them."""
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    """(batch, channels, *space) stored as (batch, *space, channels)."""
    return (0, *range(2, rank), 1)


def filter_order(rank: int) -> Order:
    """(out, in, height, width) stored as (height, width, in, out)."""
    return (*range(2, rank), 1, 0)


def activation_order(rank: int) -> Order:
    """How an input or an activation is stored: images have their channels last."""
    return channels_last(rank) if rank == 4 else plain_order(rank)


def state_order(rank: int) -> Order:
    """State of rank 4 is nearly all filters, so it is kept the way convolutions read it."""
    return filter_order(rank) if rank == 4 else plain_order(rank)


def permuted(items: Sequence[Any], order: Order) -> tuple[Any, ...]:
    """One item for each of the graph's axes, put in the stored order."""
    return tuple(items[axis] for axis in order)


@dataclass(frozen=True)
class Value:
    """A JAX array, with the order in which it stores the graph's axes."""

    data: jax.Array
    order: Order
    """data.shape[i] is the length of the graph's axis order[i]."""
    known: np.ndarray | None = None
    """The contents, in the graph's order, if they are a constant."""

    @staticmethod
    def plain(data: jax.Array) -> Value:
        """Data whose axes are those of the graph."""
        return Value(data, plain_order(data.ndim))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> Shape:
        """The shape as the graph sees it."""
        return tuple(self.data.shape[self.position(axis)] for axis in range(self.rank))

    @property
    def array(self) -> jax.Array:
        """The data with its axes as the graph has them."""
        return self.stored_as(plain_order(self.rank))

    def position(self, axis: int) -> int:
        """Where the graph's `axis` is in the data."""
        return self.order.index(axis % self.rank)

    def stored_as(self, order: Order) -> jax.Array:
        """The data with its axes in another order."""
        if order == self.order:
            return self.data
        return jnp.transpose(self.data, [self.order.index(axis) for axis in order])

    def holding(self, data: jax.Array) -> Value:
        """Other data in the same order."""
        return Value(data, self.order)

    def cast(self, dtype: Any) -> Value:
        return self if self.data.dtype == dtype else replace(self, data=self.data.astype(dtype))

    def stopped(self) -> Value:
        """The same, with no gradient through it."""
        return replace(self, data=jax.lax.stop_gradient(self.data))


def common_order(values: Sequence[Value]) -> Order:
    """The order that moves the least data, with ties going to channels-last."""
    preferred = activation_order(values[0].rank)
    return max(values, key=lambda value: (value.data.size, value.order == preferred)).order
