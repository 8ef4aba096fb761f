import numpy as np
import pytest

from rl_agents.noise import NOISES
from tests.rl_agents.toys import settings, started, stored


@pytest.mark.parametrize(
    ("keys", "std", "correlation"),
    [
        ("noise=gaussian noise.sigma=0.2", 0.2, 0),
        # The stationary AR(1) process with coefficient 1 - θ·dt = 0.9.
        ("noise=ou noise.theta=0.2 noise.dt=0.5", np.sqrt(0.005 / (1 - 0.81)), 0.9),
    ],
)
def test_spread_and_correlation_in_time(keys, std, correlation):
    noise = NOISES.build(settings(*keys.split()).noise, (4000, 2))
    random = np.random.default_rng(0)
    *_, before, after = [noise.draw(random) for _ in range(60)]
    assert after.std() == pytest.approx(std, rel=0.03)
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] == pytest.approx(correlation, abs=0.03)


def test_noise_restarts_with_the_episode():
    with started(settings("noise=ou"), 6) as task:
        assert task.noise.state.all()
        task.advance(6)
        assert not task.noise.state.any()


@pytest.mark.parametrize(
    ("algorithm", "kind", "scale"),
    [("ddpg", "auto", 0.1), ("ddpg", "none", 0), ("sac", "auto", 0), ("sac", "gaussian", 0.1)],
)
def test_only_deterministic_actors_get_noise_by_default(algorithm, kind, scale):
    with started(settings(f"algorithm={algorithm}", f"noise={kind}")) as task:
        drawn = task.noise.draw(np.random.default_rng(0))
    assert drawn == scale * np.random.default_rng(0).standard_normal()


def test_the_random_steps_are_uniform_and_train_nothing():
    with started(settings("train.random_steps=100", "env.count=8"), 100) as task:
        quartiles = np.quantile(stored(task.replay.buffer)["action"], [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.1)
        assert task.engine.health()["critic"].runs == 0


def test_noisy_actions_are_stored_clipped():
    with started(settings("algorithm=ddpg", "noise.sigma=5"), 30) as task:
        assert np.abs(stored(task.replay.buffer)["action"]).max() == 1
