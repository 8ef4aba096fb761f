"""Whole presets, trained as a user would train them."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import diffusion
from diffusion.data import GAUSSIAN_CENTRES, GAUSSIAN_SPREAD
from diffusion.training import run_training
from nnabla_core import load_config, open_images
from nnabla_core.io import to_unit_range
from tests.diffusion.helpers import MEAN, SPREAD, path_slope, path_variance

pytestmark = pytest.mark.learning


def trained(folder, preset, *keys):
    config = load_config(diffusion.DiffusionConfig, preset, [f"run.dir={folder}", *keys])
    return diffusion.load(run_training(config))


def modes(points):
    """The Gaussian within three standard deviations of each point, or 8 for none."""
    distances = np.linalg.norm(points[:, None] - GAUSSIAN_CENTRES, axis=2)
    return np.where(distances.min(1) < 3 * GAUSSIAN_SPREAD, distances.argmin(1), 8)


@pytest.mark.parametrize(
    "preset",
    ["points", "points-edm", "points-flow", "points-am", "points-sam", "points-ssm", "points-dsm"],
)
def test_each_objective_learns_all_eight_gaussians(tmp_path, preset):
    model = trained(tmp_path, f"diffusion/{preset}")
    shares = np.bincount(modes(model.sample(2000)), minlength=9) / 2000
    print(f"near a mode: {1 - shares[8]:.3f}; shares {shares[:8].min()} to {shares[:8].max()}")
    assert shares[8] < 0.1
    assert shares[:8].min() > 0.08
    if preset in ("points-am", "points-dsm", "points-flow"):
        x = np.random.default_rng(1).normal(GAUSSIAN_CENTRES.repeat(125, 0), GAUSSIAN_SPREAD)
        each = norm.logpdf(x[:, None], GAUSSIAN_CENTRES, GAUSSIAN_SPREAD).sum(2)
        gap = np.mean(logsumexp(each, 1) - np.log(8) - model.log_likelihood(x))
        print(f"KL(data, model): {gap:.3f} nats")
        assert -0.03 < gap < 0.3


def test_action_matching_recovers_the_velocity_of_a_gaussian_path(tmp_path):
    random = np.random.default_rng(0)
    np.save(tmp_path / "gaussian.npy", random.normal(MEAN, SPREAD, (100_000, 2)))
    keys = (f"data.points={tmp_path}/gaussian.npy", "run.steps=4000", "eval.likelihood=0")
    model = trained(tmp_path / "run", "diffusion/points-am", *keys)
    t = random.uniform(size=(2000, 1))
    x = random.normal(t * MEAN, path_variance(t) ** 0.5, (2000, 2))
    exact = MEAN + path_slope(t) * (x - t * MEAN)
    error = np.linalg.norm(model.predict(x, t[:, 0]) - exact) / np.linalg.norm(exact)
    print(f"relative error of the velocity: {error:.3f}")
    assert error < 0.1


def test_labels_choose_the_mode_and_guidance_and_a_learned_variance_keep_it(tmp_path):
    keys = ("model.conditional=true", "process.variance=learned", "run.steps=3000")
    model, labels = trained(tmp_path, "diffusion/points", *keys), np.arange(800) % 8
    for options in ({}, {"guidance": 1.5}, {"sampler": "ancestral", "steps": 50}):
        assert (modes(model.sample(800, labels=labels, **options)) == labels).mean() > 0.9
    assert (modes(model.sample(800, labels=labels, guidance=0)) == labels).mean() < 0.2


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_the_default_preset_learns_the_look_of_each_class(tmp_path, precision):
    model = trained(tmp_path, "diffusion/fashion", f"run.precision={precision}")
    images, labels = open_images(channels=1), np.arange(50) % 10
    means = np.stack([to_unit_range(images[images.labels == c]).mean(0) for c in range(10)])
    distances = ((model.sample(50, labels=labels)[:, None] - means) ** 2).sum((2, 3, 4))
    agreement = (distances.argmin(1) == labels).mean()
    print(f"nearest class mean is the label's: {agreement:.2f}")
    assert agreement > 0.4  # chance is 0.1
