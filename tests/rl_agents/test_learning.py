"""The presets learn. `-s` shows the figures."""

import time

import numpy as np
import pytest

from nnabla_core import load_config
from rl_agents import AgentConfig, train
from rl_agents.config import EpisodesConfig
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.episodes import evaluate, scores_of
from tests.rl_agents.toys import Reach, toy_id

pytestmark = pytest.mark.learning


def final_return(preset, seed, folder, most_steps, episodes, keys=()):
    """Of the last policy, not the best."""
    overrides = [f"run.dir={folder}", f"run.seed={seed}", "eval.gif=false", "eval.episodes=2"]
    config = load_config(AgentConfig, preset, [*overrides, *keys])
    assert config.run.steps <= most_steps
    env = LocalInstance(EnvMaker(config.env), seed)
    scores = scores_of(evaluate(train(config), env, EpisodesConfig(episodes=episodes)))
    mean, spread = scores["return/evaluation"], scores["return_spread"]
    print(f"{preset}, seed {seed}: {mean:.1f} ± {spread:.1f}")
    return mean


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac_v", "sac"])
def test_pendulum(algorithm, seed, tmp_path):
    assert final_return(f"{algorithm}/pendulum", seed, tmp_path, 20_000, episodes=100) >= -175


def test_pendulum_in_mixed_precision(tmp_path):
    assert final_return("sac/pendulum", 0, tmp_path, 20_000, 100, ["run.precision=mixed"]) >= -175


def test_mountain_car(tmp_path):
    assert final_return("td3/mountaincar", 0, tmp_path, 50_000, episodes=100) >= 90


def test_half_cheetah(tmp_path):
    assert final_return("sac/halfcheetah", 0, tmp_path, 100_000, episodes=20) >= 4000


@pytest.fixture
def auto(tmp_path, request):
    """Trains the preset `auto`, and gives its last policy's scores on 20 fresh episodes."""

    def scores(steps, seed, *keys):
        began = time.process_time()
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        own = f"run.steps={steps}", f"run.seed={seed}", f"run.dir={folder}"
        policy = train("auto", [*own, "eval.instance=none", *keys])
        seconds = time.process_time() - began
        env = LocalInstance(EnvMaker(policy.config.env), seed)
        found = scores_of(evaluate(policy, env, EpisodesConfig(episodes=20, seed=1000)))
        print(f"\n{request.node.name}: {found}, after {seconds:.0f} CPU seconds")
        return found

    return scores


@pytest.mark.parametrize("seed", range(3))
def test_auto_swings_up(auto, seed):
    assert auto(6000, seed)["return/evaluation"] >= -175


@pytest.mark.parametrize("algorithm", ["tqc", "xqc"])
def test_auto_with_other_critics(auto, algorithm):
    assert auto(6000, 0, f"algorithm={algorithm}")["return/evaluation"] >= -175


@pytest.mark.parametrize("seed", range(3))
def test_auto_balances_with_discrete_actions(auto, seed):
    assert auto(12_000, seed, "env.id=CartPole-v1")["return/evaluation"] >= 475


@pytest.mark.parametrize("seed", range(3))
def test_auto_reaches_goals_only_with_hindsight(auto, seed):
    keys = f"env.id={toy_id('Reach')}", "env.time_limit=25"
    assert auto(4000, seed, *keys)["success/evaluation"] >= 0.9
    assert auto(4000, seed, *keys, "her.strategy=none")["success/evaluation"] < 0.2


@pytest.mark.parametrize("seed", range(3))
def test_auto_steers_from_pixels(auto, seed):
    """Standing still gives about -15."""
    keys = f"env.id={toy_id('Spot')} env.time_limit=20 train.batch_size=32"
    assert auto(2500, seed, *keys.split())["return/evaluation"] >= -4


def test_auto_learns_offline_from_clumsy_demonstrations(auto, tmp_path):
    env, random, steps, successes = Reach(size=2), np.random.default_rng(0), [], []
    for seed in range(200):
        seen, _ = env.reset(seed=seed)
        for _ in range(25):
            toward = np.clip(5 * (env.goal - env.point), -1, 1)
            action = np.float32(np.clip(toward + random.normal(0, 0.8, 2), -1, 1))
            following, reward, _, _, info = env.step(action)
            step = {"actions": action, "rewards": reward, "terminations": False}
            step.update({f"observations/{key}": x for key, x in seen.items()})
            step.update({f"next_observations/{key}": x for key, x in following.items()})
            steps.append(step)
            seen = following
        successes.append(info["is_success"])
    np.savez(tmp_path / "a.npz", **{key: [step[key] for step in steps] for key in steps[0]})
    print(f"The demonstrations' success rate is {np.mean(successes)}")
    keys = f"env.id={toy_id('Reach')} env.kwargs.size=2 env.time_limit=25 her.strategy=none"
    offline = f"demonstrations.path={tmp_path / 'a.npz'}", "demonstrations.offline=true"
    assert auto(2000, 0, *keys.split(), *offline)["success/evaluation"] >= 0.9 > np.mean(successes)
