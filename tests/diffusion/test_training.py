import json

import nnabla.functions as F
import numpy as np
import pytest
from PIL import Image

import diffusion
from diffusion import DiffusionConfig
from diffusion.autoencoders import AUTOENCODERS
from diffusion.data import open_examples
from diffusion.training import run_training
from nnabla_core import Engine, Momentum, Step, UserError, constant, load_config, open_checkpoint
from nnabla_core.config.load import preset_names
from tests.diffusion.helpers import task, tiny
from tests.support import assert_close, assert_same_run, assert_same_state

POINTS = {"preset": "diffusion/points"}
QUICK_POINTS = ("model.widths=8,8", "train.batch_size=8")


def advanced(run, iterations):
    for iteration in iterations:
        run.advance(iteration)
    return run.engine.read()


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
    assert config.model.problem(AUTOENCODERS.build(config.latent, shape).code_shape) is None


@pytest.mark.parametrize("name", ["cifar10", "cifar10-edm", "latent-256"])
def test_the_presets_for_a_gpu_use_its_tensor_cores(name):
    assert load_config(DiffusionConfig, f"diffusion/{name}").run.precision == "mixed"


def test_resuming_is_bit_for_bit_however_often_it_is_evaluated(tmp_path, engine_name):
    keys = (f"run.engine={engine_name}", "model.dropout=0.1", "train.mirror=true", "data.size=4")
    whole = run_training(tiny(tmp_path / "whole", *keys, "run.steps=4"))
    run_training(tiny(tmp_path / "parts", *keys, "run.steps=2"))
    assert_same_run(whole, run_training(tiny(tmp_path / "parts", *keys, "run.steps=4")))
    assert open_checkpoint(whole).state["network/last/conv/W"].any()


@pytest.mark.parametrize("objective", ["am", "sam", "ssm", "dsm", "edm", "flow"])
def test_every_objective_goes_on_bit_for_bit_from_its_state(tmp_path, objective):
    config = tiny(tmp_path, *QUICK_POINTS, f"process={objective}", **POINTS)
    whole, resumed = task(config), task(config)
    resumed.engine.write(advanced(whole, range(2)))
    assert_same_state(advanced(whole, range(2, 4)), advanced(resumed, range(2, 4)))


def test_rates_may_change_on_a_resume_and_shapes_may_not(tmp_path, capsys):
    keys = (*QUICK_POINTS, "model.conditional=true")
    before = open_checkpoint(run_training(tiny(tmp_path, *keys, **POINTS))).weights("network")
    rates = ("train.learning_rate=1e-9", "train.label_dropout=0.2", "train.ema_half_life=9")
    run = run_training(tiny(tmp_path, *keys, *rates, "run.steps=3", **POINTS))
    assert "train.learning_rate" in "".join(capsys.readouterr())
    for name, value in open_checkpoint(run).weights("network").items():
        np.testing.assert_allclose(value, before[name], 0, 1e-7)
    for key in ("model.widths=4,4", "train.label_dropout=0", "process.prediction=x0"):
        with pytest.raises(UserError, match=f"(?s)Cannot resume.*{key.partition('=')[0]}"):
            run_training(tiny(tmp_path, *keys, key, "run.steps=4", **POINTS))


def test_the_optimizer_is_chosen_by_its_key(tmp_path):
    def change(rate):
        keys = ("train.optimizer=momentum", f"train.learning_rate={rate}", "train.clip_norm=1e-3")
        run = task(tiny(tmp_path, *QUICK_POINTS, *keys, "train.warm_up=0", **POINTS))
        state = advanced(run, [0])  # only the last layer has a gradient, and it starts at zero
        return np.sqrt(sum((state[f"network/last/affine/{name}"] ** 2).sum() for name in "Wb"))

    assert change(0.5) == pytest.approx(0.5 * 1e-3, 1e-3)


@pytest.mark.parametrize(
    "key",
    [
        "train.label_dropout=0.3",
        "process.vlb_weight=0.1",
        "model.head_size=4",
        "model.down_padding=0",
        "eval.feature_size=64",
    ],
)
def test_a_key_that_has_no_effect_is_named(tmp_path, capsys, key):
    task(tiny(tmp_path, "data.synthetic=4", key))
    (warning,) = capsys.readouterr().err.splitlines()
    assert f"{key.partition('=')[0]} has no effect" in warning


def test_points_get_the_mlp(tmp_path):
    config = tiny(tmp_path, "model.blocks=1", preset="diffusion/points-am")
    assert (config.model.name, config.model.widths) == ("mlp", (64, 64, 64))
    assert (config.process.name, config.process.weighting) == ("am", "uniform")
    with pytest.raises(UserError, match=r"model\.blocks is for images"):
        tiny(tmp_path, "model.blocks=2", **POINTS)


def test_a_learned_variance_leaves_the_network_in_32_bits(tmp_path):
    """With colour, it makes the last convolution 6 channels wide."""
    keys = ("process.variance=learned", "data.synthetic=4", "data.size=2", "model.groups=null")
    plan = task(tiny(tmp_path, *keys, "model.widths=4")).recipe
    engine = Engine("xla", precision="bfloat16")
    network = plan.make_network(engine.scope("network"))
    bias = np.float32(1.001 + np.arange(6) / 1000)  # bfloat16 would round all of them to 1 or 1.008
    engine.write({**engine.read(network.scope), "last/conv/b": bias}, network.scope)
    output = network(constant(np.zeros((1, 3, 2, 2))), constant([0]), constant([0]))
    solver = Momentum(
        network.scope, 0.0, frozen=tuple(set(network.scope.parameters()) - {"last/conv/b"})
    )
    step = engine.compile(Step("train", {}, {"y": output}, F.mean(output), solver))
    assert_close(np.asarray(step()["y"], np.float32)[0, :, 0, 0], bias, 1e-6)


