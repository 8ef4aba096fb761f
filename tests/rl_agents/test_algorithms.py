"""Each algorithm against NumPy, on both engines."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from nnabla_core import Engine
from rl_agents import Learner, Networks
from rl_agents.algorithms import ALGORITHMS
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.toys import kwargs_for, settings, started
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

    def distributions(self, scope, x, running=False):
        """XQC's (probabilities (2, batch, atoms), moments by name)"""
        moments = {}
        for layer in range(3):
            names = [f"critic_statistics/norm{layer}/{name}" for name in ("mean", "variance")]
            moments.update(zip(names, (x.mean(-2, keepdims=True), x.var(-2, keepdims=True))))
            mean, variance = ((self.state if running else moments)[name] for name in names)
            x = (x - mean) / np.sqrt(variance + 1e-3) * self.state[f"{scope}/norm{layer}/gain"]
            if layer:
                x = np.maximum(x + self.state[f"{scope}/norm{layer}/shift"], 0)
            x = x @ self.state[f"{scope}/matrix{layer}"]
        return softmax(x + self.state[f"{scope}/bias"]), moments


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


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


def td3_bc_losses(old, new, s, a, r, s2, discount, draws):
    tried = old.action("actor", s)
    q = new.q("critic", s, tried)[0]
    return {
        **td3_losses(old, new, s, a, r, s2, discount, draws),
        "actor_loss": -2.5 / np.abs(q).mean() * q.mean() + ((tried - a) ** 2).mean(),
    }


def sac_discrete_losses(old, new, s, a, r, s2, discount, draws):
    prob, prob2 = (softmax(old.perceptron("actor", x)) for x in (s, s2))
    next_v = (prob2 * (old.q("target_critic", s2).min(0) - 0.3 * np.log(prob2))).sum(1)
    taken = old.q("critic", s)[:, np.arange(BATCH), a.argmax(1), None]
    entropy = -(prob * np.log(prob)).sum(1).mean()
    return {
        "critic_loss": squared_errors(taken, r + discount * next_v[:, None]),
        "actor_loss": -0.3 * entropy - (prob * new.q("critic", s).min(0)).sum(1).mean(),
        "temperature_loss": np.log(0.3) * (entropy - 0.4 * np.log(ACTIONS)),
    }


def tqc_losses(old, new, s, a, r, s2, discount, draws):
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    kept = np.sort(np.hstack(old.q("target_critic", s2, a2)))[:, : 3 * (5 - 2)]
    y = r + discount * (kept - 0.3 * log_prob2)
    u = y[:, None, :] - old.q("critic", s, a)[..., None]  # (critic, row, quantile, target)
    assert 0.1 < (np.abs(u) > 1).mean() < 0.9  # both parts of Huber's loss matter
    huber = np.where(np.abs(u) > 1, np.abs(u) - 0.5, u**2 / 2)
    levels = np.array([0.1, 0.3, 0.5, 0.7, 0.9])[:, None]
    tried, log_prob, *_ = old.sample(s, draws[1])
    return {
        "critic_loss": (np.where(u < 0, 1 - levels, levels) * huber).mean(),
        "actor_loss": 0.3 * log_prob.mean() - new.q("critic", s, tried).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS).mean(),
    }


def xqc_losses(old, new, s, a, r, s2, discount, draws):
    atoms = np.arange(-5.0, 6)
    a2, log_prob2, *_ = old.sample(s2, draws[0])
    both = np.block([[s, a], [s2, a2]])
    next_prob, _ = old.distributions("target_critic", both)
    scale = np.sqrt((r**2).mean()) / (1 - 0.5) / 2
    y = np.zeros((BATCH, len(atoms)))
    for row in range(BATCH):
        lower = min(next_prob[:, BATCH + row], key=atoms.dot)
        for atom, p in zip(atoms, lower):
            value = r[row, 0] / scale + discount[row, 0] * (atom - 0.3 * log_prob2[row, 0])
            place = np.clip(value + 5, 0, 10 - 1e-9)
            y[row, int(place) : int(place) + 2] += p * np.array([1 - place % 1, place % 1])
    prob, moments = old.distributions("critic", both)
    for name, moment in moments.items():
        assert_close(new.state[name], 0.99 * old.state[name] + 0.01 * moment, 1e-5, name)
    for layer in range(3):
        assert np.allclose(np.linalg.norm(new.state[f"critic/matrix{layer}"], axis=1), 1)
    tried, log_prob, *_ = old.sample(s, draws[1])
    q = new.distributions("critic", np.hstack([s, tried]), running=True)[0] @ atoms
    return {
        "critic_loss": -(y * np.log(prob[:, :BATCH])).sum(2).mean(1).sum(),
        "actor_loss": 0.3 * log_prob.mean() - q.min(0).mean(),
        "temperature_loss": -np.log(0.3) * (log_prob - ACTIONS / 2).mean(),
    }


LOSSES = {name: globals()[f"{name}_losses"] for name in ALGORITHMS.built_in}
OWN_KEYS = {
    "td3": ["algorithm.target_noise=0.6"],
    "sac": ["algorithm.temperature=0.3"],
    "sac_v": ["algorithm.policy_penalty=0.1"],
    "td3_bc": ["algorithm.target_noise=0.6"],
    "sac_discrete": ["algorithm.temperature=0.3", "algorithm.entropy_share=0.4"],
    "tqc": ["algorithm.temperature=0.3", "algorithm.critics=3", "algorithm.quantiles=5"],
    "xqc": ["algorithm.temperature=0.3", "algorithm.atoms=11", "train.gamma=0.5"],
}


