"""Each loss against arithmetic done without nnabla, and the two engines against each other."""

from functools import partial

import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest
from scipy.stats import norm

from diffusion.processes.process import low_discrepancy_times
from nnabla_core import Engine, Momentum, Step, aligned, compile_graph, constant
from tests.diffusion.helpers import (
    MEAN,
    SPREAD,
    exact_continuous,
    randomise,
    recipe,
)
from tests.support import assert_close, fixed_draws

IMAGE = (3, 4, 4)


def value_of(variable):
    return np.asarray(compile_graph({}, {"y": variable}, engine="nnabla")()["y"], np.float64)


def loss_and_gradient(engine_name, plan):
    engine, process = Engine(engine_name), plan.make_process()
    network = plan.make_network(engine.scope("network"))
    randomise(engine, network.scope)
    data = np.random.default_rng(1).uniform(-1, 1, (4, *plan.shape))
    degraded = constant(process.restoration.degrade(data)) if process.restoration else None
    net = partial(network, label=constant([0, 1, 2, 0]), degraded=degraded)
    with fixed_draws():
        loss = process.losses(net, constant(data), {"degraded": degraded})["loss"]
    step = Step("train", {}, {"loss": loss}, loss, Momentum(network.scope, 1.0, momentum=0.0))
    run, before = engine.compile(step), engine.read(network.scope)
    value, after = float(run()["loss"]), engine.read(network.scope)
    return value, np.concatenate([(before[name] - after[name]).ravel() for name in before])


_ONE_LEVEL = {"widths": (4,)}
PLANS = {
    "epsilon": recipe(prediction="epsilon"),
    "x0": recipe(prediction="x0"),
    "am uniform": recipe(name="am", weighting="uniform"),
    "am paired": recipe(name="am", paired=True),
    "sam": recipe(name="sam"),
    "ssm": recipe(name="ssm"),
    "dsm": recipe(name="dsm"),
    "edm": recipe(name="edm"),
    "flow": recipe(name="flow", prediction="x0"),
    "hybrid v": recipe(classes=("a", "b"), variance="learned"),
}
# The gradient of a U-Net is slow to compile, and its higher derivatives more so.
SLOW_PLANS = {
    "hybrid v, U-Net": recipe(IMAGE, {"middle_attention": True}, ("a", "b"), variance="learned"),
    "am, U-Net": recipe(IMAGE, _ONE_LEVEL, name="am", path="colourisation"),
    "sam, U-Net": recipe(IMAGE, {**_ONE_LEVEL, "middle_attention": True}, name="sam"),
}


@pytest.mark.parametrize(
    "plan",
    [pytest.param(plan, id=name) for name, plan in PLANS.items()]
    + [pytest.param(p, id=name, marks=pytest.mark.learning) for name, p in SLOW_PLANS.items()],
)
def test_the_engines_agree_on_the_loss_and_its_gradient(plan):
    (ours, our_gradient), (theirs, their_gradient) = (
        loss_and_gradient(name, plan) for name in ("xla", "nnabla")
    )
    print(
        f"gradients differ by {abs(our_gradient - their_gradient).max() / abs(our_gradient).max()}"
    )
    assert np.abs(their_gradient).max() > 1e-3
    assert_close(ours, theirs)
    assert_close(our_gradient, their_gradient)


def wavy(x, t, sin):
    """Smooth, with no symmetry that could hide a wrong derivative."""
    return sin(x * (1 + t) + x[:, ::-1] ** 2) + t**2


