"""env.history: in the buffer, in the loaded policy and in the ONNX file."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from nnabla_core import UserError
from rl_agents import load
from tests.rl_agents.test_vector import counters
from tests.rl_agents.toys import metrics, run, settings, started
from tests.support import assert_close, assert_same_run


class Kiln(gym.Env):
    """A pressure far from zero, a door, and mixed actions."""

    observation_space = Dict(pressure=Box(0, 1e9, (2,), np.float64), door=Discrete(2))
    action_space = Dict(gas=Box(0, 9, (1,)), stage=Discrete(3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rise = 0.0
        return self.seen(), {}

    def step(self, action):
        self.rise += 0.1 * action["gas"][0] - 0.3 * action["stage"]
        return self.seen(), self.rise, False, False, {}

    def seen(self):
        pressure = 1e8 + self.rise + self.np_random.normal(size=2)
        return {"pressure": pressure, "door": self.np_random.integers(2)}


KILN = f"env.id={__name__}:Kiln algorithm=sac_mixed env.history=3 model.normalise=true".split()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run(settings(*KILN), tmp_path_factory.mktemp("kiln"), steps=12)


@pytest.mark.parametrize("kind", ["single", "vector", "file"])
def test_a_transition_has_the_observations_and_actions_of_its_own_episode(kind, tmp_path):
    keys, time = ["env.history=3"], 1 if kind == "vector" else 0
    if kind == "file":
        times = np.arange(10) % 4
        observations = np.column_stack([times, times])
        steps = {"actions": np.linspace(-1, 1, 10), "rewards": times, "terminations": times == 3}
        np.savez(
            tmp_path / "a.npz",
            observations=observations,
            next_observations=observations + 1,
            **steps,
        )
        keys.append(f"demonstrations.path={tmp_path}/a.npz")
    config = counters(*keys, ends=[3, 4, 5]) if kind == "vector" else settings(*keys, ends_at=4)
    with started(config, 10) as task:
        buffer = task.replay.demonstrations or task.replay.buffer
        drawn = buffer.transitions(np.arange(len(buffer)), 0.9, 1)
    stride = 3 if kind == "vector" else 1
    actions = drawn.action[:, 0]
    for row, now in enumerate(drawn.observation["observation"][:, -1, time]):
        for seen, ahead in ((drawn.observation, 0), (drawn.next_observation, 1)):
            ages = np.array([2, 1, 0]) - ahead
            assert seen["observation"][row, :, time].tolist() == np.maximum(now - ages, 0).tolist()
            if kind != "vector" or row < 9:  # until a reset shifts the rows
                expected = [actions[row - stride * (age + 1)] if age < now else 0 for age in ages]
                assert seen["previous_action"][row, :, 0].tolist() == expected


def test_it_resumes_bit_for_bit(trained, tmp_path):
    run(settings(*KILN), tmp_path, steps=9)
    assert_same_run(trained, run(settings(*KILN), tmp_path, steps=12))


def test_the_policy_and_its_onnx_file_remember_as_the_evaluation_did(trained, tmp_path):
    policy, env = load(trained, "nnabla"), Kiln()
    policy.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")

    def exported(seen, memory):
        inputs = {f"observation/{key}": np.array([value]) for key, value in seen.items()}
        return session.run(None, {**inputs, "memory": memory})

    for _ in range(2):
        policy.reset()
        (seen, _), total = env.reset(seed=0), 0.0
        memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
        for _ in range(7):
            broken = {**seen, "pressure": np.array([np.nan, 1e8])}
            with pytest.raises(UserError, match="NaN"):
                policy.act(broken)
            gas, _, unchanged = exported(broken, memory)
            assert np.isnan(gas) and (unchanged == memory).all()

            action = policy.act(seen)
            gas, stage, memory = exported(seen, memory)
            assert_close(gas[0], action["gas"], 1e-5)
            assert stage == action["stage"]
            seen, reward, *_ = env.step(action)
            total += reward
        assert total == pytest.approx(metrics(trained)[-1]["return/evaluation"])

    remembering = policy.act(seen)["gas"]
    policy.reset()
    assert abs(policy.act(seen)["gas"] - remembering) > 1e-3
