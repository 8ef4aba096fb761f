"""A user's own sampler, process and network, each in a file of their own."""

import shutil
import sys

import numpy as np
import pytest

import diffusion
from nnabla_core import open_checkpoint
from tests.diffusion.helpers import command, exact_model, task, tiny
from tests.support import ROOT, assert_close, python

QUICK = ["diffusion/points", "run.engine=nnabla", "run.dir=run", "eval.samples=8", "eval.steps=3"]
OWN_FILE = """
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np

from diffusion import Estimate, Network, NetworkConfig, Process, Schedule, for_each
from nnabla_core import aligned
from nnabla_core.config import VariantConfig


class Exploding(Process):
    class Config(VariantConfig):
        top: float = 5.0

    def losses(self, network, data, conditions):
        t = F.rand(shape=data.shape[:1])
        x = data + self.config.top * aligned(t, data) * F.randn(shape=data.shape)
        return {"loss": F.mean((network(x, t) - data) ** 2)}

    def schedule(self, steps):
        sigma = np.linspace(self.config.top, 0, steps + 1)
        return Schedule(sigma, np.ones(steps + 1), sigma)

    def denoise(self, network, x, level):
        t = for_each(level.sigma / level.alpha / self.config.top, x)
        return Estimate(network(x / level.alpha, t))


class Linear(Network):
    class Config(NetworkConfig):
        gain: float = 1.0

    def forward(self, x, t, label, training):
        return self.config.gain * PF.affine(x, self.outputs)
"""


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Another folder, in which a module is found as a user's is."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    for name in ("own_sampler", "own_parts"):
        sys.modules.pop(name, None)


def test_the_example_runs_as_a_script(tmp_path):
    script = ROOT / "examples" / "own_sampler.py"
    assert len(script.read_text().splitlines()) <= 80
    out, _ = python(script, "run.steps=20", "model.widths=8", "eval.samples=8", cwd=tmp_path)
    assert "midpoint: error 0.0" in out
    assert out.count("after 20 evaluations") == 2


def test_the_example_is_chosen_from_another_folder_and_its_run_resumes(elsewhere, capsys):
    shutil.copy(ROOT / "examples" / "own_sampler.py", elsewhere)
    keys = [*QUICK, "model.widths=8", "eval.sampler=own_sampler:Midpoint"]
    assert command("train", *keys, "eval.sampler.fraction=0.25", "run.steps=2") == 0
    del sys.modules["own_sampler"]
    assert command("sample", "run", "engine=nnabla", "count=2") == 0  # it needs no eval.sampler
    assert "own_sampler" not in sys.modules
    assert command("train", *keys, "run.steps=3") == 0
    resumed = open_checkpoint("run")
    assert resumed.step == 3
    assert resumed.settings(diffusion.DiffusionConfig).eval.sampler.fraction == 0.25

    sample = ["sample", "run", "engine=nnabla", "count=2", "sampler=own_sampler:Midpoint"]
    assert command(*sample, "steps=3", "out=x.npz") == 0
    assert "evaluations for each sample: 6" in capsys.readouterr().out
    assert command(*sample, "sampler.fraction=2") == 2
    assert "sampler.fraction is 2" in capsys.readouterr().err


def test_a_users_process_and_network_train_and_their_checkpoint_loads_again(elsewhere, capsys):
    (elsewhere / "own_parts.py").write_text(OWN_FILE)
    keys = [
        "process=own_parts:Exploding",
        "process.top=3",
        "model=own_parts:Linear",
        "model.gain=2",
    ]
    assert command("train", *QUICK, *keys, "run.steps=2") == 0
    del sys.modules["own_parts"]
    assert command("sample", "run", "engine=nnabla") == 2
    assert "trust=own_parts" in capsys.readouterr().err
    assert command("sample", "run", "engine=nnabla", "count=2", "trust=own_parts") == 0

    model = diffusion.load("run", "nnabla")
    weights = open_checkpoint("run").weights("network_ema")
    assert_close(model.predict(np.eye(2), 0.5), 2 * (weights["affine/W"] + weights["affine/b"]))
    assert model.trace(1, steps=3).times.tolist() == [3, 2, 1, 0]


def test_a_sampler_gets_memory_and_independent_noise():
    class Counting(diffusion.Sampler):
        def move(self, denoiser, x, transition):
            count = transition.recall("x") + 1
            transition.remember("x", count)
            return count + transition.noise() - transition.noise()

    model = exact_model()
    for _ in range(2):  # the memory starts empty each time
        samples = model.sample(1000, sampler=Counting, steps=5)
        assert samples.mean() == pytest.approx(5, abs=0.1)
        assert samples.std() == pytest.approx(2**0.5, abs=0.1)


@pytest.mark.parametrize(
    "process", ["process=edm process.sigma_data=0.9 process.log_sigma_mean=-0.7", "process=flow"]
)
def test_edm_and_flow_learn_a_gaussian_mixture(tmp_path, process):
    """A quarter of the points lie around -1 and the rest around 1, each with a spread of 0.2."""
    random = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", random.normal(random.choice([-1, 1, 1, 1], (20000, 1)), 0.2))
    keys = f"{process} data.points={tmp_path}/x.npy model.widths=32,32 train.learning_rate=0.01"
    config = tiny(tmp_path / "run", *keys.split(), "train.ema_ramp=0.1", preset="diffusion/points")
    run = task(config, "xla")
    for iteration in range(1500):
        run.advance(iteration)
    model = run.evaluator.model
    model.engine.write(run.engine.read(run.average.scope), model.network.scope)
    samples = model.sample(2000)
    left, right = samples[samples < 0], samples[samples >= 0]
    assert len(left) / 2000 == pytest.approx(0.25, abs=0.04)
    assert [left.mean(), right.mean()] == pytest.approx([-1, 1], abs=0.05)
    assert [left.std(), right.std()] == pytest.approx([0.2, 0.2], abs=0.05)
