"""Functions on boxes, for object detection."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from nnabla_core.engine.program import Shape
from nnabla_core.engine.xla.rules.surrogates import with_gradient_of
from nnabla_core.engine.xla.rules.table import Call, array_rule


@array_rule("RoiAlign")
def roi_align(
    call: Call,
    x: jax.Array,
    boxes: jax.Array,
    output_size: Shape,
    spatial_scale: Sequence[float],
    sampling_ratio: int,
    channel_last: bool,
) -> jax.Array:
    """RoIAlign (He et al. 2017). A box is (which image, left, top, right, bottom)."""
    images = x if channel_last else jnp.moveaxis(x, 1, -1)
    height, width = images.shape[1:3]

    def crop(box: jax.Array) -> jax.Array:
        top, bottom = box[2::2] * spatial_scale[0] - 0.5
        left, right = box[1::2] * spatial_scale[1] - 0.5
        down = _bin_weights(top, bottom, output_size[0], height, sampling_ratio)
        across = _bin_weights(left, right, output_size[1], width, sampling_ratio)
        return _weighted_sums(images[box[0].astype(jnp.int32)], down, across)

    crops = lax.map(crop, lax.stop_gradient(boxes))
    return crops if channel_last else jnp.moveaxis(crops, -1, 1)


def _weighted_sums(image: jax.Array, down: jax.Array, across: jax.Array) -> jax.Array:
    """Mix the rows and the columns of an image. An infinity reaches only the sums that use it."""

    def mix(pixels: jax.Array) -> jax.Array:
        return jnp.einsum("ih,hwc,jw->ijc", down, pixels, across)

    def not_finite() -> jax.Array:
        # A NaN counts as both infinities, whose sum is NaN again.
        above = mix(jnp.where(image < jnp.inf, 0.0, 1.0)) > 0
        below = mix(jnp.where(image > -jnp.inf, 0.0, 1.0)) > 0
        return jnp.where(above, jnp.inf, 0.0) + jnp.where(below, -jnp.inf, 0.0)

    finite = jnp.isfinite(image)
    sums = mix(with_gradient_of(jnp.where(finite, image, 0), image))
    return sums + lax.cond(finite.all(), lambda: jnp.zeros(sums.shape), not_finite)


def _bin_weights(
    start: jax.Array, end: jax.Array, bins: int, length: int, sampling_ratio: int
) -> jax.Array:
    """(bins, length): the mean, over each bin's sample points, of their linear weights."""
    size = (end - start) / bins
    points = sampling_ratio if sampling_ratio > 0 else jnp.ceil(size).astype(jnp.int32)

    def add_point(point: jax.Array, total: jax.Array) -> jax.Array:
        position = (start + (jnp.arange(bins) + (point + 0.5) / points) * size)[:, None]
        distance = jnp.abs(jnp.arange(length) - jnp.clip(position, 0, length - 1))
        counted = (position >= -1) & (position <= length) & (distance < 1)
        return total + jnp.where(counted, 1 - distance, 0) / points

    return lax.fori_loop(0, points, add_point, jnp.zeros((bins, length)))


@array_rule("NmsDetection2d")
def non_maximum_suppression(
    call: Call, x: jax.Array, thresh: float, nms: float, nms_per_class: bool
) -> jax.Array:
    """YOLO's suppression. x is (batch, boxes, 5 + classes): x, y, w, h, objectness, classes."""
    x = lax.stop_gradient(x)
    boxes = x[..., :4]
    objectness = jnp.where(x[..., 4:5] < thresh, 0, x[..., 4:5])
    scores = objectness * x[..., 5:]
    scores = jnp.where(scores < thresh, 0, scores)
    if nms_per_class:
        each_class = jax.vmap(partial(_suppress_greedily, limit=nms), (None, 1), 1)
        scores = jax.vmap(each_class)(boxes, scores)
    else:
        covered = jax.vmap(partial(_overlaps_a_better_box, limit=nms))(boxes, objectness[..., 0])
        objectness = jnp.where(covered[..., None], 0, objectness)
        scores = jnp.where(covered[..., None], 0, scores)
    return jnp.concatenate([boxes, objectness, scores], -1)


def _intersection_over_union(first: jax.Array, second: jax.Array) -> jax.Array:
    """Of boxes given as (..., 4): the centre and the size."""
    ends = jnp.minimum(*(box[..., :2] + box[..., 2:] / 2 for box in (first, second)))
    starts = jnp.maximum(*(box[..., :2] - box[..., 2:] / 2 for box in (first, second)))
    intersection = jnp.maximum(ends - starts, 0).prod(-1)
    union = first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - intersection
    return jnp.where(intersection > 0, intersection / union, 0)


def _suppress_greedily(boxes: jax.Array, scores: jax.Array, limit: float) -> jax.Array:
    """From the best box down, each that is left zeroes the scores of worse ones that overlap it."""
    order = jnp.argsort(-scores)
    ranks = jnp.argsort(order)

    def suppress(rank: jax.Array, scores: jax.Array) -> jax.Array:
        best = order[rank]
        overlaps = _intersection_over_union(boxes[best], boxes) > limit
        return jnp.where(overlaps & (ranks > rank) & (scores[best] != 0), 0, scores)

    return lax.fori_loop(0, len(boxes), suppress, scores)


def _overlaps_a_better_box(boxes: jax.Array, scores: jax.Array, limit: float) -> jax.Array:
    """Here a box suppresses others even if it is itself suppressed, as in nnabla."""
    ranks = jnp.argsort(jnp.argsort(-scores))
    overlaps = _intersection_over_union(boxes[:, None], boxes) > limit
    return (overlaps & (ranks < ranks[:, None])).any(1)