def build(name, engine_name, *overrides):
    """(engine, steps, draws). Weights are large, and no target equals its source."""
    config = settings(
        f"algorithm={name}",
        f"train.batch_size={BATCH}",
        *[
            "model.widths=8,6",
            "model.critic_widths=7,5",
            "train.critic_learning_rate=0.05",
            "train.tau=0.1",
        ],
        *OWN_KEYS.get(name, []),
        *overrides,
    )
    engine, random = Engine(engine_name), np.random.default_rng(3)
    actions = Discrete(ACTIONS) if name == "sac_discrete" else Box(-1, 1, (ACTIONS,))
    spaces = Spaces.of(Box(-9, 9, (FEATURES,)), actions)
    networks = Networks(engine, spaces, config.model)
    algorithm = ALGORITHMS.build(config.algorithm, networks)
    with fixed_draws() as draws:
        steps = algorithm.steps(Learner(networks, config.train))
    for scope in engine.scopes():
        if scope.name not in ("temperature", "normaliser", "rewards", "critic_statistics"):
            shapes = engine.shapes(scope)
            engine.write({n: random.normal(0, 0.5, shape) for n, shape in shapes.items()}, scope)
    return engine, steps, draws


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
    given = batch()
    if name == "sac_discrete":
        given["action"] = np.eye(ACTIONS)[given["action"].argmax(1)]
    outputs = update(0, **given)
    new = engine.read()

    expected = LOSSES[name](Reference(old), Reference(new), *given.values(), draws)
    assert expected.keys() == {key for key in outputs if key.endswith("_loss")}
    for key, value in expected.items():
        assert_close(outputs[key], value, 2e-5, key)

    targets = [key for key in new if key.startswith("target_")]
    followed = {"value"} if name == "sac_v" else {"critic"}
    if name in ("ddpg", "td3", "td3_bc"):
        followed.add("actor")
    assert {key.split("/")[0][7:] for key in targets} == followed
    for key in targets:
        assert_close(new[key], 0.9 * old[key] + 0.1 * new[key[7:]], 1e-6, key)


@pytest.mark.parametrize("name", LOSSES)
def test_engines_agree_after_several_updates_in_one_call(name):
    batches = [batch(seed) for seed in range(4)]
    # Normalisation makes some gradients 0, whose rounding errors Adam would blow up.
    keys = ["train.optimizer=momentum"] if name == "xqc" else []
    reference, steps, _ = build(name, "nnabla", *keys)
    update = reference.compile(*steps)
    for iteration, one in enumerate(batches):
        update(iteration, **one)

    engine, steps, _ = build(name, "xla", *keys)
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
        changed = changed_scopes(before, after) - {"rewards", "critic_statistics"}
        assert changed == {"critic" if step.name == "projection" else step.name}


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
        engine, (critic, actor, *_), _ = build("sac", "nnabla", "train.actor_learning_rate=1e-30")
        update = engine.compile(*([actor, critic] if with_actor else [critic]))
        update(0, **batch())
        results.append(engine.read(critic.solver.scope))
        log_alpha = next(s for s in engine.scopes() if s.name == "temperature").parameters()
        assert not log_alpha["log_alpha"].g.any()
    assert_same_state(*results)


@pytest.mark.parametrize(
    ("name", "always", "delayed"),
    [
        ("td3", {"critic"}, {"actor", "target_actor", "target_critic"}),
        ("sac", {"critic", "target_critic"}, {"actor", "temperature"}),
    ],
)
def test_the_actor_is_delayed(name, always, delayed):
    engine, steps, _ = build(name, "nnabla", "algorithm.delay=3")
    update = engine.compile(*steps)
    for iteration in range(5):
        before = engine.read()
        update(iteration, **batch())
        changed = changed_scopes(before, engine.read())
        assert changed == (always | delayed if iteration % 3 == 0 else always)


@pytest.mark.parametrize(
    ("setting", "direction"),
    [("target_entropy=50", 1), ("target_entropy=-50", -1), ("learn_temperature=false", 0)],
)
def test_the_temperature_moves_toward_the_target_entropy(setting, direction):
    engine, steps, _ = build("sac", "nnabla", f"algorithm.{setting}")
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
    with started(settings(f"algorithm={name}", **kwargs_for(name))) as task:
        for target, source in task.networks.targets:
            assert_same_state(task.engine.read(target), task.engine.read(source))
        assert task.networks.targets


@pytest.mark.parametrize(
    ("name", "n_step", "terminates", "value"),
    [("ddpg", 1, False, 10), ("td3", 1, False, 10), ("ddpg", 3, False, 10), ("td3", 1, True, 1)],
)
def test_a_time_limit_is_not_terminal(name, n_step, terminates, value):
    """Reward 1 for ever is worth 1 / (1 - 0.9). A terminal every 5 steps would give 3.6."""
    overrides = (
        f"algorithm={name} train.n_step={n_step} train.gamma=0.9 env.time_limit=5 run.engine=xla "
        "train.updates=40 train.batch_size=32 train.tau=0.05 train.critic_learning_rate=0.005"
    )
    with started(settings(*overrides.split(), env="Constant", terminates=terminates), 120) as task:
        estimate = task.advance(120)["estimate/critic"]
    print(f"{name}: {float(estimate):.4f}")
    assert float(estimate) == pytest.approx(value, rel=0.01)
