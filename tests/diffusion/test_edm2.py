"""EDM2's learned loss weight, and its averages whose length is chosen after training."""

import nnabla.parametric_functions as PF
import numpy as np
import pytest

import diffusion
from diffusion.power_averages import exponent
from diffusion.training import run_training
from nnabla_core import UserError, compile_graph, constant, open_checkpoint
from tests.diffusion.helpers import task, tiny
from tests.support import assert_same_state

KEYS = ("process=edm", "process.learned_weight=true", "model.widths=4", "train.warm_up=0")


def config(folder, *keys):
    return tiny(folder, *KEYS, *keys, preset="diffusion/points")


def test_the_learned_weight_finds_the_log_of_each_noise_levels_error(tmp_path):
    """On data that are all 0, with sigma_data = 1, a new network's error is 1 / (1 + sigma²)."""
    np.save(tmp_path / "x.npy", np.zeros((64, 16)))
    keys = (f"data.points={tmp_path}/x.npy", "process.sigma_data=1", "process.log_sigma_mean=0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(diffusion.NETWORKS["mlp"], "forward", lambda _, x, *__: 0 * PF.affine(x, 16))
        run = task(config(tmp_path, *keys, "train.batch_size=64", "train.learning_rate=0.02"))
    for iteration in range(300):
        run.advance(iteration)
    sigma = np.array([0.3, 1, 4])
    with run.process.scope:
        u = run.process.uncertainty(constant(sigma))
    learned = compile_graph({}, {"u": u}, "nnabla")()["u"][:, 0]
    assert learned == pytest.approx(-np.log(1 + sigma**2), abs=0.2)


@pytest.mark.parametrize("width", [0.02, 0.1, 0.25])
def test_a_profile_has_the_width_that_was_asked_for(width):
    t = np.linspace(0, 1, 100_001)
    profile = t ** exponent(width)
    assert np.cov(t, aweights=profile, ddof=0) ** 0.5 == pytest.approx(width, rel=1e-3)


def test_an_average_rebuilt_afterwards_is_the_one_that_training_would_have_kept(tmp_path, capsys):
    keys = ("train.batch_size=8", "train.learning_rate=0.02", "run.checkpoint_every=6")

    def train(folder, steps, widths):
        more = (f"run.steps={steps}", f"train.power_averages={widths}")
        return run_training(config(tmp_path / folder, *keys, *more))

    train("parts", 30, [0.05, 0.1])
    run = train("parts", 60, [0.05, 0.1])
    whole = open_checkpoint(train("whole", 60, [0.05, 0.1, 0.15]))
    resumed = open_checkpoint(run).state
    assert_same_state(resumed, {name: whole.state[name] for name in resumed})
    wanted = whole.weights("network_power2")
    model = diffusion.load(run, "nnabla", ema_width=0.15)

    def distance(weights):
        return max(np.abs(weights[name] - wanted[name]).max() for name in wanted)

    nearest_kept = distance(open_checkpoint(run).weights("network_power1"))
    assert distance(model.engine.read(model.network.scope)) < nearest_kept / 10
    assert "only to within" not in capsys.readouterr().err
    diffusion.load(tmp_path / "parts/checkpoints/step-00000006.h5", "nnabla", ema_width=0.25)
    assert "only to within" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"Train with train\.power_averages"):
        diffusion.load(train("none", 1, []), "nnabla", ema_width=0.1)
