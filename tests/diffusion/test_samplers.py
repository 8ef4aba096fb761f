"""The sample loop and its samplers, against what is known of Gaussian data."""

import nnabla.functions as F
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from diffusion import NoiseLevel
from diffusion.commands import COMMANDS
from diffusion.processes.ddpm import Ddpm, betas, spaced_times
from examples.own_sampler import Midpoint
from nnabla_core import Engine, UserError, aligned, compile_graph, constant
from tests.diffusion.helpers import (
    MEAN,
    SPREAD,
    exact_continuous,
    exact_discrete,
    exact_model,
    formula_model,
    gaussian_output,
    path_score,
    recipe,
    signal_at,
)
from tests.support import assert_close

Z = np.float32([[-1.5, 1.0], [0.3, 2.0]])


def assert_recovers_the_gaussian(samples):
    """2,000 points in two dimensions: the standard errors are 0.008 and 0.006."""
    assert samples.mean() == pytest.approx(MEAN, abs=0.025)
    assert samples.std() == pytest.approx(SPREAD, abs=0.02)


@pytest.mark.parametrize(
    "process, options",
    [
        ({"prediction": "epsilon", "schedule": "linear"}, {"sampler": "ancestral"}),
        ({"prediction": "v", "variance": "large"}, {"sampler": "ancestral", "steps": 200}),
        ({"prediction": "x0"}, {"sampler": "ddim", "steps": 200}),
        ({"prediction": "v"}, {"sampler": "ddim", "steps": 200, "sampler.eta": 0.5}),
        ({"prediction": "x0"}, {"sampler": "ddim", "steps": 200, "sampler.raw_noise": True}),
        ({"prediction": "epsilon", "schedule": "linear"}, {"sampler": "dpm-solver"}),
        ({"prediction": "v"}, {"sampler": "dpm-solver"}),
        ({"name": "am"}, {}),
        ({"name": "sam"}, {}),
        ({"name": "sam", "anneal": False, "sigma": 0.7}, {}),
        ({"name": "ssm"}, {}),
        ({"name": "dsm"}, {}),
        ({"name": "dsm"}, {"sampler": "dpm-solver"}),
        ({"name": "dsm"}, {"sampler": "ancestral", "steps": 200}),
        ({"prediction": "v"}, {"sampler": "heun"}),
        ({"name": "edm"}, {"steps": 30}),
        ({"name": "edm"}, {"sampler": "ancestral", "steps": 300}),
        ({"name": "flow"}, {}),
        ({"name": "flow", "prediction": "x0"}, {"sampler": "dpm-solver", "steps": 40}),
        ({"name": "flow"}, {"sampler": "ddim", "sampler.eta": 1, "steps": 300}),
    ],
    ids=str,
)
def test_every_sampler_recovers_a_gaussian(process, options):
    assert_recovers_the_gaussian(exact_model(Engine("xla"), **process).sample(2000, **options))


def test_langevin_as_published_lags_behind_the_path_as_theory_says():
    mean = 0.0
    for t in np.append(np.arange(100).repeat(10) / 100, [1] * 100):
        mean += 3e-5 * ((1 - t + 0.01) / 0.01) ** 2 * path_score(mean, t)
    samples = exact_model(Engine("xla"), name="ssm").sample(2000, **{"sampler.carry": False})
    assert mean == pytest.approx(MEAN - 0.05, abs=0.01)
    assert samples.mean() == pytest.approx(mean, abs=0.025)


def test_the_ancestral_sampler_with_the_best_learned_variance_is_exact_in_few_steps():
    plan, times = recipe(variance="learned", prediction="x0"), (999, 600, 300, 100, 0)
    signal = np.append(plan.make_process().signal[list(times)], 1)
    now, then = signal[:-2], signal[1:-1]
    beta = 1 - now / then
    small = beta * (1 - then) / (1 - now)
    spread_of_x0 = SPREAD**2 * (1 - now) / (now * SPREAD**2 + 1 - now)
    best = small + then * (beta / (1 - now)) ** 2 * spread_of_x0
    shares = np.log(best / small) / np.log(beta / small)

    def network(x, t):
        share = sum(F.equal_scalar(t, time) * value for time, value in zip(times, shares))
        variance = F.broadcast(aligned(2 * share - 1, x), x.shape)
        return F.concatenate(exact_discrete(plan)(x, t), variance, axis=1)

    options = {"sampler": "ancestral", "times": times}
    assert_recovers_the_gaussian(formula_model(plan, network).sample(2000, **options))
    assert exact_model(prediction="x0").sample(2000, **options).std() < 0.85 * SPREAD


