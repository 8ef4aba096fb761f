"""Learning from recorded episodes."""

import json
import shutil
import sys

import gymnasium as gym
import minari
import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from tests.rl_agents.toys import Shaped, batches, run, settings, started, stored
from tests.support import assert_same_run


def clock_steps(**changes):
    """Episodes of 4, 3 and 3 steps. The first terminates, and no flag marks the second's end."""
    time = np.float32([0, 1, 2, 3, 0, 1, 2, 0, 1, 2])
    arrays = {
        "observations": np.c_[time, time / 10],
        "actions": np.linspace(-1, 1, 10)[:, None],
        "rewards": 100 + np.arange(10),
        "next_observations": np.c_[time + 1, (time + 1) / 10],
        "terminations": np.arange(10) == 3,
        **changes,
    }
    return {name: array for name, array in arrays.items() if array is not None}


@pytest.fixture
def recorded(tmp_path):
    np.savez(tmp_path / "steps.npz", **clock_steps())
    return f"demonstrations.path={tmp_path / 'steps.npz'}"


def test_returns_stop_at_the_end_of_each_recorded_episode(recorded):
    with started(settings(recorded)) as task:
        drawn = task.replay.demonstrations.transitions(np.arange(10), gamma=0.5, n_step=2)
    assert drawn.discount[:, 0].tolist() == [0.25, 0.25, 0, 0, 0.25, 0.25, 0.5, 0.25, 0.25, 0.5]
    assert drawn.reward[2:7, 0].tolist() == [153.5, 103, 156.5, 158, 106]
    assert drawn.next_observation["observation"][:, 0].tolist() == [2, 3, 4, 4, 2, 3, 3, 2, 3, 3]


def test_without_next_observations_no_step_crosses_a_reset(tmp_path):
    """The terminal step stays. The last step of each other episode has nothing to lead to."""
    extra = {"timeouts": np.arange(10) == 6, "infos": np.array([{}] * 10)}
    np.savez(tmp_path / "a.npz", **clock_steps(next_observations=None, **extra))
    with started(settings(f"demonstrations.path={tmp_path / 'a.npz'}")) as task:
        rows = stored(task.replay.demonstrations)
    assert (rows["reward"] - 100).tolist() == [0, 1, 2, 3, 4, 5, 7, 8]
    assert np.flatnonzero(rows["terminated"]).tolist() == [3]
    assert rows["next_observation"][~rows["terminated"], 0].tolist() == [1, 2, 3, 1, 2, 1, 2]
    assert rows["successor"].tolist() == [1, 2, 3, -1, 5, -1, 7, -1]


def test_nested_observations_and_actions_in_the_environments_units(tmp_path):
    env = Shaped("nested", "uneven")
    env.observation_space.seed(0)
    seen = [env.observation_space.sample() for _ in range(3)]
    arrays = {"rewards": [1, 2], "terminals": [0, 0], "actions": [[0, -10, 2], [0.05, -25, 2]]}
    for prefix, some in (("observations", seen[:2]), ("next_observations", seen[1:])):
        arrays.update({f"{prefix}/{key}": [one[key] for one in some] for key in "am"})
        arrays.update({f"{prefix}/z/{i}": [one["z"][i] for one in some] for i in (0, 1)})
    np.savez(tmp_path / "a.npz", **arrays)
    key = f"demonstrations.path={tmp_path / 'a.npz'}"
    with started(settings(key, env="Shaped", observation="nested", action="uneven"), 7) as task:
        rows = stored(task.replay.demonstrations)
    np.testing.assert_allclose(rows["action"], [[-1, 1, 0], [0, -0.5, 0]], atol=1e-6)
    np.testing.assert_array_equal(rows["next_observation/z/1"][1], seen[2]["z"][1])


