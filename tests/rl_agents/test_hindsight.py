"""Hindsight experience replay."""

import gymnasium as gym
import numpy as np
import pytest

from nnabla_core import UserError
from tests.rl_agents.toys import Reach, batches, metrics, run, settings, started, stored
from tests.support import assert_same_run

ACHIEVED, DESIRED = "observation/achieved_goal", "observation/desired_goal"


class OneAtATime(Reach):
    """Its methods take no batches, and reaching the goal ends the episode."""

    def compute_reward(self, achieved, desired, info):
        return 0.0 if np.linalg.norm(achieved - desired) <= 0.1 else -1.0

    def compute_terminated(self, achieved, desired, info):
        return self.compute_reward(achieved, desired, info) == 0


def later_rows(rows, row):
    found = [row]
    while rows["successor"][found[-1]] >= 0:
        found.append(rows["successor"][found[-1]])
    return found


@pytest.mark.parametrize("strategy", ["future", "final"])
@pytest.mark.parametrize("env", ["tests.rl_agents.toys:Reach", f"{__name__}:OneAtATime"])
def test_goals_come_from_later_in_the_same_episode(strategy, env):
    """Two copies share a ring that has wrapped."""
    keys = "env.count=2 train.buffer_size=30 train.batch_size=1000 train.random_steps=99"
    config = settings(f"env.id={env}", f"her.strategy={strategy}", *keys.split())
    with started(config, 26) as task:
        rows = stored(task.replay.buffer)
        batch = {name: x[0] for name, x in batches(task).items()}
        np.testing.assert_array_equal(stored(task.replay.buffer)[DESIRED], rows[DESIRED])

    distances = []
    for action, goal in zip(batch["action"], batch[DESIRED]):
        (row,) = np.flatnonzero((rows["action"] == action).all(1))
        if (goal != rows[DESIRED][row]).any():
            later = rows[f"next_{ACHIEVED}"][later_rows(rows, row)]
            (position,) = np.flatnonzero((later == goal).all(1))
            distances.append((position, len(later) - 1 - position))
    assert len(distances) == pytest.approx(800, abs=50)
    ahead, before_the_end = np.mean(distances, 0)
    assert before_the_end == (0 if strategy == "final" else pytest.approx(ahead, rel=0.2))

    np.testing.assert_array_equal(batch[DESIRED], batch[f"next_{DESIRED}"])
    reached = np.linalg.norm(batch[f"next_{ACHIEVED}"] - batch[DESIRED], axis=1) <= 0.1
    assert 0.1 < reached.mean() < 0.9
    np.testing.assert_array_equal(batch["reward"][:, 0], np.where(reached, 0, -1))
    ends = reached & env.endswith("OneAtATime")
    np.testing.assert_allclose(batch["discount"][:, 0], np.where(ends, 0, 0.99))


def test_it_resumes_bit_for_bit_and_records_success(tmp_path):
    config = settings("her.strategy=future", "env.count=2", "train.buffer_size=25", env="Reach")
    straight = run(config, tmp_path / "straight")
    run(config, tmp_path / "resumed", steps=17)
    assert_same_run(straight, run(config, tmp_path / "resumed"))
    assert {"success/rolling", "success/evaluation"} <= metrics(straight)[-1].keys()


def test_an_environment_without_goals_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs a goal environment"):
        run(settings("her.strategy=final"), tmp_path)


class Rail(Reach):
    """One dimension. Effort costs, a wall ends the episode, and so may coming within 0.1."""

    def __init__(self, is_dense=False, ends=True):
        super().__init__(size=1)
        self.is_dense, self.ends = is_dense, ends

    def step(self, action):
        self.point = self.point + np.float32(0.3) * action
        info = {"motor": {"effort": np.abs(action)}, "gear": "low", "handle": object()}
        reward = self.compute_reward(self.point, self.goal, info)
        is_near = abs(self.point - self.goal)[0] <= 0.1
        return self.seen(), reward, abs(self.point[0]) > 1 or (self.ends and is_near), False, info

    def compute_reward(self, achieved, desired, info):
        """Given a batch, it overlooks the effort without an error."""
        distance = np.abs(achieved - desired)[..., 0]
        is_low = isinstance(info, dict) and info.get("gear") == "low"
        effort = info["motor"]["effort"][0] if is_low else 0
        return -(distance if self.is_dense else 1.0 * (distance > 0.1)) - effort


def rail(*keys, **kwargs):
    return settings(f"env.id={__name__}:Rail", "her.strategy=future", *keys, **kwargs)


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("is_dense", [True, False])
def test_rewards_see_info_and_episodes_end_where_the_environment_ends_them(is_dense, ends):
    keys = "train.batch_size=400", "train.random_steps=999", "env.count=8"
    wrapper = f"env.wrappers={__name__}:Tripled"
    with started(rail(*keys, wrapper, is_dense=is_dense, ends=ends), 40) as task:
        batch = {name: x[0, :, 0] for name, x in batches(task).items()}
    position = batch[f"next_{ACHIEVED}"]
    distance = np.abs(position - batch[DESIRED])
    cost = distance if is_dense else distance > 0.1
    np.testing.assert_allclose(batch["reward"], -3 * (cost + np.abs(batch["action"])), atol=1e-5)

    is_clear = np.abs(distance - 0.095) > 0.006  # a dense reward shows the edge only by examples
    expected = (np.abs(position) > 1) | (ends & (distance <= 0.1))
    assert expected.any() and not expected.all()
    np.testing.assert_array_equal((batch["discount"] == 0)[is_clear], expected[is_clear])


class Tripled(gym.RewardWrapper):
    def reward(self, reward):
        return 3 * reward


def test_infos_and_endings_survive_a_resume(tmp_path):
    config = rail("env.count=2", "train.buffer_size=20", is_dense=True)
    straight = run(config, tmp_path / "straight", steps=20)
    run(config, tmp_path / "resumed", steps=14)
    assert_same_run(straight, run(config, tmp_path / "resumed", steps=20))


def test_demonstrations_need_the_info_that_their_rewards_came_from(tmp_path):
    positions = np.linspace(0, 0.5, 6)[:, None]
    arrays = {"actions": np.full(5, 0.5), "rewards": np.full(5, -1.5), "terminals": np.zeros(5)}
    for prefix, x in (("observations", positions[:-1]), ("next_observations", positions[1:])):
        arrays.update({f"{prefix}/{key}": x for key in ("observation", "achieved_goal")})
        arrays[f"{prefix}/desired_goal"] = x * 0 - 0.7
    config = rail(f"demonstrations.path={tmp_path / 'a.npz'}", "demonstrations.offline=true")
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match="infos/KEY"), started(config):
        pass

    infos = {"infos/gear": ["low"] * 5, "infos/motor/effort": np.full((5, 1), 0.5)}
    np.savez(tmp_path / "a.npz", **arrays, **infos)
    with started(config.changed({"train.batch_size": 50})) as task:
        assert set(batches(task)["reward"].ravel()) == {-0.5, -1.5}
