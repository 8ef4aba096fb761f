"""The units of observations and rewards change no update and no action."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict

from nnabla_core import Engine, UserError, constant
from rl_agents import load
from rl_agents.environments.observations import Part
from rl_agents.units import Normaliser
from tests.rl_agents.toys import Reach, Spot, run, settings, started
from tests.support import assert_close, assert_same_run

ALWAYS = "model.normalise=true", "train.normalise_rewards=true"


class Tank(gym.Env):
    """A level that the action fills, and a leak that begins late. Its space claims float32."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, unit=1.0, zero=0.0, price=1.0, is_sparse=False):
        self.unit, self.zero, self.price, self.is_sparse = unit, zero, price, is_sparse

    def reading(self, level, leak):
        return self.zero + self.unit * np.array([level, leak])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.np_random.normal(), 0
        return self.reading(self.level, 0), {}

    def step(self, action):
        self.level, self.time = self.level + float(action[0]), self.time + 1
        leak = self.np_random.normal() * (self.time > 5)
        cost = self.time == 7 if self.is_sparse else self.level**2
        return self.reading(self.level, leak), -self.price * cost, False, False, {}


def tank(*keys, **units):
    return settings(f"env.id={__name__}:Tank", *keys, **units)


def learned(config, env=None):
    """(the weights after 12 steps; the last metrics)"""
    with started(config, 11, env) as task:
        metrics = task.advance(11)
        state = task.engine.read()
    assert not any(health.skipped for health in task.engine.health().values())
    weights = [state[name].ravel() for name in state if name.endswith(("/W", "/b", "alpha"))]
    return np.concatenate(weights), metrics


@pytest.fixture(scope="module")
def plain():
    return learned(tank(*ALWAYS))


@pytest.mark.parametrize("keys", [ALWAYS, ()], ids=["always", "by default"])
@pytest.mark.parametrize(
    "units",
    [
        {"unit": 1e-6, "price": 1e6},
        {"unit": 1e6, "price": 1e-6},
        {"zero": 1e9, "price": 1e-4},
        {"unit": 1e-9, "zero": -3.0, "price": 1e3},
    ],
    ids=str,
)
def test_the_updates_are_the_same(units, keys, plain):
    weights, metrics = learned(tank(*keys, **units))
    np.testing.assert_allclose(weights, plain[0], atol=2e-5)
    for name in ("estimate/critic", "return/rolling"):
        assert float(metrics[name]) / units["price"] == pytest.approx(float(plain[1][name]), 1e-3)


def test_they_are_the_same_on_xla_with_stacked_frames():
    keys = *ALWAYS, "run.engine=xla", "env.frames=2"
    odd, _ = learned(tank(*keys, unit=1e-6, zero=500.0, price=1e-6))
    np.testing.assert_allclose(odd, learned(tank(*keys))[0], atol=2e-5)


def test_ordinary_units_are_left_alone_by_default():
    never = "model.normalise=false", "train.normalise_rewards=false"
    np.testing.assert_array_equal(learned(tank(zero=5.0))[0], learned(tank(*never, zero=5.0))[0])


def test_a_simulators_rounding_is_not_taken_for_a_small_unit():
    def with_residues(seen):
        return np.array([seen[0], 1e-16 * seen[0], 8 + 1e-15 * seen[0]])

    space = Box(-np.inf, np.inf, (3,), np.float64)
    env = gym.wrappers.TransformObservation(Tank(), with_residues, space)
    with started(settings("eval.instance=none"), 6, env) as task:
        assert not task.engine.read()["normaliser/active"].any()
    with started(settings("eval.instance=none", *ALWAYS), 6, env) as task:
        residues = task.agent.policy.act(np.array([[0.5, 0, 8], [0.5, 1e-16, 8 + 2e-15]]))
    assert np.ptp(residues) < 1e-3


def test_a_reward_that_first_comes_late_sets_the_unit():
    with started(tank("train.batch_size=64", price=1e-6, is_sparse=True), 6) as task:
        assert task.engine.read()["reward_unit/unit"] == 0
        for iteration in (6, 7):
            task.advance(iteration)
        assert task.engine.read()["reward_unit/unit"] == pytest.approx(1e-6, 1e-5)


