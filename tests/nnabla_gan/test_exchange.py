"""Importing and exporting."""

import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pytest

import nnabla_gan
from nnabla_core import Engine, Step, constant, open_checkpoint
from nnabla_gan.model import from_checkpoint
from nnabla_gan.networks import DISCRIMINATORS
from tests.nnabla_gan import foreign_files
from tests.nnabla_gan.foreign_files import LABELS, PYTORCH, TENSORFLOW, Call, dumps
from tests.support import assert_close, python

RECORDED = np.load(Path(__file__).with_name("recorded.npz"))

RUN_NNP = """
import numpy as np
from nnabla.utils.nnp_graph import NnpLoader
network = NnpLoader("generator.nnp").get_network("generator")
network.inputs["z"].d, network.inputs["label"].d = np.load("z.npy"), [8, 1]
network.outputs["image"].forward()
np.save("image.npy", network.outputs["image"].d)
import nnabla as nn
nn.load_parameters("g.h5")
print(nn.get_parameters()["G_synthesis/8x8/ToRGB/conv/W"].shape)
"""


def write_pickle(name, path="network.pkl"):
    if name in PYTORCH:
        Path(path).write_bytes(dumps(foreign_files.pytorch_snapshot(PYTORCH[name])))
    else:
        Path(path).write_bytes(dumps(foreign_files.tensorflow_snapshot(TENSORFLOW[name])))


def assert_computes_what_was_recorded(name, run, noise="constant"):
    checkpoint, engine = open_checkpoint(run), Engine("nnabla")
    model = from_checkpoint(checkpoint, engine)
    model.batch_size = 4
    z = foreign_files.latents(model.latent_size)
    images = model.generate(z, 0.7, LABELS if model.classes else None, noise=noise)
    assert_close(images, RECORDED[f"{name}/images"], 1e-4)

    config = checkpoint.settings(nnabla_gan.GanConfig).discriminator
    D = DISCRIMINATORS.build(config, model.architecture, engine.scope("discriminator"))
    engine.write(checkpoint.weights("discriminator"), D.scope)
    logits = D.discriminate(constant(images), constant(LABELS), 1).logits
    logits = engine.compile(Step("judge", outputs={"logits": logits}))()["logits"]
    assert_close(logits, RECORDED[f"{name}/logits"], 1e-4)


def test_sonys_folder_with_both_generators_computes_what_their_networks_do(command, tmp_path):
    foreign_files.write_sony(tmp_path / "sony")
    assert command("import", "sony", "out=run") == 0
    assert_computes_what_was_recorded("sony", "run", noise="none")
    assert not open_checkpoint("run").state["generator/dlatent_avg"].any()  # from gen_params.h5


@pytest.mark.parametrize("name", [*PYTORCH, *TENSORFLOW])
def test_nvidias_files_compute_what_their_networks_do(command, name):
    write_pickle(name)
    assert command("import", "network.pkl", "out=run") == 0
    assert_computes_what_was_recorded(name, "run")


@pytest.mark.parametrize("name", ["pytorch-ffhq", "pytorch-grey"])
def test_an_import_samples_projects_and_fine_tunes(command, name):
    write_pickle(name)
    assert command("import", "network.pkl", "out=run") == 0
    assert command("sample", "run", "engine=nnabla", "count=1", "out=a.png") == 0
    keys = ["engine=nnabla", "steps=2", "candidates=1", "perceptual_weight=0"]
    assert command("project", "run", "image=a.png", *keys) == 0
    keys = ["run.engine=nnabla", "run.steps=1", "data.limit=20", "eval.samples=4", "run.dir=tuned"]
    assert command("train", "stylegan2/tiny", "run.init_from=run", *keys) == 0
    old = open_checkpoint("run").state["generator_ema/synthesis/constant"]
    new = open_checkpoint("tuned").state["generator/synthesis/constant"]
    assert 0 < np.abs(new - old).max() < 0.02