def test_they_supply_their_share_of_each_batch(recorded):
    with started(settings(recorded, "demonstrations.share=0.25", "train.updates=5"), 6) as task:
        rewards = batches(task)["reward"]
    assert (rewards >= 100).sum(axis=(1, 2)).tolist() == [1] * 5


def test_offline_training_takes_no_step_and_resumes_after_the_file_has_moved(recorded, tmp_path):
    keys = "algorithm=td3_bc", "demonstrations.offline=true", "model.normalise=true"
    straight = open_checkpoint(run(settings(recorded, *keys), tmp_path / "straight"))
    assert straight.task["collector/counts/steps"] == 0
    assert straight.state["health/critic"][0] == 30
    np.testing.assert_allclose(straight.state["normaliser/mean"], [[1.2, 0.12]], 1e-6)

    run(settings(recorded, *keys), tmp_path / "resumed", steps=11)
    moved = shutil.move(tmp_path / "steps.npz", tmp_path / "moved.npz")
    config = settings(f"demonstrations.path={moved}", *keys)
    assert_same_run(tmp_path / "straight", run(config, tmp_path / "resumed"))

    np.savez(moved, **clock_steps(rewards=np.zeros(10)))
    with pytest.raises(UserError, match=r"demonstrations\.path"):
        run(config, tmp_path / "resumed", steps=40)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "no array 'rewards', only: observations"),
        ({"next_observations": None}, "no clear ends"),
        ({"actions": np.full(10, 1.5)}, "outside the bounds"),
        ({"observations": np.zeros((2, 10))}, r"shape \(2, 10\), where \(10, 2\)"),
        ({"rewards": np.full(10, np.nan)}, "finite"),
        ({"rewards": np.full(10, None)}, "[Oo]bject arrays"),
    ],
)
def test_a_bad_file_is_refused(changes, message, tmp_path):
    np.savez(tmp_path / "a.npz", **clock_steps(**changes))
    with pytest.raises(UserError, match=message):
        run(settings(f"demonstrations.path={tmp_path / 'a.npz'}"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_data_set_that_minari_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make("Pendulum-v1", max_episode_steps=3))
    steps = []
    for seed in range(2):
        env.reset(seed=seed)
        steps += [env.step(np.float32([torque])) for torque in (-2, 0.5, 1)]
    env.create_dataset("swings-v0")
    keys = "env.id=Pendulum-v1", f"demonstrations.path={tmp_path / 'swings-v0'}"
    with started(settings(*keys)) as task:
        rows = stored(task.replay.demonstrations)
    np.testing.assert_array_equal(rows["next_observation"], [step[0] for step in steps])
    np.testing.assert_allclose(rows["reward"], [step[1] for step in steps], 1e-6)
    assert rows["action"][:, 0].tolist() == [-1, 0.25, 0.5] * 2
    assert rows["successor"].tolist() == [1, 2, -1, 4, 5, -1]


def test_gymnasiums_names_serve_and_a_similar_name_is_an_extra_array(tmp_path):
    flags = {"terminated": np.arange(10) == 3, "truncated": np.arange(10) == 6}
    steps = clock_steps(next_observations=None, terminations=None, next_observations_raw=[0])
    np.savez(tmp_path / "steps.npz", **steps, **flags)
    with started(settings(f"demonstrations.path={tmp_path / 'steps.npz'}")) as task:
        rewards = task.replay.demonstrations.columns["reward"]
    assert rewards.tolist() == [100, 101, 102, 103, 104, 105, 107, 108]


def test_a_minari_data_set_imports_no_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "brought_along.py").write_text("")
    (tmp_path / "data").mkdir()
    spec = gym.envs.registration.EnvSpec("Own-v0", "brought_along:Env").to_json()
    (tmp_path / "data/metadata.json").write_text(json.dumps({"env_spec": spec}))
    config = settings(f"demonstrations.path={tmp_path}")
    with pytest.raises(UserError, match="would import"), started(config):
        pass
    assert "brought_along" not in sys.modules
