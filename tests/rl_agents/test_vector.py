"""A VectorEnv in each autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

from nnabla_core import UserError, open_checkpoint
from rl_agents import AgentConfig
from rl_agents.commands.train import train_run
from rl_agents.environments.spaces import Spaces
from tests.rl_agents.test_choices import Machine
from tests.rl_agents.toys import Clock, command, metrics, run, settings, started, stored
from tests.support import assert_same_run, assert_same_state

MODES = [mode.value for mode in AutoresetMode]


class Counters(VectorEnv):
    """Copy i sees (i, steps so far, a sum of actions), and terminates after `ends[i]` steps."""

    single_observation_space = gym.spaces.Box(-99, 99, (3,), np.float64)
    single_action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, num_envs=3, mode="NextStep", ends=(4, 4, 4), noise=0.0, nan_at=None):
        self.num_envs, self.ends, self.noise, self.nan_at = num_envs, ends[:num_envs], noise, nan_at
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.mode, self.state = mode, np.zeros((num_envs, 3))
        self.state[:, 0] = range(num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[options["reset_mask"] if self.mode == "Disabled" and options else ..., 1:] = 0
        return self.state, {}

    def step(self, actions):
        was_over = self.state[:, 1] == self.ends
        assert self.mode == "NextStep" or not was_over.any()
        self.state[:, 1] += 1
        self.state[:, 2] += actions[:, 0] + self.noise * self.np_random.normal(size=self.num_envs)
        self.state[was_over, 1:] = 0
        over, info = self.state[:, 1] == self.ends, {"time": self.state[:, 1].copy()}
        reward = np.where(was_over, 0, 1.0)
        reward[0] = np.nan if self.state[0, 1] == self.nan_at else reward[0]
        if self.mode == "SameStep" and over.any():
            info = {
                "final_obs": self.state.copy(),
                "final_info": info,
                "time": ~over * info["time"],
            }
            self.state[over, 1:] = 0
        return self.state, reward, over, np.zeros_like(over), info


class Steady(Clock):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=self.ends_at)


def counters(*keys, **kwargs):
    return settings(f"env.id={__name__}:Counters", "env.count=3", *keys, **kwargs)


def collected(config, env=None, steps=20):
    with started(config, steps, env) as task:
        return stored(task.replay.buffer), task.recent.metrics


@pytest.mark.parametrize("kind", ["arrays", "sync"])
def test_a_deterministic_one_gives_the_same_buffer_in_every_mode(kind):
    def one(mode):
        if kind == "arrays":
            return collected(counters(mode=mode))
        makers = [lambda end=end: Steady(ends_at=end) for end in (3, 5, 9)]
        return collected(settings("env.count=3"), SyncVectorEnv(makers, autoreset_mode=mode))

    (rows, recent), *others = map(one, MODES)
    time = 1 if kind == "arrays" else 0
    assert len(rows["reward"]) == 60 and rows["terminated"].any()
    assert (rows["next_observation"][:, time] == rows["observation"][:, time] + 1).all()
    assert recent["info_time/final"] == recent["length/rolling"] == recent["return/rolling"]
    for other_rows, other_recent in others:
        assert_same_state(other_rows, rows)
        assert other_recent == recent


@pytest.mark.parametrize("mode", MODES)
def test_copies_that_end_apart_store_their_last_observations_and_no_reset(mode):
    rows, _ = collected(counters("train.buffer_size=40", mode=mode, ends=[3, 4, 9]))
    (copy, time, total), after = rows["observation"].T, rows["next_observation"].T
    np.testing.assert_allclose(after, [copy, time + 1, total + rows["action"][:, 0]], atol=1e-6)
    np.testing.assert_array_equal(
        rows["terminated"], time + 1 == np.choose(np.int8(copy), [3, 4, 9])
    )
    assert rows["reward"].all() and after[1].max() == 7  # env.time_limit
    assert (rows["successor"][rows["terminated"] | (after[1] == 7)] == -1).all()


def test_a_nan_costs_only_its_own_copy_an_episode(capsys):
    rows, _ = collected(counters(nan_at=3), steps=8)
    assert np.bincount(np.int8(rows["observation"][:, 0])).tolist() == [4, 8, 8]
    assert "at step 3 in copy 0" in capsys.readouterr().err


def test_it_resumes_bit_for_bit_across_seedings_and_evaluations(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rl_agents.experience.vector_collector._STEPS_TO_RESEED", 8)
    config = counters("train.n_step=2", "train.buffer_size=30", ends=[3, 4, 6], noise=0.1)
    straight = run(config, tmp_path / "straight", steps=22)
    shared = config.changed({"eval.instance": "training"})
    for steps in (11, 22):
        resumed = run(shared, tmp_path / "resumed", steps=steps, eval_every=15)
    assert_same_run(straight, resumed)
    assert len(open_checkpoint(resumed).task["collector/actions"]) == 22 - 16
    assert (
        "warning" not in capsys.readouterr().err and metrics(resumed)[-1]["length/evaluation"] == 3
    )


def test_auto_suits_a_function_with_masks(tmp_path):
    config = settings("auto=true", "run.steps=9", f"run.dir={tmp_path}")
    train_run(config, lambda: SyncVectorEnv([Machine] * 12, autoreset_mode="SameStep"))
    config = open_checkpoint(tmp_path).settings(AgentConfig)
    assert (config.env.count, config.train.updates, config.env.mask) == (12, 8, "action_mask")


def test_the_masks_of_a_dict_are_read_without_a_loop_over_the_copies(monkeypatch):
    env = SyncVectorEnv([Machine] * 5)
    with started(
        settings("env.count=5", "algorithm=sac_mixed", "env.mask=action_mask"), 0, env
    ) as task:
        monkeypatch.delattr(type(task.spaces), "read_mask")
        for iteration in range(3):
            task.advance(iteration)
        masks = task.collector.observations()["mask"]
    np.testing.assert_array_equal(masks, [copy.mask for copy in env.envs])


def test_a_vector_entry_point_trains_and_evaluates(tmp_path):
    keys = "env.id=CartPole-v1 env.vectorised=true env.count=5 algorithm=sac_discrete"
    saved = open_checkpoint(run(settings(*keys.split()), tmp_path, steps=7)).task
    assert saved["replay/observation"].shape == (35, 4) and saved["replay/reward"].all()
    assert command("evaluate", tmp_path, "episodes=1", "engine=nnabla") == 0
    single = "env.id=gymnasium.envs.classic_control:CartPoleEnv"  # which has no vector entry point
    assert command("evaluate", tmp_path, single, "episodes=1", "engine=nnabla") == 0


def test_the_number_of_copies_has_one_key():
    with pytest.raises(UserError, match=r"as env\.count, not env\.kwargs\.num_envs"):
        collected(counters(num_envs=2))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_masks_of_any_type_are_read_at_once(dtype):
    spaces = Spaces.of(gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3), mask="allowed")
    given = np.array([[1, 0, 1], [0, 1, 0]], dtype)
    masks = spaces.read_masks(given, np.ones(2, bool))
    assert masks.tolist() == [[True, False, True], [False, True, False]]
    assert spaces.read_mask(given[0]).tolist() == [True, False, True]


def test_what_would_be_misread_is_refused():
    silent = Counters()
    silent.metadata = {}
    normalised = [gym.wrappers.NormalizeObservation]
    for keys, env, message in [
        ([], silent, "does not say when it resets"),
        (["env.count=2"], Counters(), "has 3 copies"),
        (["env.frames=2"], Counters(), "cannot apply to a VectorEnv"),
        ([], gym.wrappers.vector.NormalizeReward(Counters()), "lack the statistics"),
        ([], gym.make_vec("Pendulum-v1", 2, wrappers=normalised), "of NormalizeObservation"),
    ]:
        with pytest.raises(UserError, match=message):
            collected(settings(*keys), env)