@pytest.mark.parametrize("place", ["top", "network", "storage"])
def test_a_pickle_that_names_another_callable_is_refused_without_calling_it(command, capsys, place):
    content = Call(os.mkdir, "called")
    if place == "network":
        content = {**foreign_files.pytorch_snapshot(PYTORCH["pytorch-grey"]), "extra": content}
    if place == "storage":  # a tensor's bytes are pickles again
        content = Call(foreign_files.FROM_BYTES, pickle.dumps(content))
    Path("network.pkl").write_bytes(dumps(content))
    assert command("import", "network.pkl", "out=run") == 2
    assert ".mkdir', which is refused" in capsys.readouterr().err
    assert os.listdir() == ["network.pkl"]


def _stylegan3():
    modules = foreign_files.pytorch_modules(PYTORCH["pytorch-ffhq"], "G_ema")
    return dumps({"G_ema": foreign_files.pytorch_network({**modules, "synthesis.input": {}})})


def _tensorflow_with(**options):
    networks = foreign_files.tensorflow_snapshot(TENSORFLOW["tensorflow-config-f"])
    networks[2].static_kwargs.update(options)
    return dumps(networks)


def _pytorch_with(network, module, case="pytorch-grey", **changes):
    """A file in which a module has other attributes, or tensors of other shapes or none."""
    modules = {name: foreign_files.pytorch_modules(PYTORCH[case], name) for name in ("G_ema", "D")}
    attributes = modules[network][module]
    for name, value in changes.items():
        stores = [attributes.get(kind, {}) for kind in ("_parameters", "_buffers")]
        store = next((store for store in stores if name in store), None)
        if store is None:
            attributes[name] = value
        else:
            store[name] = value and foreign_files.tensor(np.ones(value, np.float32))
    return dumps({name: foreign_files.pytorch_network(parts) for name, parts in modules.items()})


def _built_with(**options):
    return dumps(foreign_files.pytorch_snapshot(foreign_files.Case(**options)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (_stylegan3, "It is a StyleGAN3"),
        (lambda: _built_with(channels=2), "img_channels (num_channels) is 2"),
        (lambda: _built_with(mapping_layers=0), "num_layers (mapping_layers) is 0"),
        (lambda: _pytorch_with("G_ema", "synthesis.b4.conv1", noise_strength=None), "use_noise"),
        (lambda: _pytorch_with("G_ema", "synthesis.b4.conv1", weight=(6, 6, 1, 1)), "kernel_size"),
        (lambda: _pytorch_with("G_ema", "mapping", w_avg=None), "w_avg_beta"),
        (lambda: _pytorch_with("G_ema", "mapping.fc0", weight=(4, 12)), "layer_features"),
        (lambda: _pytorch_with("G_ema", "mapping.embed", weight=(4, 3), bias=(4,)), "embed_feat"),
        (lambda: _pytorch_with("D", "b4.out", weight=(4, 6)), "cmap_dim"),
        (lambda: _pytorch_with("D", "", _init_kwargs={"block_kwargs": {"attend": 1}}), "'attend'"),
        (lambda: _tensorflow_with(mapping_func="G_other"), "mapping_func is 'G_other'"),
        (lambda: _tensorflow_with(nonlinearity="relu"), "Its nonlinearity is 'relu'"),
        (lambda: _tensorflow_with(new_idea=1), "unknown option, 'new_idea'"),
        (lambda: _tensorflow_with()[:5000], "is damaged"),
        (lambda: dumps(np.array([{}])), "no plain number"),
        (lambda: dumps({"weights": 1}), "neither G_ema nor"),
        (lambda: b"<html>Quota exceeded</html>", "is no pickle"),
    ],
)
def test_other_files_are_refused_by_name(command, capsys, content, message):
    Path("network.pkl").write_bytes(content())
    assert command("import", "network.pkl", "out=run") == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["network.pkl"]


