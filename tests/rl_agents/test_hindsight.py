"""Hindsight experience replay."""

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
