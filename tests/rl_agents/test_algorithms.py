"""Each algorithm against NumPy, on both engines."""

import numpy as np
import pytest

from nnabla_core import Engine
from rl_agents.algorithms import ALGORITHMS
from tests.rl_agents.toys import settings, started
from tests.support import assert_close, assert_same_state, fixed_draws

BATCH, FEATURES, ACTIONS = 16, 3, 2


class Reference:
    """The networks in float64 NumPy, on a snapshot of the engine's state."""

    def __init__(self, state):
        self.state = {name: value.astype(np.float64) for name, value in state.items()}

    def perceptron(self, scope, x):
        for layer in ("hidden0", "hidden1", "output"):
            prefix = f"{scope}/{layer}/" + ("affine/" if "actor" in scope else "")
            x = x @ self.state[prefix + "W"] + self.state[prefix + "b"]
            x = x if layer == "output" else np.maximum(x, 0)
        return x

    def q(self, scope, *arguments):
        """(networks, batch, 1)"""
        return self.perceptron(scope, np.concatenate(arguments, 1))

    def action(self, scope, s):
        return np.tanh(self.perceptron(scope, s))

    def sample(self, s, noise):
        mean, log_std = np.split(self.perceptron("actor", s), 2, axis=1)
        log_std = log_std.clip(-20, 2)
        u = mean + np.exp(log_std) * noise
        density = np.exp(-0.5 * noise**2) / (np.exp(log_std) * np.sqrt(2 * np.pi))
        log_prob = np.log(density * np.cosh(u) ** 2).sum(1, keepdims=True)
        return np.tanh(u), log_prob, mean, log_std


def squared_errors(values, y):
    return ((values - y) ** 2).mean(axis=(1, 2)).sum()


# `old` is the state before the update, `new` after it: the actor sees the new critic.
def ddpg_losses(old, new, s, a, r, s2, discount, draws):
    y = r + discount * old.q("target_critic", s2, old.action("target_actor", s2))[0]
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": -new.q("critic", s, old.action("actor", s)).mean(),
    }


def td3_losses(old, new, s, a, r, s2, discount, draws):
    (noise,) = draws
    assert noise.shape == (BATCH, ACTIONS)
    unclipped = old.action("target_actor", s2) + (0.6 * noise).clip(-0.5, 0.5)
    assert np.abs(0.6 * noise).max() > 0.5 and np.abs(unclipped).max() > 1  # both clips matter
    y = r + discount * old.q("target_critic", s2, unclipped.clip(-1, 1)).min(0)
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": -new.q("critic", s, old.action("actor", s))[0].mean(),
    }


def sac_losses(old, new, s, a, r, s2, discount, draws):
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    y = r + discount * (old.q("target_critic", s2, a2).min(0) - 0.3 * log_prob2)
    tried, log_prob, *_ = old.sample(s, draws[1])
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "actor_loss": (0.3 * log_prob - new.q("critic", s, tried).min(0)).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS).mean(),
    }


def sac_v_losses(old, new, s, a, r, s2, discount, draws):
    y = 5 * r + discount * old.q("target_value", s2)[0]
    tried, log_prob, *_ = old.sample(s, draws[0])
    soft_value = new.q("critic", s, tried).min(0) - log_prob
    tried, log_prob, mean, log_std = old.sample(s, draws[1])
    penalty = 0.1 * 0.5 * ((mean**2).mean() + (log_std**2).mean())
    return {
        "critic_loss": squared_errors(old.q("critic", s, a), y),
        "value_loss": squared_errors(old.q("value", s), soft_value),
        "actor_loss": (log_prob - new.q("critic", s, tried).min(0)).mean() + penalty,
    }


LOSSES = {"ddpg": ddpg_losses, "td3": td3_losses, "sac": sac_losses, "sac_v": sac_v_losses}


def build(name, engine_name, *overrides):
    """(engine, steps, draws). Weights are large, and no target equals its source."""
    config = settings(
        f"algorithm={name}",
        f"train.batch_size={BATCH}",
        *["model.hidden=8,6", "model.critic_hidden=7,5", "train.critic_rate=0.05", "train.tau=0.1"],
        *["td3.target_noise=0.6", "sac.temperature=0.3", "sac_v.policy_penalty=0.1", *overrides],
    )
    engine, random = Engine(engine_name), np.random.default_rng(3)
    algorithm = ALGORITHMS[name](engine.scope, FEATURES, ACTIONS, config)
    for scope in engine.scopes():
        if scope.name not in ("temperature", "normaliser"):
            shapes = engine.shapes(scope)
            engine.write({n: random.normal(0, 0.5, shape) for n, shape in shapes.items()}, scope)
    with fixed_draws() as draws:
        return engine, algorithm.steps(), draws


def batch(seed=0):
    random = np.random.default_rng(seed)
    return {
        "observation": random.normal(size=(BATCH, FEATURES)),
        "action": random.uniform(-1, 1, (BATCH, ACTIONS)),
        "reward": random.normal(size=(BATCH, 1)),
        "next_observation": random.normal(size=(BATCH, FEATURES)),
        "discount": 0.9 * (random.uniform(size=(BATCH, 1)) < 0.7),
    }


