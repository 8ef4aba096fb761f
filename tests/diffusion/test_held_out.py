"""The loss on a data set's validation or test split."""

import numpy as np
import pytest
from PIL import Image

from diffusion.training import run_training
from nnabla_core import Run
from tests.diffusion.helpers import tiny
from tests.support import assert_same_run

KEYS = ("process.prediction=x0", "data.size=4", "model.widths=4")


@pytest.fixture
def splits(tmp_path):
    """Training pictures are white. The test split has grey ones, of only two of the classes."""
    for folder in ("train/a", "train/b", "train/c", "test/b", "test/c"):
        level = 191 if "test" in folder else 255
        (tmp_path / "data" / folder).mkdir(parents=True)
        for index in range(4):
            picture = Image.fromarray(np.full((4, 4), level, np.uint8))
            picture.save(tmp_path / "data" / folder / f"{index}.png")
    return f"data.path={tmp_path / 'data'}"


def test_both_losses_are_logged_and_change_no_weight(tmp_path, splits):
    keys = (*KEYS, splits, "train.learning_rate=1e-9", "run.eval_every=1")
    run_training(tiny(tmp_path / "with", *keys, "run.steps=1"))
    run = run_training(tiny(tmp_path / "with", *keys))
    # A new network predicts 0, so its loss is the mean square of the pixels.
    for record in Run(run).metrics:
        assert record["seen/loss"] == pytest.approx(1, abs=1e-4)
        assert record["held_out/loss"] == pytest.approx((191 / 127.5 - 1) ** 2, abs=1e-4)
    without = run_training(tiny(tmp_path / "without", *keys, "eval.held_out=0"))
    assert "held_out/loss" not in Run(without).metrics[-1]
    assert_same_run(run, without)


@pytest.mark.parametrize("split", ["all", pytest.param("test", marks=pytest.mark.learning)])
def test_pictures_that_are_trained_on_are_not_called_held_out(tmp_path, splits, split):
    run = run_training(tiny(tmp_path / "run", *KEYS, splits, f"data.split={split}", "run.steps=1"))
    assert "held_out/loss" not in Run(run).metrics[-1]