def test_the_average_of_a_short_run_is_not_mostly_the_initial_weights(tmp_path):
    run = run_training(tiny(tmp_path, *QUICK_POINTS, "run.steps=100", **POINTS))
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
    state = advanced(task(tiny(tmp_path, *QUICK_POINTS, *keys, **POINTS)), [0])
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
        for more in (["train.label_dropout=0"], ["train.label_dropout=0.2", "train.mirror=true"])
    )
    hidden = changed["label"] == 10
    assert hidden.mean() == pytest.approx(0.2, abs=0.03)
    assert (changed["label"] == plain["label"])[~hidden].all()
    same, mirrored = (
        (changed["data"] == plain["data"][..., ::step]).all((1, 2, 3)) for step in (1, -1)
    )
    assert (same | mirrored).all()
    assert mirrored.mean() == pytest.approx(0.5, abs=0.05)


def test_init_from_takes_another_runs_weights_and_then_needs_it_no_more(tmp_path):
    source = open_checkpoint(run_training(tiny(tmp_path / "old", *QUICK_POINTS, **POINTS)))
    keys = (f"run.init_from={tmp_path / 'old'}", "run.seed=1", "train.learning_rate=1e-12")
    config = tiny(tmp_path / "new", *QUICK_POINTS, *keys, **POINTS)
    run_training(config)
    (tmp_path / "old").rename(tmp_path / "moved")
    resumed = open_checkpoint(run_training(config.changed({"run.steps": 3})))
    assert resumed.step == 3
    for name, value in source.weights("network").items():
        assert_close(resumed.weights("network")[name], value)


@pytest.mark.parametrize(
    "objective, path",
    [("am", "colourisation"), ("sam", "colourisation"), ("am", "super_resolution")],
)
def test_restoring_paths_train_and_show_their_work(tmp_path, colour, objective, path):
    keys = (f"process={objective}", f"process.path={path}")
    run = run_training(tiny(tmp_path / "run", *colour, *keys))
    assert 0 < last_metrics(run)["rmse"] < 2
    assert Image.open(run / "samples" / "generated-00000002.png").size == (12, 8)


def test_an_untrained_flow_scores_the_bits_of_a_standard_normal(tmp_path, colour):
    keys = ("process=am", "eval.likelihood=6")
    config = tiny(tmp_path / "run", *colour, *keys, "model.widths=4", "model.groups=null")
    scores = task(config).evaluate(0).scores
    x = open_examples(config.data)[:]
    bits = (0.5 * (x**2 + np.log(2 * np.pi)).mean() + np.log(127.5)) / np.log(2)
    assert scores["bits_per_dimension"] == pytest.approx(bits, 1e-3)


def test_a_users_points_train_and_changed_points_do_not_resume(tmp_path):
    points = np.random.default_rng(0).normal(size=(50, 3))
    np.save(tmp_path / "points.npy", points)
    config = tiny(tmp_path / "run", *QUICK_POINTS, f"data.points={tmp_path}/points.npy", **POINTS)
    assert diffusion.load(run_training(config), "nnabla").sample(5).shape == (5, 3)
    np.save(tmp_path / "points.npy", points + 1)
    with pytest.raises(UserError, match=r"Cannot resume .* data\.points"):
        run_training(config.changed({"run.steps": 9}))


@pytest.mark.parametrize(
    "keys, message",
    [
        ("data.size=10 model.widths=8,8,8", "need a multiple of 4"),
        ("model.groups=3", "model.groups is 3"),
        ("model.attention=1", "model.attention names level 1"),
        ("model.attention=0 model.head_size=3", "model.head_size is 3"),
        ("process=am process.prediction=x0", "process.prediction does not apply"),
        ("process.path=colourisation", "process.path does not apply"),
        ("process=am process.path=colourisation", "needs colour images"),
        ("process=sam process.path=super_resolution", "holds pixels fixed"),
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
        run_training(tiny(tmp_path / "run", *keys.split()))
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
        run_training(tiny(tmp_path / "run", f"data.points={tmp_path}/points.npy", **POINTS))


def test_a_preview_is_the_picture_of_an_evaluation(tmp_path):
    run = task(tiny(tmp_path, "data.size=4", "data.limit=64", "eval.samples=8", "eval.grid=4"))
    np.testing.assert_allclose(
        run.preview(0)["generated"], run.evaluate(0).pictures["generated"], 0, 1
    )


def test_training_from_python_gives_the_model_with_its_run(tmp_path):
    run = {"dir": tmp_path, "steps": 2, "engine": "nnabla"}
    keys = {"run": run, "model.widths": [8], "eval.samples": 4, "eval.steps": 2}
    model = diffusion.train("diffusion/points", keys)
    assert (model.folder, model.metrics[-1]) == (tmp_path, last_metrics(tmp_path))
    assert_close(model.sample(2, steps=2), diffusion.load(tmp_path, "nnabla").sample(2, steps=2), 0)
