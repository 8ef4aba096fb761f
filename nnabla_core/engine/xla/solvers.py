"""nnabla's Adam and Momentum, as pure functions."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nnabla_core.engine.program import Update
from nnabla_core.engine.xla.value import state_order

Arrays = dict[str, jax.Array]


def gradient_norm(gradients: Arrays) -> jax.Array:
    """Every update waits for this. As a dot product, it would be one serial chain of additions."""
    return jnp.sqrt(sum((g * g).sum() for g in gradients.values()))


def apply_update(update: Update, state: Arrays, gradients: Arrays, rate: jax.Array) -> Arrays:
    """The new parameters, solver slots and update counts."""
    counts = state[update.counts] + np.isin(update.parameters, update.trained)
    changed = {update.counts: counts}
    rule: Any = _adam if update.kind == "adam" else _momentum
    rates = jnp.broadcast_to(rate * _bias_correction(update, counts), counts.shape)
    for name, gradient in _clipped(update, gradients).items():
        if update.weight_decay:
            gradient = gradient + update.weight_decay * state[name]
        names = list(update.slots(name).values())
        own_rate = rates[update.parameters.index(name)]
        move, *slots = rule(gradient, own_rate, *(state[n] for n in names), **update.settings)
        new = {name: state[name] - move, **dict(zip(names, slots))}
        if update.sparse:
            used = _used_rows(gradients[name])
            new = {key: jnp.where(used, value, state[key]) for key, value in new.items()}
        changed.update(new)
    return changed


def _used_rows(gradient: jax.Array) -> jax.Array:
    within_a_row = [i for i, axis in enumerate(state_order(gradient.ndim)) if axis != 0]
    return (gradient != 0).any(within_a_row, keepdims=True)


def _clipped(update: Update, gradients: Arrays) -> Arrays:
    if (limit := update.clip_value) is not None:
        gradients = {name: jnp.clip(g, -limit, limit) for name, g in gradients.items()}
    if (limit := update.clip_norm) is not None:
        scale = limit / jnp.maximum(gradient_norm(gradients), limit)
        gradients = {name: g * scale for name, g in gradients.items()}
    return gradients


def _bias_correction(update: Update, counts: jax.Array) -> jax.Array | float:
    if update.kind != "adam":
        return 1.0

    def weight(beta: float) -> jax.Array | float:
        """1 - beta^t, without the cancellation."""
        return -jnp.expm1(jnp.maximum(counts, 1) * math.log(beta)) if beta else 1.0

    return jnp.sqrt(weight(update.settings["beta2"])) / weight(update.settings["beta1"])


def _adam(
    g: jax.Array,
    rate: jax.Array,
    mean: jax.Array,
    var: jax.Array,
    *,
    beta1: float,
    beta2: float,
    eps: float,
) -> tuple[jax.Array, ...]:
    mean = beta1 * mean + (1 - beta1) * g
    var = beta2 * var + (1 - beta2) * g * g
    return rate * mean / (jnp.sqrt(var) + eps), mean, var


def _momentum(
    g: jax.Array, rate: jax.Array, m: jax.Array, *, momentum: float
) -> tuple[jax.Array, ...]:
    m = momentum * m + rate * g
    return m, m
