"""Redoing pictures, naming them by seeds, and walking between them."""

import nnabla.functions as F
import numpy as np
import pytest

from diffusion.sampling.editing import slerp
from nnabla_core import UserError, aligned
from tests.diffusion.helpers import (
    MEAN,
    SPREAD,
    exact_model,
    formula_model,
    gaussian_output,
    random_model,
    recipe,
    signal_at,
)
from tests.support import assert_close

IMAGE = (1, 2, 3)
PICTURES = np.random.default_rng(0).uniform(-1, 1, (2, *IMAGE)).astype(np.float32)
MASK = np.array([[1, 0, 0], [1, 1, 0]])


@pytest.mark.parametrize("objective", ["edm", "flow", "dsm", "am"])
@pytest.mark.parametrize("strength", [0.2, 0.7])
def test_a_strength_is_the_same_noise_for_every_process(objective, strength):
    """The flow of a Gaussian keeps the standard score of the noised picture."""
    noise = np.random.default_rng(1).normal(size=PICTURES.shape)
    model = exact_model(shape=IMAGE, name=objective)
    options = {"images": PICTURES, "noise": noise, "strength": strength}
    samples = model.sample(2, sampler="heun", steps=80, **options)
    noised = (1 - strength) * (PICTURES - MEAN) + strength * noise
    expected = MEAN + SPREAD * noised / np.hypot((1 - strength) * SPREAD, strength)
    np.testing.assert_allclose(samples, expected, 0, 0.01)


@pytest.mark.parametrize("sampler", ["dpm-solver", "ddim", "ancestral", "heun"])
def test_any_strength_works_with_any_sampler_and_its_ends_are_exact(sampler):
    model = formula_model(recipe(IMAGE, prediction="x0"), lambda x, t: F.tanh(x))
    options = {"sampler": sampler, "steps": 5}
    samples = {
        strength: model.sample(2, images=PICTURES, strength=strength, **options)
        for strength in (0, 1e-4, 0.1, 0.5, 0.99999, 1)
    }
    assert all(np.abs(x).max() <= 1 for x in samples.values())
    np.testing.assert_array_equal(samples[0], PICTURES)
    np.testing.assert_array_equal(samples[1], model.sample(2, **options))


@pytest.mark.parametrize("objective", ["edm", "flow", "dsm"])
def test_a_mask_keeps_its_black_exactly_and_draws_its_white_anew(objective):
    model = exact_model(shape=IMAGE, name=objective)
    samples = model.sample(400, images=PICTURES, mask=MASK, sampler="heun", steps=30)
    np.testing.assert_array_equal(
        samples[:4, 0][:, MASK == 0], PICTURES[[0, 1] * 2, 0][:, MASK == 0]
    )
    assert samples[..., MASK == 1].mean() == pytest.approx(MEAN, abs=0.05)
    assert samples[..., MASK == 1].std() == pytest.approx(SPREAD, abs=0.05)


def test_what_is_redone_agrees_with_what_is_kept():
    """All pixels of a picture are equal, and standard normal. So the kept ones give the rest."""
    plan = recipe((1, 4, 4), name="flow", prediction="x0")

    def network(x, t):
        t = aligned(t, x)
        level = F.mean(x, (1, 2, 3), keepdims=True)
        return 0 * x + t * level / (t**2 + (1 - t) ** 2 / 16)

    pictures = np.float32([-0.8, 0.5])[:, None, None, None] * np.ones((2, 1, 4, 4), np.float32)
    mask = np.arange(16).reshape(4, 4) < 4
    samples = formula_model(plan, network).sample(2, images=pictures, mask=mask)
    np.testing.assert_allclose(samples, pictures, 0, 0.05)


def test_a_mask_is_filled_with_fresh_noise_unless_told_otherwise():
    model = exact_model(shape=IMAGE, name="flow")
    given = {"images": PICTURES, "mask": MASK}
    for keys, eta in [({}, 1), ({"sampler.eta": 0}, 0)]:
        expected = model.sample(2, sampler={"name": "ddim", "eta": eta}, **given)
        np.testing.assert_array_equal(model.sample(2, **given, **keys), expected)


def test_a_picture_is_redone_as_any_class_unless_one_is_given():
    plan = recipe(IMAGE, classes=("a", "b"), prediction="x0")
    model = formula_model(plan, lambda x, t, label: 0 * x + aligned(label, x))
    assert (model.sample(2, images=PICTURES) == 2).all()
    assert (model.sample(2, images=PICTURES, labels="b") == 1).all()


def test_a_seed_names_one_sample_whatever_else_is_drawn():
    model = random_model(recipe(classes=("a", "b", "c")))
    options = {"sampler": "ancestral", "steps": 4}
    alone = np.concatenate([model.sample(3, seed=seed, **options)[:1] for seed in (7, 2, 3)])
    assert_close(model.sample(seeds="7,2-3", **options), alone)
    assert_close(model.sample(seeds=[3], **options), alone[2:])


@pytest.mark.parametrize("guidance", [1, 2.5])
def test_a_walk_passes_through_the_seeds_samples_and_blends_their_classes(guidance):
    plan = recipe(classes=("low", "high"), prediction="x0")

    def network(x, t, label):
        mean = F.equal_scalar(label, 1) - F.equal_scalar(label, 0)
        return gaussian_output(x, signal_at(t, plan), "x0", aligned(mean, x))

    model = formula_model(plan, network)
    options = {"labels": [0, 1], "guidance": guidance}
    frames = model.interpolate([4, 9], frames=2, **options)
    assert_close(frames[::2], model.sample(seeds=[4, 9], **options))
    # Halfway, the two means cancel.
    noise = model.trace(seeds=[4, 9], **options).x[0]
    halfway = model.sample(1, noise=slerp(noise[:1], noise[1:], np.array([0.5])), guidance=0)
    assert_close(frames[1:2], halfway)


def test_noise_turns_at_an_even_pace_and_keeps_its_length():
    part = np.array([0, 1 / 3, 1])
    turned = slerp(np.float32([[2, 0]] * 3), np.float32([[0, 2]] * 3), part)
    assert_close(turned, 2 * np.stack([np.cos(part * np.pi / 2), np.sin(part * np.pi / 2)], 1))
    assert_close(slerp(turned, turned, part), turned)


@pytest.mark.parametrize(
    "process, call, message",
    [
        ({}, lambda m: m.sample(1, images=PICTURES, mask=MASK.T), r"give \(2, 3\)"),
        ({}, lambda m: m.sample(1, images=PICTURES, mask=255 * MASK), "from 0"),
        ({}, lambda m: m.sample(1, images=PICTURES, strength=2), "strength is 2"),
        ({}, lambda m: m.sample(1, images=PICTURES[:0]), "images is empty"),
        ({}, lambda m: m.sample(1, mask=MASK), "give image="),
        ({}, lambda m: m.sample(), "count is None"),
        ({}, lambda m: m.interpolate([1]), "two seeds"),
        ({}, lambda m: m.interpolate([1, 2], sampler="ancestral"), "flicker"),
        ({"name": "ssm"}, lambda m: m.sample(1, images=PICTURES, mask=MASK), "do not apply"),
        (
            {"name": "am", "path": "super_resolution"},
            lambda m: m.sample(1, images=PICTURES, strength=0.5),
            "takes no mask or strength",
        ),
    ],
)
def test_what_cannot_work_is_refused(process, call, message):
    with pytest.raises(UserError, match=message):
        call(formula_model(recipe(IMAGE, **process), lambda x, t: x))
