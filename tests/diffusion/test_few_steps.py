"""MeanFlow and distillation, against closed forms and on a Gaussian mixture."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.stats import norm, wasserstein_distance

import diffusion
from diffusion import BoundNetwork, Denoiser
from diffusion.training import run_training
from nnabla_core import Engine, Scope, UserError, aligned, compile_graph, constant, open_checkpoint
from tests.diffusion.helpers import (
    ENGINES,
    MEAN,
    SPREAD,
    command,
    exact_model,
    path_variance,
    recipe,
    task,
    tiny,
)
from tests.support import assert_close, assert_same_run, fixed_draws

SMALL = Path(__file__).parent / "recorded" / "small"
NOISE = np.random.default_rng(0).normal(size=(3, 2)).astype(np.float32)
POINTS = ("model.widths=4", "train.batch_size=4", "train.learning_rate=0.1", "train.warm_up=0")


def carried(x, start, end):
    """Where the straight path's ODE takes x, for Gaussian data."""
    return end * MEAN + (x - start * MEAN) * (path_variance(end) / path_variance(start)) ** 0.5


def test_mean_flows_target_is_the_papers():
    """With u = x t + h², du/dt along (v, 1, -1) is v t + x - 2 h."""
    process = recipe(name="meanflow", flow_share=0.25, weight_power=0.5).make_process()

    def network(x, t, more_times, **_):
        return x * aligned(t, x) + aligned(more_times[0], x) ** 2

    data = np.random.default_rng(1).normal(size=(4, 2))
    with fixed_draws() as drawn:
        bound = BoundNetwork(network, {"label": constant(np.zeros(4))})
        graph = process.losses(bound, constant(data), {})
    losses = compile_graph({}, graph, "nnabla")()
    times = 1 / (1 + np.exp(-0.4 - np.concatenate(drawn[::2], axis=1)))[..., None]
    t, h, noise = times.min(0), np.ptp(times, axis=0), np.concatenate(drawn[1::2])
    h[0] = 0
    x, v = noise + t * (data - noise), data - noise
    errors = ((x * t + h**2 - v - h * (v * t + x - 2 * h)) ** 2).sum(1)
    assert losses["loss"] == pytest.approx(np.mean(errors / (errors + 0.01) ** 0.5), rel=1e-5)
    assert losses["loss/mean_flow"] == pytest.approx(errors[1:].mean() / 2, rel=1e-5)


@pytest.mark.parametrize("steps", [None, 3])
def test_jumps_with_the_exact_mean_velocity_end_where_the_ode_does(steps):
    def network(x, t, more_times, **_):
        t, h = aligned(t, x), aligned(more_times[0], x)
        return (carried(x, t, t + h) - x) / h

    network.scope = Scope("formula")
    model = diffusion.Diffusion(Engine("nnabla"), network, recipe(name="meanflow"))
    trace = model.trace(noise=NOISE, steps=steps)
    assert trace.evaluations == (steps or 1)
    assert_close(trace.samples, MEAN + SPREAD * NOISE)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_students_target_is_where_the_teachers_ode_ends(steps):
    teacher = exact_model(name="flow")
    keys = {"steps": steps, "teacher_steps": 24, "huber": 1e-6, "base": {"name": "flow"}}
    process = recipe(name="distilled", **keys).make_process()
    label = {"label": constant(np.zeros(64))}
    teacher.denoiser = lambda *_: Denoiser(teacher.network, teacher.process, label, clip=False)
    process.teacher = teacher

    def perfect(x, t, **_):
        t = aligned(t, x)
        return (carried(x, t, t + 1 / steps) - x) * steps

    data = constant(np.random.default_rng(1).normal(MEAN, SPREAD, (64, 2)))
    students = {"perfect": perfect, "untaught": teacher.network}
    graph = {
        n: process.losses(BoundNetwork(s, label), data, label)["loss"] for n, s in students.items()
    }
    losses = compile_graph({}, graph, "nnabla")()
    assert losses["perfect"] < 0.01 < 0.2 < losses["untaught"]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    keys = (*POINTS, "process.prediction=epsilon", "model.conditional=true")
    return run_training(tiny(tmp_path_factory.mktemp("teacher"), *keys, preset="diffusion/points"))


def student(folder, teacher, *keys):
    keys = (f"process.teacher={teacher}", "train.cool_down=0", *keys)
    return tiny(folder, *keys, preset="diffusion/distil")


@pytest.mark.parametrize("engine_name", ENGINES)
@pytest.mark.parametrize("method", ["meanflow", "distilled"])
def test_guided_training_resumes_exactly_and_exports(tmp_path, teacher, method, engine_name):
    def train(folder, steps):
        keys = (f"run.steps={steps}", f"run.engine={engine_name}", "process.guidance=2")
        if method == "distilled":
            return run_training(student(tmp_path / folder, teacher, *keys))
        keys += (
            *POINTS,
            "process=meanflow",
            "model.conditional=true",
            "process.tangent=predicted",
        )
        return run_training(tiny(tmp_path / folder, *keys, preset="diffusion/points"))

    train("parts", 1)
    assert_same_run(train("parts", 3), train("whole", 3))
    out = tmp_path / "x.onnx"
    assert command("export", tmp_path / "whole", "whole=true", "label=3", f"out={out}") == 0
    trace = diffusion.load(tmp_path / "whole", "nnabla").trace(noise=NOISE, labels="3")
    assert trace.evaluations == {"meanflow": 1, "distilled": 2}[method]
    assert_close(onnxruntime.InferenceSession(out).run(None, {"noise": NOISE})[0], trace.samples)


