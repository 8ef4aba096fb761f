"""Exported policies, run by onnxruntime on observations as the environment gives them."""

from functools import reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

from tests.rl_agents.toys import Shaped, settings, started
from tests.support import assert_close

CASES = {
    "matrices": ([], {"env": "Shaped", "observation": "matrix", "action": "matrix"}),
    "nested": (["algorithm=td3"], {"env": "Shaped", "observation": "nested", "action": "uneven"}),
    "scalar": ([], {"env": "Shaped", "observation": "scalar"}),
    "choices": (["algorithm=sac_discrete"], {"env": "Shaped", "action": "discrete"}),
    "pixels": (
        ["model.encoder=pixels", "env.frames=2"],
        {"env": "Spot", "side": 8, "in_dict": True},
    ),
}
DTYPES = {"float": np.float32, "uint8": np.uint8, "int8": np.int8, "int64": np.int64}


def part_of(observation, name):
    keys = [int(key) if key.isdigit() else key for key in name.split("/")[1:]]
    return reduce(getitem, keys, observation)


@pytest.mark.parametrize("case", CASES)
def test_the_file_acts_as_the_policy_does(case, tmp_path):
    keys, kwargs = CASES[case]
    with started(settings("model.normalise=true", *keys, **kwargs), 8) as task:
        space = task.environments.evaluation.env.observation_space
        space.seed(0)
        state, random = task.engine.read(), np.random.default_rng(0)
        for name in ("actor/hidden0/affine/W", "actor/output/affine/W"):
            state[name] = random.normal(0, 0.5, state[name].shape)  # so that observations matter
        task.engine.write(state)
        observations = [space.sample() for _ in range(7)]
        expected = np.array([task.agent.policy.act(observation) for observation in observations])
        task.agent.policy.export(tmp_path / "parts.onnx")
        task.agent.policy.export(tmp_path / "flat.onnx", flat=True)
    assert len(np.unique(expected, axis=0)) > 1

    flat = np.float32([gym.spaces.flatten(space, observation) for observation in observations])
    session = onnxruntime.InferenceSession(tmp_path / "flat.onnx")
    assert_close(session.run(["action"], {"observation": flat})[0], expected, 1e-5)

    session = onnxruntime.InferenceSession(tmp_path / "parts.onnx")
    for count in (1, 7):
        inputs = {
            x.name: DTYPES[x.type[7:-1]]([part_of(one, x.name) for one in observations[:count]])
            for x in session.get_inputs()
        }
        (actions,) = session.run(["action"], inputs)
        assert_close(actions, expected[:count], 1e-5)
        assert actions.dtype.kind == expected.dtype.kind


@pytest.mark.parametrize("algorithm", ["sac", "sac_discrete"])
def test_an_observation_that_act_refuses_gives_no_plausible_action(algorithm, tmp_path):
    class Panel(Shaped):
        def __init__(self):
            super().__init__(action="unit" if algorithm == "sac" else "discrete")
            heat, mode = gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2, start=1)
            self.observation_space = gym.spaces.Dict(heat=heat, mode=mode)

    with started(settings("model.normalise=true", f"algorithm={algorithm}"), 8, Panel) as task:
        expected = task.agent.policy.act({"heat": [0.5, 0], "mode": 1})
        task.agent.policy.export(tmp_path / "parts.onnx")
        task.agent.policy.export(tmp_path / "flat.onnx", flat=True)
    heat = np.float32([[0.5, 0], [0, np.nan], [np.inf, 0], [0, -np.inf], [0, 0], [0, 0], [0, 0]])
    one_hot = np.float32([[1, 0]] * 4 + [[0, 0], [1, 1], [0.5, 0.5]])
    files = {
        "parts": {"observation/heat": heat, "observation/mode": np.array([1, 1, 1, 1, 0, 3, -9])},
        "flat": {"observation": np.hstack([heat, one_hot])},
    }
    for name, inputs in files.items():
        (actions,) = onnxruntime.InferenceSession(tmp_path / f"{name}.onnx").run(None, inputs)
        assert_close(actions[0], expected, 1e-5)
        np.testing.assert_array_equal(actions[1:], np.nan if algorithm == "sac" else -(2**31))