@pytest.mark.parametrize(
    "process",
    [
        {"name": "am"},
        {"name": "am", "weighting": "uniform"},
        {"name": "sam", "sigma": 0.8},
        {"name": "sam", "sigma": 0.8, "anneal": False, "weighting": "uniform"},
        {"name": "ssm"},
        {"name": "dsm"},
    ],
    ids=str,
)
def test_continuous_losses_match_finite_differences(process):
    plan, h = recipe(**process), 1e-4
    config, (start, data) = plan.process, np.random.default_rng(0).normal(size=(2, 5, 2))
    t = np.linspace(0.1, 0.9, 5)[:, None]
    with fixed_draws() as drawn:
        losses = plan.make_process().example_losses(
            lambda x, t: wavy(x, aligned(t, x), F.sin), *map(constant, (start, data, t[:, 0]))
        )
    v, x = 2.0 * drawn[0] - 1 if drawn else 0, (1 - t) * start + t * data
    u = partial(wavy, sin=np.sin)

    def s(x, t):
        return (u(x, t) * x).sum(1, keepdims=True)

    if config.name == "dsm":
        t = t * (1 - 1e-4)
        signal = np.exp(-(0.1 * (1 - t) + 19.9 / 2 * (1 - t) ** 2))
        expected = (start - u(signal**0.5 * data + (1 - signal) ** 0.5 * start, t)) ** 2
    elif config.name == "ssm":
        jacobian_v = (u(x + h * v, t) - u(x - h * v, t)) / (2 * h)
        expected = (1 - t) ** 2 * (v * jacobian_v + u(x, t) ** 2 / 2)
    else:
        squared = sum(((s(x + e, t) - s(x - e, t)) / (2 * h)) ** 2 for e in h * np.eye(2))
        curvature = (s(x + h * v, t) - 2 * s(x, t) + s(x - h * v, t)) / h**2
        sigma = config.sigma * (1 - t if config.anneal else 1) if config.name == "sam" else 0
        bracket = (s(x, t + h) - s(x, t - h)) / (2 * h) + squared / 2 + sigma**2 * curvature / 2
        slope = -1 if config.weighting == "falling" else 0
        ends = s(start, 0) - (1 + slope) * s(data, 1)
        expected = ends + (1 + slope * t) * bracket + slope * s(x, t)
    assert_close(value_of(losses), expected.sum(1))


@pytest.mark.parametrize("weighting", ["falling", "uniform"])
@pytest.mark.parametrize("objective", ["am", "sam"])
def test_the_paired_loss_has_the_same_mean_over_time(objective, weighting):
    t = (np.arange(1000) + 0.5) / 1000
    start, data = np.tile([0.3, -1.2], (1000, 1)), np.tile([1.1, 0.4], (1000, 1))

    def mean(paired):
        process = recipe(name=objective, weighting=weighting, paired=paired).make_process()
        with fixed_draws():
            losses = process.example_losses(
                lambda x, t: wavy(x, aligned(t, x), F.sin), *map(constant, (start, data, t))
            )
        return value_of(losses).mean()

    assert_close(mean(paired=True), mean(paired=False))


@pytest.mark.parametrize("objective", ["am", "sam", "ssm", "dsm", "edm", "flow"])
def test_the_field_that_generates_a_gaussian_minimises_the_loss(objective):
    plan = recipe(name=objective)
    exact, data = exact_continuous(plan), np.random.default_rng(5).normal(MEAN, SPREAD, (50000, 2))

    def loss(shift, slope):
        with fixed_draws():
            losses = plan.make_process().losses(
                lambda x, t: exact(x, t) + shift + slope * x, constant(data), {}
            )
        return value_of(losses["loss"])

    best = loss(0, 0)
    for change in [(0.1, 0), (-0.1, 0), (0, 0.1), (0, -0.1)]:
        assert loss(*change) > best


