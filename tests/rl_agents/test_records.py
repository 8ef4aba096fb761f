"""What the metrics and the progress line say about episodes."""

import numpy as np
import pytest

from rl_agents.environments.instance import Outcome
from rl_agents.experience.statistics import EpisodeSummary, RecentEpisodes
from tests.rl_agents.toys import metrics, run, settings, started, stored


def episode(**info):
    summary = EpisodeSummary()
    summary.add(Outcome({}, 1.0, True, False, 1.0, info, {}, []))
    return summary


def test_the_numbers_in_info_reach_the_metrics(tmp_path):
    last = metrics(run(settings(), tmp_path))[-1]
    assert {name: value for name, value in last.items() if name.startswith("info")} == {
        "info_time/mean": 4,
        "info_time/final": 7,
        "info_motor.heat/mean": 8,
        "info_motor.heat/final": 14,
    }
    assert last["length/evaluation"] == 7 and "success/evaluation" not in last


def test_rolling_means_cover_the_latest_episodes_across_a_resume(tmp_path):
    config = settings("watch.episodes=3", hazard=0.3)
    with started(config, 30) as task:
        rows = stored(task.replay.buffer)
    times = rows["next_observation"][:, 0]
    lengths = times[rows["terminated"] | (times == 7)]
    assert np.mean(lengths[-3:]) != np.mean(lengths)
    run(config, tmp_path, steps=29)
    last = metrics(run(config, tmp_path))[-1]
    assert last["length/rolling"] == last["return/rolling"] == pytest.approx(np.mean(lengths[-3:]))


def test_chosen_keys_are_shown_and_a_missing_one_is_named(capsys):
    with started(settings("watch.info=motor.heat,sped"), 14) as task:
        assert task.status() == "return 7, length 7, motor.heat 14"
        assert "info_time/mean" not in task.advance(14)
    assert capsys.readouterr().err.count("no sped. It gave: time, motor.heat.") == 1


def test_an_episode_that_is_silent_on_success_has_failed():
    recent = RecentEpisodes(9, None)
    for info in ({}, {"is_success": 1.0}, {"success": 0.0}, {"success": 1.0}):
        recent.add(episode(**info))
    assert recent.metrics["success/rolling"] == 0.5


def test_unchosen_keys_are_limited(capsys):
    recent = RecentEpisodes(9, None)
    recent.add(episode(**{f"joint{index}": 0.0 for index in range(99)}))
    assert sum(name.endswith("/final") for name in recent.metrics) == 16
    assert "Choose them with watch.info" in capsys.readouterr().err
