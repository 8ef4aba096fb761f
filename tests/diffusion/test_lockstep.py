"""From the same weights, data and draws, our updates are diffusers' and NVlabs/edm's."""

from pathlib import Path
from unittest import mock

import nnabla.functions as F
import numpy as np
import pytest

from diffusion import DiffusionConfig
from diffusion.data import Examples
from diffusion.pretrained.weights import to_diffusers
from diffusion.reading import read_model
from diffusion.training import DiffusionTask
from nnabla_core import Engine
from tests.diffusion.recorded.lockstep_draws import LEARNING_RATE, SHAPE, STEPS, draws, flat

RECORDED = Path(__file__).parent / "recorded"
ADAMW = {"name": "adamw", "beta1": 0.95, "weight_decay": 1e-6, "eps_after_correction": True}
# Their loss is a sum over an image, and ours a mean. To Adam, that only scales eps.
ADAM = {"name": "adam", "eps": 1e-8 / np.prod(SHAPE[1:]), "eps_after_correction": True}
CASES = {
    "epsilon": ({"schedule": "linear", "prediction": "epsilon"}, {"optimizer": ADAMW}),
    "v": ({"schedule": "linear", "prediction": "v"}, {"optimizer": ADAMW}),
    "edm": ({"name": "edm"}, {"optimizer": ADAM, "clip_norm": None}),
}


def task_with_given_draws(engine, network, process, train):
    """(the trainer, the scope whose buffers it reads in place of drawing)."""
    train = {"batch_size": SHAPE[0], "learning_rate": LEARNING_RATE, "warm_up": 0, **train}
    model = network.model_copy(update={"conditional": True})
    config = DiffusionConfig(model=model, process=process, train={**train, "label_dropout": 0})
    examples = Examples(np.zeros(SHAPE), np.zeros(SHAPE[0], int), ("0", "1", "2"), "")
    given = engine.scope("draws")

    def buffer(name, shape):
        return given.buffer(name, np.zeros(shape))

    with mock.patch.multiple(
        F,
        randn=lambda shape: buffer("noise" if len(shape) > 1 else "normal", shape),
        rand=lambda shape: buffer("uniform", shape),
    ):
        return DiffusionTask(examples, config, engine), given


@pytest.mark.parametrize(
    "case, engine",
    [("epsilon", "nnabla"), ("edm", "nnabla")]
    + [pytest.param(case, "xla", marks=pytest.mark.learning) for case in CASES],
)
def test_twenty_updates_follow_the_reference(case, engine):
    recipe, first, _ = read_model(RECORDED / "small")
    task, given = task_with_given_draws(Engine(engine), recipe.network, *CASES[case])
    scope = task.objective.network.scope
    task.engine.write(first, scope)
    task.batches = lambda step: {key: draws(step)[key] for key in ("data", "label")}
    losses = []
    for step in range(STEPS):
        task.engine.write({name: draws(step)[name] for name in given.variables()}, given)
        losses.append(float(task.advance(step)["loss"]))

    recorded = np.load(RECORDED / "lockstep.npz")
    before, after = (
        flat(dict(to_diffusers(*item) for item in weights.items()))
        for weights in (first, task.engine.read(scope))
    )
    error = np.abs(after - recorded[f"{case}/weights"])
    print(f"losses: {np.abs(losses / recorded[f'{case}/losses'] - 1).max():.1e}, {error.max():.1e}")
    np.testing.assert_allclose(losses, recorded[f"{case}/losses"], rtol=1e-4)
    assert error.max() < 1e-4
    assert np.median(np.abs(after - before)) > 1e-3  # far more than the tolerance
