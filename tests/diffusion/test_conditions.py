"""Training, sampling and exporting with conditions, a user's own among them."""

import shutil
import sys

import nnabla.parametric_functions as PF
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import diffusion
from diffusion import Network
from diffusion.training import run_training
from nnabla_core import UserError, load_nnp, open_checkpoint
from nnabla_core.conditions import Condition, Context, shown_examples
from tests.diffusion.conditioned import (
    COUNT,
    FIRST,
    GIVEN,
    TEXT,
    X,
    everything,
    shaken,
    task_of,
    write_set,
)
from tests.diffusion.helpers import command, tiny
from tests.nnabla_core.scores.seeded import write_vgg


class Brightness(Condition):
    def read(self, images, config):
        return images[:].mean((1, 2, 3))[:, None] / 255

    def embed(self, value):
        return Context(PF.affine(value, 3))


class OneLayer(Network):
    def forward(self, x, t, label, training):
        return PF.convolution(x, self.outputs, (1, 1))


@pytest.fixture
def files(tmp_path):
    return write_set(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = write_set(tmp_path_factory.mktemp("conditions"))
    diffusion.train(tiny(folder / "run", *everything(folder), "train.learning_rate=0.5"))
    return folder / "run"


def test_the_report_shows_conditions_that_were_held_out(tmp_path, monkeypatch, run):
    write_set(tmp_path, count=100)
    keys = [f"data.path={tmp_path}/photos", "data.attributes=all", "train.batch_size=200"]
    task = task_of(monkeypatch, tmp_path, *keys)
    assert task.recipe.conditions[0].facts["names"] == ["taken", "weight"]
    trained = np.rint((task.batch(0)["data"][:, 0, 0, 0] + 1) * 127.5)
    assert set(range(100)) - set(trained) == set(shown_examples(100)) != set()
    assert list(run.glob("samples/*conditions*"))


def test_a_resume_is_bit_for_bit_and_notices_other_captions(run, files):
    keys = [*everything(files), "train.learning_rate=0.5"]
    diffusion.train(tiny(files / "run", *keys, "run.steps=1"))
    diffusion.train(tiny(files / "run", *keys))
    whole, resumed = (open_checkpoint(folder).state for folder in (run, files / "run"))
    assert whole.keys() == resumed.keys()
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)
    (files / "photos/000.txt").write_text("light")
    with pytest.raises(UserError, match=r"data has changed\. data\.captions"):
        diffusion.train(tiny(files / "run", *keys, "run.steps=3"))


def test_each_condition_counts_and_guidance_leaves_all_out(run):
    model = shaken(run)
    plain = model.predict(X, 5)
    for key, (first, second) in GIVEN.items():
        one, other = (model.predict(X, 5, **{key: value}) for value in (first, second))
        assert np.abs(one - other).max() > 1e-5 and np.abs(one - plain).max() > 1e-5, key
    options = {"noise": X, "steps": 1, "clip": False}
    free = model.sample(**options)
    held = model.sample(**options, **FIRST)
    guided = model.sample(**options, **FIRST, guidance=3)
    np.testing.assert_allclose(guided, free + 3 * (held - free), atol=1e-4)
    assert len(model.sample(steps=1, prompt=GIVEN["prompt"])) == 2
    assert model.interpolate([1, 2], 2, steps=1, guidance=2, **FIRST).shape == (4, 1, 8, 8)


def test_a_condition_sets_the_usual_guidance(files):
    keys = [f"data.path={files}/photos", "data.attributes=weight", "train.learning_rate=0.5"]
    model = diffusion.train(tiny(files / "run", *keys, "conditions.attributes.guidance=3"))
    options = {"count": 2, "steps": 1, "attributes": 11, "output": "uint8"}
    plain, guided = (model.sample(guidance=strength, **options) for strength in (1, 3))
    assert (plain != guided).any()
    np.testing.assert_array_equal(model.sample(**options), guided)
    keys = ["count=2", "steps=1", "attributes=11", "engine=nnabla", f"out={files}/x.npz"]
    assert command("sample", files / "run", *keys) == 0
    np.testing.assert_array_equal(np.load(files / "x.npz")["arr_0"], guided)


