"""Ways to give a value a gradient that is not its derivative, as many nnabla functions do."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import jax


def with_gradient_of(value: jax.Array, surrogate: jax.Array) -> jax.Array:
    """`value` in the forward pass, and `surrogate` in the backward pass.

    The usual `surrogate + stop_gradient(value - surrogate)` would turn infinities into NaN.
    """
    return _first(jax.lax.stop_gradient(value).astype(surrogate.dtype), surrogate)


@jax.custom_jvp
def _first(value: jax.Array, surrogate: jax.Array) -> jax.Array:
    return value


_first.defjvp(lambda primals, tangents: (_first(*primals), tangents[1]))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def with_backward(backward: Callable[..., jax.Array], x: jax.Array, *others: Any) -> jax.Array:
    """`x` unchanged. Its gradient is `backward(dy, *others)`, which need not be linear in dy."""
    return x


with_backward.defvjp(
    lambda backward, x, *others: (x, others),
    lambda backward, others, dy: (backward(dy, *others), *(None for _ in others)),
)
