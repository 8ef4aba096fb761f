"""Each algorithm against NumPy, on both engines."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from nnabla_core import Engine, constant
from rl_agents import Learner, Networks
from rl_agents.algorithms import ALGORITHMS
from rl_agents.algorithms.tqc import quantile_huber_loss
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.reference import ACTIONS, BATCH, FEATURES, LOSSES, Reference, quantile_loss
from tests.rl_agents.toys import kwargs_for, settings, started
from tests.support import assert_close, assert_same_state, fixed_draws

OWN_KEYS = {
    "td3": ["algorithm.target_noise=0.6"],
    "sac": ["algorithm.temperature=0.3"],
    "sac_v": ["algorithm.policy_penalty=0.1"],
    "td3_bc": ["algorithm.target_noise=0.6"],
    "sac_discrete": ["algorithm.temperature=0.3", "algorithm.entropy_share=0.4"],
    "tqc": ["algorithm.temperature=0.3", "algorithm.critics=3", "algorithm.quantiles=5"],
    "tqc_single": ["algorithm.temperature=0.3", "algorithm.quantiles=5"],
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
        if scope.name not in (
            "temperature",
            "normaliser",
            "rewards",
            "reward_unit",
            "critic_statistics",
        ):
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
        for target, source in task.agent.networks.targets:
            assert_same_state(task.engine.read(target), task.engine.read(source))
        assert task.agent.networks.targets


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


def test_a_narrow_huber_loss_matches_numpy_on_both_sides_of_its_bend():
    quantiles, y = np.random.default_rng(0).normal(0, 0.05, (2, 6, 4))
    levels = (np.arange(4) + 0.5) / 4
    loss = quantile_huber_loss(constant(quantiles), levels, constant(y), 0.05)
    loss.forward()
    assert loss.d == pytest.approx(quantile_loss(quantiles, y, 0.05), rel=1e-5)
