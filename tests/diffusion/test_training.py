import json

import numpy as np
import pytest
from PIL import Image

import diffusion
from diffusion import DiffusionConfig
from diffusion.examples import open_examples
from diffusion.training import DiffusionTask
from nnabla_core import Engine, UserError, load_config, open_checkpoint
from nnabla_core.config.loading import preset_names
from tests.diffusion.helpers import tiny
from tests.support import assert_close, assert_same_run, assert_same_state

POINTS = {"preset": "diffusion/points"}
QUICK_POINTS = ("model.widths=8,8", "train.batch_size=8")


def task(config):
    return DiffusionTask(open_examples(config.data), config, Engine("nnabla"))


def last_metrics(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])


@pytest.fixture
def colour(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 4, 4, 3), dtype=np.uint8)
    np.save(tmp_path / "colour.npy", images)
    return f"data.path={tmp_path / 'colour.npy'}", "data.size=4"


def test_the_defaults_are_the_default_preset():
    assert load_config(DiffusionConfig, "diffusion/fashion").changed({"run.dir": None}) == (
        DiffusionConfig()
    )


@pytest.mark.parametrize("name", [n for n in preset_names() if n.startswith("diffusion/")])
def test_each_preset_describes_a_network_that_can_be_built(name):
    config = load_config(DiffusionConfig, name)
    shape = (2,) if config.data.points else (3, config.data.size, config.data.size)
    assert config.model.problem(shape) is None


def test_resuming_is_bit_for_bit_however_often_it_is_evaluated(tmp_path, engine_name):
    keys = (f"run.engine={engine_name}", "model.dropout=0.1", "train.flip=true", "data.size=4")
    whole = diffusion.train(tiny(tmp_path / "whole", *keys, "run.steps=6"))
    diffusion.train(tiny(tmp_path / "parts", *keys, "run.steps=3", "run.eval_every=2"))
    assert_same_run(whole, diffusion.train(tiny(tmp_path / "parts", *keys, "run.steps=6")))
    assert open_checkpoint(whole).state["network/last/conv/W"].any()


@pytest.mark.parametrize("objective", ["am", "sam", "ssm", "dsm"])
def test_continuous_objectives_resume_bit_for_bit(tmp_path, objective):
    def run(name, steps):
        keys = (*QUICK_POINTS, f"process.objective={objective}", f"run.steps={steps}")
        return diffusion.train(tiny(tmp_path / name, *keys, **POINTS))

    run("parts", 2)
    assert_same_run(run("whole", 4), run("parts", 4))


def test_the_average_of_a_short_run_is_not_mostly_the_initial_weights(tmp_path):
    run = diffusion.train(tiny(tmp_path, *QUICK_POINTS, "run.steps=100", **POINTS))
    # The last layer starts at zero.
    latest, average = (
        open_checkpoint(run).state[f"{scope}/last/affine/W"] for scope in ("network", "network_ema")
    )
    assert 0 < np.linalg.norm(average - latest) < 0.3 * np.linalg.norm(latest)
    x = np.ones((1, 2))
    outputs = [diffusion.load(run, "nnabla", ema=ema).predict(x, 5) for ema in (True, False)]
    assert not np.allclose(*outputs)


@pytest.mark.parametrize("clipping", ["clip_norm=1e-3", "clip_value=1e-4"])
def test_warm_up_and_clipping_reach_the_solver(tmp_path, clipping):
    keys = ("run.steps=1", "train.learning_rate=0.5", "train.warm_up=10", f"train.{clipping}")
    state = open_checkpoint(diffusion.train(tiny(tmp_path, *QUICK_POINTS, *keys, **POINTS))).state
    # Adam's first step is as long as the rate, and its mean is a tenth of the gradient.
    assert_close(np.abs(state["network/last/affine/W"]).max(), 0.05, 0.01)
    means = [v.ravel() for name, v in state.items() if name.startswith("solver/mean/")]
    gradient = 10 * np.concatenate(means)
    size = np.linalg.norm(gradient) if "norm" in clipping else np.abs(gradient).max()
    assert_close(size, float(clipping.partition("=")[2]), 1e-3)


