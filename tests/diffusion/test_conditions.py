"""Attributes, captions, partners and a user's own condition, from the files to an export."""

import json
import shutil
import sys
from pathlib import Path

import nnabla.parametric_functions as PF
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import diffusion
from diffusion import Network
from diffusion.training import DiffusionTask, run_training
from nnabla_core import Engine, UserError, load_nnp, open_checkpoint
from nnabla_core.conditions import Condition, Context, TextEncoder, shown_examples
from tests.diffusion.helpers import command, randomise, tiny
from tests.nnabla_core.scores.seeded import write_vgg

RECORDED = Path(__file__).parent / "recorded"
COUNT = 12
TEXT = ["data.captions=txt", f"conditions.captions.encoder={RECORDED / 'bert'}"]
TRANSFORMER = ["model=transformer", "model.width=8", "model.layers=1", "model.head_size=4"]


class Brightness(Condition):
    def read(self, images, config):
        return images[:].mean((1, 2, 3))[:, None] / 255

    def embed(self, value):
        return Context(PF.affine(value, 3))


class OneLayer(Network):
    def forward(self, x, t, label, training):
        return PF.convolution(x, self.outputs, (1, 1))


def write_set(folder, count=COUNT):
    """Noise in photos/, its negative in sketches/, and a caption and a row for each."""
    random = np.random.default_rng(0)
    lines = ["file_name;taken;weight;note"]
    for name in ("photos", "sketches"):
        (folder / name).mkdir()
    for index in range(count):
        pixels = random.integers(256, size=(8, 8), dtype=np.uint8)
        pixels[0] = index
        Image.fromarray(pixels).save(folder / f"photos/{index:03}.png")
        Image.fromarray(255 - pixels).save(folder / f"sketches/{index}_edges.png")
        (folder / f"photos/{index:03}.txt").write_text(["a dark square", "light"][index % 2])
        lines.append(f"{index:03}.png;{1_700_000_000 + index};{index},5;fine")
    (folder / "photos/metadata.csv").write_text("\n".join(lines))
    return folder


def everything(folder):
    paths = [f"data.path={folder}/photos", f"data.paired={folder}/sketches"]
    return [*paths, "data.attributes=taken,weight", *TEXT, *TRANSFORMER]


