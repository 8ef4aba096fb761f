from types import SimpleNamespace

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Engine, Momentum, Step, constant, watch
from nnabla_gan import GanBatch
from nnabla_gan.networks import layers
from nnabla_gan.regularisers import gradients
from nnabla_gan.regularisers.moments import Variety
from tests.nnabla_core.scores.seeded import write_vgg
from tests.nnabla_gan.small import LABEL, REAL, assert_engines_agree, build, logits, run_step, value
from tests.support import assert_close, fixed_draws

STEPS = ["generator", "path_length", "discriminator", "r1"]


@pytest.mark.parametrize("step", STEPS)
def test_the_engines_agree(step):
    assert_engines_agree(step)


@pytest.mark.parametrize(
    ("step", "network", "buffers"),
    [
        ("generator", "G", {"G/dlatent_avg"}),
        ("path_length", "G", {"training/path_length_mean"}),
        ("discriminator", "D", set()),
        ("r1", "D", set()),
    ],
)
def test_each_step_changes_only_its_own_state(step, network, buffers):
    _, before, after, _ = run_step("nnabla", step)
    changed = {
        n for n in after if n.startswith(("G/", "D/", "tr")) and (after[n] != before[n]).any()
    }
    parameters = {name for name in changed if f"solver/mean/{name}" in after}
    assert changed - parameters == buffers
    assert {name[0] for name in parameters} == {network}


def test_dlatent_avg_moves_toward_the_mean_of_the_first_latents():
    _, _, after, draws = run_step("nnabla", "generator")
    w = value(build("nnabla")[1].generator.mapping(constant(draws[0][:4]), constant(LABEL)))
    assert_close(after["G/dlatent_avg"], 0.005 * w.mean(0, keepdims=True))


@pytest.mark.parametrize(
    ("name", "term", "factor"),
    [("r1", "penalty/r1", 16), ("path_length", "penalty/path_length", 8)],
)
def test_a_lazy_term_is_scaled_by_its_interval_and_slows_adam(name, term, factor):
    engine, _, steps = build("nnabla", {"train.generator_learning_rate": 0.004})
    step = steps[name]
    shown = engine.compile(Step("s", step.inputs, {**step.outputs, "loss": step.loss}))
    outputs = shown(real=REAL, label=LABEL)
    assert outputs["loss"] == pytest.approx(factor * outputs[term])
    c = step.every / (step.every + 1)
    rate = 0.006 if name == "r1" else 0.004
    assert step.solver.rate_at(0) == pytest.approx(rate * c)
    assert step.solver.optimizer.beta2 == pytest.approx(0.99**c)


def test_a_term_without_an_interval_joins_its_networks_step():
    engine, _, steps = build("nnabla", {"regularisers.r1": {"every": None, "weight": 3}})
    step = steps["discriminator"]
    shown = engine.compile(Step("s", step.inputs, {**step.outputs, "loss": step.loss}))
    outputs = shown(real=REAL, label=LABEL)
    assert "r1" not in steps and step.solver.rate_at(0) == 0.006
    assert outputs["penalty/r1"] > 0
    assert outputs["loss"] == pytest.approx(
        outputs["loss/discriminator"] + 3 * outputs["penalty/r1"]
    )


def test_train_optimizer_chooses_for_both_networks():
    for name, network in ("generator", "G/"), ("discriminator", "D/"):
        changes = {"train.optimizer": "momentum", "train.optimizer.momentum": 0}
        _, before, after, _ = run_step("nnabla", name, changes)
        key = network + ("synthesis/constant" if network == "G/" else "head/logit/W")
        gradient = run_step("nnabla", name)[2][f"solver/mean/{key}"]  # Adam's, with beta1 = 0
        c = 4 / 5 if network == "G/" else 16 / 17
        assert_close(before[key] - after[key], 0.006 * c * gradient, 0.01)


def test_each_regulariser_has_its_own_switch():
    for key, gone in (
        ("regularisers.r1.weight", "r1"),
        ("regularisers.path_length.weight", "path_length"),
    ):
        steps = build("nnabla", {key: 0})[2]
        assert list(steps) == [name for name in STEPS if name != gone]


@pytest.mark.parametrize("probability", [0, 0.9])
def test_mixing_happens_as_often_as_asked_and_at_every_inner_cutoff(probability):
    _, gan, _ = build("nnabla", {"train.mixing": probability})
    _, w, ws, *_ = gan.generate(constant(np.zeros(1000)))
    F.sink(w, ws).forward()
    takes_first = (ws.d == w.d[:, None]).all(2)
    assert (np.diff(takes_first.astype(int)) <= 0).all()  # the first latent, then the second
    assert set(takes_first.sum(1)) == ({1, 2, 3, 4} if probability else {4})
    assert (takes_first.sum(1) < 4).mean() == pytest.approx(probability, abs=0.03)


def finite_differences(function, x, h):
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + s) - function(x - s) for s in steps], x.shape) / (2 * h)


def as_function(x, y):
    def function(array):
        x.d = array
        return value(y).sum()

    return function


def test_r1_matches_finite_differences(engine_name):
    engine, gan, steps = build(engine_name)
    x = nn.Variable(REAL.shape)
    slope = finite_differences(as_function(x, logits(gan, x)), REAL, 1e-3)
    shown = engine.compile(Step("s", steps["r1"].inputs, steps["r1"].outputs))
    result = shown(real=REAL, label=LABEL)["penalty/r1"]
    assert result == pytest.approx((slope**2).sum((1, 2, 3)).mean() / 2, rel=0.01)


