import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nnabla_core import UserError, open_checkpoint
from rl_agents import load
from tests.rl_agents.toys import ACTIONS, run, settings
from tests.support import python

PLAIN_NNABLA = """
import json, sys
from nnabla.utils.nnp_graph import NnpLoader

results = []
for path in sys.argv[2:]:
    observations = json.loads(sys.argv[1])
    network = NnpLoader(path).get_network("policy", batch_size=len(observations))
    network.inputs["observation"].d = observations
    network.outputs["action"].forward()
    results.append(network.outputs["action"].d.tolist())
assert "nnabla_core" not in sys.modules
print(json.dumps(results))
"""
OBSERVATIONS = np.array([[0.1, -0.2], [0.9, 0.5], [300, -40]])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def trained(name):
        config = settings(
            f"algorithm={name}", "model.normalise=true", env="Shaped", action="uneven"
        )
        return run(config, tmp_path_factory.mktemp(name))

    return {name: trained(name) for name in ("sac", "td3")}


def expected_actions(folder):
    state, space = open_checkpoint(folder).state, ACTIONS["uneven"]()
    x = (OBSERVATIONS - state["normaliser/mean"]) / np.sqrt(state["normaliser/variance"])
    x = x.clip(-10, 10) @ state["actor/hidden0/affine/W"] + state["actor/hidden0/affine/b"]
    x = np.maximum(x, 0) @ state["actor/output/affine/W"] + state["actor/output/affine/b"]
    return space.low + (np.tanh(x[:, :3]) + 1) / 2 * (space.high - space.low)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_acting_normalises_squashes_and_scales(runs, name, engine_name):
    policy, expected = load(runs[name], engine=engine_name), expected_actions(runs[name])
    np.testing.assert_allclose(policy.act(OBSERVATIONS), expected, 1e-4, 1e-6)
    np.testing.assert_array_equal(policy.act(list(OBSERVATIONS[0])), policy.act(OBSERVATIONS)[0])
    assert policy.act(OBSERVATIONS[:0]).shape == (0, 3)


def test_threads_may_share_a_policy(runs, engine_name):
    policy = load(runs["sac"], engine=engine_name)
    observations = np.random.default_rng(0).normal(size=(200, 2))
    with ThreadPoolExecutor(4) as threads:
        actions = list(threads.map(policy.act, observations))
    np.testing.assert_array_equal(actions, policy.act(observations))


def test_plain_nnabla_runs_the_export(runs, tmp_path):
    for name, folder in runs.items():
        load(folder, engine="xla").export(tmp_path / f"{name}.nnp")
    files = [f"{name}.nnp" for name in runs]
    out, _ = python("-c", PLAIN_NNABLA, json.dumps(OBSERVATIONS.tolist()), *files, cwd=tmp_path)
    for folder, actions in zip(runs.values(), json.loads(out.splitlines()[-1])):
        np.testing.assert_allclose(actions, expected_actions(folder), 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("observation", "message"),
    [([0, np.nan], "NaN"), ([0, 0, 0], "does not fit"), ((np.zeros(2), {}), "does not fit")],
)
def test_a_bad_observation_is_refused(runs, observation, message):
    with pytest.raises(UserError, match=message):
        load(runs["sac"], engine="nnabla").act(observation)