@pytest.fixture
def files(tmp_path):
    return write_set(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = write_set(tmp_path_factory.mktemp("conditions"))
    diffusion.train(tiny(folder / "run", *everything(folder), "train.learning_rate=0.5"))
    return folder / "run"


def task_of(monkeypatch, folder, *keys):
    """The task that `train` would fit."""
    made = []

    def fit(config, make):
        made.append(make(config, Engine("nnabla")))

    monkeypatch.setattr("diffusion.training.fit", fit)
    run_training(tiny(folder / "run", *keys))
    assert isinstance(made[0], DiffusionTask)
    return made[0]


def test_the_text_encoder_matches_transformers(engine_name):
    texts = ["A dark square", "light squares on the left, " * 3]
    recorded = np.load(RECORDED / "encoders.npz")
    for index, tokens in enumerate(TextEncoder(str(RECORDED / "bert"), engine_name)(texts)):
        np.testing.assert_allclose(tokens, recorded[f"text{index}"], atol=1e-5)


def test_a_batch_keeps_each_picture_with_its_conditions(files, monkeypatch):
    keys = [*everything(files), "train.mirror=true", "train.batch_size=400"]
    batch = task_of(monkeypatch, files, *keys).batch(0)
    index = np.rint((batch["data"][:, 0, 0, 0] + 1) * 127.5)
    np.testing.assert_allclose(batch["paired"], -batch["data"], atol=1e-6)
    assert len(np.unique(batch["data"], axis=0)) == 2 * COUNT  # with the mirror images
    np.testing.assert_array_equal(batch["attributes"], np.stack([index - 5.5] * 2, axis=1))
    tokens = batch["captions"][:, 1:].any(2).sum(1)
    np.testing.assert_array_equal(tokens, np.where(index % 2, 3, 5))
    kept = np.stack([batch[f"has_{name}"] for name in ("attributes", "captions", "paired")])
    assert np.allclose(kept.mean(1), 0.9 * 0.6, atol=0.07)
    assert np.mean(kept.sum(0) == 0) == pytest.approx(0.1 + 0.9 * 0.4**3, abs=0.05)


def test_the_report_shows_conditions_that_were_held_out(tmp_path, monkeypatch, run):
    write_set(tmp_path, count=100)
    keys = [f"data.path={tmp_path}/photos", "data.attributes=all", "train.batch_size=200"]
    task = task_of(monkeypatch, tmp_path, *keys)
    assert task.recipe.conditions[0].facts["names"] == ["taken", "weight"]
    trained = np.rint((task.batch(0)["data"][:, 0, 0, 0] + 1) * 127.5)
    assert set(range(100)) - set(trained) == set(shown_examples(100)) != set()
    assert list(run.glob("samples/*conditions*"))


@pytest.mark.parametrize(
    "fault, message",
    [
        ("sketches/7_edges.png", r"no picture for 1 of the 12 images, as 007\.png"),
        ("photos/007.txt", r"1 of the 12 images have no caption, as 007\.png"),
        ("", r"no value of 'weight', as 007\.png"),
        ("heavy", r"'weight' of 007\.png is 'heavy'"),
    ],
)
def test_what_is_missing_is_named_before_the_first_step(files, fault, message):
    table = files / "photos/metadata.csv"
    if "/" in fault:
        (files / fault).unlink()
    else:
        table.write_text(table.read_text().replace(";7,5;", f";{fault};"))
    with pytest.raises(UserError, match=message):
        diffusion.train(tiny(files / "run", *everything(files)))
    assert not (files / "run").exists()


@pytest.mark.parametrize(
    "cells, numbers",
    [
        (["4,5", "12,125", "\N{MINUS SIGN}3"], [4.5, 12.125, -3]),
        (["1,250.75", "12,125", "3"], [1250.75, 12125, 3]),
        (["1,250", "12,125", "3"], None),
    ],
)
def test_a_column_tells_what_its_commas_mean(tmp_path, monkeypatch, cells, numbers):
    rows = [f"{index:03}.png;{cell}" for index, cell in enumerate(cells)]
    table = write_set(tmp_path, count=3) / "photos/metadata.csv"
    table.write_text("\n".join(["file_name;price", *rows]), "utf-8")
    keys = [f"data.path={tmp_path}/photos", "data.attributes=price"]
    if numbers is None:
        with pytest.raises(UserError, match="'1,250', whose comma may mark"):
            task_of(monkeypatch, tmp_path, *keys)
    else:
        ((condition, values),) = task_of(monkeypatch, tmp_path, *keys).examples.conditions.items()
        np.testing.assert_allclose(values[:, 0] + condition.origin, numbers, atol=1e-3)


def test_partners_of_other_proportions_are_refused_unless_stretched(files, monkeypatch):
    for path in (files / "sketches").iterdir():
        Image.open(path).resize((16, 8)).save(path)
    keys = [f"data.path={files}/photos", f"data.paired={files}/sketches"]
    with pytest.raises(UserError, match=r"1\.00 times as wide as high, and their partners 2\.00"):
        task_of(monkeypatch, files, *keys)
    assert task_of(monkeypatch, files, *keys, "data.fit=stretch").batch(0)["paired"].shape[3] == 8


def test_a_depth_map_at_sampling_has_the_scale_of_training(files, monkeypatch):
    for index in range(COUNT):
        depths = np.full((8, 8), 900 * index, np.uint16) + np.arange(8, dtype=np.uint16) * 64
        Image.fromarray(depths).save(files / f"sketches/{index}_edges.png")
    keys = f"data.path={files}/photos", f"data.paired={files}/sketches"
    task = task_of(monkeypatch, files, *keys, "conditions.paired.mask=false")
    ((paired, rows),) = task.examples.conditions.items()
    given = paired.given(files / "sketches/3_edges.png")[np.arange(1)]
    np.testing.assert_array_equal(given, rows[np.array([3])])
    np.testing.assert_allclose(given[0, 0, 0, 0], 2 * 2700 / 16383 - 1, atol=0.01)


def test_array_partners_follow_a_limit_and_a_split(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8)
    for name, values in (("x", pixels), ("y", 255 - pixels)):
        np.savez(tmp_path / f"{name}.npz", x_train=values[:15], x_test=values[15:])
    keys = f"data.path={tmp_path}/x.npz", f"data.paired={tmp_path}/y.npz", "data.limit=6"
    examples = task_of(monkeypatch, tmp_path, *keys).examples
    (rows,) = examples.conditions.values()
    np.testing.assert_allclose(rows[np.arange(6)], -examples[np.arange(6)], atol=1e-6)


def test_a_partner_of_another_split_is_refused(files, monkeypatch):
    (files / "photos").rename(files / "val")
    (files / "sketches").rename(files / "train")
    with pytest.raises(UserError, match="another split"):
        task_of(monkeypatch, files, f"data.path={files}/val", f"data.paired={files}/train")


def test_the_arrays_of_an_npz_are_attributes_but_for_its_classes(tmp_path, monkeypatch):
    pose = np.arange(8.0).reshape(4, 2)
    others = {"labels": [0, 1, 0, 1], "pose": pose, "notes": np.array([{}] * 4)}
    np.savez(tmp_path / "x.npz", images=np.zeros((4, 8, 8), np.uint8), **others)
    task = task_of(monkeypatch, tmp_path, f"data.path={tmp_path}/x.npz", "data.attributes=all")
    ((condition, values),) = task.examples.conditions.items()
    assert (condition.facts["names"], task.recipe.classes) == (["pose0", "pose1"], ("0", "1"))
    np.testing.assert_allclose(values + condition.origin, pose)


def test_partners_are_never_trained_on_as_a_second_class(files):
    with pytest.raises(UserError, match=r"lies inside data\.path"):
        diffusion.train(tiny(files / "run", f"data.path={files}", f"data.paired={files}/sketches"))


@pytest.mark.parametrize("name", ["dataset.json", "list_attr_celeba.txt"])
def test_vector_labels_and_celebas_list_are_attributes(files, monkeypatch, name):
    rows = {f"{index:03}.png": [int(index % 3 == 0), index % 2] for index in range(COUNT)}
    lines = [f"{file}  {a} {b}" for file, (a, b) in rows.items()]
    is_json = name == "dataset.json"
    text = json.dumps({"labels": list(rows.items())}) if is_json else "12\nBald Young \n"
    (files / "photos/metadata.csv").unlink()
    (files / "photos" / name).write_text(text + ("" if is_json else "\n".join(lines)))
    columns = "label" if is_json else "bald,young"
    task = task_of(monkeypatch, files, f"data.path={files}/photos", f"data.attributes={columns}")
    ((condition, values),) = task.examples.conditions.items()
    np.testing.assert_allclose(values + condition.origin, list(rows.values()), atol=1e-6)
    assert task.recipe.classes == ()


def test_halves_and_masks_are_cut_and_shrunk_without_new_values(tmp_path, monkeypatch):
    (tmp_path / "both").mkdir()
    classes = np.random.default_rng(0).integers(3, size=(4, 8, 8))
    for index, mask in enumerate(classes):
        halves = [np.kron(np.array([0, 1, 7])[mask], np.ones((3, 3))), np.full((24, 24), 200)]
        Image.fromarray(np.hstack(halves).astype("uint8")).save(tmp_path / f"both/{index}.png")
    task = task_of(monkeypatch, tmp_path, f"data.path={tmp_path}/both", "data.paired=left")
    ((condition, rows),) = task.examples.conditions.items()
    np.testing.assert_array_equal(rows[np.arange(4)][:, 0], classes)
    assert (task.examples.values[:] == 200).all()
    np.testing.assert_array_equal(condition.given(tmp_path / "both")[np.arange(4)][:, 0], classes)
    with pytest.raises(UserError, match="no class of the model's"):
        condition.given(np.full((1, 8, 8, 3), 90, np.uint8))[np.arange(1)]


@pytest.mark.parametrize("thickness, classes", [(1, 0), (2, 4)])
def test_lines_in_a_few_greys_are_no_mask(tmp_path, monkeypatch, thickness, classes):
    partners = np.zeros((2, 8, 8), np.uint8)
    partners[:, : 3 * thickness] = np.repeat([90, 255, 160], thickness)[:, None]
    np.save(tmp_path / "x.npy", partners)
    np.save(tmp_path / "y.npy", partners)
    keys = [f"data.path={tmp_path}/x.npy", f"data.paired={tmp_path}/y.npy"]
    (condition,) = task_of(monkeypatch, tmp_path, *keys).recipe.conditions
    assert len(condition.facts["colours"]) == classes


@pytest.mark.parametrize("thickness, classes", [(1, 0), (4, 2)])
def test_silhouettes_are_masks_and_white_lines_are_not(tmp_path, monkeypatch, thickness, classes):
    partners = np.zeros((2, 8, 8), np.uint8)
    partners[:, 2 : 2 + thickness] = 255
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", partners)
    keys = [f"data.path={tmp_path}/x.npy", f"data.paired={tmp_path}/y.npy"]
    (condition,) = task_of(monkeypatch, tmp_path, *keys).recipe.conditions
    assert len(condition.facts["colours"]) == classes


@pytest.mark.parametrize("copy, shape", [("grey", (1, 8, 8)), ("small", (3, 2, 2))])
def test_colourising_and_enlarging_are_pairs(tmp_path, monkeypatch, copy, shape):
    colours = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 9, 9]], np.uint8)
    np.save(tmp_path / "flat.npy", np.broadcast_to(colours[:, None, None], (4, 8, 8, 3)))
    keys = [f"data.path={tmp_path}/flat.npy", f"data.paired={copy}", "process=edm"]
    batch = task_of(monkeypatch, tmp_path, *keys).batch(0)
    colour = batch["data"][:, :, :1, :1]
    luma = np.einsum("nchw,c->nhw", colour, [0.299, 0.587, 0.114])[:, None]
    expected = np.broadcast_to(luma if copy == "grey" else colour, (4, *shape))
    np.testing.assert_allclose(batch["paired"], expected, atol=0.01)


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


def shaken(run, engine="nnabla"):
    model = diffusion.load(run, engine)
    randomise(model.engine, model.network.scope)
    return model


GIVEN = {
    "attributes": [{"weight": 2, "taken": 1_700_000_003}, "1700000004,2"],
    "prompt": ["a dark square", "a square dark"],
    "paired": [np.zeros((1, 1, 8, 8)), np.full((1, 8, 8), 9, np.uint8)],
}
FIRST = {key: values[0] for key, values in GIVEN.items()}
X = np.random.default_rng(1).standard_normal((2, 1, 8, 8)).astype(np.float32)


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