@pytest.mark.parametrize(
    "process, sampler, order",
    [
        ({"schedule": "linear"}, "ddim", 1),
        ({"schedule": "linear"}, "dpm-solver", 2),
        ({"schedule": "cosine"}, "ddim", 1),
        ({"schedule": "cosine"}, "dpm-solver", 2),
        ({"name": "am"}, "ode", 1),
        ({"name": "dsm"}, "ode", 1),
        ({"name": "dsm"}, "dpm-solver", 2),
        ({"schedule": "linear"}, "heun", 2),
        ({"schedule": "cosine"}, "heun", 2),
        ({"name": "dsm"}, "heun", 2),
        ({"name": "edm"}, "heun", 2),
        ({"name": "edm"}, "ode", 1),
        ({"name": "flow"}, "heun", 2),
        ({"name": "flow"}, "ode", 1),
        ({"name": "edm"}, Midpoint, 2),
    ],
    ids=str,
)
def test_the_error_of_a_deterministic_sampler_falls_at_its_order(process, sampler, order):
    model = exact_model(**process)

    def error(steps):
        # The flow keeps each sample's standard score. The last step of ddpm and edm, to sigma = 0,
        # is the same for any number of steps, so stop before it.
        trace = model.trace(2, noise=Z, sampler=sampler, steps=steps)
        end = -2 if model.recipe.process.name in ("ddpm", "edm") else -1
        schedule = model.process.schedule(steps)
        means = schedule.alpha * MEAN
        spreads = np.hypot(schedule.alpha * SPREAD, schedule.sigma)
        exact = means[end] + (trace.x[0] - means[0]) / spreads[0] * spreads[end]
        return np.abs(trace.x[end] - exact).max()

    steps = np.array([20, 40, 80, 160])
    slope = -np.polyfit(np.log(steps), np.log([error(int(n)) for n in steps]), 1)[0]
    print(f"order {slope:.2f}")
    assert order - 0.1 < slope < order + 0.5


def test_heun_on_edm_is_the_authors_algorithm_1():
    def slope(x, sigma):
        denoised = MEAN + (x - MEAN) * SPREAD**2 / (SPREAD**2 + sigma**2)
        return (x - denoised) / sigma

    trace = exact_model(name="edm").trace(2, noise=Z, steps=6)
    top, bottom = 80 ** (1 / 7), 0.002 ** (1 / 7)
    sigmas = [(top + i / 5 * (bottom - top)) ** 7 for i in range(6)] + [0]
    assert_close(trace.times, sigmas, 1e-9)
    assert_close(trace.x[0], 80 * Z)
    for x, reached, now, then in zip(trace.x, trace.x[1:], sigmas, sigmas[1:]):
        euler = x + (then - now) * slope(x, now)
        heun = x + (then - now) * (slope(x, now) + slope(euler, then)) / 2 if then else euler
        assert_close(reached, heun)


@pytest.mark.parametrize("objective", ["ddpm", "edm", "flow", "am", "ssm", "dsm"])
def test_a_denoiser_takes_a_noise_level_at_any_scale(objective):
    plan = recipe(name=objective)
    exact = exact_discrete(plan) if objective == "ddpm" else exact_continuous(plan)
    signal = recipe().make_process().signal[400]
    alpha, sigma = 3 * signal**0.5, 3 * (1 - signal) ** 0.5
    level = NoiseLevel(constant([[alpha]]), constant([[sigma]]))
    data = plan.make_process().denoise(exact, constant(3 * Z), level).data
    assert_close(compile_graph({}, {"y": data}, "nnabla")()["y"], gaussian_output(Z, signal, "x0"))


@pytest.mark.parametrize("schedule", ["cosine", "linear"])
def test_the_network_gets_exactly_the_whole_times_of_a_discrete_schedule(schedule, engine_name):
    plan = recipe(prediction="x0", schedule=schedule)
    model = formula_model(plan, lambda x, t: 0 * x + aligned(t, x), Engine(engine_name))
    trace = model.trace(1, sampler="ode", steps=1000)
    assert trace.x0[:-1, 0, 0].tolist() == list(range(999, -1, -1))


