"""MultiDiscrete, MultiBinary, Dict and Tuple actions, and masks."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from nnabla_core import Engine, UserError, open_checkpoint
from rl_agents import ALGORITHMS, AgentConfig, Learner, Networks, load
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.reference import (
    BATCH,
    FEATURES,
    Reference,
    quantile_loss,
    softmax,
    squared_errors,
)
from tests.rl_agents.test_algorithms import batch
from tests.rl_agents.toys import run, settings, started, stored
from tests.support import assert_close, assert_same_run, fixed_draws

SPACES = {
    "stages": MultiDiscrete([[3, 2], [2, 4]], np.int32, start=[[1, 0], [-1, 5]]),
    "switches": MultiBinary(3),
    "boxes": Dict([("b", Box(2, 3, (2,))), ("a", Box(-9, 0, ()))]),
    "nested": Dict(stage=Discrete(3, start=1), rest=Tuple([MultiBinary(2), Box(10, 20, (1,))])),
}


class Machine(gym.Env):
    """Of its three stages, one at random is ruled out at each step."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, members=("stage", "flow")):
        spaces = {"stage": Discrete(3, start=1), "flow": Box(0, 5, (1,)), "fan": Box(0, 1, (1,))}
        self.action_space = Dict({name: spaces[name] for name in members})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen()

    def step(self, action):
        assert action in self.action_space and self.mask[action["stage"] - 1]
        seen, info = self.seen()
        return seen, float(action["stage"] - action["flow"][0]), False, False, info

    def seen(self):
        self.mask = np.int8(np.arange(3) != self.np_random.integers(3))
        return np.float32(self.np_random.uniform(-1, 1, 2)), {"action_mask": {"stage": self.mask}}


def machine(*keys, **kwargs):
    return settings(f"env.id={__name__}:Machine", "auto=true", *keys, **kwargs)


@pytest.mark.parametrize("name", SPACES)
def test_an_action_survives_the_way_through_a_flat_one(name):
    space = SPACES[name]
    space.seed(0)
    actions = Spaces.of(Box(0, 1), space).actions
    assert actions.size == gym.spaces.flatdim(space) + {"switches": 3, "nested": 2}.get(name, 0)
    for action in (space.sample() for _ in range(10)):
        again = actions.to_environment(actions.read(action))
        assert again in space
        assert_close(gym.spaces.flatten(space, again), gym.spaces.flatten(space, action), 1e-6)


def updated(engine_name, algorithm, space, masks, actions, *more):
    """(the outputs; the state before and after; s, a, r, s2 and discount; the draws)"""
    keys = f"algorithm={algorithm} algorithm.temperature=0.3 algorithm.entropy_share=0.4"
    sizes = f"model.widths=8,6 train.batch_size={BATCH} train.normalise_rewards=false"
    config = settings(*keys.split(), *sizes.split(), "train.critic_learning_rate=0.05", *more)
    engine, random = Engine(engine_name), np.random.default_rng(3)
    networks = Networks(engine, Spaces.of(Box(-9, 9, (FEATURES,)), space, mask="m"), config.model)
    with fixed_draws() as draws:
        made = ALGORITHMS.build(config.algorithm, networks)
        draws.clear()
        steps = made.steps(Learner(networks, config.train))
    for scope in (s for s in engine.scopes() if s.name.endswith(("actor", "critic"))):
        engine.write({n: random.normal(0, 0.5, x) for n, x in engine.shapes(scope).items()}, scope)
    given = {**batch(), "action": actions}
    old = Reference(engine.read())
    outputs = engine.compile(*steps)(0, **given, mask=masks[0], next_mask=masks[1])
    given["observation"] = np.hstack([given["observation"], masks[0]])
    given["next_observation"] = np.hstack([given["next_observation"], masks[1]])
    return outputs, (old, Reference(engine.read())), given.values(), draws


def allowed(logits, mask):
    """(probabilities, entropy (batch, 1))"""
    prob = softmax(np.where(mask, logits, -np.inf))
    return prob, -(prob * np.log(np.where(mask, prob, 1))).sum(1, keepdims=True)


def test_the_mixed_losses_match_numpy(engine_name):
    random, groups = np.random.default_rng(1), [slice(0, 3), slice(3, 5)]
    masks = (random.uniform(size=(2, BATCH, 5)) < 0.6) | [False, True, False, False, True]
    space = Tuple([MultiDiscrete([3, 2]), Box(-1, 1, (2,))])
    actions = Spaces.of(Box(0, 1), space).legal(random.uniform(-1, 1, (BATCH, 7)))
    outputs, (old, new), given, draws = updated(engine_name, "sac_mixed", space, masks, actions)
    s, a, r, s2, discount = given

    def sample(s, mask, uniform, noise):
        mean, logits, log_std = np.split(old.perceptron("actor", s), [2, 7], axis=1)
        log_std = log_std.clip(-20, 2)
        u = mean + np.exp(log_std) * noise
        log_prob = np.log(np.exp(-0.5 * noise**2 - log_std) / np.sqrt(2 * np.pi) * np.cosh(u) ** 2)
        probs, entropies = zip(*(allowed(logits[:, g], mask[:, g]) for g in groups))
        races = [p / -np.log(uniform[:, g]) for p, g in zip(probs, groups)]
        pieces = [np.tanh(u), *(np.eye(x.shape[1])[x.argmax(1)] for x in races)]
        return pieces, log_prob.sum(1, keepdims=True), probs, sum(entropies)

    pieces, log_prob, _, entropy = sample(s2, masks[1], *draws[:2])
    y = r + discount * (
        old.quantiles("target_critic", s2, *pieces)[:, :15] + 0.3 * (entropy - log_prob)
    )
    pieces, log_prob, probs, entropy = sample(s, masks[0], *draws[2:])
    value = q = new.quantiles("critic", s, *pieces).mean(1, keepdims=True)
    for place, prob in enumerate(probs, 1):
        for option, one_hot in enumerate(np.eye(prob.shape[1])):
            other = [*pieces[:place], np.tile(one_hot, (BATCH, 1)), *pieces[place + 1 :]]
            other_q = new.quantiles("critic", s, *other).mean(1, keepdims=True)
            value = value + prob[:, [option]] * (other_q - q)
    most = sum(np.log(masks[0][:, g].sum(1)).mean() for g in groups)
    expected = {
        "critic_loss": quantile_loss(old.quantiles("critic", s, a), y, 0.05),
        "actor_loss": (0.3 * (log_prob - entropy) - value).mean(),
        "temperature_loss": np.log(0.3) * (2 - log_prob.mean()),
        "choice_temperature_loss": np.log(0.3) * (entropy.mean() - 0.4 * most),
    }
    for key, value in expected.items():
        assert_close(outputs[key], value, 2e-5, key)


