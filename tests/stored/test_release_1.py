"""Files of the first release still open, give the same results, and resume the same way."""

import json
import shutil

import numpy as np
import pytest

import diffusion
import enas
import nnabla_gan
import rl_agents
from nnabla_core import SavedProgram, open_checkpoint, run_command
from tests.support import ROOT, assert_close
from tests.trainers import TRAINERS, commands_of

FIXTURES = ROOT / "tests" / "stored" / "release_1"


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape))).reshape(shape)


OUTPUTS = {
    "stylegan2": lambda *given: nnabla_gan.load(*given).generate(ramp(2, 4), labels=[0, 1]),
    "agent": lambda *given: rl_agents.load(*given).act(ramp(3)),
    "diffusion": lambda *given: diffusion.load(*given).predict(
        ramp(2, 1, 8, 8), 300, labels=[0, 1]
    ),
    "enas-retrain": lambda *given: enas.load(*given).logits(np.uint8(99 + 99 * ramp(2, 1, 8, 8))),
}


def resumed(kind, place):
    """Two more iterations, from the run's own config.yaml."""
    folder = shutil.copytree(FIXTURES / kind, place / kind)
    package, command, *_ = TRAINERS[kind].split()
    keys = [f"run.dir={folder}", f"run.steps={open_checkpoint(folder).step + 2}"]
    keys += [f"architecture={folder}"] * (kind == "enas-retrain")
    assert (
        run_command(command, commands_of(package)[command], [f"{folder}/config.yaml", *keys]) == 0
    )
    return folder


def weights(run):
    state = open_checkpoint(run).state
    others = ("solver", "health", "normaliser/active", "normaliser/epsilon", "normaliser/origin")
    return np.concatenate([state[n].ravel() for n in sorted(state) if not n.startswith(others)])


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(FIXTURES / "expected.npz"))


@pytest.mark.parametrize("kind", OUTPUTS)
def test_a_model_gives_what_it_gave(kind, expected):
    assert_close(OUTPUTS[kind](FIXTURES / kind, "nnabla"), expected[f"output/{kind}"])


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_run_goes_on_as_it_would_have(kind, tmp_path, expected):
    folder, before = resumed(kind, tmp_path), weights(FIXTURES / kind)
    change, expected_change = weights(folder) - before, expected[f"resumed/{kind}"] - before
    assert np.linalg.norm(change - expected_change) < 0.05 * np.linalg.norm(expected_change)
    history = (folder / "metrics.jsonl").read_text()
    assert history.startswith((FIXTURES / kind / "metrics.jsonl").read_text())
    assert json.loads(history.splitlines()[-1])["step"] == open_checkpoint(folder).step


def test_a_saved_program_gives_what_it_gave(expected):
    outputs = SavedProgram(FIXTURES / "program.npz").advance()
    assert_close(outputs["loss"], expected["output/program"])
