"""nnabla's loss functions."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.rules.shapes import indices
from nnabla_core.engine.xla.rules.table import Call, pointwise_rules, rule
from nnabla_core.engine.xla.value import Value

_TINY = float(jnp.finfo(jnp.float32).tiny)


def _log(p: jax.Array) -> jax.Array:
    return jnp.log(jnp.maximum(p, _TINY))


def _huber(a: jax.Array, b: jax.Array, delta: float) -> jax.Array:
    """Twice the textbook's, as in nnabla."""
    distance = jnp.abs(a - b)
    return jnp.where(distance < delta, distance**2, delta * (2 * distance - delta))


pointwise_rules(
    {
        "SquaredError": lambda a, b: (a - b) ** 2,
        "AbsoluteError": lambda a, b: jnp.where(a > b, a - b, b - a),
        "HuberLoss": _huber,
        "EpsilonInsensitiveLoss": lambda a, b, epsilon: jax.nn.relu(jnp.abs(a - b) - epsilon),
        # nnabla reads this function's targets as integers.
        "SigmoidCrossEntropy": lambda x, target: jax.nn.softplus(x) - x * jnp.trunc(target),
        "BinaryCrossEntropy": lambda p, target: -target * _log(p) - (1 - target) * _log(1 - p),
        "BinaryError": lambda p, target: (p >= 0.5) != (target >= 0.5),
    }
)


@rule("SoftmaxCrossEntropy", "CategoricalCrossEntropy")
def cross_entropy(call: Call, x: Value, label: Value, axis: int) -> Value:
    scores, index = x.array.astype(jnp.float32), indices(label)
    from_logits = call.function == "SoftmaxCrossEntropy"
    log_p = jax.nn.log_softmax(scores, axis) if from_logits else _log(scores)
    picked = jnp.take_along_axis(log_p, jnp.maximum(index, 0), axis)
    return Value.plain(jnp.where(index < 0, 0, -picked))  # a negative label is left out


@rule("TopNError")
def top_n_error(call: Call, x: Value, label: Value, axis: int, n: int) -> Value:
    own = jnp.take_along_axis(x.array, indices(label), axis)
    return Value.plain(((x.array >= own).sum(axis, keepdims=True) > n).astype(jnp.float32))


@rule("KLMultinomial")
def kl_multinomial(call: Call, p: Value, q: Value, base_axis: int) -> Value:
    terms = p.array * (jnp.log(p.array + 1e-8) - jnp.log(q.array + 1e-8))
    return Value.plain(terms.reshape(*p.shape[:base_axis], -1).sum(-1, keepdims=True))
