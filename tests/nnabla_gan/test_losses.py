"""The adversarial losses against NumPy, R2, and the fall of the learning rates."""

import numpy as np
import pytest

from nnabla_core import constant
from tests.nnabla_gan.small import LABEL, REAL, assert_engines_agree, build, logits, value
from tests.support import fixed_draws

R3GAN = {"train.loss": "relativistic", "regularisers.r2.weight": 1}


def evaluated(step, name):
    step.inputs["real"].d, step.inputs["label"].d = REAL, LABEL
    return value(step.outputs[name])


def softplus(x):
    return np.logaddexp(0, x).mean()


@pytest.mark.parametrize(
    ("loss", "of_generator", "of_discriminator"),
    [
        ("logistic", lambda r, f: softplus(-f), lambda r, f: softplus(-r) + softplus(f)),
        ("relativistic", lambda r, f: softplus(r - f), lambda r, f: softplus(f - r)),
    ],
)
def test_each_loss_matches_numpy(loss, of_generator, of_discriminator, monkeypatch):
    with fixed_draws():
        _, gan, _ = build("nnabla")
        fakes = gan.generate(constant(LABEL))
    monkeypatch.setattr(type(gan), "generate", lambda *_: fakes)
    real, fake = value(logits(gan, constant(REAL))), value(logits(gan, fakes.image))
    _, _, steps = build("nnabla", {"train.loss": loss, "regularisers.path_length.weight": 0})
    for name, formula in ("generator", of_generator), ("discriminator", of_discriminator):
        assert evaluated(steps[name], f"loss/{name}") == pytest.approx(formula(real, fake), 1e-4)


def test_r2_is_r1_at_the_generated_images(monkeypatch):
    with fixed_draws():
        _, gan, _ = build("nnabla")
        fakes = gan.generate(constant(LABEL))
    monkeypatch.setattr(type(gan), "generate", lambda *_: fakes)
    _, _, steps = build("nnabla", {**R3GAN, "regularisers.path_length.weight": 0})
    at_real = evaluated(steps["r1"], "penalty/r1")
    steps["r1"].inputs["real"].d = value(fakes.image)
    at_fakes = value(steps["r1"].outputs["penalty/r1"])
    assert evaluated(steps["r2"], "penalty/r2") == pytest.approx(at_fakes, 1e-4) != at_real


def test_the_engines_agree_on_the_relativistic_loss():
    assert_engines_agree("generator", R3GAN)


def test_both_rates_fall_to_zero_over_the_cool_down():
    _, _, steps = build("nnabla", {"train.cool_down": 0.4, "run.steps": 10})
    for name in "generator", "discriminator":
        rates = np.array([steps[name].solver.rate_at(i) for i in (0, 6, 8, 10)])
        assert rates / rates[0] == pytest.approx([1, 1, 0.5, 0])
