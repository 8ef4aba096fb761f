"""What holds for every trainer."""

import json
import random

import numpy as np
import pytest

from tests.trainers import TRAINERS, train


@pytest.mark.parametrize("kind", TRAINERS)
def test_it_saves_its_next_iteration_and_trains_nothing(kind, tmp_path):
    keys = "run.engine=nnabla", f"run.dir={tmp_path}/run", f"run.save_program={tmp_path}/step.npz"
    assert train(kind, *keys) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["step.npz"]
    assert json.loads(np.load(tmp_path / "step.npz")["header"].tobytes())["calls"]


@pytest.mark.parametrize("kind", TRAINERS)
def test_it_leaves_the_global_generators_alone(kind, tmp_path):
    np.random.seed(3)
    random.seed(3)
    assert train(kind, "run.engine=nnabla", f"run.dir={tmp_path}", "run.steps=4") == 0
    assert np.random.rand() == np.random.RandomState(3).rand()
    assert random.random() == random.Random(3).random()
