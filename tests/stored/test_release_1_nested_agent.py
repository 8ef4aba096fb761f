"""A run of the first release, whose buffer is flat float32, on nested observations.

agent-nested/ holds its step 12, and what that release made of it: an action, and step 20.
"""

import shutil

import numpy as np
from gymnasium.spaces import unflatten
from nnabla.utils.nnp_graph import NnpLoader

from nnabla_core import load_config, open_checkpoint
from nnabla_core.migrate import migrate
from rl_agents import AgentConfig, load
from tests.rl_agents.toys import OBSERVATIONS, command
from tests.support import ROOT, assert_close

RELEASED = ROOT / "tests" / "stored" / "release_1" / "agent-nested"
EXPECTED = dict(np.load(RELEASED / "expected.npz"))


def test_its_buffer_regains_structure_and_training_goes_on_as_it_did(tmp_path, capsys):
    folder = shutil.copytree(RELEASED / "run", tmp_path / "run")
    assert command("train", folder, "run.steps=20") == 0
    assert "warning" not in capsys.readouterr().err
    resumed = open_checkpoint(folder)
    assert resumed.task["replay/observation/z/1"].shape == (16, 2, 2)
    for name in ("actor/hidden0/affine/W", "critic/hidden0/W", "normaliser/variance"):
        assert_close(resumed.state[name], EXPECTED[name], 1e-5, name)


def test_flat_observations_still_act_and_export(tmp_path):
    policy = load(RELEASED / "run", engine="nnabla")
    observation = unflatten(OBSERVATIONS["nested"](), EXPECTED["observation"])
    assert_close(policy.act(observation), EXPECTED["action"], 1e-6)
    policy.export(tmp_path / "policy.nnp")
    network = NnpLoader(str(tmp_path / "policy.nnp")).get_network("policy", batch_size=2)
    network.inputs["observation"].d = [EXPECTED["observation"]] * 2
    network.outputs["action"].forward()
    assert_close(network.outputs["action"].d, [EXPECTED["action"]] * 2, 1e-6)


def test_the_benchmarks_former_environment_is_todays():
    stored = migrate({"env": {"id": "rl_agents.made_up:MadeUp-v0"}}, "agent")
    assert stored["env"]["id"] == load_config(AgentConfig, "sac/bench").env.id
