import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from nnabla_core import Momentum, Step, constant, watch
from nnabla_gan import layers, losses
from nnabla_gan.phases import generate
from tests.nnabla_gan.small import LABEL, REAL, assert_engines_agree, build, run_phase, value
from tests.support import assert_close, fixed_draws

PHASES = ["generator", "path_length", "discriminator", "r1"]


@pytest.mark.parametrize("phase", PHASES)
def test_the_engines_agree(phase):
    assert_engines_agree(phase)


@pytest.mark.parametrize(
    ("phase", "network", "buffers"),
    [
        ("generator", "G", {"G/dlatent_avg"}),
        ("path_length", "G", {"training/path_length_mean"}),
        ("discriminator", "D", set()),
        ("r1", "D", set()),
    ],
)
def test_each_phase_changes_only_its_own_state(phase, network, buffers):
    _, before, after, _ = run_phase("nnabla", phase)
    changed = {
        n for n in after if n.startswith(("G/", "D/", "tr")) and (after[n] != before[n]).any()
    }
    parameters = {name for name in changed if f"solver/mean/{name}" in after}
    assert changed - parameters == buffers
    assert {name[0] for name in parameters} == {network}


def test_dlatent_avg_moves_toward_the_mean_of_the_first_latents():
    _, _, after, draws = run_phase("nnabla", "generator")
    w = value(build("nnabla")[1].G.mapping(constant(draws[0][:4]), constant(LABEL)))
    assert_close(after["G/dlatent_avg"], 0.005 * w.mean(0, keepdims=True))


@pytest.mark.parametrize(
    ("phase", "term", "factor"),
    [("r1", "penalty/r1", 16), ("path_length", "penalty/path_length", 8)],
)
def test_a_lazy_term_is_scaled_by_its_interval_and_slows_adam(phase, term, factor):
    engine, phases = build("nnabla")
    step = getattr(phases, phase)()
    shown = engine.compile(Step("s", step.inputs, {**step.outputs, "loss": step.loss}))
    outputs = shown(**{name: {"real": REAL, "label": LABEL}[name] for name in step.inputs})
    assert outputs["loss"] == pytest.approx(factor * outputs[term])
    c = step.every / (step.every + 1)
    rate = phases.train.discriminator_rate if phase == "r1" else phases.train.generator_rate
    assert (step.solver.learning_rate, step.solver.beta2) == pytest.approx((rate * c, 0.99**c))


def test_each_regulariser_has_its_own_switch():
    for key, gone in ("train.r1_gamma", "r1"), ("train.path_length_weight", "path_length"):
        steps = build("nnabla", {key: 0})[1].all()
        assert [step.name for step in steps] == [name for name in PHASES if name != gone]


@pytest.mark.parametrize("probability", [0, 0.9])
def test_mixing_happens_as_often_as_asked_and_at_every_inner_cutoff(probability):
    _, phases = build("nnabla", {"train.mixing": probability})
    w, ws, *_ = generate(phases.G, phases._draw(constant(np.zeros(1000))))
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
    engine, phases = build(engine_name)
    x, real = nn.Variable(REAL.shape), watch(constant(REAL))
    slope = finite_differences(as_function(x, phases.D(x, constant(LABEL))), REAL, 1e-3)
    penalty = losses.r1_penalty(phases.D(real, constant(LABEL)), real)
    result = engine.compile(Step("s", outputs={"r1": penalty}))()["r1"]
    assert result == pytest.approx((slope**2).sum((1, 2, 3)).mean() / 2, rel=0.01)


def test_path_length_matches_finite_differences(engine_name):
    engine, phases = build(engine_name)
    random, G = np.random.default_rng(2), phases.G
    at, probe = random.normal(size=(2, 4, 6)), constant(random.normal(size=(2, 3, 8, 8)))
    x, ws = nn.Variable(at.shape), watch(constant(at))
    projection = G.synthesis(x, G.constant_noise).image * probe / 8
    slope = finite_differences(as_function(x, projection), at, 1e-3)
    expected = np.sqrt((slope**2).sum(2).mean(1))
    expected_mean = 0.5 + 0.01 * (expected.mean() - 0.5)

    lengths = losses.path_lengths(G.synthesis(ws, G.constant_noise).image, ws, probe)
    penalty, mean = losses.path_length_penalty(lengths, constant([0.5]))
    result = engine.compile(
        Step("s", outputs={"lengths": lengths, "penalty": penalty, "mean": mean})
    )()
    assert_close(result["lengths"], expected, 0.01)
    assert_close(result["mean"], [expected_mean], 1e-3)
    assert_close(result["penalty"], ((expected - expected_mean) ** 2).mean(), 0.02)


@pytest.mark.parametrize("phase", ["r1", "path_length"])
def test_the_regularisers_gradients_match_finite_differences(phase, monkeypatch):
    """On nnabla; XLA agrees with that above. A kink would make the penalties jump."""
    monkeypatch.setattr(F, "leaky_relu", lambda x, alpha: F.swish(x))
    monkeypatch.setattr(losses, "PATH_LENGTH_RATE", 0.0)  # the target takes no gradient
    engine, phases = build("nnabla")
    with fixed_draws():
        step = getattr(phases, phase)()
    scope, inputs = step.solver.scope, {n: {"real": REAL, "label": LABEL}[n] for n in step.inputs}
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
    D, both, labels = (
        build("nnabla")[1].D,
        np.concatenate([REAL[:3], -REAL[1:]]),
        LABEL[[0, 1, 2] * 2],
    )
    apart = [value(D(constant(half), constant(labels[:3]))) for half in np.split(both, 2)]
    assert_close(value(D(constant(both), constant(labels), batches=2)), np.concatenate(apart))
