"""Guidance on an interval, and by a weaker model."""

import numpy as np
import onnxruntime
import pytest

import diffusion
from diffusion.training import run_training
from nnabla_core import UserError
from tests.diffusion.helpers import ENGINES, command, tiny
from tests.support import assert_close

NOISE = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
KEYS = ("process=flow", "model.widths=4", "train.learning_rate=0.2", "train.warm_up=0")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = (*KEYS, "model.conditional=true", "run.steps=6", "run.checkpoint_every=3")
    return run_training(tiny(tmp_path_factory.mktemp("run"), *keys, preset="diffusion/points"))


def by_hand(model, weak, weak_label, is_guided):
    """Four Euler steps of a flow, with a guidance of 3 where `is_guided`."""
    x = NOISE
    for t in (0, 0.25, 0.5, 0.75):
        velocity = model.predict(x, t, "1")
        if is_guided(t):
            other = weak.predict(x, t, weak_label)
            velocity = other + 3 * (velocity - other)
        x = x + velocity / 4
    return x


@pytest.mark.parametrize("has_guide", [False, True])
@pytest.mark.parametrize("engine_name", ENGINES)
def test_guidance_acts_only_inside_its_interval(run, has_guide, engine_name):
    model = diffusion.load(run, engine_name)
    early = run / "checkpoints" / "step-00000003.h5"
    weak = (diffusion.load(early, "nnabla"), "1") if has_guide else (model, None)
    options = {"sampler": "ode", "steps": 4, "guidance": 3, "guide": early if has_guide else None}
    always = model.sample(noise=NOISE, labels="1", **options)
    assert_close(always, by_hand(model, *weak, lambda t: True))
    # sigma / alpha is infinite, 3, 1 and 1/3.
    inside = model.sample(noise=NOISE, labels="1", guidance_interval=(0.5, 3.5), **options)
    assert_close(inside, by_hand(model, *weak, lambda t: t in (0.25, 0.5)))
    assert np.abs(inside - always).max() > 0.01


def test_a_guide_and_an_interval_go_into_an_exported_sampler(run, tmp_path):
    early = run / "checkpoints" / "step-00000003.h5"
    options = {"steps": 3, "guidance": 3, "guide": early, "guidance_interval": [0.1, 5]}
    keys = [f"{key}={value}" for key, value in options.items()]
    assert command("export", run, "whole=true", "label=1", f"out={tmp_path}/x.onnx", *keys) == 0
    exported = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"noise": NOISE})[0]
    assert_close(exported, diffusion.load(run, "nnabla").sample(noise=NOISE, labels="1", **options))


def test_a_sampler_sees_the_parts_of_a_guided_estimate_and_can_load_a_model(run):
    class Weaker(diffusion.Sampler):
        def move(self, denoiser, x, transition):
            return denoiser.estimate(x, transition.start).parts[1]

    class Borrowing(diffusion.Sampler):
        def prepare(self, engine):
            self.other = diffusion.Teacher(engine, run)

        def move(self, denoiser, x, transition):
            return self.other.denoiser(denoiser.conditions, guidance=0)(x, transition.start)

    model = diffusion.load(run, "nnabla")
    for sampler in (Weaker, Borrowing):
        got = model.sample(noise=NOISE, labels="1", sampler=sampler, steps=1, guidance=2)
        assert_close(got, NOISE + model.predict(NOISE, 0))


def test_guidance_that_cannot_work_is_refused(run, tmp_path):
    plain = run_training(tiny(tmp_path, *KEYS, preset="diffusion/points"))
    refusals = {
        "guide has no effect": {"guide": run},
        "guidance_interval must rise": {"guidance": 2, "guidance_interval": (2, 1)},
        "has the classes": {"guidance": 2, "guide": plain},
    }
    model = diffusion.load(run, "nnabla")
    for message, options in refusals.items():
        with pytest.raises(UserError, match=message):
            model.sample(1, **options)
    with pytest.raises(UserError, match="add guide=MODEL"):
        diffusion.load(plain, "nnabla").sample(1, guidance=2)