def test_the_masked_discrete_losses_with_layer_norms_match_numpy(engine_name):
    masks = (np.random.default_rng(1).uniform(size=(2, BATCH, 4)) < 0.6) | (np.arange(4) == 2)
    taken = np.eye(4)[[2] * BATCH]
    outputs, (old, new), given, _ = updated(
        engine_name, "sac_discrete", Discrete(4), masks, taken, "model.layer_norm=true"
    )
    old.layer_norm = new.layer_norm = True
    s, _, r, s2, discount = given
    prob, entropy = allowed(old.perceptron("actor", s2), masks[1])
    next_v = (prob * old.q("target_critic", s2).min(0)).sum(1, keepdims=True) + 0.3 * entropy
    prob, entropy = allowed(old.perceptron("actor", s), masks[0])
    expected = {
        "critic_loss": squared_errors(old.q("critic", s)[..., 2:3], r + discount * next_v),
        "actor_loss": -0.3 * entropy.mean() - (prob * new.q("critic", s).min(0)).sum(1).mean(),
        "temperature_loss": np.log(0.3) * (entropy.mean() - 0.4 * np.log(masks[0].sum(1)).mean()),
    }
    for key, value in expected.items():
        assert_close(outputs[key], value, 2e-5, key)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run(machine(), tmp_path_factory.mktemp("machine"), steps=12)


def test_auto_finds_the_mask_and_the_run_resumes_bit_for_bit(trained, tmp_path):
    config = open_checkpoint(trained).settings(AgentConfig)
    assert (config.algorithm.name, config.env.mask) == ("sac_mixed", "action_mask")
    run(machine(), tmp_path, steps=9)
    assert_same_run(trained, run(config, tmp_path, steps=12))


def test_the_onnx_file_obeys_the_mask_as_act_does(trained, tmp_path):
    policy = load(trained, "nnabla")
    seen = np.float32(np.random.default_rng(0).uniform(-1, 1, (4, 2)))
    masks = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]], bool)
    expected = policy.act(seen[:3], [{"stage": mask} for mask in masks[:3]])
    assert expected["stage"].tolist() == [1, 2, 3]
    for mask, message in [(None, "missing"), ({"stage": masks[3]}, "without any option")]:
        with pytest.raises(UserError, match=message):
            policy.act(seen[0], mask)

    policy.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    stage, flow = session.run(["action/stage", "action/flow"], {"observation": seen, "mask": masks})
    assert stage.tolist() == [1, 2, 3, -(2**31)] and np.isnan(flow[3])
    assert_close(flow[:3], expected["flow"], 1e-5)
    with pytest.raises(UserError, match="Export an"):
        policy.export(tmp_path / "a.nnp")


def test_several_choices_export_in_their_own_shape(tmp_path):
    class Panel(Machine):
        def __init__(self):
            self.action_space = SPACES["stages"]

        def step(self, action):
            assert action in self.action_space
            return self.seen()[0], 0.0, False, False, {}

    seen = np.float32(np.random.default_rng(0).normal(0, 30, (6, 2)))
    with started(settings("algorithm=sac_mixed"), 7, Panel) as task:
        expected = task.agent.policy.act(seen)
        task.agent.policy.export(tmp_path / "a.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"observation": seen})
    assert actions.tolist() == expected.tolist() and len(np.unique(actions, axis=0)) > 1


def test_an_added_actuator_leaves_the_others_as_they_were(trained, tmp_path):
    run(machine(members=["fan", "flow", "stage"]), tmp_path, steps=1, init_from=trained)
    mask = {"stage": [1, 1, 0]}
    before, after = (load(x, "nnabla").act([0.3, -0.8], mask) for x in (trained, tmp_path))
    assert after.keys() == {"fan", "flow", "stage"} and after["stage"] == before["stage"]
    assert_close(after["flow"], before["flow"], 1e-6)


def test_demonstrations_have_an_array_for_each_member(tmp_path):
    steps = {"observations": np.zeros((2, 2)), "rewards": [0, 1], "terminations": [0, 1]}
    np.savez(tmp_path / "a.npz", **steps, **{"actions/stage": [3, 1], "actions/flow": [5, 1.25]})
    with started(machine("algorithm=sac_mixed", f"demonstrations.path={tmp_path}/a.npz")) as task:
        actions = stored(task.replay.demonstrations)["action"]
    assert actions.tolist() == [[1, 0, 0, 1], [-0.5, 1, 0, 0]]
