"""Feature moment matching, against closed forms."""

import nnabla as nn
import numpy as np
import pytest

from nnabla_core import Engine, Step, constant
from nnabla_core.scores.networks.moments import (
    Moments,
    floored_inverses,
    moment_distance,
    random_crops,
    running_moments,
)
from tests.support import assert_close, fixed_draws


def value(variable):
    variable.forward()
    return variable.d


def unit_features(seed, count, features):
    """Rows of unit length, whose variances fall off as steeply as a ResNet's."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, features)) / np.arange(1, features + 1) ** 0.5
    rows = np.maximum(rows @ random.normal(size=(features, features)), 0)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(("count", "features"), [(2000, 64), (2000, 256), (8, 256)])
def test_the_inverse_is_right_to_a_hundredth_in_every_direction(count, features):
    covariance = np.cov(unit_features(0, count, features).T)
    floor = 0.1 * np.trace(covariance) / features
    inverse = value(floored_inverses(constant(covariance[None]), constant([floor])))[0]
    identity = np.eye(features)
    assert np.linalg.norm(inverse @ (covariance + floor * identity) - identity, 2) < 0.01


def test_the_distance_has_the_gradient_of_the_divergence_between_gaussians():
    features = 5
    ours, theirs = (unit_features(seed, 100, features + 20)[:, :features] for seed in (1, 2))
    floor = 0.1 * theirs.var(0).mean() * np.eye(features)

    def divergence(rows):
        first, second = (np.cov(x.T, bias=True) + floor for x in (rows, theirs))
        ratio = np.linalg.solve(second, first)
        shift = rows.mean(0) - theirs.mean(0)
        twice = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - features
        return (twice + shift @ np.linalg.solve(second, shift)) / features

    maps = nn.Variable.from_numpy_array(ours[:, :, None, None], need_grad=True)
    wanted = Moments(constant(theirs.mean(0)[:, None]), constant(np.cov(theirs.T, bias=True)))
    distance = moment_distance(running_moments(maps, batches=10), wanted)
    maps.grad.zero()
    distance.forward()
    distance.backward()
    for direction in np.random.default_rng(3).normal(size=(3, *ours.shape)):
        slope = (divergence(ours + 1e-6 * direction) - divergence(ours - 1e-6 * direction)) / 2e-6
        assert (maps.g.squeeze() * direction).sum() == pytest.approx(slope, rel=5e-3)


def test_the_moments_are_those_of_all_batches_and_then_of_the_recent_ones(engine_name):
    engine = Engine(engine_name)
    maps = nn.Variable((2, 3, 4, 5))
    with engine.scope("moments"):
        moments = running_moments(maps, batches=4)
    step = engine.compile(Step("moments", {"maps": maps}, moments._asdict()))
    batches = np.random.default_rng(0).normal(1, 2, (5, *maps.shape)).astype(np.float32)
    found = [step(index, maps=batch) for index, batch in enumerate(batches)]

    rows = np.moveaxis(batches, 2, -1).reshape(5, -1, 3)
    first_four = rows[:4].reshape(-1, 3)
    assert_close(found[3]["mean"][:, 0], first_four.mean(0))
    assert_close(found[3]["covariance"], np.cov(first_four.T, bias=True))
    assert_close(found[4]["mean"][:, 0], 0.75 * first_four.mean(0) + 0.25 * rows[4].mean(0))


def test_a_crop_is_most_of_the_image_and_only_ever_mirrored_left_to_right():
    down, across = np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 1, 9), indexing="ij")
    with fixed_draws():
        crops = value(random_crops(constant([[down, across]] * 40), 12))
    heights = crops[:, 0, -1, 0] - crops[:, 0, 0, 0]
    widths = crops[:, 1, 0, -1] - crops[:, 1, 0, 0]
    assert np.all((heights > 0.8) & (heights < 0.95) & (abs(widths) > 0.8) & (abs(widths) < 0.95))
    assert 10 < (widths < 0).sum() < 30
    assert_close(np.diff(crops[:, 1, 0]), np.tile(widths[:, None] / 11, 11))
