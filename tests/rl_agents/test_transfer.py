"""A policy under run.init_from, or in another environment, means what it meant."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, flatten

from nnabla_core import UserError, load_nnp
from rl_agents import load
from tests.rl_agents.toys import Shaped, command, run, settings
from tests.support import assert_close

SENSORS = {"heat": Box(0, 3, (2,)), "flow": Box(-1, 1, (2,)), "mode": Discrete(2)}


class Plant(Shaped):
    def __init__(self, sensors=("heat", "flow", "mode"), valve=(0, 1)):
        self.observation_space = Dict([(name, SENSORS[name]) for name in sensors])
        self.action_space = Box(*valve, (1,))


def plant(*keys, **kwargs):
    return settings(f"env.id={__name__}:Plant", *keys, **kwargs)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return run(plant("model.normalise=false"), tmp_path_factory.mktemp("source"), steps=8)


def test_a_reordered_dict_is_read_by_name(source, tmp_path):
    order = ["mode", "flow", "heat"]
    run(plant(sensors=order), tmp_path, steps=1, init_from=source)
    assert command("train", tmp_path, "run.steps=2") == 0
    policy = load(tmp_path, "nnabla")

    space = Plant(order).observation_space
    space.seed(0)
    seen = [space.sample() for _ in range(4)]
    expected = np.array([load(source, "nnabla").act(one) for one in seen])
    actions = np.array([policy.act(one) for one in seen])
    assert np.ptp(expected) > 0.01
    assert_close(actions, expected, 1e-6)

    flat = np.float32([flatten(space, one) for one in seen])
    policy.export(tmp_path / "a.onnx", flat=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert_close(session.run(["action"], {"observation": flat})[0], actions, 1e-5)
    policy.export(tmp_path / "a.nnp")
    network = load_nnp(tmp_path / "a.nnp", batch_size=4, engine="nnabla")
    assert_close(network(observation=flat)["action"], actions, 1e-5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"valve": [0, 50]}, r"actions are \[0.0\] to \[50.0\].*trained with \[0.0\] to \[1.0\]"),
        ({"sensors": ["heat", "mode"]}, "trained on observation/heat.*observation/flow"),
    ],
)
def test_other_spaces_are_refused_by_name(kwargs, message, source, tmp_path):
    with pytest.raises(UserError, match=message):
        run(plant(**kwargs), tmp_path / "run", init_from=source)
    assert not list(tmp_path.iterdir())
