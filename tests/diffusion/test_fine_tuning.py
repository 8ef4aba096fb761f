"""Classes pass to a new run by name, from a run or from a diffusers folder."""

import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
import pytest
from PIL import Image

import diffusion
from diffusion.training import run_training
from nnabla_core import aligned, open_checkpoint
from tests.diffusion.helpers import command, tiny
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(1, 1, 8, 8))
STILL = ("run.steps=1", "train.learning_rate=1e-12")


class OwnLabels(diffusion.Network):
    """Its table of labels has a name of its own."""

    def forward(self, x, t, label, training):
        h = PF.convolution(x, 1, (1, 1))
        return h + aligned(F.tanh(PF.embed(label, self.labels, 1, name="mine")), h)


def trained(folder, classes, *keys, preset="diffusion/tiny"):
    for grey, name in enumerate(classes):
        (folder / "set" / name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 60 * grey).save(folder / "set" / name / "a.png")
    data = (f"data.path={folder / 'set'}", "train.batch_size=2")
    return run_training(tiny(folder / "run", *data, *keys, preset=preset))


def output(run, label):
    return diffusion.load(run, "nnabla", ema=False).predict(X, 500, label)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    keys = ("train.learning_rate=0.1", "run.steps=5", "process.prediction=x0")
    return trained(tmp_path_factory.mktemp("source"), ["fox", "owl", "yak"], *keys)


@pytest.mark.parametrize("kind", ["run", "pipeline", "auto"])
def test_classes_keep_their_weights_and_new_ones_are_accepted(source, tmp_path, kind):
    start, preset = f"run.init_from={source}", "diffusion/tiny"
    if kind == "pipeline":
        assert command("export", source, "ema=false", f"out={tmp_path / 'pipeline'}") == 0
        start = f"model.pretrained={tmp_path / 'pipeline'}"
    elif kind == "auto":
        preset = "diffusion/auto"
    for steps in (1, 2):  # the same command resumes
        keys = (start, "train.learning_rate=1e-12", f"run.steps={steps}")
        run = trained(tmp_path, ["bee", "cow", "fox", "yak"], *keys, preset=preset)
    assert not np.allclose(output(source, "fox"), output(source, "yak"), atol=1e-3)
    for label in ("fox", "yak", None):
        assert_close(output(run, label), output(source, label))
    assert not open_checkpoint(run).weights("network_ema")["label/embed/W"][:2].round(6).any()
    assert diffusion.load(run, "nnabla").process.config.prediction == "x0"


def test_a_conditional_run_starts_an_unconditional_one_and_back(source, tmp_path):
    plain = trained(tmp_path / "a", ["one"], f"run.init_from={source}", "model.conditional=false")
    again = trained(tmp_path / "b", ["p", "q"], f"run.init_from={plain}", *STILL)
    assert_close(output(again, "q"), output(plain, None))


def test_one_class_of_the_source_stays_that_class(source, tmp_path):
    run = trained(tmp_path, ["elk", "owl"], "data.classes=owl", f"run.init_from={source}", *STILL)
    assert_close(output(run, "owl"), output(source, "owl"))


def test_the_labels_of_a_users_network_are_found(tmp_path):
    network = f"model={__name__}:OwnLabels"
    first = trained(tmp_path / "a", ["2", "10"], network)
    second = trained(tmp_path / "b", ["01", "02", "10"], network, f"run.init_from={first}", *STILL)
    for label in (2, 10):
        assert_close(output(second, label), output(first, label))
