"""The choices that `auto` makes."""

import pytest

from nnabla_core import open_checkpoint
from rl_agents import AgentConfig
from tests.rl_agents.toys import command, run, settings


def chosen(folder):
    config = open_checkpoint(folder).settings(AgentConfig)
    return (
        config.algorithm.name,
        config.model.encoder.name,
        config.her.strategy,
        config.train.updates,
    )


@pytest.mark.parametrize(
    ("keys", "kwargs", "expected"),
    [
        ([], {}, ("sac", "flat", "none", 1)),
        (["env.count=3"], {"choices": 2}, ("sac_discrete", "flat", "none", 3)),
        ([], {"env": "Spot", "side": 8}, ("sac", "pixels", "none", 1)),
        ([], {"env": "Reach"}, ("sac", "flat", "future", 1)),
        (["her.strategy=none"], {"env": "Reach"}, ("sac", "flat", "none", 1)),
    ],
)
def test_it_suits_the_environment_once_and_leaves_given_keys(keys, kwargs, expected, tmp_path):
    run(settings("auto=true", *keys, **kwargs), tmp_path, steps=6)
    assert command("train", tmp_path, "run.steps=7") == 0
    assert chosen(tmp_path) == expected


def test_the_buffer_is_limited_by_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr("rl_agents.commands.train._MOST_BUFFER_BYTES", 100 * 16 * 16 * 3)
    keys = "env.id=tests.rl_agents.toys:Spot env.frames=2 run.engine=nnabla eval.instance=none"
    assert command("train", "auto", "run.steps=1", f"run.dir={tmp_path}", *keys.split()) == 0
    assert open_checkpoint(tmp_path).settings(AgentConfig).train.buffer_size == 100
