"""A GAN that is conditioned on columns of numbers."""

import nnabla as nn
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import nnabla_gan
from nnabla_core import Engine, UserError, open_checkpoint, run_command
from nnabla_gan import GanConfig
from nnabla_gan.commands import COMMANDS
from nnabla_gan.networks import DISCRIMINATORS

KEYS = {
    "run.engine": "nnabla",
    "run.steps": 2,
    "data.size": 8,
    "data.attributes": ["year", "mass"],
    "model.latent_size": 6,
    "model.channel_max": 4,
    "train.batch_size": 4,
    "eval.samples": 4,
    "eval.grid": 4,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Class a has the years 2000 to 2003, and class b those from 2004."""
    folder = tmp_path_factory.mktemp("attributes")
    (folder / "data").mkdir()
    lines = ["file_name,label,year,mass"]
    for index in range(8):
        Image.new("L", (8, 8), 30 * index).save(folder / f"data/{index}.png")
        lines.append(f"{index}.png,{'ab'[index // 4]},{2000 + index},{index % 3}e-9")
    (folder / "data/metadata.csv").write_text("\n".join(lines))
    train(folder, "run")
    return folder


def train(folder, name, **changes):
    paths = {"run.dir": folder / name, "data.path": folder / "data"}
    return nnabla_gan.train("stylegan2/tiny", {**KEYS, **paths, **changes})


def test_a_resume_is_bit_for_bit(folder):
    train(folder, "parts", **{"run.steps": 1})
    train(folder, "parts")
    whole, parts = (open_checkpoint(folder / name).state for name in ("run", "parts"))
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)


def test_attributes_that_are_not_given_are_those_of_a_picture_of_the_class(folder):
    model = nnabla_gan.load(folder / "run", "nnabla")
    z = model.latents(1).repeat(8, axis=0)
    rows = [[2000 + index, index % 3 * 1e-9] for index in range(8)]
    each = model.styles(z, labels="b", attributes=rows)
    distances = np.abs(each - model.styles(z[:1], labels="b")).max((1, 2))
    assert np.count_nonzero(distances < 1e-5) == 1 and distances.argmin() >= 4
    with pytest.raises(UserError, match="each of year, mass"):
        model.generate(z, attributes={"year": 2001})


def test_the_command_and_the_export_take_the_datas_units(folder):
    model = nnabla_gan.load(folder / "run", "nnabla")
    z = model.latents(2)
    expected = model.generate(z, labels="b", attributes=[2002, 1e-9])
    keys = ["attributes=mass=1e-9,year=2002", "label=b", "count=2", "engine=nnabla"]
    run = str(folder / "run")
    assert run_command("sample", COMMANDS["sample"], [run, *keys, f"out={folder}/x.npz"]) == 0
    pixels = np.moveaxis(np.load(folder / "x.npz")["arr_0"], -1, 1)
    np.testing.assert_allclose(pixels / 127.5 - 1, expected.clip(-1, 1), atol=0.005)
    assert run_command("export", COMMANDS["export"], [run, f"out={folder}/x.onnx"]) == 0
    inputs = {"z": z, "label": np.array([1, 1]), "attributes": np.array([[2002, 1e-9]] * 2)}
    (image,) = onnxruntime.InferenceSession(folder / "x.onnx").run(None, inputs)
    np.testing.assert_allclose(image, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["stylegan2", "stylegan"])
def test_the_discriminator_sees_the_attributes(name):
    config = GanConfig().changed({"data.size": 8, "model.channel_max": 4, "discriminator": name})
    scope = Engine("nnabla").scope("D")
    network = DISCRIMINATORS.build(config.discriminator, config.architecture(1, 0, 1), scope)
    image = nn.Variable.from_numpy_array(np.ones((2, 1, 8, 8)))
    label = nn.Variable.from_numpy_array(np.array([[0, -1.0], [0, 1.0]]))
    logits = network.discriminate(image, label, 1).logits
    logits.forward()
    assert abs(logits.d[0, 0] - logits.d[1, 0]) > 1e-3