@pytest.mark.parametrize("name", ["pytorch-ffhq", "pytorch-grey"])
def test_an_onnx_file_computes_what_nvidias_network_does_at_any_batch_size(command, name):
    write_pickle(name)
    assert command("import", "network.pkl", "out=run") == 0
    assert command("export", "run", "out=g.onnx", "psi=0.7") == 0
    session, case = onnxruntime.InferenceSession("g.onnx"), PYTORCH[name]
    for rows in [0], [0, 1, 2, 3, 2, 1, 0]:
        inputs = {"z": foreign_files.latents(case.z)[rows]}
        if case.classes:
            inputs["label"] = np.int64(LABELS)[rows]
        assert_close(session.run(["image"], inputs)[0], RECORDED[f"{name}/images"][rows], 1e-4)


def test_exports_run_in_plain_nnabla_and_import_again(command, tiny_run):
    model = nnabla_gan.load(tiny_run, "nnabla")
    np.save("z.npy", z := model.latents(2))
    assert command("export", tiny_run, "psi=0.7", "batch_size=2") == 0
    assert command("export", tiny_run, "out=g.h5") == 0
    assert "(1, 8, 1, 1)" in python("-c", RUN_NNP)[0]
    assert_close(np.load("image.npy"), model.generate(z, 0.7, labels=[8, 1]), 1e-5)

    assert command("import", "g.h5", "out=again") == 0
    again = nnabla_gan.load("again", "nnabla")
    assert again.classes == model.classes
    assert_close(again.generate(z, 0.7), model.generate(z, 0.7), 1e-5)


@pytest.mark.parametrize(
    ("name", "replacement", "message"),
    [
        ("G_synthesis/8x8/Conv1/conv/b", None, "lack 'G_synthesis/8x8/Conv1/conv/b'"),
        ("G_synthesis/8x8/Conv1/conv/b", np.zeros(3), "do not fit"),
        ("G_mapping/extra", np.zeros(3), "unknown tensor"),
        ("G_synthesis/4x4/Const/const", None, "has no generator"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(
    command, tiny_run, capsys, tmp_path, name, replacement, message
):
    command("export", tiny_run, "out=g.h5")
    with h5py.File("g.h5", "r+") as file:
        file.pop(name, None)
        if replacement is not None:
            file[name] = replacement
    assert command("import", "g.h5", "out=run") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_an_import_takes_names_for_its_classes_and_is_scored_on_no_other_data(command, capsys):
    write_pickle("pytorch-grey")
    assert command("import", "network.pkl", "out=run", "classes=a,b") == 2
    assert "classes needs 3 different names" in capsys.readouterr().err
    assert command("import", "network.pkl", "out=run", "classes=c,a,b") == 0
    model = nnabla_gan.load("run", "nnabla")
    images = model.generate(foreign_files.latents(5), 0.7, ["cab"[label] for label in LABELS])
    assert_close(images, RECORDED["pytorch-grey/images"], 1e-4)
    for name, *keys in ["evaluate"], ["direction", "positive=bag", "negative=coat"]:
        assert command(name, "run", "engine=nnabla", *keys) == 2
        assert "no training images. Give data.path" in capsys.readouterr().err


def test_an_h5_file_leads_to_no_other_file(command, capsys):
    Path("private").write_bytes(bytes(64))
    with h5py.File("g.h5", "w") as file:
        file.create_dataset("dlatent_avg", (16,), "f4", external=[("private", 0, 64)])
    assert command("import", "g.h5", "out=run") == 2
    assert "'dlatent_avg' in another file" in capsys.readouterr().err


def test_training_from_a_lone_generator_says_what_is_missing(command, tiny_run, capsys):
    command("export", tiny_run, "out=g.h5")
    command("import", "g.h5", "out=run")
    assert command("train", "stylegan2/tiny", "run.engine=nnabla", "run.init_from=run") == 2
    assert "has no discriminator" in capsys.readouterr().err