def test_batches_hide_some_labels_and_mirror_some_images(tmp_path):
    keys = ("train.batch_size=2000", "model.conditional=true")
    plain, changed = (
        task(tiny(tmp_path, *keys, *more)).batch(0)
        for more in (["train.label_dropout=0"], ["train.label_dropout=0.2", "train.flip=true"])
    )
    hidden = changed["label"] == 10
    assert hidden.mean() == pytest.approx(0.2, abs=0.03)
    assert (changed["label"] == plain["label"])[~hidden].all()
    same, mirrored = (
        (changed["data"] == plain["data"][..., ::step]).all((1, 2, 3)) for step in (1, -1)
    )
    assert (same | mirrored).all()
    assert mirrored.mean() == pytest.approx(0.5, abs=0.05)


def test_init_from_takes_another_runs_weights(tmp_path):
    source = open_checkpoint(diffusion.train(tiny(tmp_path)))
    fresh = task(tiny(tmp_path / "new", "model.conditional=true"))
    fresh.start(source)
    assert_same_state(fresh.engine.read(fresh.average), source.weights("network_ema"))


@pytest.mark.parametrize(
    "objective, path",
    [("am", "colourisation"), ("sam", "colourisation"), ("am", "super_resolution")],
)
def test_restoring_paths_train_and_show_their_work(tmp_path, colour, objective, path):
    keys = (f"process.objective={objective}", f"process.path={path}")
    run = diffusion.train(tiny(tmp_path / "run", *colour, *keys))
    assert 0 < last_metrics(run)["rmse"] < 2
    assert Image.open(run / "samples" / "generated-00000004.png").size == (12, 8)


def test_an_untrained_flow_scores_the_bits_of_a_standard_normal(tmp_path, colour):
    keys = ("process.objective=am", "eval.likelihood=6", "train.learning_rate=1e-9")
    config = tiny(tmp_path / "run", *colour, *keys, "model.widths=4", "model.groups=null")
    x = open_examples(config.data)[:]
    bits = (0.5 * (x**2 + np.log(2 * np.pi)).mean() + np.log(127.5)) / np.log(2)
    assert last_metrics(diffusion.train(config))["bits_per_dimension"] == pytest.approx(bits, 1e-3)


def test_a_users_points_train_and_changed_points_do_not_resume(tmp_path):
    points = np.random.default_rng(0).normal(size=(50, 3))
    np.save(tmp_path / "points.npy", points)
    config = tiny(tmp_path / "run", *QUICK_POINTS, f"data.points={tmp_path}/points.npy", **POINTS)
    assert diffusion.load(diffusion.train(config), "nnabla").sample(5).shape == (5, 3)
    np.save(tmp_path / "points.npy", points + 1)
    with pytest.raises(UserError, match=r"Cannot resume .* data\.points"):
        diffusion.train(config.changed({"run.steps": 9}))


@pytest.mark.parametrize(
    "keys, message",
    [
        ("data.size=10 model.widths=8,8,8", "need a multiple of 4"),
        ("model.groups=3", "model.groups is 3"),
        ("model.attention=1", "model.attention names level 1"),
        ("model.attention=0 model.head_size=3", "model.head_size is 3"),
        ("process.objective=am process.prediction=x0", "process.prediction does not apply"),
        ("process.path=colourisation", "process.path does not apply"),
        ("process.objective=am process.path=colourisation", "needs colour images"),
        ("process.objective=sam process.path=super_resolution", "holds pixels fixed"),
        ("process.betas=0.1,0.2", "needs process.schedule=linear"),
        ("process.betas=0.5,0.9 process.schedule=linear", "underflows"),
        ("eval.sampler=sde", "eval.sampler=sde does not apply"),
        ("eval.steps=1001", "eval.steps is 1001"),
        ("eval.likelihood=1", "needs am or dsm"),
        ("data.points=moons", "data.size is for images"),
        ("data.synthetic=4 model.conditional=true", "has no labels"),
        ("model.pretrained=a run.init_from=b", "both give weights"),
    ],
)
def test_bad_settings_are_refused_and_leave_no_folder(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        diffusion.train(tiny(tmp_path / "run", *keys.split()))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "content, message",
    [
        (None, "eight_gaussians, moons or an .npy file"),
        (np.zeros(3), r"\(N, D\)"),
        (np.array([[np.nan, 1]]), "NaN"),
        (np.array([[{}]]), "Cannot read data.points"),
    ],
)
def test_bad_points_are_refused(tmp_path, content, message):
    if content is not None:
        np.save(tmp_path / "points.npy", content)
    with pytest.raises(UserError, match=message):
        diffusion.train(tiny(tmp_path / "run", f"data.points={tmp_path}/points.npy", **POINTS))
