"""A loss that makes generated images look real, without a discriminator.

It matches the means and covariances of a pretrained network's features, place by place. As in
generative feature matching (dos Santos et al. 2019), those are running averages over many batches.
"""

from __future__ import annotations

from typing import NamedTuple

import nnabla as nn
import nnabla.functions as F
import numpy as np

from nnabla_core.graph.ops import constant, detach
from nnabla_core.graph.scope import Scope
from nnabla_core.scores.networks.network import USUAL_SIZE, FeatureNetwork

_STAGES = 4
_REAL_SHARE = 1 / 8  # real images do not change, so a few from each batch add up to enough
_REAL_BATCHES = 2000
_VARIANCE_FLOOR = 0.1  # of a stage's mean variance, so that a silent feature counts for little
_LEAST_VARIANCE = 1e-6
_INVERSE_ITERATIONS = 7
_CROP_SIDES = (0.8, 0.95)


class Moments(NamedTuple):
    """The mean (C, 1) and the covariance (C, C) of feature vectors."""

    mean: nn.Variable
    covariance: nn.Variable


def moment_loss(
    model: str, generated: nn.Variable, real: nn.Variable, batches: int = 30
) -> nn.Variable:
    """How far the features of generated images are from those of real ones, as a scalar.

    `model` is a ResNet or a VGG. The generated images' moments are averaged over about `batches`
    forward passes, in buffers of the current parameter scope. A long average lags, and then the
    images can match it by changing their colours from batch to batch.
    """
    # A network for ImageNet knows larger shapes than a small image has.
    size = int(np.clip(2 * max(real.shape[2:]), 32, USUAL_SIZE))
    # Its scope is no engine's, so its weights are constants, and stay out of checkpoints.
    network = FeatureNetwork(model, size, Scope("frozen"))
    real = real[: max(round(_REAL_SHARE * real.shape[0]), 1)]
    generated_maps, real_maps = (
        network.directions(random_crops(images, size), _STAGES) for images in (generated, real)
    )
    distances = []
    for stage, (ours, theirs) in enumerate(zip(generated_maps, real_maps)):
        with nn.parameter_scope(f"stage{stage}"):
            distances.append(running_distance(ours, theirs, batches))
    return F.add_n(*distances)


def running_distance(generated: nn.Variable, real: nn.Variable, batches: int) -> nn.Variable:
    """The distance between the running moments of two batches of feature maps (N, C, H, W)."""
    with nn.parameter_scope("generated"):
        found = running_moments(generated, batches)
    with nn.parameter_scope("real"):
        wanted = running_moments(real, _REAL_BATCHES)
    return moment_distance(found, wanted)


def moment_distance(found: Moments, wanted: Moments) -> nn.Variable:
    """A distance with the gradient of 2 KL(found ‖ wanted) between Gaussians, for each feature.

    Plain squared differences would let the few strongest directions rule, and training would swing.
    """
    features = wanted.mean.shape[0]
    identity = constant(np.eye(features))
    variance = F.sum(wanted.covariance * identity, keepdims=True) / features
    floor = _VARIANCE_FLOOR * variance + _LEAST_VARIANCE
    covariances = detach(F.stack(found.covariance, wanted.covariance))
    found_precision, wanted_precision = F.split(floored_inverses(covariances, detach(floor)))
    of_means = wanted_precision * _outer(found.mean - wanted.mean)
    of_covariances = (wanted_precision - found_precision) * (found.covariance - wanted.covariance)
    return F.sum(of_means + of_covariances) / features


def floored_inverses(covariances: nn.Variable, floor: nn.Variable) -> nn.Variable:
    """(C + floor I)⁻¹ for each matrix C of (N, features, features), to about a hundredth.

    This is the scaled Newton-Schulz iteration (Pan and Schreiber 1991). LAPACK's inverse is
    several times slower within a step, because its threads contend with XLA's.
    """
    identity = constant(np.eye(covariances.shape[1])[None])
    floor = F.reshape(floor, (1, 1, 1))
    matrices = covariances + floor * identity
    largest = F.sum(matrices**2, axis=(1, 2), keepdims=True) ** 0.5
    inverses = identity / largest
    least = floor / largest  # the eigenvalues of matrices @ inverses lie between this and 1
    for _ in range(_INVERSE_ITERATIONS):
        inverses = inverses * (2 / (1 + least))
        inverses = F.batch_matmul(inverses, 2 * identity - F.batch_matmul(matrices, inverses))
        least = 4 * least / (1 + least) ** 2
    return inverses


def running_moments(maps: nn.Variable, batches: int) -> Moments:
    """The moments over the places of maps (N, C, H, W), in about this many recent batches.

    Their gradient is that of the present batch's moments.
    """
    features = maps.shape[1]
    rows = F.reshape(F.transpose(maps, (0, 2, 3, 1)), (1, -1, features))
    batch_mean = F.reshape(F.mean(rows, axis=1), (features, 1))
    batch_products = F.batch_matmul(rows, rows, transpose_a=True)[0] / rows.shape[1]

    count = _buffer("count", (1, 1))
    seen = F.assign(count, F.minimum_scalar(count + 1, batches))
    mean = _averaged("mean", batch_mean, seen)
    return Moments(mean, _averaged("products", batch_products, seen) - _outer(mean))


def random_crops(images: nn.Variable, size: int) -> nn.Variable:
    """Most of each image, mirrored at random and enlarged linearly to (N, C, size, size).

    Without this, a generator learns patterns that fool the network at one alignment alone.
    """
    batch, channels = images.shape[:2]
    for may_mirror in (True, False):  # the last axis, then the other
        lines = F.reshape(images, (batch, -1, images.shape[3]))
        lines = F.batch_matmul(lines, _crop_matrices(batch, images.shape[3], size, may_mirror))
        images = F.transpose(F.reshape(lines, (batch, channels, -1, size)), (0, 1, 3, 2))
    return images


def _crop_matrices(batch: int, old: int, new: int, may_mirror: bool) -> nn.Variable:
    """(batch, old, new): the weight of each old pixel in each new one."""
    each = (batch, 1, 1)
    side = F.rand(*_CROP_SIDES, each)
    places = (1 - side) * F.rand(0, 1, each) + side * constant([[np.linspace(0, 1, new)]])
    if may_mirror:
        places = F.abs(F.greater_scalar(F.rand(0, 1, each), 0.5) - places)
    distances = F.abs((old - 1) * places - constant(np.arange(old).reshape(1, old, 1)))
    return F.relu(1 - distances)


def _averaged(name: str, latest: nn.Variable, seen: nn.Variable) -> nn.Variable:
    """A running average that `latest` moves, with the gradient of `latest`."""
    average = _buffer(name, latest.shape)
    held = detach(latest)
    moved = F.assign(average, average + (held - average) / seen)
    return moved + (latest - held)


def _buffer(name: str, shape: tuple[int, ...]) -> nn.Variable:
    return nn.parameter.get_parameter_or_create(name, shape, np.zeros(shape), need_grad=False)


def _outer(column: nn.Variable) -> nn.Variable:
    return column * F.transpose(column, (1, 0))