def test_path_length_matches_finite_differences(engine_name):
    engine, gan, _ = build(engine_name)
    random, G = np.random.default_rng(2), gan.generator
    at, probe = random.normal(size=(2, 4, 6)), constant(random.normal(size=(2, 3, 8, 8)))
    x, ws = nn.Variable(at.shape), watch(constant(at))
    projection = G.synthesis(x, G.constant_noise).image * probe / 8
    slope = finite_differences(as_function(x, projection), at, 1e-3)
    expected = np.sqrt((slope**2).sum(2).mean(1))
    lengths = gradients.path_lengths(G.synthesis(ws, G.constant_noise).image, ws, probe)
    assert_close(
        engine.compile(Step("s", outputs={"lengths": lengths}))()["lengths"], expected, 0.01
    )


def test_the_path_length_penalty_is_the_squared_distance_from_the_running_mean(monkeypatch):
    lengths = np.array([1.0, 4.0])
    monkeypatch.setattr(gradients, "path_lengths", lambda *given: constant(lengths))
    engine, _, steps = build("nnabla")
    step = steps["path_length"]
    engine.write({**engine.read(), "training/path_length_mean": [0.5]})
    outputs = engine.compile(Step("s", {}, step.outputs, assigns=step.assigns))()
    mean = 0.5 + 0.01 * (2.5 - 0.5)
    assert outputs["penalty/path_length"] == pytest.approx(((lengths - mean) ** 2).mean())
    assert engine.read()["training/path_length_mean"] == pytest.approx([mean])


@pytest.mark.parametrize("term", ["r1", "path_length"])
def test_the_regularisers_gradients_match_finite_differences(term, monkeypatch):
    """On nnabla; XLA agrees with that above. A kink would make the penalties jump."""
    monkeypatch.setattr(F, "leaky_relu", lambda x, alpha: F.swish(x))
    monkeypatch.setattr(gradients, "MEAN_RATE", 0.0)  # the target takes no gradient
    with fixed_draws():
        engine, _, steps = build("nnabla")
    step = steps[term]
    scope, inputs = step.solver.scope, {"real": REAL, "label": LABEL}
    probe = engine.compile(
        Step("s", step.inputs, {"loss": step.loss}, step.loss, Momentum(scope, 1, momentum=0))
    )
    start = engine.read(scope)
    probe(**inputs)
    gradient = {name: start[name] - after for name, after in engine.read(scope).items()}

    def loss_at(name, direction):
        engine.write({**start, name: start[name] + direction}, scope)
        return float(probe(**inputs)["loss"])

    largest = max(np.linalg.norm(g) for g in gradient.values())
    for name in scope.parameters():
        direction = np.random.default_rng(0).normal(size=start[name].shape)
        direction /= np.linalg.norm(direction)
        measured = (loss_at(name, 0.02 * direction) - loss_at(name, -0.02 * direction)) / 0.04
        expected = (gradient[name] * direction).sum()
        assert measured == pytest.approx(expected, rel=0.02, abs=2e-4 * largest), name


@pytest.mark.parametrize(("batch", "group"), [(16, 4), (6, 3), (7, 7), (2, 2), (1, 1)])
def test_any_batch_has_a_stddev_group(batch, group):
    assert layers.group_size(batch, 4) == group
    x = np.random.default_rng(0).normal(size=(batch, 2, 4, 4))
    spread = value(layers.minibatch_stddev(constant(x), group))[:, -1, 0, 0]
    expected = np.sqrt(x.reshape(-1, group, 32).var(1) + 1e-8).mean(1)
    assert_close(spread, expected.repeat(group))


def test_one_pass_over_real_and_fake_equals_two():
    gan = build("nnabla")[1]
    both, labels = np.concatenate([REAL[:3], -REAL[1:]]), LABEL[[0, 1, 2] * 2]
    apart = [value(logits(gan, constant(half), labels[:3])) for half in np.split(both, 2)]
    assert_close(value(logits(gan, constant(both), labels, batches=2)), np.concatenate(apart))


@pytest.mark.parametrize("parts", [1, 2])
def test_the_engines_agree_on_feature_moments(parts, tmp_path):
    term = {"weight": 5, "features": str(write_vgg(tmp_path))}
    changes = {"regularisers.moments": term, "train.accumulate": parts}
    assert_engines_agree("generator", changes)


def test_the_engines_agree_on_variety():
    assert_engines_agree("generator", {"regularisers.variety.weight": 1})


def test_variety_is_zero_for_the_real_images_and_grows_as_they_collapse():
    real = np.random.default_rng(0).uniform(-1, 1, (400, 1, 16, 8))

    def distance(spread):
        fakes = SimpleNamespace(image=constant(spread * real))
        term = Variety(Variety.Config(), Engine("nnabla").scope("training"))
        return value(term.penalty(None, GanBatch(constant(real), None, fakes)).value)

    # Each of the covariance's eigenvalues v adds (v' - v) (1 / (v + floor) - 1 / (v' + floor)).
    thumbnails = real.reshape(400, 8, 2, 8).mean(2).reshape(400, -1)
    variances = np.linalg.eigvalsh(np.cov(thumbnails.T, bias=True))
    wanted = variances + 0.1 * variances.mean()
    found = wanted - 0.75 * variances
    assert distance(1) == 0
    assert distance(0.5) == pytest.approx(np.mean(found / wanted + wanted / found - 2), rel=0.01)
