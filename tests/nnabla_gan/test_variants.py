"""A user's own generator, discriminator and regulariser."""

import shutil
import sys

import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest

import nnabla_gan
from nnabla_core import open_checkpoint
from nnabla_gan import Discrimination, Discriminator, Generator, Rendering
from tests.support import ROOT, assert_same_run, python

EXAMPLE = ROOT / "examples" / "own_regulariser.py"


class DenseGenerator(Generator):
    def mapping(self, z, label):
        return z

    def synthesis(self, ws, noise):
        shape = self.architecture.image_shape
        with self.scope:
            return Rendering(F.tanh(PF.affine(ws[:, 0], shape)))


class DenseDiscriminator(Discriminator):
    def discriminate(self, image, label, batches):
        with self.scope:
            return Discrimination(PF.affine(F.swish(PF.affine(image, 8, name="hidden")), 1))


def test_networks_with_only_the_required_methods_train_load_and_work_in_the_tools(command):
    networks = {"generator": f"{__name__}:DenseGenerator"}
    networks["discriminator"] = f"{__name__}:DenseDiscriminator"
    model = nnabla_gan.train("stylegan2/tiny", {**networks, "run.engine": "nnabla", "run.steps": 3})
    assert model.generate(model.latents(2)).shape == (2, 1, 8, 8)
    assert set(open_checkpoint(model.folder).weights("generator")) >= {"affine/W", "affine/b"}
    assert command("interpolate", model.folder, "engine=nnabla", "count=1", "frames=2") == 0
    assert command("export", model.folder, "out=g.onnx") == 0
    assert command("export", model.folder, "out=g.h5") == 2


def test_the_example_runs_as_a_script_and_resumes_from_another_folder(
    command, tiny_run, tmp_path, capsys, monkeypatch
):
    assert len(EXAMPLE.read_text().splitlines()) <= 80
    python(EXAMPLE, "run.engine=nnabla", cwd=tmp_path)
    state = open_checkpoint("runs/lecam").state
    assert state["training/lecam/real"] != 0 and state["training/lecam/fake"] != 0
    plain = open_checkpoint(tiny_run).state
    assert not np.allclose(*(one["discriminator/head/logit/W"] for one in (state, plain)))

    shutil.copy(EXAMPLE, tmp_path)
    keys = ["run.engine=nnabla", "run.dir=parts", "regularisers.lecam=own_regulariser:LeCam"]
    assert command("train", "stylegan2/tiny", *keys, "run.steps=7") == 0
    monkeypatch.delitem(sys.modules, "own_regulariser")  # as in a new process
    assert command("sample", "parts", "engine=nnabla", "count=1") == 0  # which does not need it
    assert command("train", "parts", "run.steps=20") == 2
    assert "trust=own_regulariser" in capsys.readouterr().err
    assert command("train", "parts", "run.steps=20", "trust=own_regulariser") == 0
    assert_same_run("parts", "runs/lecam")


@pytest.mark.parametrize("label", ["generator", "ema"])
def test_a_regulariser_may_not_take_the_name_of_a_step(command, capsys, label):
    assert command("train", "stylegan2/tiny", f"regularisers.{label}=r1") == 2
    assert "another label" in capsys.readouterr().err


@pytest.mark.parametrize("presets", [("demo", "tiny"), ("tiny", "demo")])
def test_a_run_keeps_its_regularisers_under_a_preset_with_others(presets, tmp_path):
    small = {"data.size": 8, "data.synthetic": 8, "model.channel_max": 4, "run.engine": "nnabla"}
    keys = {**small, "eval": {"samples": 4, "grid": 4}, "run.dir": tmp_path}
    for steps, preset in enumerate(presets, 1):
        nnabla_gan.train(f"stylegan2/{preset}", {**keys, "run.steps": steps})
    state = open_checkpoint(tmp_path).state
    counts = [value.item() for name, value in state.items() if "variety/real/count" in name]
    assert counts == ([2] if presets[0] == "demo" else [])
