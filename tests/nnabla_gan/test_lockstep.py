"""From the same weights, data and random draws, we train as NVIDIA's StyleGAN2-ADA code does."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Scope, constant, load_config
from nnabla_core.graph.functions import functions_of
from nnabla_core.run import WeightAverage
from nnabla_gan import GanConfig
from nnabla_gan.augmentation import Augmenter
from tests.nnabla_gan.small import SMALL, build, value

RECORDED = dict(np.load(Path(__file__).with_name("lockstep.npz")))  # by record_lockstep.py
PAPER = load_config(GanConfig, "stylegan2/cifar10")
SETTINGS = {
    **SMALL,
    "generator": dict(PAPER.generator),
    "discriminator": {**dict(PAPER.discriminator), "label_layers": 2, "stddev_group": 4},
    "augment": {**dict(PAPER.augment), "p": 0.5, "target": 0.3, "reaction_images": 200},
    "train.generator_learning_rate": 0.0025,
    "train.discriminator_learning_rate": 0.0025,
    "train.ema_half_life": 10,
    "train.ema_ramp": 0,
    "train.optimizer": dict(PAPER.train.optimizer),
    "train.lazy_steps_update": PAPER.train.lazy_steps_update,
    "regularisers.path_length.detach_mean": False,
}


@contextmanager
def given_draws():
    """Each random function inside reads a variable of standard draws. Yields these, in order."""
    variables = []

    def scaled(offset, scale, shape):
        variables.append(nn.Variable(shape))
        return variables[-1] * scale + offset

    with mock.patch.multiple(
        F,
        randn=lambda mu=0, sigma=1, shape=(): scaled(mu, sigma, shape),
        rand=lambda low=0, high=1, shape=(): scaled(low, high - low, shape),
        randint=lambda low=0, high=1, shape=(): F.floor(scaled(low, high - low, shape)),
    ):
        yield variables


def with_draws_as_inputs(step, variables):
    if step.loss is None:
        return step
    used = {variable for function in functions_of(step.loss) for variable in function.inputs}
    draws = {f"draw{i}": variable for i, variable in enumerate(variables) if variable in used}
    return replace(step, inputs={**step.inputs, **draws})


def taken(stream, shape):
    return np.fromiter(stream, np.float32, int(np.prod(shape))).reshape(shape)


def lockstep(engine_name):
    """The largest difference from each of NVIDIA's curves, and from their last weights.

    A tensor with values beyond 1 counts relative to its largest, as a mapping's are near 100.
    """
    with given_draws() as variables:
        engine, gan, steps = build(engine_name, SETTINGS)
    train = GanConfig().changed(SETTINGS).train
    average = WeightAverage(engine, gan.generator.scope, "ema", train, train.batch_size)
    steps = [with_draws_as_inputs(step, variables) for step in [*steps.values(), average.step]]
    compiled = [engine.compile(step) for step in steps]
    state, start = engine.read(), iter(RECORDED["start"])
    engine.write({**state, **{name: taken(start, state[name].shape) for name in RECORDED["names"]}})

    draws, curves = iter(RECORDED["draws"]), {}
    for iteration in range(20):
        given = {
            "real": RECORDED["real"][iteration % 2] / 127.5 - 1,
            "label": RECORDED["label"][iteration % 2],
            **average.inputs(iteration),
        }
        for step, run in zip(steps, compiled):
            if iteration % step.every == 0:
                inputs = {
                    n: given[n] if n in given else taken(draws, v.shape)
                    for n, v in step.inputs.items()
                }
                for name, output in run(iteration, **inputs).items():
                    curves.setdefault(name, []).append(float(output))
    assert next(draws, None) is None
    state = engine.read()
    end = iter(RECORDED["end"])
    weights = [
        np.abs(state[n] - taken(end, state[n].shape)).max() / max(np.abs(state[n]).max(), 1)
        for n in RECORDED["names"]
    ]
    losses = {n: np.abs(curves[n] - RECORDED[n]).max() for n in curves.keys() & RECORDED.keys()}
    return {"weights": max(weights), **losses}


def test_twenty_iterations_follow_nvidias_four_phases():
    differences = lockstep("nnabla")
    assert len(differences) == 6 and max(differences.values()) < 1e-4, differences
    assert np.abs(RECORDED["end"] - RECORDED["start"]).max() > 0.02
    assert np.ptp(RECORDED["augment_p"]) > 0.1


@pytest.mark.parametrize("most_pixels", [2**24, 2**17])
def test_the_papers_augmentation_is_nvidias_on_grey_rectangles(most_pixels):
    augment = Augmenter(PAPER.augment.changed({"p": 0.7}), Scope("state"))
    pictures = np.random.default_rng(1).uniform(-1, 1, (6, 1, 32, 24))
    limit = mock.patch("nnabla_gan.augmentation._MOST_PIXELS", most_pixels)
    with limit, given_draws() as variables:
        augmented = augment(constant(pictures))
    draws = iter(RECORDED["augment_draws"])
    for variable in variables:
        variable.d = taken(draws, variable.shape)
    assert np.abs(value(augmented) - RECORDED["augmented"]).max() < 1e-4
