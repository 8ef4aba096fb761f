"""The presets learn. `-s` shows the figures."""

import pytest

from nnabla_core import load_config
from rl_agents import AgentConfig, load, train
from rl_agents.config import EpisodesConfig
from rl_agents.environments.instance import LocalInstance
from rl_agents.environments.making import EnvMaker
from rl_agents.evaluation import evaluate, scores_of

pytestmark = pytest.mark.learning


def final_return(preset, seed, folder, most_steps, episodes):
    """Of the last policy, not the best."""
    overrides = [f"run.dir={folder}", f"run.seed={seed}", "eval.gif=false", "eval.episodes=2"]
    config = load_config(AgentConfig, preset, overrides)
    assert config.run.steps <= most_steps
    env = LocalInstance(EnvMaker(config.env), seed)
    scores = scores_of(evaluate(load(train(config)), env, EpisodesConfig(episodes=episodes)))
    mean, spread = scores["return/evaluation"], scores["return_spread"]
    print(f"{preset}, seed {seed}: {mean:.1f} ± {spread:.1f}")
    return mean


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac_v", "sac"])
def test_pendulum(algorithm, seed, tmp_path):
    assert final_return(f"{algorithm}/pendulum", seed, tmp_path, 20_000, episodes=100) >= -175


def test_mountain_car(tmp_path):
    assert final_return("td3/mountaincar", 0, tmp_path, 50_000, episodes=100) >= 90


def test_half_cheetah(tmp_path):
    pytest.importorskip("mujoco")
    assert final_return("sac/halfcheetah", 0, tmp_path, 100_000, episodes=20) >= 4000
