"""nnabla's loss functions and error counts."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from nnabla_core.engine.xla.rules.indexing import indices
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule, pointwise_rules, rule
from nnabla_core.engine.xla.value import Value

Pair = tuple[jax.Array, jax.Array]

_TINY = float(jnp.finfo(jnp.float32).tiny)


def _log(p: jax.Array) -> jax.Array:
    """The logarithm of a probability that may be zero. Its gradient is not cut off there."""
    return jnp.log(with_gradient_of(jnp.maximum(p, _TINY), p))


@jax.custom_jvp
def _binary_cross_entropy(p: jax.Array, target: jax.Array) -> jax.Array:
    return -target * _log(p) - (1 - target) * _log(1 - p)


@_binary_cross_entropy.defjvp
def _binary_cross_entropy_slope(primals: Pair, tangents: Pair) -> Pair:
    """nnabla's form of the derivative, which is zero where a certain prediction is right."""
    p, target = primals
    by_p = (p - target) / jnp.maximum(p - p * p, _TINY)
    by_target = _log(1 - p) - _log(p)
    return _binary_cross_entropy(p, target), by_p * tangents[0] + by_target * tangents[1]


def _huber(a: jax.Array, b: jax.Array, delta: float) -> jax.Array:
    """Twice the textbook's, as in nnabla."""
    distance = jnp.abs(a - b)
    is_near = distance < delta
    near = jnp.where(is_near, distance, 0)  # or an infinite distance puts NaN in the gradient
    return jnp.where(is_near, near**2, delta * (2 * distance - delta))


pointwise_rules(
    {
        "SquaredError": lambda a, b: (a - b) ** 2,
        "AbsoluteError": lambda a, b: jnp.where(a > b, a - b, b - a),
        "HuberLoss": _huber,
        "EpsilonInsensitiveLoss": lambda a, b, epsilon: jax.nn.relu(jnp.abs(a - b) - epsilon),
        # nnabla reads this function's targets as integers.
        "SigmoidCrossEntropy": lambda x, target: jax.nn.softplus(x) - x * jnp.trunc(target),
        "BinaryCrossEntropy": _binary_cross_entropy,
        "BinaryError": lambda p, target: (p >= 0.5) != (target >= 0.5),
    }
)


@rule("SoftmaxCrossEntropy", "CategoricalCrossEntropy")
def cross_entropy(call: Call, x: Value, label: Value, axis: int) -> Value:
    """Minus the log-probability of each label, from logits or probabilities. 0 if it is -1."""
    index = indices(label)
    ignored = index < 0
    scores = jnp.where(ignored, 1, x.array.astype(jnp.float32))  # they may all be masked with -inf
    from_logits = call.function == "SoftmaxCrossEntropy"
    log_p = jax.nn.log_softmax(scores, axis) if from_logits else _log(scores)
    picked = jnp.take_along_axis(log_p, jnp.maximum(index, 0), axis)
    return Value.plain(jnp.where(ignored, 0, -picked))


@array_rule("TopNError")
def top_n_error(call: Call, x: jax.Array, label: jax.Array, axis: int, n: int) -> jax.Array:
    """Whether more than n classes score at least as high as the label.

    nnabla does not check labels: -1 reads the last score of the sample before. What it reads
    outside the array is undefined, and is taken as zero.
    """
    axis %= x.ndim
    first_class = jax.lax.slice_in_dim(jnp.arange(x.size).reshape(x.shape), 0, 1, axis=axis)
    places = first_class + label.astype(jnp.int32) * math.prod(x.shape[axis + 1 :])
    own = jnp.where((places >= 0) & (places < x.size), x.ravel()[places], 0)
    return (x >= own).sum(axis, keepdims=True) > n


@array_rule("ConfusionMatrix")
def confusion_matrix(call: Call, x: jax.Array, label: jax.Array, axis: int) -> jax.Array:
    """Counts by label (rows) and prediction (columns). A label out of range is left out."""
    classes = x.shape[axis]
    labels = label.astype(jnp.int32).ravel()
    counted = jnp.where((labels >= 0) & (labels < classes), 1.0, 0.0)
    return jnp.zeros(call.shape).at[labels, x.argmax(axis).ravel()].add(counted)


def _log_ratio(p: jax.Array, q: jax.Array) -> jax.Array:
    return jnp.log(p + 1e-8) - jnp.log(q + 1e-8)


@jax.custom_jvp
def _divergence_terms(p: jax.Array, q: jax.Array) -> jax.Array:
    return p * _log_ratio(p, q)


# nnabla's derivatives take no account of the 1e-8.
_divergence_terms.defjvps(
    lambda dp, _, p, q: dp * (_log_ratio(p, q) + 1),
    lambda dq, _, p, q: dq * (-p / q),
)


@array_rule("KLMultinomial")
def kl_multinomial(call: Call, p: jax.Array, q: jax.Array, base_axis: int) -> jax.Array:
    """The KL divergence of each sample's distribution p from its q."""
    return _divergence_terms(p, q).reshape(*p.shape[:base_axis], -1).sum(-1, keepdims=True)
