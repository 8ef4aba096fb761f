"""A policy against the user's controller and limits, and the report's advice."""

import json

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from nnabla_core import UserError, open_checkpoint
from rl_agents import load
from rl_agents.verdict import advice, paired_difference
from tests.rl_agents.toys import command, metrics, run, settings, started, stored
from tests.support import assert_same_run


class Tank(gym.Env):
    observation_space = gym.spaces.Dict(level=gym.spaces.Box(-99, 99, (1,), np.float64))
    action_space = gym.spaces.Box(0, 4, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0, 6, 1)
        return {"level": self.level}, {"target": 5.0}

    def step(self, action):
        self.level = self.level + action - 1
        info = {"target": 5.0, "pump": {"power": action[0] ** 2}}
        return {"level": self.level}, -abs(self.level[0] - 5), False, False, info


class Integral:
    total = 0.0

    def __call__(self, seen, info):
        self.total += info["target"] - seen["level"][0]
        return 0.5 * self.total


def not_a_number(observation):
    return np.nan


def by_hand(make_controller, seeds):
    """(seed, step, [reward, level, action])"""
    env, episodes = Tank(), []
    for seed in seeds:
        control, (seen, info) = make_controller(), env.reset(seed=seed)
        episodes.append([])
        for _ in range(7):
            action = np.clip(np.ravel(control(seen, info)), 0, 4)
            seen, reward, _, _, info = env.step(action)
            episodes[-1].append([reward, seen["level"][0], action[0]])
    return np.array(episodes)


def tank(*keys):
    return settings(f"env.id={__name__}:Tank", *keys)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    keys = f"eval.baseline={__name__}:Integral", "eval.episodes=3"
    return run(tank(*keys), tmp_path_factory.mktemp("tank"), steps=8)


def test_the_verdict_is_that_of_a_loop_of_ones_own(trained, tmp_path, capsys):
    assert "95% interval" in (trained / "report.html").read_text()
    expected = by_hand(Integral, range(3))[..., 0].sum(1).mean()
    assert metrics(trained)[-1]["return/baseline"] == pytest.approx(expected)

    keys = f"baseline={__name__}:Integral", "limits=observation/level<5.4,pump.power<=16"
    out = tmp_path / "verdict.json"
    assert command("evaluate", trained, *keys, "episodes=6", "engine=nnabla", f"out={out}") == 0
    result, policy = json.loads(out.read_text()), load(trained, "nnabla")
    played = {
        "policy": by_hand(lambda: lambda seen, _: policy.act(seen), range(6)),
        "baseline": by_hand(Integral, range(6)),
    }
    for player, steps in played.items():
        rewards, levels, actions = np.moveaxis(steps, 2, 0)
        account = result[player]
        assert account["returns"] == pytest.approx(rewards.sum(1))
        assert account["info"]["pump.power"]["mean"] == pytest.approx((actions**2).mean())
        assert account["trace"]["action"] == pytest.approx(actions[0])
        assert account["trace"]["observation/level"] == pytest.approx(levels[0])
        high = levels >= 5.4
        broken = {"steps": high.sum(), "episodes": high.any(1).sum(), "worst": levels.max()}
        assert high.any() and account["limits"]["observation/level<5.4"] == pytest.approx(broken)
        assert account["limits"]["pump.power<=16"]["steps"] == 0
    interval = stats.ttest_rel(*(x[..., 0].sum(1) for x in played.values())).confidence_interval()
    assert result["difference"]["interval"] == pytest.approx(tuple(interval))
    assert "observation/level&lt;5.4" in (trained / "report.html").read_text()
    assert "broken at" in capsys.readouterr().out


class Alarming(Tank):
    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"pressure": np.inf, "flow": np.nan}


def test_a_number_that_is_not_finite_breaks_a_limit_and_one_that_is_absent_stops_no_run(tmp_path):
    limits = "eval.limits=pressure<5,flow>0,overheat<1"
    folder = run(tank(f"env.id={__name__}:Alarming", limits, "eval.episodes=1"), tmp_path, steps=8)
    report = (folder / "report.html").read_text()
    assert report.count("episodes, worst not finite") == 2 and "never given" in report


def test_one_pair_has_no_interval():
    assert paired_difference([3], [1]) == {"mean": 2, "interval": None, "wins": 1}


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("baseline=control", "must be module:function"),
        (f"baseline={__name__}:missing", "names no function"),
        (f"baseline={__name__}:not_a_number", "holds NaN"),
        ("limits=level<3", "observation/level"),
        ("limits=level", "then a number"),
        ("info=power", "pump.power"),
    ],
)
def test_a_mistake_is_named(key, message, trained, capsys):
    assert command("evaluate", trained, key, "episodes=1", "engine=nnabla") == 2
    assert message in capsys.readouterr().err


def test_a_runs_settings_cannot_call_a_library_function():
    with (
        pytest.raises(UserError, match="installed library"),
        started(tank("eval.baseline=json:dumps")),
    ):
        pass


def test_the_controller_supplies_demonstrations_that_a_resume_keeps(tmp_path):
    config = tank(f"demonstrations.controller={__name__}:Integral", "demonstrations.steps=10")
    with started(config) as task:
        rows = stored(task.replay.demonstrations)
    errors = 5 - rows["observation/level"][:, 0]
    totals = np.concatenate([errors[:7].cumsum(), errors[7:].cumsum()])
    np.testing.assert_allclose(2 + 2 * rows["action"][:, 0], (totals / 2).clip(0, 4), atol=1e-6)
    assert np.flatnonzero(rows["successor"] < 0).tolist() == [6, 9]

    run(config, tmp_path / "resumed", steps=7)
    resumed = run(config, tmp_path / "resumed", steps=10)
    assert_same_run(run(config, tmp_path / "straight", steps=10), resumed)
    assert len(open_checkpoint(resumed).task["controller/reward"]) == 10


@pytest.mark.parametrize(
    ("changes", "saturated", "expected"),
    [
        ({}, 0.5, []),
        ({"estimate/critic": [1, 2e4], "critic_loss": [1, 1e5]}, 0, ["diverges"]),
        ({"estimate/critic": [1, 2e4]}, 0, []),
        ({}, 0.95, ["saturated"]),
        ({"return/evaluation": [-9, -5, -4, -4.1, -3.99, -4.2]}, 0, ["stalled"]),
    ],
)
def test_advice_names_what_is_wrong_and_nothing_else(changes, saturated, expected):
    sound = {"estimate/critic": [1, 80], "critic_loss": [1, 2], "return/evaluation": range(6)}
    text = advice({**sound, **changes}, largest_value=100, saturated=saturated, verdict="")
    assert [word for word in ("diverges", "saturated", "stalled") if word in text] == expected
