"""Functions that pass their input on, and exist to write state or to change the gradient."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.rules.sorting import as_rows, top_k_mask
from nnabla_core.engine.xla.rules.surrogates import with_backward, with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, Ints, array_rule, rule
from nnabla_core.engine.xla.value import Value


@rule("Assign")
def assign(call: Call, old: Value, new: Value) -> Value:
    """Write `new` over `old`. As in nnabla, the gradient goes to the destination."""
    result = new.holding(with_gradient_of(new.data, old.stored_as(new.order)))
    call.overwrites.append(result)
    return result


@rule("Unlink")
def unlink(call: Call, x: Value) -> Value:
    """Stop the gradient."""
    return x.stopped()


@array_rule("Sink")
def sink(call: Call, *inputs: jax.Array, one_input_grad: bool) -> jax.Array:
    """Zero. With `one_input_grad` each input's gradient is 1, whatever the sink's own is."""
    zero = jnp.zeros(())
    if not one_input_grad:
        return zero
    total = jnp.stack([x.sum() for x in inputs]).sum()
    return with_backward(jnp.ones_like, with_gradient_of(zero, total))


@array_rule("ClipGradByValue")
def clip_gradient(call: Call, x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Clip each element of the gradient."""

    def clip(dy: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
        return jnp.where(dy > high, high, jnp.where(dy < low, low, dy))

    return with_backward(clip, x, low, high)


@array_rule("ClipGradByNorm")
def rescale_gradient(call: Call, x: jax.Array, clip_norm: float, axes: Ints) -> jax.Array:
    """Give the gradient the norm `clip_norm`. nnabla scales a shorter one up, too."""

    def rescale(dy: jax.Array) -> jax.Array:
        return clip_norm * dy / jnp.sqrt((dy**2).sum(tuple(axes), keepdims=True))

    return with_backward(rescale, x)


@array_rule("TopKGrad")
def top_k_gradient(call: Call, x: jax.Array, k: int, abs: bool, base_axis: int) -> jax.Array:
    """Keep the k largest elements of each sample's gradient."""

    def keep_largest(dy: jax.Array) -> jax.Array:
        rows = as_rows(dy, base_axis)
        kept = top_k_mask(jnp.abs(rows) if abs else rows, k)
        return jnp.where(kept, rows, 0).reshape(dy.shape)

    return with_backward(keep_largest, x)