@pytest.mark.parametrize("shape", [(2,), (1, 2, 2)])
@pytest.mark.parametrize("prediction", ["epsilon", "x0", "v"])
def test_the_hybrid_loss_matches_its_definition(prediction, shape):
    T, column = 4, (-1,) + (1,) * len(shape)
    process = recipe(
        shape, prediction=prediction, variance="learned", timesteps=T, vlb_weight=0.5
    ).make_process()
    random = np.random.default_rng(0)
    data = random.choice([-1, 1, 0.2, -0.6], (16, *shape))
    share, miss = random.uniform(0, 1, data.shape), random.normal(0, 0.1, data.shape)
    output = nn.Variable((16, 2 * shape[0], *shape[1:]))
    with fixed_draws() as drawn:
        losses = process.losses(lambda x, t: output, constant(data), {})

    t = np.int32((drawn[0] + np.arange(16) * 2**0.5) % 1 * T).reshape(column)
    signal, before = process.signal, np.append(1, process.signal[:-1])
    beta = 1 - signal / before
    small = beta * (1 - before) / (1 - signal)
    small[0] = small[1]
    alpha, sigma, noise = signal[t] ** 0.5, (1 - signal[t]) ** 0.5, drawn[1]
    x = alpha * data + sigma * noise
    guess = {"epsilon": noise, "x0": data, "v": alpha * noise - sigma * data}[prediction] + miss
    x0 = {"epsilon": (x - sigma * guess) / alpha, "x0": guess, "v": alpha * x - sigma * guess}

    def posterior_mean(x0):
        from_x = (1 - beta[t]) ** 0.5 * (1 - before[t]) * x
        return (before[t] ** 0.5 * beta[t] * x0 + from_x) / (1 - signal[t])

    mean, variance = posterior_mean(x0[prediction]), beta[t] ** share * small[t] ** (1 - share)
    gap = (posterior_mean(data) - mean) ** 2
    kl = (np.log(variance / small[t]) + (small[t] + gap) / variance - 1) / 2
    model = norm(mean, variance**0.5)
    upper = np.where(data == 1, 1, model.cdf(data + 1 / 255))
    mass = upper - np.where(data == -1, 0, model.cdf(data - 1 / 255))
    nll = -np.log(mass) if len(shape) == 3 else -model.logpdf(data)
    bound = T * np.where(t == 0, nll, kl).mean() / np.log(2)

    run = compile_graph({"output": output}, losses, engine="nnabla")
    got = run(output=np.concatenate([guess, 2 * share - 1], axis=1))
    assert set(t.flat) == set(range(T))
    assert_close(got["loss/vlb"], bound, 1e-3)
    assert_close(got["loss"], np.mean(miss**2) + 0.5 * bound, 1e-3)


def test_the_edm_loss_is_the_plain_error_of_the_network_against_its_effective_target():
    """Karras et al. (2022), equation 8 and table 1."""
    process = recipe(name="edm", sigma_data=0.7).make_process()
    data = np.random.default_rng(1).normal(size=(6, 2))
    with fixed_draws() as drawn:
        losses = process.losses(lambda x, t: wavy(x, aligned(t, x), F.sin), constant(data), {})
    sigma = np.exp(-1.2 + 1.2 * drawn[0])[:, None]
    x = data + sigma * drawn[1]
    c_in = 1 / np.hypot(sigma, 0.7)
    c_skip = 0.7**2 * c_in**2
    c_out = sigma * 0.7 * c_in
    error = wavy(c_in * x, np.log(sigma) / 4, np.sin) - (data - c_skip * x) / c_out
    assert_close(value_of(losses["loss"]), np.mean(error**2))


@pytest.mark.parametrize("prediction", ["velocity", "x0"])
def test_the_flow_loss_is_the_error_of_the_velocity(prediction):
    process = recipe(name="flow", prediction=prediction, logit_mean=-0.8).make_process()
    data = np.random.default_rng(1).normal(size=(6, 2))
    with fixed_draws() as drawn:
        losses = process.losses(lambda x, t: wavy(x, aligned(t, x), F.sin), constant(data), {})
    t = 1 / (1 + np.exp(0.8 - drawn[0][:, None]))
    x = t * data + (1 - t) * drawn[1]
    output = wavy(x, t, np.sin)
    velocity = output if prediction == "velocity" else (output - x) / (1 - t)
    assert_close(value_of(losses["loss"]), np.mean((velocity - (data - drawn[1])) ** 2))


def test_the_bound_trains_the_variance_alone():
    output = nn.Variable.from_numpy_array(np.full((8, 4), 0.3, np.float32), need_grad=True)
    process = recipe(variance="learned").make_process()
    bound = process.losses(lambda x, t: output, constant(np.ones((8, 2))), {})["loss/vlb"]
    output.grad.zero()
    bound.forward()
    bound.backward()
    assert not output.g[:, :2].any()
    assert output.g[:, 2:].all()


def test_a_batch_covers_the_times_evenly():
    assert np.diff([0, *np.sort(value_of(low_discrepancy_times(64))), 1]).max() < 2 / 64
