"""Importing and exporting."""

import h5py
import numpy as np
import pytest

import nnabla_gan
from nnabla_core import Engine, Step, constant, open_checkpoint
from nnabla_gan.discriminator import Discriminator
from nnabla_gan.model import from_checkpoint
from tests.support import SHARED, assert_close, python

REFERENCE = SHARED / "reference" / "nnabla_examples_stylegan2"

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


@pytest.mark.skipif(
    not REFERENCE.exists(), reason="the recorded outputs of Sony's networks are not here"
)
def test_imported_networks_compute_what_sonys_do(command):
    python(REFERENCE / "make_weights.py", "sony")
    assert command("import", "sony", "out=run") == 0
    expected, checkpoint, engine = (
        np.load(REFERENCE / "expected.npz"),
        open_checkpoint("run"),
        Engine("xla"),
    )
    model = from_checkpoint(checkpoint, engine)
    images = model.generate(expected["z"], psi=0.7)
    D = Discriminator(model.architecture, engine.scope("discriminator"))
    engine.write(checkpoint.weights("discriminator"), D.scope)
    logits = engine.compile(Step("judge", outputs={"logits": D(constant(images), None)}))()[
        "logits"
    ]
    errors = {
        name: np.abs(np.reshape(ours, expected[name].shape) - expected[name]).max()
        / expected[name].std()
        for name, ours in (("images", images[:, :, ::4, ::4]), ("logits", logits))
    }
    print(errors)
    assert max(errors.values()) < 1e-3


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


def test_training_from_a_lone_generator_says_what_is_missing(command, tiny_run, capsys):
    command("export", tiny_run, "out=g.h5")
    command("import", "g.h5", "out=run")
    assert command("train", "stylegan2/tiny", "run.engine=nnabla", "run.init_from=run") == 2
    assert "has no discriminator" in capsys.readouterr().err