def test_the_plan_has_a_row_for_each_move():
    model = exact_model()
    plan = model.plan(COMMANDS["sample"].settings(steps=4, spacing="trailing"))
    assert (len(plan), len(plan.move_numbers())) == (4, 4)
    assert plan.times.tolist() == [999, 749, 499, 249, -1]
    assert len(model.plan({"sampler": "ancestral"})) == 1000


@pytest.mark.parametrize("sampler", ["dpm-solver", "ddim", "ancestral", "heun", "ode"])
@pytest.mark.parametrize("schedule", ["linear", "cosine"])
@pytest.mark.parametrize("prediction", ["epsilon", "v"])
def test_a_few_steps_of_an_imperfect_network_are_not_noise(sampler, schedule, prediction):
    plan = recipe(prediction=prediction, schedule=schedule)
    exact = exact_discrete(plan)
    model = formula_model(plan, lambda x, t: exact(x, t) + 0.01 * F.sin(50 * x))
    for steps in (1, 2, 3):
        assert model.sample(100, sampler=sampler, steps=steps).std() < SPREAD


def test_the_cosine_schedules_last_times_do_not_spoil_a_network_that_predicts_the_noise():
    plan = recipe(prediction="epsilon", schedule="cosine")
    exact = exact_discrete(plan)
    model = formula_model(plan, lambda x, t: exact(x, t) + 0.01 * F.sin(50 * x))
    assert model.sample(500).std() == pytest.approx(SPREAD, abs=0.05)


def counting_model(engine_name, plan):
    """Its network counts its own evaluations, in the graph."""
    engine = Engine(engine_name)
    scope = engine.scope("counter")
    calls = scope.buffer("calls", [[0.0]])
    model = formula_model(plan, lambda x, t: 0 * x + 0 * F.assign(calls, calls + 1), engine)
    return model, lambda: int(engine.read(scope)["calls"][0, 0])


def test_each_step_is_exactly_one_evaluation(engine_name):
    model, calls = counting_model(engine_name, recipe(timesteps=100))
    for sampler in ("ancestral", "ddim", "dpm-solver"):
        for steps in (1, 3, 7, 99, 100):
            before = calls()
            trace = model.trace(2, every=100, sampler=sampler, steps=steps)
            assert calls() - before == trace.evaluations == steps
            assert np.isfinite(trace.samples).all()


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_heun_corrects_every_move_but_the_last(steps):
    model, calls = counting_model("nnabla", recipe())
    assert model.trace(2, sampler="heun", steps=steps).evaluations == calls() == 2 * steps - 1


@pytest.mark.parametrize("objective, count", [("am", 100), ("sam", 100), ("dsm", 100), ("edm", 35)])
def test_continuous_generators_report_their_evaluations(objective, count):
    assert exact_model(name=objective).trace(1, every=50).evaluations == count


def test_langevin_follows_its_schedule():
    model, calls = counting_model("nnabla", recipe(name="ssm"))
    assert model.trace(1, every=None).evaluations == calls() == 1100
    plan = model.plan({})
    t = np.append(np.arange(100).repeat(10) / 100, [1] * 100)
    published = 6e-5 * ((1 - t + 0.01) / 0.01) ** 2
    assert_close(plan.coefficients["step_size"] / published, np.ones(1100))
    assert_close(plan.times[:-1], t)


def test_guidance_is_one_evaluation_and_extrapolates_from_the_unlabelled_prediction():
    plan = recipe(classes=("low", "high"), prediction="x0")

    def network(x, t, label):
        mean = F.equal_scalar(label, 1) - F.equal_scalar(label, 0) + 0.25
        return gaussian_output(x, signal_at(t, plan), "x0", aligned(mean, x))

    model = formula_model(plan, network)
    for weight in (0, 1, 3):
        trace = model.trace(2, labels=["high", 0], guidance=weight, noise=0 * Z, steps=40)
        assert trace.evaluations == 40
        assert_close(trace.samples[:, 0], [0.25 + weight, 0.25 - weight], 0.01)


@pytest.mark.parametrize("variance", ["small", "large"])
@pytest.mark.parametrize("sampler", ["ancestral", {"name": "ddim", "eta": 1}])
def test_the_last_step_adds_no_noise(variance, sampler):
    trace = exact_model(variance=variance).trace(2, steps=5, spacing="trailing", sampler=sampler)
    assert_close(trace.samples, trace.x0[-2], 1e-6)