def test_no_reward_exceeds_100_units():
    with started(tank(*ALWAYS, "train.batch_size=64"), 6) as task:
        task.environments.copies[0].env.unwrapped.price = 1e9
        for iteration in (6, 7):
            task.advance(iteration)
        largest = np.abs(task.replay.buffer.columns["reward"][:7]).max()
        assert task.engine.read()["reward_unit/unit"] == pytest.approx(largest / 100)


def test_far_from_zero_a_policy_resumes_loads_and_exports(tmp_path):
    config = tank(zero=1e9)
    run(config, tmp_path / "far", steps=8)
    far = run(config, tmp_path / "far", steps=12)
    assert_same_run(run(config, tmp_path / "straight", steps=12), far)

    seen = np.random.default_rng(0).normal(size=(6, 2))
    near = run(tank("model.normalise=true"), tmp_path / "near", steps=12)
    expected = load(near, "nnabla").act(seen)
    assert np.ptp(expected) > 0.01
    policy = load(far, "nnabla")
    np.testing.assert_allclose(policy.act(1e9 + seen), expected, atol=1e-4)
    for flat in (False, True):
        policy.export(tmp_path / "a.onnx", flat)
        session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
        (actions,) = session.run(["action"], {"observation": 1e9 + seen})
        np.testing.assert_allclose(actions, expected, atol=1e-4)
    with pytest.raises(UserError, match=r"too far from zero.*\.onnx"):
        policy.export(tmp_path / "a.nnp")


def test_demonstrations_keep_their_digits(tmp_path):
    def offline(zero):
        seen = zero + np.random.default_rng(0).normal(size=(21, 2))
        steps = {"actions": np.zeros(20), "rewards": np.ones(20), "terminals": np.zeros(20)}
        np.savez(tmp_path / "a.npz", observations=seen[:-1], next_observations=seen[1:], **steps)
        keys = f"demonstrations.path={tmp_path / 'a.npz'}", "demonstrations.offline=true"
        return learned(tank(*ALWAYS, *keys, zero=zero))[0]

    np.testing.assert_allclose(offline(1e9), offline(0.0), atol=2e-5)


class FarReach(Reach):
    """Its goal never moves, and it gives all positions plus `zero`."""

    def __init__(self, zero):
        super().__init__(size=2)
        self.zero = zero
        box = Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = Dict(observation=box, achieved_goal=box, desired_goal=box)

    def seen(self):
        self.goal = np.float32([0.5, 0.25])
        return {key: self.zero + np.float64(x) for key, x in super().seen().items()}


def test_hindsight_goals_keep_their_digits_and_are_not_clipped():
    config = settings(*ALWAYS, "her.strategy=future")
    far, _ = learned(config, lambda: FarReach(1e9))
    np.testing.assert_allclose(far, learned(config, lambda: FarReach(0.0))[0], atol=2e-5)
    with started(config, 12, lambda: FarReach(0.0)) as task:
        assert task.engine.read()["normaliser/variance"].min() > 1e-3


def test_an_image_of_floats_may_have_any_range():
    def camera(low, high):
        space = Box(-np.inf, np.inf, (8, 8, 3))
        scaled = lambda picture: np.float32(low + (high - low) * (picture / 255))  # noqa: E731
        return lambda: gym.wrappers.TransformObservation(Spot(side=8), scaled, space)

    config = settings("model.encoder=pixels", "model.encoder.widths=3", "train.optimizer=momentum")
    expected, metrics = learned(config, camera(0, 1))
    for low, high in ((0, 255), (-1e-6, 1e-6)):
        weights, others = learned(config, camera(low, high))
        np.testing.assert_allclose(weights, expected, atol=1e-6)
        assert_close(others["critic_loss"], metrics["critic_loss"], 1e-4)


def test_a_rare_contact_is_scaled_by_its_size_and_not_by_its_spread():
    engine = Engine("nnabla")
    normaliser = Normaliser(engine.scope("normaliser"), [Part("x", (), (2,), np.dtype("f4"))])
    seen = np.random.default_rng(0).normal(0, 3, (1000, 2)).astype("f4")
    seen[:, 1] = 700 * (np.arange(1000) < 5)
    engine.write({**engine.read(), **normaliser.calibrated({"x": seen}, engine.read(), True)})
    standard = normaliser(constant(seen))
    standard.forward()
    assert (standard.d[:, 0].std(), standard.d[:, 1].max()) == pytest.approx((1, 1), abs=0.01)