def test_a_student_starts_as_its_teacher_and_does_without_it(tmp_path, teacher):
    copy = shutil.copytree(teacher, tmp_path / "teacher")
    run = run_training(student(tmp_path / "run", copy, "train.learning_rate=1e-12"))
    assert open_checkpoint(run).state.keys() == open_checkpoint(teacher).state.keys()
    assert command("train", copy, "run.steps=3") == 0
    with pytest.raises(UserError, match="teacher"):
        run_training(student(run, copy, "run.steps=3"))
    shutil.rmtree(copy)
    model = diffusion.load(run, "nnabla")
    assert_close(model.predict(NOISE, 500), diffusion.load(teacher, "nnabla").predict(NOISE, 500))
    refusals = {"to 2": {"steps": 3}, "jump": {"sampler": "heun"}, "teacher": {"images": NOISE}}
    for message, options in refusals.items():
        with pytest.raises(UserError, match=message):
            model.sample(1, **options)
    with pytest.raises(UserError, match="must follow an ODE"):
        run_training(student(tmp_path / "again", run))
    with pytest.raises(UserError, match=r"Leave model\.widths out"):
        run_training(student(tmp_path / "wider", teacher, "model.widths=8"))


@pytest.mark.learning
def test_a_diffusers_model_is_distilled_on_given_pictures(tmp_path):
    with pytest.raises(UserError, match=r"Give data\.path"):
        run_training(student(tmp_path / "run", SMALL))
    pixels = np.random.default_rng(0).integers(256, size=(6, 4, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "x.npz", images=pixels, labels=np.arange(6) % 3)
    keys = (f"data.path={tmp_path}/x.npz", "train.batch_size=2", "run.steps=1")
    model = diffusion.load(run_training(student(tmp_path / "run", SMALL, *keys)), "nnabla")
    x = np.zeros((1, 3, 4, 8))
    assert_close(model.predict(x, 50, 1), diffusion.load(SMALL, "nnabla").predict(x, 50, 1), 0.01)


def test_mean_flow_starts_from_a_flow_with_its_output(tmp_path):
    keys = (*POINTS[1:], "model=dense", "model.width=4", "model.layers=1")
    flow = run_training(tiny(tmp_path / "a", *keys, "process=flow", preset="diffusion/points"))
    keys += ("process=meanflow", f"run.init_from={flow}", "train.learning_rate=1e-12")
    mean = run_training(tiny(tmp_path / "b", *keys, preset="diffusion/points"))
    ours, theirs = (diffusion.load(run, "nnabla", ema=False) for run in (mean, flow))
    assert_close(ours.predict(NOISE, 0.3), theirs.predict(NOISE, 0.3))


@pytest.fixture
def mixture(tmp_path):
    """(keys that train on it, the distance of a model to it). A quarter of it lies around -1."""
    random = np.random.default_rng(0)
    points = random.normal(random.choice([-1, 1, 1, 1], (20000, 1)), 0.2)
    np.save(tmp_path / "x.npy", points)
    keys = [f"data.points={tmp_path}/x.npy", "model.widths=32,32", "train.learning_rate=0.01"]
    keys += ["train.cool_down=0.5", "run.steps=1500", "run.engine=xla", "run.log_every=1500"]
    quantiles = norm.ppf((np.arange(2000)[:, None] + 0.5) / 2000)  # so that chance adds nothing

    def distance(model, **options):
        return wasserstein_distance(model.sample(noise=quantiles, **options)[:, 0], points[:, 0])

    return keys, distance


@pytest.mark.parametrize(
    "process", ["flow", *(pytest.param(p, marks=pytest.mark.learning) for p in ("ddpm", "edm"))]
)
def test_two_distilled_steps_beat_the_teachers_two_on_a_mixture(tmp_path, mixture, process):
    keys, distance = mixture
    run = run_training(tiny(tmp_path / "a", *keys, f"process={process}", preset="diffusion/points"))
    taught = student(tmp_path / "b", run, "run.steps=1500", "run.engine=xla", "train.cool_down=0.7")
    slow, quick = (diffusion.load(one, "nnabla") for one in (run, run_training(taught)))
    before = min(distance(slow, sampler=name, steps=2) for name in ("ode", "heun"))
    after = distance(quick)
    print(f"{process}: the teacher is at {before:.3f}, and the student at {after:.3f}")
    assert after < before / 3


@pytest.mark.learning
def test_one_step_of_mean_flow_learns_a_mixture(tmp_path, mixture):
    keys, distance = mixture
    keys.remove("model.widths=32,32")
    keys += ["model=dense", "model.width=32", "model.layers=2", "train.learning_rate=0.003"]
    keys += ["process=meanflow", "process.weight_power=0", "process.tangent=predicted"]
    keys += ["process.to_data_share=0.5", "process.logit_std=1.3", "process.logit_mean=-0.4"]
    keys.append("run.steps=4000")
    run = task(tiny(tmp_path / "a", *keys, preset="diffusion/points"), "xla")
    for iteration in range(4000):
        run.advance(iteration)
    model = run.evaluator.model
    model.take_weights(run.engine.read(run.average.scope), {})
    print(f"distance: {distance(model):.3f}")
    assert distance(model) < 0.75 / 5  # one step of a flow gives the mean, which is 0.75 away