def test_a_trace_holds_x_and_its_own_predicted_x0(engine_name):
    model = exact_model(Engine(engine_name))
    trace = model.trace(2, every=3, noise=Z, steps=10, spacing="trailing")
    assert trace.times.tolist() == [999, 699, 399, 99, -1]
    assert_close(trace.x[0], Z, 0)
    for t, x, x0 in zip(trace.times[:-1], trace.x, trace.x0):
        assert_close(x0, gaussian_output(x, model.process.signal[t], "x0"))
    assert_close(trace.samples, model.sample(2, noise=Z, steps=10, spacing="trailing"), 0)


def test_clipping_limits_x0_and_hides_no_nan():
    model = formula_model(recipe(prediction="x0"), lambda x, t: 3 * x**0.5)
    samples = model.sample(2, noise=Z, steps=1, clip=True)
    np.testing.assert_equal(samples, [[np.nan, 1], [1, 1]])


@given(st.integers(2, 1200), st.data(), st.sampled_from(["quadratic", "trailing", "linspace"]))
def test_times_start_at_the_last_and_never_repeat(T, data, spacing):
    steps = data.draw(st.integers(1, T))
    times = spaced_times(T, steps, spacing)
    assert (len(times), times[0]) == (steps, T - 1)
    assert (np.diff([*times, -1]) < 0).all()


def test_ddim_steps_between_the_times_in_its_list():
    """A prediction that is always right keeps x on its line, wherever the times fall."""
    plan = recipe(prediction="x0")
    model = formula_model(plan, lambda x, t: 0 * x + MEAN)
    trace = model.trace(2, noise=Z, sampler="ddim", steps=7, spacing="trailing")
    signal = model.process.signal[trace.times[:-1], None, None]
    noise = (trace.x[:-1] - signal**0.5 * MEAN) / (1 - signal) ** 0.5
    assert_close(noise, np.broadcast_to(noise[0], noise.shape))


@pytest.mark.parametrize("schedule", ["linear", "scaled_linear", "cosine"])
@pytest.mark.parametrize("T", [2, 10, 19, 1000])
def test_betas_stay_below_one_and_end_in_noise(schedule, T):
    values = betas(Ddpm.Config(schedule=schedule, timesteps=T))
    assert values.dtype == np.float64
    assert ((values > 0) & (values < 1)).all()
    assert np.prod(1 - values) < 2e-3
    samples = exact_model(schedule=schedule, timesteps=T).sample(2, sampler="ancestral", steps=2)
    assert np.isfinite(samples).all()


@pytest.mark.parametrize("objective", ["am", "dsm", "flow"])
def test_the_likelihood_of_a_gaussian(objective, engine_name):
    x = MEAN + SPREAD * Z
    model = exact_model(Engine(engine_name), name=objective)
    np.testing.assert_allclose(
        model.log_likelihood(x), norm.logpdf(x, MEAN, SPREAD).sum(1), 0, 0.01
    )


def test_the_likelihood_in_many_dimensions_uses_a_probe():
    x = np.random.default_rng(0).normal(MEAN, SPREAD, (3, 1, 4, 4))
    exact = norm.logpdf(x, MEAN, SPREAD).sum((1, 2, 3))
    model = exact_model(shape=(1, 4, 4), name="am")
    np.testing.assert_allclose(model.log_likelihood(x), exact, 0, 0.01)


@pytest.mark.parametrize(
    "process, options, message",
    [
        ({}, {"steps": 1001}, "only 1000 times"),
        ({}, {"steps": 0}, "steps is 0"),
        ({}, {"sampler": "sde"}, "Choose dpm-solver or ddim or ancestral"),
        ({"name": "sam"}, {"sampler": "heun"}, "Choose sde"),
        ({"name": "am"}, {"sampler": "ddim", "sampler.eta": 1}, "does not apply"),
        ({"name": "ssm"}, {"clip": True}, "clip does not apply"),
        ({"name": "edm"}, {"times": [5]}, "times does not apply"),
        ({}, {"sampler.eta": 0.5}, "eta does not apply"),
        ({}, {"times": [5, 5]}, "must fall"),
        ({}, {"times": [1000, 5]}, "below 1000"),
        ({}, {"times": [9, 5], "steps": 2}, "one or the other"),
        ({}, {"stpes": 2}, "Did you mean 'steps'"),
        ({"name": "am"}, {"spacing": "trailing"}, "spacing does not apply"),
    ],
)
def test_options_that_cannot_work_are_refused(process, options, message):
    with pytest.raises(UserError, match=message):
        exact_model(**process).sample(1, **options)
