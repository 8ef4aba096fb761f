"""Wrappers that hold state, or that change spaces and time limits."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from nnabla_core import UserError
from tests.rl_agents.toys import Clock, Shaped, command, metrics, run, settings, started, stored
from tests.support import assert_same_run


class Centred(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.9 * self.mean + 0.1 * observation
        return observation - self.mean


class HighPass(Centred):
    def reset(self, **options):
        self.mean = 0.0
        return super().reset(**options)


class ByLargest(gym.RewardWrapper):
    total = 1.0

    def reward(self, reward):
        self.total += abs(reward)
        return reward / self.total


class Noisy(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.random = np.random.default_rng(0)

    def observation(self, observation):
        return observation + self.random.normal() + np.random.normal() + self.np_random.normal()


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, Centred, ByLargest])
def test_state_that_outlasts_an_episode_is_refused(wrapper):
    message = f"{wrapper.__name__} keeps state.*model.normalise=true"
    with pytest.raises(UserError, match=message), started(settings(), 0, lambda: wrapper(Clock())):
        pass


@pytest.mark.parametrize("wrapper", [HighPass, Noisy])
def test_filters_and_noise_are_accepted(wrapper):
    with started(settings(), 2, lambda: wrapper(Clock())) as task:
        assert len(task.replay.buffer) == 2


@pytest.mark.parametrize("instance", ["separate", "training"])
def test_normalised_rewards_are_learned_from_saved_and_not_reported(instance, tmp_path):
    names = "[NormalizeReward, {ClipReward: {max_reward: 10}}]"
    config = settings(f"env.wrappers={names}", f"eval.instance={instance}")
    straight = run(config, tmp_path / "straight", steps=16)
    run(config, tmp_path / "resumed", steps=10, eval_every=4)
    assert_same_run(straight, run(config, tmp_path / "resumed", steps=16))
    last = metrics(straight)[-1]
    assert last["return/evaluation"] == last["return/rolling"] == 7
    with started(config, 5) as task:
        assert (stored(task.replay.buffer)["reward"] != 1).all()


def test_clipped_actions_keep_their_bounds():
    for keys, env in ((["env.wrappers=ClipAction"], Shaped), ([], clipped)):
        with started(settings(*keys, action="uneven"), 2, env) as task:
            assert task.spaces.actions.high.tolist() == pytest.approx([0.1, -10, 2])


def clipped(action):
    return wrappers.RecordEpisodeStatistics(wrappers.ClipAction(Shaped(action=action)))


@pytest.mark.parametrize("limit", [2, 9])
def test_the_time_limit_replaces_that_of_a_given_environment_while_it_trains(limit):
    env = wrappers.OrderEnforcing(wrappers.TimeLimit(Clock(), 4))
    with started(settings(f"env.time_limit={limit}"), 0, env) as task:
        assert task.evaluate(0).scores["length/evaluation"] == limit
    env.reset()
    assert [env.step([0])[3] for _ in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(
    "key", ["env.frames=3", "env.wrappers=[{FrameStackObservation: {stack_size: 3}}]"]
)
def test_stacked_choices_stay_one_hot(key):
    with started(settings(key, env="Shaped", observation="nested"), 7) as task:
        assert task.spaces.observation_size == 3 * spaces.flatdim(
            Shaped("nested").observation_space
        )
        seen = task.replay.buffer.observation(np.array([4]))
    choices = seen["observation/a"][0]
    expected = [spaces.flatten(Shaped("nested").observation_space["a"], row) for row in choices]
    one_hots = task.agent.encoder.arrays(seen)["observation/a"][0]
    np.testing.assert_array_equal(one_hots, np.concatenate(expected))


def test_a_stored_video_recorder_writes_nothing(own_folder, capsys):
    folder = run(settings(), "run", steps=6)
    stored_config = folder / "config.yaml"
    recorder = "wrappers: [{RecordVideo: {video_folder: films}}]"
    stored_config.write_text(stored_config.read_text().replace("wrappers: []", recorder))
    assert command("train", stored_config, "run.dir=again") == 2
    assert "could write to any folder" in capsys.readouterr().err
    assert not (own_folder / "films").exists()
