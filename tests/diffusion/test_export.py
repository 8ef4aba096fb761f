"""Exports. The diffusers model in recorded/small is what diffusers itself wrote."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from nnabla.utils.nnp_graph import NnpLoader
from safetensors.numpy import load_file

import diffusion
from diffusion.pretrained.files import pretrained_recipe
from diffusion.pretrained.pipeline import obstacle, save_pipeline
from diffusion.processes.ddpm import betas
from diffusion.training import run_training
from nnabla_core import UserError
from tests.diffusion.helpers import command, random_model, recipe, tiny
from tests.support import assert_close, assert_same_state

SMALL = Path(__file__).parent / "recorded" / "small"
WEIGHTS = "unet/diffusion_pytorch_model.safetensors"
IMAGE = (3, 4, 4)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = ("data.size=4", "data.limit=64", "train.learning_rate=0.1", "process.variance=learned")
    return run_training(tiny(tmp_path_factory.mktemp("run"), *keys, "run.steps=5"))


def test_a_diffusers_model_comes_back_as_diffusers_wrote_it(tmp_path):
    assert command("export", SMALL, f"out={tmp_path}") == 0
    assert_same_state(load_file(tmp_path / WEIGHTS), load_file(SMALL / WEIGHTS))
    for name in ("unet/config.json", "scheduler/scheduler_config.json"):
        ours, theirs = (json.loads((folder / name).read_text()) for folder in (tmp_path, SMALL))
        ours = {key: value for key, value in ours.items() if not key.endswith("_spacing")}
        assert ours == {key: theirs[key] for key in ours}


@pytest.mark.parametrize(
    "keys, label, given", [([], 3, 3), (["label=3"], 3, None), (["conditional=false"], None, None)]
)
def test_an_exported_run_computes_what_the_run_does(run, tmp_path, keys, label, given):
    assert command("export", run, f"out={tmp_path}", *keys) == 0
    x = np.random.default_rng(0).normal(size=(2, 1, 4, 4))
    model = diffusion.load(run, "nnabla")
    expected = model.predict(x, 40, label)
    assert not np.allclose(expected, model.predict(x, 40, 5), atol=1e-3)
    assert_close(diffusion.load(tmp_path, "nnabla").predict(x, 40, given), expected)


@pytest.mark.parametrize("keys", [[], ["label=2"]])
def test_an_nnp_file_holds_the_denoiser_for_any_batch(tmp_path, keys):
    assert command("export", SMALL, f"out={tmp_path}/x.nnp", *keys) == 0
    known = np.load(SMALL.with_suffix(".npz"))
    rows = [0] * 7 if keys else [0, 1, 2, 1, 0, 2, 1]
    network = NnpLoader(str(tmp_path / "x.nnp")).get_network("denoiser", batch_size=7)
    assert set(network.inputs) == ({"x", "t"} if keys else {"x", "t", "label"})
    for name, variable in network.inputs.items():
        variable.d = known["labels" if name == "label" else name][rows]
    network.outputs["output"].forward()
    assert_close(network.outputs["output"].d, known["output"][rows])


@pytest.mark.parametrize(
    "plan, message",
    [
        (recipe(), "points"),
        (recipe(IMAGE, name="flow"), "process is flow"),
        (recipe(IMAGE, {"groups": None}), "model.groups is null"),
    ],
)
def test_the_obstacle_to_a_pipeline_is_named(plan, message):
    assert message in obstacle(plan)


def test_betas_that_we_cap_are_written_out(tmp_path):
    plan = recipe(IMAGE, schedule="linear", timesteps=10)
    save_pipeline(plan, {}, tmp_path)
    options = json.loads((tmp_path / "scheduler" / "scheduler_config.json").read_text())
    assert options["trained_betas"] == betas(plan.process).tolist()
    assert_close(pretrained_recipe(tmp_path).make_process().signal, plan.make_process().signal, 0)


def test_an_export_keeps_its_classes_and_samples_as_its_run_does(run, tmp_path):
    assert command("export", run, f"out={tmp_path}") == 0
    ours, exported = (diffusion.load(source, "nnabla") for source in (run, tmp_path))
    options = {"labels": ours.classes[3], "guidance": 2, "steps": 5}
    assert_close(exported.sample(1, **options), ours.sample(1, **options))
    scheduler = json.loads((tmp_path / "scheduler" / "scheduler_config.json").read_text())
    assert scheduler["timestep_spacing"] == "linspace"  # diffusers' other two fail at some counts


def test_an_export_replaces_only_an_earlier_export(run, tmp_path, capsys):
    for _ in range(2):
        assert command("export", run, f"out={tmp_path / 'a'}") == 0
    for source, out in [(tmp_path / "a", tmp_path / "a"), (run, run), (run, tmp_path)]:
        assert command("export", source, f"out={out}") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    with pytest.raises(UserError, match="holds other files"):
        save_pipeline(recipe(IMAGE), {}, tmp_path)


def onnx_output(path, **inputs):
    session = onnxruntime.InferenceSession(str(path))
    assert {given.name for given in session.get_inputs()} == set(inputs)
    return session.run(None, inputs)[0]


def test_an_onnx_file_gives_what_diffusers_recorded_for_any_batch(tmp_path):
    assert command("export", SMALL, f"out={tmp_path}/x.onnx") == 0
    known = np.load(SMALL.with_suffix(".npz"))
    for rows in ([1], [0, 1, 2, 1, 0, 2, 1]):
        inputs = {"x": known["x"], "t": np.float32(known["t"]), "label": np.int64(known["labels"])}
        output = onnx_output(tmp_path / "x.onnx", **{k: v[rows] for k, v in inputs.items()})
        np.testing.assert_allclose(output, known["output"][rows], 0, 1e-4)


def export_of(model, out, monkeypatch):
    monkeypatch.setattr(sys.modules["diffusion.commands.export"], "load", lambda *_: model)
    return command("export", "model", f"out={out}")


def test_an_onnx_file_holds_the_preconditioning_of_edm(tmp_path, monkeypatch):
    model = random_model(recipe(name="edm"))
    assert export_of(model, tmp_path / "x.onnx", monkeypatch) == 0
    x = np.random.default_rng(0).standard_normal((7, 2), np.float32)
    t = np.geomspace(0.01, 50, 7, dtype=np.float32)
    assert_close(onnx_output(tmp_path / "x.onnx", x=x, t=t), model.predict(x, t))


@pytest.mark.parametrize("out", ["x.onnx", "x.nnp"])
def test_a_drift_that_is_a_gradient_is_refused_by_name(tmp_path, monkeypatch, capsys, out):
    assert export_of(random_model(recipe(name="sam")), tmp_path / out, monkeypatch) == 2
    assert "process=sam cannot be exported" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