def test_a_student_that_learns_the_guidance_is_not_guided_again(files):
    keys = [f"data.path={files}/photos", "data.attributes=weight"]
    run_training(tiny(files / "teacher", *keys, "conditions.attributes.guidance=2"))
    for taught, usual in ((1, 2), (2, 1)):
        keys = [f"process.teacher={files}/teacher", f"process.guidance={taught}"]
        folder = run_training(tiny(files / str(taught), *keys, preset="diffusion/distil"))
        (attributes,) = diffusion.load(folder, "nnabla").recipe.conditions
        assert attributes.config.guidance == usual


def test_the_engines_agree(run):
    ours, theirs = (shaken(run, name).predict(X, 5, **FIRST) for name in ("nnabla", "xla"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "key, message",
    [
        ("attributes=1", "2 finite numbers"),
        ("attributes=weight=1,colour=2", "each of taken, weight"),
        ("paired=nowhere.png", "does not exist"),
        ("given=[mood=1]", "no condition 'mood'"),
    ],
)
def test_a_bad_condition_is_refused(run, tmp_path, capsys, key, message):
    assert command("sample", run, key, "engine=nnabla", f"out={tmp_path}/x.png") == 2
    assert message in capsys.readouterr().err


def test_evaluate_gives_each_sample_a_real_pictures_conditions(run, tmp_path, monkeypatch):
    write_vgg(tmp_path)
    seen = {}
    traces = diffusion.Diffusion.traces
    monkeypatch.setattr(
        diffusion.Diffusion, "traces", lambda *a, **given: seen.update(given) or traces(*a, **given)
    )
    keys = [f"features={tmp_path}", "feature_size=32", "count=6", "steps=1", "engine=nnabla"]
    assert command("evaluate", run, *keys) == 0
    index = np.rint((1 - seen["paired"][np.arange(6)][:, 0, 0, 0]) * 127.5)
    np.testing.assert_array_equal(seen["attributes"][np.arange(6)][:, 0], index - 5.5)

    other = write_set(tmp_path)
    Image.new("L", (8, 8), 255).save(other / "sketches/0_edges.png")
    keys += [f"data.path={other}/photos", "count=12"]
    assert command("evaluate", run, *keys) == 2
    assert command("evaluate", run, *keys, f"paired={other}/sketches") == 0
    assert seen["paired"][np.arange(12)].min((1, 2, 3)).max() == 1


def test_the_command_samples_from_a_checkpoint_alone(run, tmp_path):
    checkpoint = shutil.copy(max(run.glob("checkpoints/step*")), tmp_path)
    given = {"attributes": "weight=3,taken=1700000001", "prompt": "light, on the left"}
    given["paired"] = run.parent / "sketches"
    keys = [f"{key}={value}" for key, value in given.items()]
    out = tmp_path / "x.npz"
    assert command("sample", checkpoint, *keys, "steps=2", "engine=nnabla", f"out={out}") == 0
    expected = diffusion.load(run, "nnabla").sample(steps=2, output="uint8", **given)
    assert len(expected) == COUNT
    np.testing.assert_array_equal(np.load(out)["arr_0"], expected)


@pytest.mark.parametrize("keys", [[], ["whole=true", "steps=3", "guidance=2"]])
def test_an_export_takes_conditions_in_the_datas_units(run, tmp_path, monkeypatch, keys):
    model = shaken(run)
    monkeypatch.setattr(sys.modules["diffusion.commands.export"], "load", lambda *_: model)
    assert command("export", run, f"out={tmp_path}/x.onnx", *keys) == 0
    inputs = model.inputs(2, **FIRST)
    del inputs["label"]
    inputs["attributes"] = np.array([[1_700_000_003, 2.0]] * 2)
    if keys:
        inputs["noise"] = X
        expected = model.sample(noise=X, steps=3, guidance=2, **FIRST)
    else:
        inputs.update(x=X, t=np.full(2, 5, np.float32))
        expected = model.predict(X, 5, **FIRST)
    (result,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, inputs)
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_an_nnp_takes_conditions_at_any_batch_size(run, tmp_path):
    assert command("export", run, f"out={tmp_path}/x.nnp") == 0
    model = diffusion.load(run, "nnabla")
    given = {**FIRST, "attributes": [1_700_000_000, 2]}  # which float32 holds exactly
    inputs = {**model.inputs(2, **given), "attributes": np.array([given["attributes"]] * 2)}
    del inputs["label"]
    network = load_nnp(tmp_path / "x.nnp", batch_size=2, engine="nnabla")
    output = network(x=X, t=np.full(2, 5), **inputs)["output"]
    np.testing.assert_allclose(output, model.predict(X, 5, **given), atol=1e-5)


def test_a_unet_that_places_things_exports_for_any_batch(files):
    keys = [f"data.path={files}/photos", "data.attributes=weight", "train.learning_rate=0.5"]
    model = diffusion.train(tiny(files / "run", *keys))
    inputs = {"x": X, "t": np.full(2, 5, np.float32), "has_attributes": np.ones(2, np.float32)}
    inputs["attributes"] = np.array([[2.0], [9.0]])
    expected = model.predict(X, 5, attributes=inputs["attributes"])
    for name in ("x.onnx", "x.nnp"):
        assert command("export", files / "run", f"out={files}/{name}") == 0
    (exported,) = onnxruntime.InferenceSession(files / "x.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, expected, atol=1e-4)
    network = load_nnp(files / "x.nnp", batch_size=2, engine="nnabla")
    np.testing.assert_allclose(network(**inputs)["output"], expected, atol=1e-4)


def test_a_sampler_that_draws_noise_is_not_exported(run, tmp_path, capsys):
    keys = ["whole=true", "sampler=ancestral", "steps=2"]
    assert command("export", run, f"out={tmp_path}/x.onnx", *keys) == 2
    assert "draws noise" in capsys.readouterr().err


def test_an_own_condition_reaches_an_own_network_beside_classes(tmp_path):
    keys = [f"conditions.brightness={__name__}:Brightness", f"model={__name__}:OneLayer"]
    model = diffusion.train(tiny(tmp_path, "data.limit=20", *keys))
    outputs = [model.predict(X, 5, brightness=value) for value in (0.1, 0.9, [[0.1], [0.9]])]
    assert np.abs(outputs[0] - outputs[1]).max() > 1e-3
    np.testing.assert_allclose(outputs[2], [outputs[0][0], outputs[1][1]], atol=1e-6)


@pytest.mark.parametrize(
    "design",
    [
        ["model.middle_attention=true"],
        ["latent=pca", "latent.codes=4", "latent.widths=4", "model=dense", "model.width=8"],
    ],
)
def test_fine_tuning_adds_conditions_without_changing_the_model(files, design):
    keys = [f"data.path={files}/photos", *design]
    source = diffusion.train(tiny(files / "plain", *keys, "train.learning_rate=0.1"))
    added = [f"data.paired={files}/sketches", "data.attributes=weight", *TEXT]
    start = [f"run.init_from={source.folder}", "train.learning_rate=1e-12", "run.steps=1"]
    tuned = diffusion.train(tiny(files / "tuned", *keys, *added, *start))
    source, tuned = (diffusion.load(one, "nnabla", ema=False) for one in (source, tuned))
    x = X if tuned.codec is None else tuned.codec.encode(X)
    given = {**FIRST, "attributes": 3}
    assert np.abs(source.predict(x, 5)).max() > 1e-3
    np.testing.assert_allclose(tuned.predict(x, 5, **given), source.predict(x, 5), atol=1e-5)
