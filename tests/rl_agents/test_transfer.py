"""A policy under run.init_from, or in another environment, means what it meant."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, flatten

from nnabla_core import UserError, load_nnp, open_checkpoint
from rl_agents import load
from tests.rl_agents.toys import Shaped, command, run, settings
from tests.support import assert_close, assert_same_run

SENSORS = {"heat": Box(0, 3, (2,)), "flow": Box(-1, 1, (2,)), "mode": Discrete(2)}
SENSORS["pressure"] = Box(1e5, 1e5 + 1, (1,), np.float64)


class Plant(Shaped):
    def __init__(self, sensors=("heat", "flow", "mode"), valve=(0, 1)):
        self.observation_space = Dict([(name, SENSORS[name]) for name in sensors])
        self.action_space = Box(*valve, (1,))


def plant(*keys, **kwargs):
    return settings(f"env.id={__name__}:Plant", *keys, **kwargs)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return run(plant("model.normalise=false"), tmp_path_factory.mktemp("source"), steps=8)


def test_a_reordered_dict_is_read_by_name(source, tmp_path):
    order = ["mode", "flow", "heat"]
    run(plant(sensors=order), tmp_path, steps=1, init_from=source)
    assert command("train", tmp_path, "run.steps=2") == 0
    policy = load(tmp_path, "nnabla")

    space = Plant(order).observation_space
    space.seed(0)
    seen = [space.sample() for _ in range(4)]
    expected = np.array([load(source, "nnabla").act(one) for one in seen])
    actions = np.array([policy.act(one) for one in seen])
    assert np.ptp(expected) > 0.01
    assert_close(actions, expected, 1e-6)

    flat = np.float32([flatten(space, one) for one in seen])
    policy.export(tmp_path / "a.onnx", flat=True)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert_close(session.run(["action"], {"observation": flat})[0], actions, 1e-5)
    policy.export(tmp_path / "a.nnp")
    network = load_nnp(tmp_path / "a.nnp", batch_size=4, engine="nnabla")
    assert_close(network(observation=flat)["action"], actions, 1e-5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"valve": [0, 50]}, r"actions are \[0.0\] to \[50.0\].*trained with \[0.0\] to \[1.0\]"),
        ({"sensors": ["pressure"]}, "trained on observation/heat.*observation/flow"),
    ],
)
def test_other_spaces_are_refused_by_name(kwargs, message, source, tmp_path):
    with pytest.raises(UserError, match=message):
        run(plant(**kwargs), tmp_path / "run", init_from=source)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("keys", ["algorithm=td3 model.normalise=true", "algorithm=xqc noise=none"])
def test_an_added_sensor_starts_at_no_effect_and_the_policy_acts_at_once(keys, tmp_path):
    source = run(plant(*keys.split()), tmp_path / "source", steps=8)
    sensors = ["pressure", "mode", "heat", "flow"]
    config = plant(*keys.split(), "noise=none", sensors=sensors)
    warm = open_checkpoint(run(config, tmp_path / "new", steps=5, init_from=source))

    rows = [
        {name: warm.task[f"replay/observation/{name}"][i] for name in sensors} for i in range(5)
    ]
    before, after = (load(tmp_path / name, "nnabla") for name in ("source", "new"))
    if "td3" in keys:  # its first action is the source's, and neither random nor drawn
        assert_close((warm.task["replay/action"][0] + 1) / 2, before.act(rows[0]), 1e-6)
    else:  # its normaliser is idle, so nothing has moved
        assert_close([after.act(row) for row in rows], [before.act(row) for row in rows], 1e-6)
    name = "critic/hidden0/W" if "td3" in keys else "critic/matrix0"
    expected = np.insert(open_checkpoint(source).state[name], 6, 0, axis=1)  # before the action
    np.testing.assert_array_equal(warm.state[name], expected)

    resumed = run(config, tmp_path / "new", steps=9, init_from=source)
    assert_same_run(resumed, run(config, tmp_path / "straight", steps=9, init_from=source))
    state = open_checkpoint(resumed).state
    assert state["normaliser/active"].tolist() == [["td3" in keys] * 6 + [1]]
    assert state["normaliser/origin"][0, 6] == pytest.approx(1e5, abs=1)
    assert state["actor/hidden0/affine/W"][6].any()


def test_a_dropped_sensor_is_named_and_counts_as_zero(source, tmp_path, capsys):
    run(plant(sensors=["mode", "flow"]), tmp_path, steps=1, init_from=source)
    assert "dropped: observation/heat" in capsys.readouterr().out
    seen = {"heat": [0, 0], "flow": [0.5, -0.3], "mode": 1}
    assert_close(load(tmp_path, "nnabla").act(seen), load(source, "nnabla").act(seen), 1e-6)
    assert command("evaluate", source, "env.kwargs.sensors=[mode,flow]", "engine=nnabla") == 2