def changed_scopes(before, after):
    changed = {name.split("/")[0] for name in before if (before[name] != after[name]).any()}
    return changed - {"solver", "health"}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_targets_match_numpy(name, engine_name):
    engine, steps, draws = build(name, engine_name)
    update = engine.compile(*steps)
    old = engine.read()
    outputs = update(0, **batch())
    new = engine.read()

    expected = LOSSES[name](Reference(old), Reference(new), *batch().values(), draws)
    assert expected.keys() == {key for key in outputs if key.endswith("_loss")}
    for key, value in expected.items():
        assert_close(outputs[key], value, 2e-5, key)

    targets = [key for key in new if key.startswith("target_")]
    followed = {"sac": {"critic"}, "sac_v": {"value"}}.get(name, {"actor", "critic"})
    assert {key.split("/")[0][7:] for key in targets} == followed
    for key in targets:
        assert_close(new[key], 0.9 * old[key] + 0.1 * new[key[7:]], 1e-6, key)


@pytest.mark.parametrize("name", LOSSES)
def test_engines_agree_after_several_updates_in_one_call(name):
    batches = [batch(seed) for seed in range(4)]
    reference, steps, _ = build(name, "nnabla")
    update = reference.compile(*steps)
    for iteration, one in enumerate(batches):
        update(iteration, **one)

    engine, steps, _ = build(name, "xla")
    stacked = {key: np.stack([one[key] for one in batches]) for key in batches[0]}
    engine.compile(*steps, repeat=4)(0, **stacked)
    state = engine.read()
    for key, value in reference.read().items():
        assert_close(state[key], value, 2e-3, key)


@pytest.mark.parametrize("name", LOSSES)
def test_each_step_changes_only_its_own_network(name):
    engine, steps, _ = build(name, "nnabla")
    for step in steps[:-1]:
        run = engine.compile(step)
        before = engine.read()
        run(0, **{key: batch()[key] for key in run.shapes})
        after = engine.read()
        before.pop("temperature/entropy", None)
        assert changed_scopes(before, after) == {step.name}


@pytest.mark.parametrize("name", LOSSES)
def test_no_gradient_passes_through_a_target(name):
    engine, steps, _ = build(name, "nnabla")
    for step in (step for step in steps if step.name in ("critic", "value")):
        parameters = {(s.name, n): v for s in engine.scopes() for n, v in s.parameters().items()}
        for variable in parameters.values():
            variable.g = 0
        for key, variable in step.inputs.items():
            variable.d = batch()[key]
        step.loss.forward()
        step.loss.backward()
        assert {scope for (scope, _), v in parameters.items() if v.g.any()} == {step.name}


def test_the_actors_gradients_do_not_leak_into_the_critic_or_the_temperature():
    """An actor that cannot move must leave the critic as if it had never been trained."""
    results = []
    for with_actor in (True, False):
        engine, (critic, actor, *_), _ = build("sac", "nnabla", "train.actor_rate=1e-30")
        update = engine.compile(*([actor, critic] if with_actor else [critic]))
        update(0, **batch())
        results.append(engine.read(critic.solver.scope))
        log_alpha = next(s for s in engine.scopes() if s.name == "temperature").parameters()
        assert not log_alpha["log_alpha"].g.any()
    assert_same_state(*results)


def test_td3_delays_the_actor_and_the_targets():
    engine, steps, _ = build("td3", "nnabla", "td3.delay=3")
    update, everything = engine.compile(*steps), {"actor", "target_actor", "target_critic"}
    for iteration in range(5):
        before = engine.read()
        update(iteration, **batch())
        others = changed_scopes(before, engine.read()) - {"critic"}
        assert others == (everything if iteration % 3 == 0 else set())


@pytest.mark.parametrize(
    ("setting", "direction"),
    [("target_entropy=50", 1), ("target_entropy=-50", -1), ("learn_temperature=false", 0)],
)
def test_the_temperature_moves_toward_the_target_entropy(setting, direction):
    engine, steps, _ = build("sac", "nnabla", f"sac.{setting}")
    engine.compile(*steps)(0, **batch())
    assert np.sign(engine.read()["temperature/log_alpha"] - np.float32(np.log(0.3))) == direction


def test_sac_stays_finite_where_tanh_saturates(engine_name):
    engine, steps, _ = build("sac", engine_name)
    far = {**batch(), "observation": 1e4 * batch()["observation"]}
    outputs = engine.compile(*steps)(0, **far)
    assert all(np.isfinite(value) for value in outputs.values())
    assert not any(health.skipped for health in engine.health().values())


@pytest.mark.parametrize("name", LOSSES)
def test_targets_start_as_copies(name):
    with started(settings(f"algorithm={name}")) as task:
        for target, source in task.algorithm.targets:
            assert_same_state(task.engine.read(target), task.engine.read(source))
        assert task.algorithm.targets


@pytest.mark.parametrize(
    ("name", "n_step", "terminates", "value"),
    [("ddpg", 1, False, 10), ("td3", 1, False, 10), ("ddpg", 3, False, 10), ("td3", 1, True, 1)],
)
def test_a_time_limit_is_not_terminal(name, n_step, terminates, value):
    """Reward 1 for ever is worth 1 / (1 - 0.9). A terminal every 5 steps would give 3.6."""
    overrides = (
        f"algorithm={name} train.n_step={n_step} train.gamma=0.9 env.time_limit=5 run.engine=xla "
        "train.updates=40 train.batch_size=32 train.tau=0.05 train.critic_rate=0.005"
    )
    with started(settings(*overrides.split(), env="Constant", terminates=terminates), 120) as task:
        estimate = task.advance(120)["estimate/critic"]
    print(f"{name}: {float(estimate):.4f}")
    assert float(estimate) == pytest.approx(value, rel=0.01)
